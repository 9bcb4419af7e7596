"""`optimize`: an expression in, a `Program` out. `pipeline.py` has the steps between."""

from collections.abc import Iterable
from os import PathLike

from eggtile.frontends import trace_expression
from eggtile.operation import Operation
from eggtile.options import MEMORY_LIMIT, Options, Paths, Schedule
from eggtile.process import headroom
from eggtile.program import Program, compile_traced
from eggtile.targets import Target


def optimize(
    expr: object,
    target: str | PathLike[str] | Target = "host",
    *,
    rules: Paths = (),
    disable: str | Iterable[str] = (),
    math: str = "reorder",
    tune: float = 0,
    threads: int | None = None,
    node_limit: int | None = None,
    time_limit: float = 30,
    memory_limit: int = MEMORY_LIMIT,
    operations: Operation | Iterable[Operation] = (),
    force: str | Iterable[str] = (),
    schedule: Schedule | None = None,
    trust_rules: bool = False,
) -> Program:
    """Compile one expression, a tuple or a mapping of them. Results come back alike.

    `rules` are paths of more rule files. `disable` names rules, or the groups "algebra", "fusion"
    and "tiling". `math` is "exact", "reorder" or "fast". `tune` is seconds to spend measuring.
    `node_limit` and `time_limit` bound each phase of saturation, and `memory_limit` the bytes that
    it may take with your rules. `operations` are your own kernels, for your rules to use. `force`
    names rules to use whatever they cost, and `schedule` overrides the choice of kernels by number.
    Your algebra rules, reducers and rules on loops are tested where used, unless you `trust_rules`.
    """
    options = Options(
        target,
        rules=rules,
        disable=disable,
        math=math,
        tune=tune,
        threads=threads,
        node_limit=node_limit,
        time_limit=time_limit,
        memory_limit=memory_limit,
        operations=operations,
        force=force,
        schedule=schedule,
        trust_rules=trust_rules,
    )
    with headroom.Needed("compiling"):
        traced = [trace_expression(expr)]
        del expr  # unless the caller keeps it, each constant is then freed as soon as it is packed
        return compile_traced(traced.pop(), options)
