"""Saturating again, to look at what a compiled program does not keep."""

from eggtile.compilation import compiler_for
from eggtile.ir.graph import Graph
from eggtile.options import Options
from eggtile.process import forks
from eggtile.saturate.commands import ALGEBRA, Command
from eggtile.saturate.rulebook import Rulebook, catalogue, rulebook
from eggtile.saturate.sandbox import runaway
from eggtile.saturate.sandbox.child import with_egglog
from eggtile.tools.explain.misses import Miss, MissExplainer

DISABLED = "it is disabled"


def in_force(options: Options) -> Rulebook:
    return rulebook(options.rules, options.disable, options.math, options.operations)


def left_out(options: Options) -> dict[Command, str]:
    """The rules that do not run, each with why."""
    rules = in_force(options)
    running = {*rules.algebra, *rules.scheduling, *rules.loops}
    refused = ALGEBRA[ALGEBRA.index(options.math) + 1 :]
    return {
        rule: f'math="{options.math}" does not admit the class {rule.ruleset}'
        if rule.ruleset in refused and {rule.name, "algebra"}.isdisjoint(options.disable)
        else DISABLED
        for rule in catalogue(options.rules, options.operations)
        if rule not in running
    }


def nearest_miss(name: str, written: Graph, options: Options) -> Miss | None:
    """How near the rule comes to matching what saturation ends with. None if it does match."""
    graph, rules = written.numbered(), in_force(options)
    is_algebra = any(rule.name == name for rule in rules.algebra)
    if not is_algebra:
        after_algebra = compiler_for(options).choose(written).rewritten
        graph, rules = after_algebra.graph, after_algebra.rules
    if options.rules:  # an e-graph is read here only once its rules are known to stop
        rules = runaway.saturate(
            "algebra" if is_algebra else "schedule", graph, rules, options
        ).rules
    lines = [t.line for t in written.tensors]
    return with_egglog(_examine, name, graph, lines, rules, options)


def _examine(
    name: str, graph: Graph, lines: list[str], rules: Rulebook, options: Options
) -> Miss | None:
    with forks.barrier:
        from eggtile.saturate.algebra import saturate_algebra
        from eggtile.saturate.engine import Engine
        from eggtile.saturate.scheduling import saturate_schedules
        from eggtile.saturate.tables import Tables

    given = in_force(options)
    is_algebra = any(rule.name == name for rule in given.algebra)
    commands, wanted = (r.algebra if is_algebra else r.scheduling for r in (rules, given))
    engine = Engine(commands)
    if is_algebra:
        tables = Tables.of_algebra(engine, saturate_algebra(graph, rules, options, engine)[0])
    else:
        saturate_schedules(graph, rules, options, engine)
        tables = Tables.of_schedules(engine, graph)
    absent = {
        r: why for r, why in left_out(options).items() if (r.ruleset in ALGEBRA) == is_algebra
    }
    absent |= {rule: "a budget stopped it" for rule in wanted if rule not in commands}
    explainer = MissExplainer(tables, commands, absent, lines)
    return explainer.examine([rule for rule in wanted if rule.name == name])


def rewritten(name: str, written: Graph, options: Options) -> list[str]:
    """The source lines at which the chosen graph owes its form to this algebra rule."""
    selection = compiler_for(options).choose(written).search.selection
    owing = (c for c in selection.order() if name in selection.rules(c, selection.chosen[c]))
    origins = (selection.classes[c][0].tensor.line for c in owing)
    return [written.tensors[int(origin)].line for origin in origins if origin.isdecimal()]
