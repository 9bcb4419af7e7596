"""Reading a saturated fusion and tiling e-graph into a `Space`.

Each row of an offer's table becomes the record that `ir/offers.py` declares, column by field. So
the row `(Stage "stage" t r d)` becomes `Stage(rule="stage", tensor=t, region=r, definition=d)`,
with a `Tensor` in place of t's e-class and a goal's number in place of d's.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import fields
from typing import Any, NamedTuple, get_args

from eggtile.errors import RuleError
from eggtile.ir.graph import Graph
from eggtile.ir.offers import GOALS, OFFERS, Goal, Offer, Space
from eggtile.ir.tensor import Tensor
from eggtile.options import Options
from eggtile.saturate.engine import Engine
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.terms import Terms
from eggtile.saturate.validity import objection


class _Columns(NamedTuple):
    """How a table's columns lie: a rule, perhaps a tensor, numbers and strings, and then goals."""

    has_tensor: bool
    plain: slice
    allowed: dict[int, Any]  # the values that some columns are limited to

    @staticmethod
    def of(kind: Any) -> "_Columns":
        types = [column.type for column in fields(kind)]
        start, end = 1 + types.count(Tensor), len(types) - types.count(Goal)
        allowed = {n: get_args(type)[1] for n, type in enumerate(types) if get_args(type)}
        return _Columns(Tensor in types, slice(start, end), allowed)


_OFFERS = {name: _Columns.of(kind) for name, kind in OFFERS.items()}
# The kinds of goal whose key is one value, which extraction looks them up by.
_KEYED = {name: _Columns.of(kind) for name, kind in GOALS.items() if len(fields(kind)) == 2}


def read_space(
    engine: Engine, graph: Graph, terms: Terms, rules: Rulebook, options: Options
) -> Space:
    tensors = {eclass: terms.tensors.values[n] for _, (n, _), eclass in engine.rows(["Named"])}
    numbers: dict[Hashable, Goal] = defaultdict(lambda: Goal(len(numbers)))

    theirs = {command.name for command in rules.scheduling if not command.built_in}
    found: dict[Goal, list[tuple[Any, Offer]]] = defaultdict(list)
    for name, row, eclass in engine.rows(_OFFERS):
        columns = _OFFERS[name]
        if not all(row[n] in allowed for n, allowed in columns.allowed.items()):
            written = " ".join(map(str, [name, *row[1 + columns.has_tensor : columns.plain.stop]]))
            raise _invalid(row[0], f"({written}) is out of range", rules)
        rule, plain = row[0], row[columns.plain]
        tensor = [tensors.get(row[1])] if columns.has_tensor else []
        goals = [numbers[child] for child in row[columns.plain.stop :]]
        offer = OFFERS[name](rule, *tensor, *plain, *goals)
        # E-class ids differ between versions of egglog, so offers are ordered by their content.
        # Built-in ones come first, so that a user's does not change extraction's first guess.
        found[numbers[eclass]].append(((rule in theirs, name, plain, rule), offer))
    offers = {
        goal: tuple(offer for _, offer in sorted(pairs, key=lambda pair: pair[0]))
        for goal, pairs in found.items()
    }

    keyed = {
        (GOALS[name], tensors.get(key) if _KEYED[name].has_tensor else key): numbers[eclass]
        for name, (key,), eclass in engine.rows(_KEYED)
    }
    space = Space(graph, offers, keyed)
    if theirs:
        for offer in itertools.chain(*offers.values()):
            if offer.rule in theirs and (cause := objection(space, offer, options)):
                raise _invalid(offer.rule, cause, rules)
    return space


def _invalid(rule: str, cause: str, rules: Rulebook) -> RuleError:
    where = {command.name: command.where for command in rules.scheduling}[rule]
    return RuleError(f'{where}: rule "{rule}": {cause}')
