"""Expansion: a rule's terms, as its author wrote them, to plain egglog.

It takes one fact or action at a time. It writes out defines and NumPy's names, marks each variable
with a "?", and turns numbers that stand for tensors into scalars. What egglog cannot do within a
term, such as compare a scalar with a number, becomes a *lookup*: one more fact for the query.

    >>> from eggtile.saturate.rulebook import built_in_names, visible
    >>> expansion = Expansion(File("mine.egg", "user0.", visible(), built_in_names()), "my-rule")
    >>> show(expansion.expand(["Sum", ["last-axis"], ["Subtract", "x", 0]], matching=True))
    '(Reduce "add" 15 (Map2 "subtract" ?x ?0))'
    >>> show(expansion.lookups[0])
    '(equals ?0 0)'

Only the file's names and egglog's arithmetic get through, which is what keeps a rule file data.
"""

import itertools
import re
from collections.abc import Collection

from eggtile.ir.dtypes import BY_NAME, FLOAT64, to_bits
from eggtile.ir.ops import FUNCTIONS, REDUCTIONS, SCATTERS
from eggtile.saturate.commands import ALGEBRA, MACHINE_FACTS, File, Name, arguments, nearest
from eggtile.saturate.sorts import PRIMITIVES
from eggtile.saturate.syntax import (
    Mistake,
    SExpr,
    SList,
    is_keyword,
    is_symbol,
    line_of,
    quote,
    show,
    word,
    written,
)

MAX_RULE = 200_000  # characters, once defines are expanded
MAX_FILE = 5_000_000
MAX_EXPANDED_DEPTH = 250

# No file can spell these, as they hold spaces.
EPILOGUE = "with an epilogue"
BUILT_IN = "the built-in "  # before a name, which the file may have hidden

_TAKE_AXES = {
    "Reduce", "Accumulate", "Take", "FirstHalf", "SecondHalf", "Evens", "Odds", "Interleave",
    "Concatenate", "Scatter", "AxisToEnd", "AxisFromEnd", "Slice", "Subscript", "Window",
    "SwapAxes", "SplitAxis", "Squeeze", "ExpandDims", "Iota", "Extent", "Pad", "Lines",
}  # fmt: skip
# NumPy's names, each with its constructor and the first argument: Exp is (Map1 "exp" ...).
_SPELLINGS: dict[str, tuple[str, str]] = {
    **{
        name.title().replace("_", ""): (f"Map{f.arity}", f'"{name}"')
        for name, f in FUNCTIONS.items()
    },
    **{numpy.title(): ("Reduce", f'"{name}"') for name, numpy in REDUCTIONS.items()},
}
_DTYPES = ("a dtype", ["float32", *BY_NAME, "bfloat16"])
# What a string may be, as the first argument of each. Any other would quietly match nothing.
_STRINGS: dict[str, tuple[str, Collection[str]]] = {
    "Astype": _DTYPES,
    "admits": ("a class of rules", ALGEBRA),
    "target": ("a fact of the target", (*MACHINE_FACTS, "threads", "warps", "gpu")),
    **dict.fromkeys(("Map1", "Map2", "Map3"), ("a function", FUNCTIONS)),
    **dict.fromkeys(("Reduce", "Accumulate"), ("a function that reduces", REDUCTIONS)),
    "Scatter": ("a function that scatters", SCATTERS),
}
_ADVICE = {
    "and": "all guards in the list must hold, so list them",
    "or": "write a rule for each case, or have each case state one relation",
    "not": "a guard cannot ask that a fact is missing; compare with != or <",
    "if": "write a rule for each case, with guards",
    "==": "try =",
    "Transpose": "try MatrixTranspose",
    "Mul": "try Multiply",
    "Square": "write (Multiply x x)",
    "Mean": "it is a Sum, divided",
    **dict.fromkeys(("union", "let", "set"), "it is an action, of a rule's second list"),
}


class Expansion:
    """Expands the terms of one rule."""

    def __init__(self, file: File, rule: str) -> None:
        self.file, self.rule = file, rule
        self.lookups: list[SList] = []  # facts that the terms need beside them
        self.numbers: set[int] = set()  # the scalars that they match, as float64 bits
        self.names: dict[str, Name] = {}  # those used, by spelling
        self._counter = itertools.count()
        self._length = 0
        self._call: SExpr = ""  # where a built-in define is used, while within it

    def expand(self, form: SExpr, matching: bool) -> SList:
        """A fact of the query if `matching`, and else an action."""
        term = self._term(form, self.file.scope, {}, matching)
        if not isinstance(term, SList):
            raise Mistake(f"{quote(form)} is a value, not a fact or an action", form)
        return term

    def _term(
        self, form: SExpr, scope: dict[str, Name], bound: dict[str, SExpr], matching: bool
    ) -> SExpr:
        """Within a define, `scope` is what its body sees and `bound` has its arguments."""
        try:
            if isinstance(form, list):
                return self._bracket(form, scope, bound, matching)
            return self._atom(form, bound)
        except Mistake as mistake:
            mistake.line = mistake.line or line_of(self._call or form)
            raise

    def _node(self, items: list[SExpr], source: SExpr) -> SList:
        source = self._call or source
        node = SList(items, line_of(source), written(source))
        if node.depth > MAX_EXPANDED_DEPTH:
            raise Mistake(f"its defines nest terms deeper than the limit, {MAX_EXPANDED_DEPTH}")
        return node

    def _variable(self) -> str:
        return f"?{next(self._counter)}"

    def _spend(self, characters: int) -> None:
        self._length += characters
        self.file.expanded += characters
        if self._length > MAX_RULE:
            raise Mistake(f"it expands past the limit, {MAX_RULE} characters")
        if self.file.expanded > MAX_FILE:
            raise Mistake(f"the file expands past the limit, {MAX_FILE} characters")

    def _atom(self, form: SExpr, bound: dict[str, SExpr]) -> SExpr:
        if form in BY_NAME:
            raise Mistake(f'a dtype is a string: write "{form}"')
        if is_keyword(form) and form not in bound:
            raise Mistake(f"{form} is inside a term; a ) is missing before it")
        if form == "_":
            form = self._variable()
        elif is_symbol(form) and form not in ("true", "false"):
            # Marked, so that no declaration can shadow it.
            form = bound.get(str(form), word(f"?{form}", line_of(self._call or form)))
        self._spend(len(show(form)))
        return form

    def _bracket(
        self, form: list[SExpr], scope: dict[str, Name], bound: dict[str, SExpr], matching: bool
    ) -> SExpr:
        if not form or not is_symbol(form[0]):
            raise Mistake(f"{quote(form)} must start with a name; are there brackets to spare?")
        head = str(form[0])
        self._spend(len(head))
        if not matching and len(form) == 3 and head == "set":
            return self._set(form, scope, bound)
        if head == "Output" and head not in scope:
            return self._output(form, scope, bound, matching)
        name, args = self._resolve(head, scope)
        plain = head.removeprefix(BUILT_IN)
        is_action = plain in ("union", "let", "set") and not matching
        if not (name or plain in PRIMITIVES or is_action):
            raise self._undefined(head)
        args += [self._term(arg, scope, bound, matching) for arg in form[1:]]
        if not name:
            if plain in ("=", "!=") and len(args) == 2:
                for term, other in itertools.permutations(args):
                    if isinstance(term, list) and term[0] == "dtype":
                        _require_among(other, *_DTYPES)
            return self._node([plain, *args], form)

        if len(args) != len(name.inputs):
            given = len(form) - 1
            raise _wrong_count(head, name, given, implied=len(args) - given)
        args = _literals(name, args)
        if name.kind == "define":
            return self._define(name, form, args, matching)
        args = self._scalars(name, form, args, matching)
        if name.spelling == "Number" and matching:
            return self._number_pattern(form, *args)
        self.names[name.spelling] = name
        if name.kind == "offer":
            args.insert(0, self._variable() if matching else f'"{self.rule}"')
        term = self._node([name.spelling, *args], form)
        if name.kind == "function" and not matching:  # egglog looks nothing up in an action
            variable = word(self._variable(), term.line, term.source)
            self.lookups.append(self._node(["=", variable, term], form))
            return variable
        return term

    def _number_pattern(self, form: SExpr, bits: SExpr, like: SExpr) -> str:
        """A variable for the scalar that is this number, in the dtype of `like`."""
        assert isinstance(bits, int)
        scalar = self._variable()
        dtypes: list[SExpr] = [self._node(["dtype", t], form) for t in (scalar, like)]
        self.lookups.append(self._node(["equals", scalar, bits], form))
        self.lookups.append(self._node(["=", *dtypes], form))
        self.numbers.add(bits)
        self.names |= {spelling: self.file.language[spelling] for spelling in ("equals", "dtype")}
        return scalar

    def _set(self, form: list[SExpr], scope: dict[str, Name], bound: dict[str, SExpr]) -> SExpr:
        """The row that is set need not exist yet, so it is not looked up."""
        before = len(self.lookups)
        target = self._term(form[1], scope, bound, matching=False)
        if len(self.lookups) > before:
            _, variable, row = self.lookups[-1]
            if variable == target:
                self.lookups.pop()
                target = row
        return self._node(["set", target, self._term(form[2], scope, bound, matching=False)], form)

    def _undefined(self, head: str) -> Mistake:
        if head in self.file.scope:
            advice = " yet; a define can use only what stands above it"
        elif head in _ADVICE:
            advice = f"; {_ADVICE[head]}"
        else:
            known = [*_SPELLINGS, *self.file.scope]
            if head[0].islower():
                known += PRIMITIVES
            advice = nearest(head, known)
        return Mistake(f"{quote(head)} is not defined{advice}")

    def _resolve(self, head: str, scope: dict[str, Name]) -> tuple[Name | None, list[SExpr]]:
        """What `head` names, and the arguments that it implies."""
        if name := scope.get(head):
            if name.kind == "sort":
                raise Mistake(f"{head} is a sort, not a term")
            return name, [0] if name.kind == "operation" else []
        if head in _SPELLINGS:
            constructor, function = _SPELLINGS[head]
            return self.file.language[constructor], [function]
        if head.startswith(BUILT_IN):
            return self.file.language.get(head.removeprefix(BUILT_IN)), []
        return None, []

    def _define(self, name: Name, form: SExpr, args: list[SExpr], matching: bool) -> SExpr:
        outer = self._call
        if name.file != self.file.name:
            self._call = outer or form
        values = dict(zip(name.inputs, args, strict=True))
        term = self._term(name.body, name.scope, values, matching)
        self._call = outer
        return term

    def _output(
        self, form: list[SExpr], scope: dict[str, Name], bound: dict[str, SExpr], matching: bool
    ) -> SExpr:
        """A result of an operation. Its literal is twice its number, plus 1 for an epilogue."""
        match form:
            case [_, number, [str(head), *_] as call] if (
                head in scope and scope[head].kind == "operation"
            ):
                term = self._term(call, scope, bound, matching)
                counted = isinstance(number, int) and 0 <= number < 2**16
                if isinstance(term, list) and (number == EPILOGUE or counted):
                    term[1] = 2 * number if isinstance(number, int) else 1
                    return term
        raise Mistake("write (Output number (YourOperation operand ...)), counting from 0")

    def _scalars(self, name: Name, form: SExpr, args: list[SExpr], matching: bool) -> list[SExpr]:
        """Turn each number that stands where a tensor belongs into a scalar."""
        places = [i for i, sort in enumerate(name.inputs) if sort == "Tensor"]
        numbers = [i for i in places if isinstance(args[i], int | float)]
        # Only the last two can lend a dtype: the first of a Where's three is its condition.
        siblings = [args[i] for i in places[-2:] if i not in numbers]
        for i in numbers:
            bits = _bits(args[i])
            if matching:
                args[i] = self._variable()
                self.lookups.append(self._node(["equals", args[i], bits], form))
                self.numbers.add(bits)
            elif siblings:
                args[i] = self._node(["Number", bits, siblings[0]], form)
            else:
                raise Mistake(f"{args[i]} needs a tensor beside it, to take its dtype from")
            spelling = "equals" if matching else "Number"
            self.names[spelling] = self.file.language[spelling]
        return args


def _wrong_count(head: str, name: Name, given: int, implied: int) -> Mistake:
    wanted = name.inputs[implied:]
    if name.spelling in _TAKE_AXES:
        first = wanted.index("i64")
        wanted = (*wanted[:first], "axes", *wanted[first + 1 :])
    usage = re.sub(r"user\d+\.", "", " ".join([head, *wanted]))
    return Mistake(f"{head} takes {arguments(len(wanted))}, not {given}: ({usage})")


def _literals(name: Name, args: list[SExpr]) -> list[SExpr]:
    """Check the axes and strings that are spelled out, and encode the number of a `Number`."""
    if name.spelling == "Number":
        return [_bits(args[0]), args[1]]
    if name.spelling == "between":
        return [float(arg) if isinstance(arg, int) else arg for arg in args]
    if name.spelling in ("Reduce", "Accumulate") and isinstance(args[-1], int):
        raise Mistake("the axes come before the tensor, as in (Sum (last-axis) x)")
    if name.spelling in _STRINGS:
        _require_among(args[0], *_STRINGS[name.spelling])
    if name.spelling in ("extent", "axis") and isinstance(k := args[-1], int) and k >= 0:
        raise Mistake(f"axes count from the end, where the last is -1; {k} is none")
    if name.spelling in (*_TAKE_AXES, "varies-along", "constant-along"):
        axes = args[-1 if name.kind == "define" else name.inputs.index("i64")]
        if isinstance(axes, int) and not _is_axis_set(axes):
            raise Mistake(f"{axes} is not a set of axes, such as (last-axis) or (axis -2)")
    return args


def _is_axis_set(number: int) -> bool:
    """Whether each of its digits is full or empty, and some is full. See `rules/encoding.egg`."""
    return bool(re.fullmatch("f[0f]*", f"{number:x}"))


def _require_among(form: SExpr, what: str, known: Collection[str]) -> None:
    if isinstance(form, str) and form.startswith('"') and form[1:-1] not in known:
        hint = nearest(form[1:-1], known, '"') or f"; there are {', '.join(dict.fromkeys(known))}"
        raise Mistake(f"{quote(form)} is not {what}{hint}")


def _bits(number: SExpr) -> int:
    if not isinstance(number, int | float):
        raise Mistake("Number takes a number that is spelled out")
    if isinstance(number, int) and float(number) != number:
        raise Mistake(f"the scalar {number} has more digits than a float64 keeps")
    return to_bits(number, FLOAT64)
