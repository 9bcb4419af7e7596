"""Rule files to egglog commands.

A rule file is data: only the commands and primitives listed here get through. The reader gives
each file its own names, expands `define`s and the op table's spellings, and has each rule record
what it made.
"""

import difflib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eggtile.errors import RuleError
from eggtile.ir.dtypes import BY_NAME, FLOAT64, to_bits
from eggtile.ir.ops import FUNCTIONS, REDUCTIONS
from eggtile.saturate.syntax import Form, is_symbol, parse, show

ALGEBRA = ("exact", "reorder", "fast")
RULESETS = ("analyse", *ALGEBRA, "kernels", "fusion", "grids", "tiling")
OWN = "own."  # before the name of a user's operation
MAX_EXPANSION = 200_000  # characters in one rule, once its defines are expanded

_PRIMITIVES = {
    "=", "!=", "<", ">", "<=", ">=", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>",
    "not-i64", "min", "max", "abs", "neg", "to-f64", "to-i64",
}  # fmt: skip
_USAGE = {
    "rewrite": 'left right :name "..." :ruleset ...',
    "birewrite": 'left right :name "..." :ruleset ...',
    "rule": '(fact ...) (action ...) :name "..." :ruleset ...',
    "define": "(name parameter ...) body",
    "relation": "name (Sort ...)",
    "function": "name (Sort ...) Sort",
    "sort": "Name",
    "datatype": "Name (Constructor Sort ...) ...",
    "constructor": "Name (Sort ...) Sort",
}
_LEFT = "left-side"
_EPILOGUE = "with an epilogue"
_TAKE_AXES = {
    "Reduce", "Accumulate", "Take", "FirstHalf", "SecondHalf", "Evens", "Odds", "Interleave",
    "Concatenate",
}  # fmt: skip
_SORTS = {"i64", "f64", "String", "bool"}
_SPELLINGS: dict[str, tuple[str, str]] = {
    **{
        name.title().replace("_", ""): (f"Map{f.arity}", f'"{name}"')
        for name, f in FUNCTIONS.items()
    },
    **{numpy.title(): ("Reduce", f'"{name}"') for name, numpy in REDUCTIONS.items()},
}


class Fact(NamedTuple):
    written: str
    egglog: tuple[str, ...]  # it, and the lookups that it needs; variables start with "?"


@dataclass(frozen=True)
class Command:
    """A declaration, or a rule, which has a name and a ruleset."""

    text: str
    where: str
    name: str = ""
    ruleset: str = ""
    numbers: frozenset[int] = frozenset()  # the scalars that it matches, as float64 bits
    facts: tuple[Fact, ...] = ()  # of a rule: its pattern and guards, in the order written
    actions: tuple[str, ...] = ()  # and what it does, in egglog, less its records of provenance
    source: str = ""  # the form as it was written, on one line
    comment: str = ""  # the `;;` lines just above it, or above the declarations that lead up to it
    built_in: bool = False


@dataclass(frozen=True)
class Name:
    """What a symbol at the head of a form stands for."""

    kind: str  # the command that declared it
    spelling: str  # in egglog
    inputs: tuple[str, ...] = ()  # sorts, or a define's parameters
    output: str = ""
    body: Form = ""
    scope: dict[str, "Name"] = field(default_factory=dict, repr=False)  # that a define's body sees


def read(text: str, file: str, scope: dict[str, Name], prefix: str) -> Iterator[Command]:
    """The file's commands. Its declarations go into `scope`, spelled with `prefix` in egglog."""
    lines = text.split("\n")
    carried = ""
    for line, form in parse(text, file):
        above = itertools.takewhile(lambda text: text.startswith(";"), reversed(lines[: line - 1]))
        comment = " ".join(text.lstrip("; ").rstrip() for text in reversed(list(above)))
        comment = comment or (carried if lines[line - 2].strip() else "")
        carried = "" if ":name" in form else comment
        reader = _Reader(f"{file}:{line}", scope, prefix)
        try:
            for command in reader.command(form):
                yield replace(command, source=show(form), comment=comment)
        except RecursionError:
            raise reader.error("its defines nest too deeply") from None


def declare_operation(name: str, arity: int, scope: dict[str, Name]) -> list[Command]:
    """The constructor of a user's operation, which goes into `scope`."""
    sorts, spelling = ("i64", *["Tensor"] * arity), OWN + name
    scope[name] = Name("operation", spelling, sorts, "Tensor")
    texts = (
        f"(constructor {spelling} ({' '.join(sorts)}) Tensor)",
        f"(relation made-{spelling} (String {' '.join(sorts)}))",
    )
    return [Command(text, f"the operation {name}") for text in texts]


def _is_keyword(form: Form) -> bool:
    return isinstance(form, str) and form.startswith(":")


class _Reader:
    """Reads one top-level form."""

    def __init__(self, where: str, scope: dict[str, Name], prefix: str) -> None:
        self.where, self.scope, self.prefix = where, scope, prefix
        self.rule = ""
        self.query: list[Form] = []
        self.numbers: set[int] = set()
        self.counter = itertools.count()
        self.length = 0
        self.sorts: dict[str, str] = {}  # of variables and of what heads give, where known

    def error(self, message: str) -> RuleError:
        rule = f' rule "{self.rule}":' if self.rule else ""
        return RuleError(f"{self.where}:{rule} {message}")

    def command(self, form: list[Form]) -> Iterator[Command]:
        end = next((i for i, f in enumerate(form) if _is_keyword(f)), len(form))
        options = self.options(form[end:])
        match form[:end]:
            case ["rule", list(query), list(actions)]:
                yield self.read_rule(query, actions, options)
            case ["rewrite", left, right]:
                yield self.read_rewrite(left, right, options)
            case ["birewrite", left, right]:
                yield self.read_rewrite(left, right, options)
                yield self.read_rewrite(right, left, options)
            case ["define", [str(name), *parameters], body]:
                names = tuple(map(show, parameters))
                self.scope[name] = Name("define", name, names, "", body, dict(self.scope))
            case ["sort", str(name)]:
                yield self.declare("sort", name)
            case ["datatype", str(name), *variants]:
                yield self.declare("sort", name)
                for variant in variants:
                    if not isinstance(variant, list) or not variant:
                        raise self.error(f"{show(variant)} is not (Constructor Sort ...)")
                    yield from self.command(["constructor", variant[0], variant[1:], name])
            case ["relation", str(name), list(inputs)]:
                yield self.declare("relation", name, inputs)
            case ["function", str(name), list(inputs), str(output)]:
                merge = self.merge(options.get(":merge", "old"))
                yield self.declare("function", name, inputs, output, f":merge {merge}")
            case ["constructor", str(name), list(inputs), str(output)]:
                if output == "Tensor" and self.prefix:
                    raise self.error("a rule file cannot add a kind of Tensor")
                yield self.declare("constructor", name, inputs, output)
                if output == "Tensor":
                    yield self.declare("relation", f"made-{name}", ["String", *inputs])
            case ["offer", str(name), list(inputs), str(output)] if not self.prefix:
                yield self.declare("offer", name, inputs, output)
            case [str(head), *_] if head in _USAGE:
                raise self.error(f"cannot read {show(form)[:60]}; write ({head} {_USAGE[head]})")
            case _:
                raise self.error(
                    f"cannot read {show(form)[:60]}; a rule file holds {', '.join(_USAGE)}"
                )

    def options(self, forms: list[Form]) -> dict[str, Form]:
        options: dict[str, Form] = {}
        for key, value in itertools.zip_longest(forms[::2], forms[1::2], fillvalue=""):
            if not _is_keyword(key):
                raise self.error(f"{show(key)} is left over: an option takes one value")
            if value == "" or _is_keyword(value):
                raise self.error(f"{key} has no value")
            if show(key) in options:
                raise self.error(f"{key} is given twice")
            options[show(key)] = value
        return options

    def declare(
        self, kind: str, name: str, inputs: Form = "", output: str = "", rest: str = ""
    ) -> Command:
        sorts = tuple(map(self.sort, inputs)) if isinstance(inputs, list) else ()
        output = output and self.sort(output)
        self.scope[name] = Name(kind, self.prefix + name, sorts, output)
        if kind == "offer":  # its first field is the rule that made it
            kind, sorts = "constructor", ("String", *sorts)
        signature = "" if kind == "sort" else f"({' '.join(sorts)}) {output} {rest}"
        return Command(f"({kind} {self.prefix}{name} {signature})", self.where)

    def sort(self, form: Form) -> str:
        name = self.scope.get(show(form))
        if name and name.kind == "sort":
            return name.spelling
        if show(form) not in _SORTS:
            raise self.error(f"{show(form)} is not a sort")
        return show(form)

    def merge(self, form: Form) -> str:
        if isinstance(form, list) and form and show(form[0]) in _PRIMITIVES:
            return show([form[0], *map(self.merge, form[1:])])
        if form not in ("old", "new") and not isinstance(form, int | float):
            raise self.error(f"a merge takes old, new, numbers and arithmetic, not {show(form)}")
        return show(form)

    def read_rewrite(self, left: Form, right: Form, options: dict[str, Form]) -> Command:
        guards = options.get(":when", [])
        if not isinstance(guards, list):
            raise self.error(":when takes a list of guards")
        if isinstance(left, list) and left[:1] == ["Elementwise"] and left[0] not in self.scope:
            left, right = self.with_epilogue(left, right)
        if not isinstance(left, list) and not guards:
            raise self.error(f"{left} alone is nothing to match: rewrite from an operation")
        if isinstance(right, int | float):
            right = ["BroadcastLike", ["Number", right, _LEFT], _LEFT]
        rest = {key: value for key, value in options.items() if key != ":when"}
        return self.read_rule([["=", _LEFT, left], *guards], [["union", _LEFT, right]], rest)

    def with_epilogue(self, left: list[Form], right: Form) -> tuple[Form, Form]:
        """Which elementwise work follows is left to fusion. The rule needs just what is under."""
        match left, right:
            case [_, str(region), under], [str(head), str(same), *args] if region == same:
                if head in self.scope and self.scope[head].kind == "operation":
                    return under, ["Output", _EPILOGUE, [head, *args]]
        raise self.error("write (rewrite (Elementwise f pattern) (YourOperation f operand ...))")

    def read_rule(
        self, query: list[Form], actions: list[Form], options: dict[str, Form]
    ) -> Command:
        name, ruleset = options.get(":name"), show(options.get(":ruleset", ""))
        if not isinstance(name, str) or is_symbol(name) or name == '""':
            raise self.error('a rule needs a name, as in :name "log-exp"')
        self.rule = name.strip('"')
        if ruleset not in RULESETS:
            raise self.error("a rule needs a :ruleset: exact, reorder, fast, fusion or tiling")
        if unknown := options.keys() - {":name", ":ruleset"}:
            raise self.error(f"a rule takes no {min(unknown)}")
        if loose := [form for form in (*query, *actions) if not isinstance(form, list)]:
            raise self.error(f"guards, facts and actions come in a list: write (({loose[0]} ...))")
        self.query = []
        facts, written = [], []
        for fact in query:
            known = len(self.query)
            facts.append(self.term(fact, self.scope, {}, matching=True))
            words = show(fact[2] if isinstance(fact, list) and fact[:2] == ["=", _LEFT] else fact)
            written.append(Fact(words, tuple(map(show, [facts[-1], *self.query[known:]]))))
        known = len(self.query)
        effects = [self.term(action, self.scope, {}, matching=False) for action in actions]
        if lookups := tuple(map(show, self.query[known:])):
            written.append(Fact("the values that its right side looks up", lookups))
        done = tuple(map(show, effects))
        records = [record for effect in effects for record in self.record(effect)]
        if ruleset in ALGEBRA:
            effects += records
        elif records:
            raise self.error(f"it rewrites tensors, so its :ruleset is one of {', '.join(ALGEBRA)}")
        text = show(["rule", [*facts, *self.query], effects])[:-1]
        return Command(
            text, self.where, self.rule, ruleset, frozenset(self.numbers), tuple(written), done
        )

    def record(self, effect: Form) -> Iterator[Form]:
        """Provenance: the e-node that a union made, and the class that it joined."""
        match effect:
            case ["union", left, right] if "Tensor" in (self.sort_of(left), self.sort_of(right)):
                yield ["joined", f'"{self.rule}"', left]
                if isinstance(right, list) and self.sort_of(right) == "Tensor":
                    yield [f"made-{right[0]}", f'"{self.rule}"', *right[1:]]
            case _ if self.sort_of(effect) == "Tensor":
                yield ["joined", f'"{self.rule}"', effect]

    def sort_of(self, term: Form) -> str:
        return self.sorts.get(show(term[0] if isinstance(term, list) else term), "")

    def note(self, term: Form, sort: str) -> None:
        if sort and is_symbol(term):
            self.sorts[str(term)] = sort

    def variable(self) -> str:
        return f"?{next(self.counter)}"

    def term(
        self, form: Form, scope: dict[str, Name], bound: dict[str, Form], matching: bool
    ) -> Form:
        """`form` in plain egglog. It is part of a query if `matching`, and else of an action."""
        if not isinstance(form, list):
            return self.atom(form, bound)
        if not matching and len(form) == 3 and form[0] == "set":  # its target is no lookup
            target = self.term(form[1], scope, bound, matching=True)
            return ["set", target, self.term(form[2], scope, bound, matching)]
        head = show(form[0]) if form else "()"
        if head == "Output" and head not in scope:
            return self.output(form, scope, bound, matching)
        args = [self.term(arg, scope, bound, matching) for arg in form[1:]]
        if head in scope and scope[head].kind == "operation":
            args.insert(0, 0)
        if head not in scope and head in _SPELLINGS:
            head, function = _SPELLINGS[head]
            args.insert(0, function)
        if head not in scope:
            if head in _PRIMITIVES or (head in ("union", "let") and not matching):
                return self.primitive(head, args)
            raise self.undefined(head, [*_SPELLINGS, *scope])

        name = scope[head]
        if name.spelling in ("extent", "axis") and isinstance(k := form[-1], int) and k >= 0:
            raise self.error(f"axes count from the end, where the last is -1; {k} is none")
        if len(args) != len(name.inputs):
            wanted = len(name.inputs) - len(args) + len(form[1:])
            raise self.error(f"{form[0]} takes {wanted} arguments, not {len(form[1:])}")
        if name.kind == "define":
            values = dict(zip(name.inputs, args, strict=True))
            return self.term(name.body, name.scope, values, matching)
        args = self.scalars(name, self.literals(name, args), matching)
        for arg, sort in zip([name.spelling, *args], [name.output, *name.inputs], strict=True):
            self.note(arg, sort)
        if name.kind == "offer":
            args.insert(0, self.variable() if matching else f'"{self.rule}"')
        if name.kind == "function" and not matching:  # egglog looks nothing up in an action
            variable = self.variable()
            self.query.append(self.primitive("=", [variable, [name.spelling, *args]]))
            return variable
        return [name.spelling, *args]

    def output(
        self, form: list[Form], scope: dict[str, Name], bound: dict[str, Form], matching: bool
    ) -> Form:
        """A result of an operation. Its literal is twice its number, plus 1 for an epilogue."""
        match form:
            case [_, number, [str(head), *_] as call] if (
                head in scope and scope[head].kind == "operation"
            ):
                term = self.term(call, scope, bound, matching)
                if isinstance(term, list) and (number is _EPILOGUE or number in range(2**16)):
                    term[1] = 2 * number if isinstance(number, int) else 1
                    return term
        raise self.error("write (Output number (YourOperation operand ...)), counting from 0")

    def primitive(self, head: str, args: list[Form]) -> Form:
        if head in ("=", "let"):
            for arg, other in itertools.permutations(args, 2):
                self.note(arg, self.sort_of(other))
        elif head not in ("!=", "union") and "Tensor" in map(self.sort_of, args):
            raise self.error(f"{head} is for numbers; tensors take NumPy's names, such as Multiply")
        return [head, *args]

    def undefined(self, head: str, known: list[str]) -> RuleError:
        longer = [name for name in known if name.lower().startswith(head.lower())]
        nearest = longer[:1] or difflib.get_close_matches(head, known, 1)
        return self.error(f"{head} is not defined" + "".join(f"; try {n}" for n in nearest))

    def atom(self, form: Form, bound: dict[str, Form]) -> Form:
        if form in BY_NAME:
            raise self.error(f'a dtype is a string: write "{form}"')
        if form == "_":
            form = self.variable()
        elif is_symbol(form) and form not in ("true", "false"):
            form = bound.get(str(form), f"?{form}")  # so that no declaration can shadow it
        self.length += len(show(form))
        if self.length > MAX_EXPANSION:
            raise self.error(f"it expands past the limit, {MAX_EXPANSION} characters")
        return form

    def literals(self, name: Name, args: list[Form]) -> list[Form]:
        """Check the sets of axes that are spelled out, and encode the number of a `Number`."""
        if name.spelling == "Number":
            return [self.bits(args[0]), args[1]]
        if name.spelling in _TAKE_AXES:
            axes = args[name.inputs.index("i64")]
            if isinstance(axes, int) and not re.fullmatch("f[0f]*", f"{axes:x}"):
                raise self.error(f"{axes} is not a set of axes, such as (last-axis) or 0xF0")
        return args

    def bits(self, number: Form) -> int:
        if not isinstance(number, int | float):
            raise self.error("Number takes a number that is spelled out")
        if isinstance(number, int) and float(number) != number:
            raise self.error(f"the scalar {number} has more digits than a float64 keeps")
        return to_bits(number, FLOAT64)

    def scalars(self, name: Name, args: list[Form], matching: bool) -> list[Form]:
        """Turn each number that stands where a tensor belongs into a scalar."""
        places = [i for i, sort in enumerate(name.inputs) if sort == "Tensor"]
        numbers = [i for i in places if isinstance(args[i], int | float)]
        siblings = [args[i] for i in places[-2:] if i not in numbers]
        for i in numbers:
            bits = self.bits(args[i])
            if matching:
                args[i] = self.variable()
                self.query.append(["equals", args[i], bits])
                self.numbers.add(bits)
            elif siblings:
                args[i] = ["Number", bits, siblings[0]]
            else:
                raise self.error(f"{args[i]} needs a tensor beside it, to take its dtype from")
        return args
