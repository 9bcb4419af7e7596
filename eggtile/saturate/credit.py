"""Credit for rules whose results were only stepping stones.

egglog does not say what a match rested on. But a rule that builds on another's result takes over
its subterms. So a form is also owed to an earlier one near it that it displaces, if it reads a new
class that the earlier one was the first to read.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from eggtile.ir.forms import Form

_REACH = 3  # how many terms deep rules look, and build


def with_stepping_stones(
    classes: Sequence[Sequence[Form]], born: Callable[[Form], int]
) -> tuple[tuple[Form, ...], ...]:
    """`born` gives the iteration that made a form."""
    new = {c for c, forms in enumerate(classes) if not any(form.written for form in forms)}

    def beneath(start: Iterable[int], forms: Callable[[int], Iterable[Form]]) -> set[int]:
        found = level = set(start)
        for _ in range(_REACH - 1):
            level = {o for c in level for form in forms(c) for o in form.operands} - found
            found = found | level
        return found

    made = [(c, f) for c, forms in enumerate(classes) for f in forms if f.rules and not f.written]
    rules: dict[Form, tuple[str, ...]] = {}
    makers: dict[
        int, tuple[int, Form]
    ] = {}  # of each new class: its first reader, and that's class
    for c, form in sorted(made, key=lambda pair: born(pair[1])):
        built = beneath(form.operands, lambda k: classes[k][:1] if k in new else ())
        stones = [makers.setdefault(k, (c, form)) for k in sorted(built & new)]
        if stones := [(d, f) for d, f in stones if born(f) < born(form) and d not in built]:
            near = beneath([c], lambda k: classes[k][:1])
            owed = (rule for d, f in stones if d in near for rule in rules.get(f, f.rules))
            rules[form] = tuple(dict.fromkeys([*owed, *form.rules]))
    return tuple(
        tuple(replace(f, rules=rules[f]) if f in rules else f for f in forms) for forms in classes
    )
