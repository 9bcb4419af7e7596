"""Checking that each variable of a rule gets a value, and from where its author meant.

It takes an expanded rule, and raises a `Mistake` for a variable that no fact binds, as `y` in

    (rewrite (Negative (Negative x)) y ...)

or for one that only a guard mentions, which would match every tensor, as `y` in

    (rewrite (Negative (Negative x)) x :when ((floating y)) ...)
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from eggtile.saturate.commands import Name, nearest
from eggtile.saturate.sorts import Sorts
from eggtile.saturate.syntax import Mistake, SExpr, SList, is_variable, quote, walk

_TAKE_STRINGS = ("target", "supports", "architecture", "admits")


def variables(*forms: SExpr) -> list[str]:
    return [form for form in walk(*forms) if isinstance(form, str) and is_variable(form)]


def check_bound(
    query: Sequence[SList],
    lookups: Sequence[SList],
    actions: Sequence[SList],
    names: dict[str, Name],
) -> None:
    """`lookups` are the values that the actions read, which egglog needs in the query."""
    bound = _grounded(query, names)
    for variable in variables(*query):
        if variable not in bound:
            raise _only_in_a_guard(variable, bound)
    lets = [action for action in actions if action[0] == "let"]
    made = {name for let in lets for name in variables(*let[1:2])}
    for variable in variables(*lookups):
        if variable in made and variable not in bound:
            cause = f"nothing is known yet of {quote(variable)}, which this rule builds"
            raise Mistake(f"{cause}; ask it of a term that the rule matched", variable)
    bound |= _grounded([*query, *lookups], names)
    matched = set(variables(*query))
    for variable in variables(*lookups):
        if variable not in matched and not variable[1:].isdigit():
            raise _unbound(variable, matched)
    for action in actions:
        is_let = action[0] == "let" and len(action) == 3
        operands = action[2:] if is_let else action[1:]
        for variable in variables(*operands):
            if variable not in bound:
                raise _unbound(variable, bound, action)
        if is_let:
            if not is_variable(action[1]):
                raise Mistake("write (let name term)", action)
            if action[1] in bound:
                raise Mistake(f"{quote(action[1])} has a value already; choose a new name", action)
            bound.add(str(action[1]))


def check_guards(
    query: Sequence[SList], actions: Sequence[SList], names: dict[str, Name], sorts: Sorts
) -> None:
    """A tensor that is only asked about stands for any at all, and is most likely a slip."""
    tied = set(variables(*actions))  # those that are used, or related to another term
    mentions = Counter(variables(*query, *actions))
    has_pattern = False
    for term in walk(*query):
        if not isinstance(term, list):
            continue
        name = names.get(str(term[0]))
        operands = [str(arg) for arg in term[1:] if is_variable(arg)]
        if term[0] in _TAKE_STRINGS and operands and mentions[operands[0]] == 1:
            unquoted = quote(operands[0])
            if unquoted != "_":
                cause = f"only a guard mentions {unquoted}, which as a variable matches anything"
                raise Mistake(f'{cause}; write "{unquoted}"', term)
        if term[0] == "=" and operands:
            tied.update(variables(term))
        elif name and name.kind not in ("function", "relation"):
            has_pattern |= name.output == "Tensor"
            tied.update(operands)
        elif name and name.kind == "relation" and len(name.inputs) > 1:
            tied.update(operands)
    if not has_pattern:  # it is a rule about every tensor
        return
    for variable in variables(*query):
        if variable not in tied and sorts.of(variable) == "Tensor" and quote(variable) != "_":
            raise _only_in_a_guard(variable, tied)


def _grounded(query: Sequence[SList], names: dict[str, Name]) -> set[str]:
    """The variables that tables give values to, and those that are worked out from them."""
    bound = {variable for fact in query for variable in _in_tables(fact, names)}
    equations = [fact[1:] for fact in query if fact[0] == "="]
    known = -1
    while known < len(bound):
        known = len(bound)
        for sides in equations:
            if any(bound.issuperset(variables(side)) for side in sides):
                bound.update(str(side) for side in sides if is_variable(side))
    return bound


def _in_tables(fact: SExpr, names: dict[str, Name]) -> Iterator[str]:
    for term in walk(fact):
        if isinstance(term, list) and str(term[0]) in names:
            yield from (str(arg) for arg in term[1:] if is_variable(arg))


def _others(variable: str, bound: set[str]) -> str:
    """The end of a message: what may have been meant."""
    named = sorted({quote(other) for other in bound} - {"_", "left-side"})
    return nearest(quote(variable), named) or f"; it binds {', '.join(named[:12]) or 'nothing'}"


def _unbound(variable: str, bound: set[str], within: SExpr = "") -> Mistake:
    if quote(variable) == "_":
        return Mistake("_ matches anything, so nothing can be built from it", within)
    cause = f"{quote(variable)} is unbound: the pattern does not mention it"
    return Mistake(cause + _others(variable, bound), variable, within)


def _only_in_a_guard(variable: str, bound: set[str]) -> Mistake:
    cause = f"only a guard mentions {quote(variable)}, and the pattern does not"
    return Mistake(cause + _others(variable, bound), variable)
