"""The forms `reducer` and `stand-in`, each as the fusion rule that it stands for.

`rules/fusion/reducers.egg` says what they mean. This one,

    (reducer :state ((m (Max set x)) (s (Sum set (Exp (Subtract x m)))))
             :move (Multiply s (Exp (Subtract old new))) ...)

matches its state, and offers to meet the goal `(Def s r)` with a `Carry`. That holds the move as a
formula (`ir/formula.py`), the goal of a stand-in for m, and the sum of one block, in which each
term on the way from s down to m is computed from the stand-in. Each further term of the state
becomes a `Tally`, which is a goal of the moves that read it.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from eggtile.ir import formula
from eggtile.ir.dtypes import FLOAT64, from_bits
from eggtile.ir.ops import FUNCTIONS, REDUCTIONS
from eggtile.saturate.commands import File, nearest
from eggtile.saturate.expansion import BUILT_IN, Expansion
from eggtile.saturate.syntax import Mistake, SExpr, is_symbol, is_variable, quote, show, walk

_ELEMENTWISE = {name.title().replace("_", "") for name in FUNCTIONS}
_REDUCES = [name.title() for name in REDUCTIONS.values()]
_OF_STAND_IN = (formula.OLD, formula.SEEN, formula.COUNT, formula.LOWEST)
_OF_MOVE = (*_OF_STAND_IN, formula.NEW)
# The variables that these rules add. An author's cannot start so.
_GOAL, _REGION, _AXIS = "*goal", "*region", "*axis"


class Rule(NamedTuple):
    query: list[SExpr]
    actions: list[SExpr]


class _Tally(NamedTuple):
    reduction: SExpr
    move: SExpr


def _term(name: str, *args: SExpr) -> list[SExpr]:
    """A built-in one, whatever the file has declared."""
    return [BUILT_IN + name, *args]


def _of(t: SExpr, region: SExpr) -> SExpr:
    """The region of an operand that is broadcast."""
    return _term("within", region, _term("axes", t))


def _variables(*forms: SExpr) -> list[str]:
    operands = [arg for form in walk(*forms) if isinstance(form, list) for arg in form[1:]]
    return list(dict.fromkeys(str(form) for form in (*forms, *operands) if is_symbol(form)))


def _pairs(form: SExpr, usage: str) -> list[tuple[str, SExpr]]:
    pairs = []
    for pair in form if isinstance(form, list) else [form]:
        match pair:
            case [str(name), value] if is_symbol(name):
                pairs.append((name, value))
            case _:
                raise Mistake(f"write {usage}", pair)
    return pairs


def _reduction(term: SExpr) -> tuple[SExpr, SExpr]:
    """Its axes and its operand."""
    match term:
        case ["Reduce", _, axes, operand]:
            return axes, operand
        case [head, axes, operand] if head in _REDUCES:
            return axes, operand
    raise Mistake(f"{quote(term)} is not a reduction, such as (Max axes x)", term)


def _goal(file: File, name: SExpr, *inputs: str) -> SExpr:
    found = file.scope.get(show(name))
    if not found or (found.kind, found.inputs, found.output) != ("constructor", inputs, "Goal"):
        hint = "" if found else nearest(show(name), file.scope)
        raise Mistake(f"{quote(name)} is not a Goal of ({' '.join(inputs)}){hint}", name)
    return name


def _formula(file: File, form: SExpr, names: Mapping[str, str]) -> str:
    """As an offer holds it. `names` has the formula's name for each variable that it may read."""

    def words(part: SExpr) -> list[str]:
        match part:
            case int() | float():
                return [f"{float(part):+}"]
            case ["Number", int(bits), _]:
                return words(float(from_bits(bits, FLOAT64)))
            case ["Map1" | "Map2" | "Map3", str(function), *args] if not is_variable(function):
                return [*(word for arg in args for word in words(arg)), function.strip('"')]
            case str() if (name := part.removeprefix("?")) in names:
                return [names[name]]
            case str():
                raise Mistake(f"{quote(part)} is unbound: it has {', '.join(names)}", part, form)
        raise Mistake(f"{quote(part)} is not an elementwise function", part, form)

    term = Expansion(file, "").expand(form, matching=False) if isinstance(form, list) else form
    return f'"{" ".join(words(term))}"'


def stand_in(
    file: File, name: str, state: SExpr, guards: list[SExpr], options: Mapping[str, SExpr]
) -> Rule:
    """The rule that meets the goal `(name leader region)`. The region is its operand's."""
    ((leader, term),) = _pairs([state], "(stand-in Name (m (Max axes x)) ...)")
    _, operand = _reduction(term)
    names = {leader: formula.LEADER} | {word: word for word in _OF_STAND_IN}
    value = _formula(file, options.get(":value", leader), names)
    del names[formula.OLD]
    start = _formula(file, options[":start"], names) if ":start" in options else '""'
    region = _term("partial", _of(leader, _REGION))
    offer = _term("StandIn", leader, region, start, value, _term("Use", operand, _REGION))
    goal: SExpr = _term("=", _GOAL, [name, leader, _REGION])
    return Rule([goal, _term("=", leader, term), *guards], [_term("union", _GOAL, offer)])


def reducer(file: File, guards: list[SExpr], options: Mapping[str, SExpr]) -> Rule:
    return _Reducer(file, guards, options).rule()


class _Reducer:
    def __init__(self, file: File, guards: list[SExpr], options: Mapping[str, SExpr]) -> None:
        usage = ":state ((leader reduction) (follower reduction) (tally reduction move) ...)"
        terms = options.get(":state", [])
        if not isinstance(terms, list) or len(terms) < 2:
            raise Mistake(f"write {usage}", terms)
        state = _pairs(terms[:2], usage)
        self.tallies: dict[str, _Tally] = {}
        for tally in terms[2:]:
            match tally:
                case [str(name), reduction, move] if is_symbol(name) and name not in self.tallies:
                    self.tallies[name] = _Tally(reduction, move)
                case _:
                    raise Mistake(f"write {usage}", tally)
        if ":move" not in options:
            raise Mistake("a reducer needs a :move: its follower, once `old` has become `new`")
        (self.leader, self.leading), (self.follower, self.following) = state
        self.file, self.guards, self.move = file, guards, options[":move"]
        self.finish = options.get(":finish", self.follower)
        self.stand_in: SExpr = BUILT_IN + "Running"
        if ":stand-in" in options:
            self.stand_in = _goal(file, options[":stand-in"], "Tensor", "i64")
        self.families = {
            variable: _goal(file, name, "Tensor", "Tensor", "i64")
            for variable, name in _pairs(options.get(":through", []), ":through ((variable Goal))")
        }
        self.terms: dict[str, SExpr] = {}  # that variables stand for
        for guard in guards:
            match guard:
                case ["=", str(variable), list(term)] | ["=", list(term), str(variable)]:
                    self.terms[variable] = term
        self.goals: dict[str, str] = {}  # of those that read the leader
        self.query: list[SExpr] = []
        self.actions: list[SExpr] = []
        self.numbers = itertools.count()

    def rule(self) -> Rule:
        self.bound = _variables(self.leading, self.following, *self.guards)
        named = (self.leader, self.follower, *self.bound)
        if taken := next((word for word in (*named, *self.tallies) if word in _OF_MOVE), None):
            raise Mistake(f"{taken} has a meaning in a reducer's :move; choose another name", taken)
        if taken := next((word for word in self.tallies if word in named), None):
            raise Mistake(f"{taken} is in the pattern, so a tally needs another name", taken)
        if not self.follows(self.following):
            raise Mistake(f"{self.follower} does not read {self.leader}", self.following)
        axes, _ = _reduction(self.leading)
        (x,) = self.bind(self.leader, self.leading, 1)
        leading, self.query = self.query, []
        region = _term("streaming", _REGION, _AXIS)
        self.running: SExpr = [self.stand_in, self.leader, _of(x, region)]
        block, own_axes = self.block(region)
        if show(axes) != show(own_axes).replace(BUILT_IN, ""):
            self.query.append(_term("=", axes, own_axes))

        kept: dict[str, SExpr] = {}  # the goal of each tally
        for name in reversed(self.tallies):
            kept[name] = self.tally(name, region, kept)
        move, against = self.moving(self.follower, self.move, kept)
        finish = _formula(self.file, self.finish, {self.follower: formula.TOTAL})
        offer = _term("Carry", self.follower, _REGION, _AXIS, move, finish, against, block)
        query: list[SExpr] = [
            _term("=", _GOAL, _term("Def", self.follower, _REGION)),
            _term("outside-stream", _REGION),
            *self.query,
            *self.guards,
            *leading,
            _term("streamable", self.leader, x, _AXIS),
        ]
        return Rule(query, [*self.actions, _term("union", _GOAL, offer)])

    def moving(self, total: str, move: SExpr, tallies: Mapping[str, SExpr]) -> tuple[str, SExpr]:
        """The move of the follower or of a tally, and the goal of all that it reads."""
        names = {self.leader: formula.LEADER, total: formula.TOTAL}
        readable = {*self.bound, *tallies} - {*names, self.follower}
        givens = [word for word in _variables(move) if word in readable]
        names |= {variable: formula.given(n) for n, variable in enumerate(givens)}
        text = _formula(self.file, move, names | {word: word for word in _OF_MOVE})
        against = self.running
        for variable in reversed(givens):
            if self.follows(variable):
                raise Mistake(f"the :move cannot read {variable}, as that reads {self.leader}")
            if not (use := tallies.get(variable)):
                self.query.append(_term("constant-along", variable, _reduction(self.leading)[0]))
                use = _term("Use", variable, _of(variable, _REGION))
            against = _term("Beside", self.follower, _REGION, use, against)
        return text, against

    def tally(self, name: str, region: SExpr, later: Mapping[str, SExpr]) -> SExpr:
        """Its goal. `later` has those of the tallies after it, which its move may read."""
        reduction, move = self.tallies[name]
        _, term = _reduction(reduction)
        assert isinstance(reduction, list) and isinstance(self.following, list)
        if reduction[:-1] != self.following[:-1]:
            raise Mistake(f"{name} must be reduced as {self.follower} is", reduction)
        operands = _variables(term)
        if len(operands) != 1 or operands[0] not in self.bound or operands[0] == self.leader:
            raise Mistake(f"{quote(term)} must be elementwise in one tensor of the pattern", term)
        (x,) = operands
        text, against = self.moving(name, move, later)
        element = _formula(self.file, term, {x: formula.ELEMENT})
        partial = _term("partial", _REGION)
        return _term("Tally", self.follower, partial, element, text, self.use(x, region), against)

    def block(self, region: SExpr) -> tuple[SExpr, SExpr]:
        """The offer for the follower of one block, and the axes that it reduces."""
        t, term, partial = self.follower, self.following, _term("partial", _REGION)
        match term:
            case ["Matmul", _, right]:
                if self.follows(right):
                    raise Mistake(f"only a product's left factor may read {self.leader}", term)
                a, b = self.bind(t, term, 2)
                rows = _term("streaming", _REGION, _term("row-axis"))
                block = _term("Dot", t, partial, self.use(a, region), self.use(b, rows))
                return block, _term("last-axis")
        axes, _ = _reduction(term)
        (a,) = self.bind(t, term, 1)
        return _term("Fold", t, partial, self.use(a, region)), axes

    def follows(self, form: SExpr) -> bool:
        """Whether the pattern has it read the leader."""
        if isinstance(form, list):
            return any(map(self.follows, form[1:]))
        if form == self.leader or form in self.families:
            return True
        return form in self.terms and self.follows(self.terms[str(form)])

    def bind(self, variable: str, term: SExpr, arity: int) -> list[str]:
        """Match the variable to the term, and give a variable for each of its operands."""
        assert isinstance(term, list)
        operands, named = [], term[: len(term) - arity]
        for operand in term[len(term) - arity :]:
            name = str(operand) if is_symbol(operand) and operand != "_" else self.fresh()
            if isinstance(operand, list):
                self.terms[name] = operand
                if not self.follows(operand):
                    self.query.append(_term("=", name, operand))
            operands.append(name)
            named.append(operand if isinstance(operand, int | float) else name)
        self.query.append(_term("=", variable, named))
        if any(isinstance(operand, int | float) for operand in named[len(named) - arity :]):
            self.query.append(_term("=", variable, _term(f"Map{arity}", "_", *operands)))
        return operands

    def fresh(self) -> str:
        return f"*{next(self.numbers)}"

    def use(self, t: str, region: SExpr) -> SExpr:
        """The goal of having a block of `t` at hand, made from the stand-in if it reads that."""
        if t == self.leader:
            return self.running
        if t in self.families:
            return [self.families[t], t, self.leader, _of(t, region)]
        if t in self.goals:
            return self.goals[t]
        if not self.follows(t):
            return _term("Use", t, _of(t, region))
        term = self.terms[t]
        assert isinstance(term, list)
        is_hidden = self.file.scope.get(show(term[0])) is not self.file.language.get(show(term[0]))
        if term[0] not in (*_ELEMENTWISE, "Astype") or is_hidden:
            raise Mistake(f"{quote(term)} reads {self.leader}, so it must be elementwise", term)
        operands = self.bind(t, term, 1 if term[0] == "Astype" else len(term) - 1)
        own = _term("partial", _of(t, region))  # it changes with each block, whatever its axes
        made, goal = self.fresh(), self.fresh()
        uses = [self.use(operand, region) for operand in operands]
        self.actions += [
            _term("let", made, _term(f"Apply{len(uses)}", t, own, *uses)),
            _term("let", goal, _term("Inline", t, own, made)),
        ]
        # To store a block of what is tallied would cost a pass, and evict the block it is made of.
        if t not in _variables(
            *(_reduction(tally.reduction)[1] for tally in self.tallies.values())
        ):
            self.actions.append(_term("union", goal, _term("Stage", t, own, made)))
        self.goals[t] = goal
        return goal
