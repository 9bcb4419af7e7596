"""Credit for rules whose results were only stepping stones.

Say one rule turns `(a @ b) @ c` into `a @ (b @ c)`, and a second builds on the new `b @ c` to make
a better form still. The program then holds nothing that the first rule made at its root, and yet
is owed to it. So `with_stepping_stones` takes the forms of each e-class, each with the rule that
made it, and gives them with such earlier rules listed first.

egglog does not say what a match rested on. But a rule that builds on another's result takes over
its subterms. Call an e-class *new* if the written program has none of its forms. A form is owed to
an earlier one nearby that it displaces, if it reads a new e-class that the earlier one read first.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.ir.forms import Form
from eggtile.ir.tensor import Tensor

_REACH = 3  # how many terms deep rules look, and build


class _FormInClass(NamedTuple):
    form: Form
    eclass: int


def with_stepping_stones(
    classes: Sequence[Sequence[Form]], iteration_of: Callable[[Tensor], int]
) -> tuple[tuple[Form, ...], ...]:
    """`iteration_of` gives the iteration that made a tensor."""
    new = {c for c, forms in enumerate(classes) if not any(form.written for form in forms)}

    def beneath(start: Iterable[int], only_through_new: bool) -> set[int]:
        """These e-classes, and those within a rule's reach below their oldest forms."""
        found = level = set(start)
        for _ in range(_REACH - 1):
            entered = level & new if only_through_new else level
            level = {operand for c in entered for operand in classes[c][0].operands} - found
            found = found | level
        return found

    def iteration(made: _FormInClass) -> int:
        return iteration_of(made.form.tensor)

    made_by_rules = [
        _FormInClass(form, c)
        for c, forms in enumerate(classes)
        for form in forms
        if form.rules and not form.written
    ]
    credit: dict[Form, tuple[str, ...]] = {}
    first_readers: dict[int, _FormInClass] = {}  # of each new e-class
    for made in sorted(made_by_rules, key=iteration):
        read = beneath(made.form.operands, only_through_new=True)
        readers = [first_readers.setdefault(c, made) for c in sorted(read & new)]
        displaced = [r for r in readers if iteration(r) < iteration(made) and r.eclass not in read]
        if displaced:
            nearby = beneath([made.eclass], only_through_new=False)
            stones = [r.form for r in displaced if r.eclass in nearby]
            owed = [rule for stone in stones for rule in credit.get(stone, stone.rules)]
            credit[made.form] = tuple(dict.fromkeys([*owed, *made.form.rules]))
    return tuple(
        tuple(replace(f, rules=credit[f]) if f in credit else f for f in forms) for forms in classes
    )
