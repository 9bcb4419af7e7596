"""Stages that keep their rows as the stream slides.

It takes a `Body` whose stream walks down a stencil, and gives one that computes no row twice. If
each block of y reads rows i to i + 2 of a stage, the last two rows of one block are the first two
of the next. They become the stage's *history*:

    for each block:                          t[0:2] = f(x[0:2])
        t[0 : n + 2] = f(x[i : i + n + 2])   for each block:
        y[i : i + n] = g(t)             ->       t[2 : n + 2] = f(x[i + 2 : i + n + 2])
                                                 y[i : i + n] = g(t)
                                                 t[0:2] = t[n : n + 2]
"""

from eggtile.extract.schedule import Body, History, Stage
from eggtile.ir import expr as ex
from eggtile.ir.regions import STREAM


def histories(body: Body) -> dict[Stage, History]:
    """Of each stage that could keep one. Its first is computed before the stream starts, so all
    that it reads in the stream must keep one too."""
    found: dict[Stage, History] = {}
    for stage in body.stages[:-1]:
        names = [name for name, span in stage.kept.items() if span.loop == STREAM]
        if stage.kind != "plain" or len(names) != 1 or stage.sweep in body.cuts.blocks:
            continue
        _, scale, lo, hi = stage.kept[names[0]]
        rows = hi - lo + 1 - scale
        if not (isinstance(rows, int) and isinstance(scale, int) and min(rows, scale) > 0):
            continue
        sources = (e.source for e in (*stage.terms, *stage.expressions) if isinstance(e, ex.Read))
        within = (s for s in sources if isinstance(s, Stage) and s.streaming and s.kind != "stream")
        if all(source in found for source in within):
            found[stage] = History(names[0], rows)
    return found


def slide(found: dict[Stage, History]) -> None:
    """Leave each stage only its new rows to compute."""
    for stage, history in found.items():
        span = stage.kept[history.along]
        stage.kept = stage.kept | {history.along: span._replace(lo=span.lo + history.rows)}
        stage.history = history
