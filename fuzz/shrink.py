"""Making a failing case small: fewer steps, plainer options and shorter axes."""

from dataclasses import fields, replace

from fuzz.cases import AS_SOURCE, Setup


def shrink(case, outcome, attempt, budget=150):
    """The smallest case found that fails in the same way, and its outcome.

    `attempt` gives the outcome of a case, and is called `budget` times at most.
    """
    if not outcome.outline.steps:
        return case, outcome
    case = replace(case, attempts=outcome.outline.attempts, results=outcome.outline.results)
    tried, progress = {str(case)}, True
    while progress:
        progress = False
        for moves in (_cut if case.front_end in AS_SOURCE else _fewer_steps, _plainer, _shorter):
            while len(tried) <= budget:
                other = next((c for c in moves(case, outcome.outline) if str(c) not in tried), None)
                if other is None:
                    break
                tried.add(str(other))
                result = attempt(other)
                if result.verdict == outcome.verdict and _size(result) <= _size(outcome):
                    case, outcome, progress = other, result, True
    return case, outcome


def _size(outcome):
    return len(outcome.outline.steps), outcome.outline.elements


def _fewer_steps(case, outline):
    results = outline.results
    if len(results) > 1:
        yield from (replace(case, results=(name,)) for name in results)
        yield from (replace(case, results=_without(results, name)) for name in results)
    inner = [name for name in outline.steps if name not in results]
    yield from (replace(case, results=(name,)) for name in inner)
    yield from (replace(case, cuts=(*case.cuts, name)) for name in reversed(inner))
    used = {int(name[1:-1]) for name in inner}
    yield from (replace(case, attempts=_without(case.attempts, n)) for n in sorted(used))


def _cut(case, outline):
    """From where the last cut was made, as those before it have been tried."""
    last = int(case.cuts[-1].partition(":")[0]) if case.cuts else 0
    is_late = bool(case.cuts) and ":" in case.cuts[-1]
    cuts = sorted(
        outline.steps, key=lambda c: (":" in c, int(c.partition(":")[0])) < (is_late, last)
    )
    yield from (replace(case, cuts=(*case.cuts, cut)) for cut in cuts)


def _plainer(case, outline):
    setup = case.setup
    yield from (
        replace(case, drawing=case.drawing | {key: False})
        for key in ("named", "special")
        if case.drawing.get(key)
    )
    for option in fields(Setup):
        now = getattr(setup, option.name)
        plainer = [option.default]
        if isinstance(now, tuple) and len(now) > 1:
            plainer += [now[: len(now) // 2], now[len(now) // 2 :]]
        yield from (replace(case, setup=replace(setup, **{option.name: x})) for x in plainer)


def _shorter(case, outline):
    smaller = dict(case.smaller)
    for extent in outline.extents:
        n = smaller.get(extent, extent)
        for less in sorted({2, n // 2, n - n // 4, n - 1} - {0, n}):
            if less < n:
                yield replace(case, smaller=(*(smaller | {extent: less}).items(),))


def _without(items, item):
    return tuple(x for x in items if x != item)
