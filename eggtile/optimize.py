"""`optimize`: trace, look in the cache, and else compile."""

from collections.abc import Iterable

from eggtile.frontends import trace_expression
from eggtile.ir.signature import Traced
from eggtile.options import Options, Paths
from eggtile.runtime import cache
from eggtile.runtime.program import Program
from eggtile.targets import Target


def optimize(
    expr: object,
    target: str | Target = "host",
    *,
    rules: Paths = (),
    disable: str | Iterable[str] = (),
    math: str = "reorder",
    tune: float = 0,
    threads: int | None = None,
    node_limit: int | None = None,
    time_limit: float = 30,
) -> Program:
    """Compile one expression, a tuple or a mapping of them. Results come back alike.

    `rules` are paths of more rule files. `disable` names rules, or the groups "algebra", "fusion"
    and "tiling". `math` is "exact", "reorder" or "fast". `tune` is seconds to spend measuring.
    `node_limit` and `time_limit` bound each phase of saturation.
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
    )
    return compile_traced(trace_expression(expr), options)


def compile_traced(traced: Traced, options: Options) -> Program:
    key = cache.key(str(traced.graph), str(options), "tuned" if options.tune else "")
    compiled = cache.get(key)
    if compiled is None or compiled.report["stats"]["tuning"]["budget"] < options.tune:
        from eggtile.compiler import compile_program  # egglog is slow to import

        compiled = compile_program(traced, options)
        cache.put(key, compiled)
    return Program(compiled, traced)
