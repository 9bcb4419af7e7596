"""One report for a program with control, from those of its blocks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

from eggtile.blocks.assignment import Call, LibraryStep
from eggtile.blocks.code import BlockCode
from eggtile.blocks.placement import Placement
from eggtile.blocks.typical import Sizes
from eggtile.extract.tune import Tuning
from eggtile.ir import tensor as ir
from eggtile.ir.build import viewed
from eggtile.ir.control import loop_parts
from eggtile.ir.graph import Graph
from eggtile.ir.tensor import Tensor
from eggtile.loops.phase import LoopsRewritten
from eggtile.report.describe import origin, target_name
from eggtile.report.records import (
    Derivation,
    KernelReport,
    Outline,
    OutlinedTensor,
    Report,
    Rewrite,
    RuleStats,
    ScopeReport,
    Stats,
    StepReport,
)
from eggtile.saturate.rulebook import HOIST, SHARE_TRIPS, SKEW_ROWS
from eggtile.tiles.program import Module, Repeat, all_steps


def joined_report(
    graph: Graph,
    placement: Placement,
    sizes: Sizes,
    calls: Sequence[Call],
    codes: Sequence[BlockCode],
    libraries: Sequence[LibraryStep],
    module: Module,
) -> Report:
    scopes = dict(_scopes(graph, sizes, module))
    numbers = {scope: n for n, scope in enumerate(scopes)}
    tensors: list[OutlinedTensor] = []
    outputs: list[int] = []
    kernels: list[KernelReport] = []
    derivations: list[Derivation] = []
    algebra = Counter[str]()
    for call, code in zip(calls, codes, strict=True):
        report, shift = with_origins(code.report, call.origins), len(tensors)
        tensors += (
            t._replace(operands=tuple(n + shift for n in t.operands)) for t in report.graph.tensors
        )
        outputs += (n + shift for n in report.graph.outputs)
        within, runs = tuple(numbers[scope] for scope in call.within[1:]), 1.0
        for scope in call.within[1:]:
            runs *= scopes[scope].runs / scopes[scope].threads
        kernels += (
            replace(k, tensors=tuple(n + shift for n in k.tensors), within=within, runs=runs)
            for k in report.kernels
        )
        derivations.append(report.derivation)
        algebra.update(report.algebra)
    hoisted = [
        t for t in placement.hoisted if t.size != 1 or isinstance(t.op, ir.Reduce | ir.Matmul)
    ]
    skewed = [s for s in all_steps(module.steps or ()) if isinstance(s, Repeat) and s.rows > 1]
    passes = Counter({SKEW_ROWS: len(skewed)}) + Counter(
        {HOIST: len(hoisted), SHARE_TRIPS: sum(s.threads > 1 for s in scopes.values())}
    )
    derivation = Derivation(
        tuple(step for d in derivations for step in d.steps),
        sum(d.more_steps for d in derivations),
        tuple(form for d in derivations for form in d.lost),
        sum(d.more_lost for d in derivations),
    )
    steps = []
    for statement, around, after in libraries:
        results = [t for t in graph.tensors if t.args == (statement,)]
        sides = (statement.args[1:], results) if module.target.gpu else ()
        steps.append(
            StepReport(
                statement.name,
                _result_types(statement, results),
                origin(statement),
                tuple(numbers[scope] for scope in around[1:]),
                sum(len(code.report.kernels) for code in codes[:after]),
                tuple(sum(sizes.of(t.nbytes) for t in side) for side in sides),
            )
        )
    report = Report(
        target_name(module.target),
        dict(algebra),
        Outline(tuple(tensors), tuple(outputs)),
        tuple(kernels),
        guarded=any(code.report.guarded for code in codes),
        derivation=derivation,
        passes=dict(passes),
        scopes=tuple(scopes.values()),
        steps=tuple(steps),
    )
    distinct = {id(code): code.report.stats for code in codes}.values()
    return replace(report, stats=_summed([*distinct], report.uses))


def _result_types(statement: Tensor, results: Sequence[Tensor]) -> str:
    """Of the arrays that are used, as the library gives them."""
    assert isinstance(statement.op, ir.Library)
    call, types = statement.op.call, {}
    for t in results:
        if isinstance(t.op, ir.Result) and (n := t.op.number) < len(call.dtypes):
            shape = (t.shape[call.axes[n].index(axis)] for axis in range(len(call.axes[n])))
            types[n] = f"{call.dtypes[n]}[{', '.join(map(str, shape))}]"
    return ", ".join(types[n] for n in sorted(types))


def with_loops(report: Report, loops: LoopsRewritten, seconds: float) -> Report:
    """With what the rules on loops did, before the rest of the compile."""
    report = replace(report, loops=loops.outcomes)
    rules = {
        name: RuleStats(phase.matches.get(name, 0), took)
        for phase in loops.phases
        for name, took in phase.rule_seconds.items()
    }
    both = _summed([Stats(loops.phases, rules), report.stats], report.uses)
    times = {**report.stats.seconds, "loops": seconds}
    return replace(report, stats=replace(both, seconds=times, tuning=report.stats.tuning))


def _scopes(graph: Graph, sizes: Sizes, module: Module) -> Iterator[tuple[Tensor, ScopeReport]]:
    """Each side of a branch is taken to run half the time, but data is taken to be finite."""
    loops = (step for step in all_steps(module.steps or ()) if isinstance(step, Repeat))
    threads = {loop.counter: loop.sharing.threads for loop in loops if loop.sharing}
    for t in graph.tensors:
        if isinstance(t.op, ir.If):
            test = viewed(t.args[0])
            taken = 1 if test.name == "min" and test.args[0].name == "isfinite" else 0.5
            yield t.args[1], ScopeReport("then", origin(t), "", taken)
            yield t.args[2], ScopeReport("else", origin(t), "", 1 - taken)
        elif isinstance(t.op, ir.Loop):
            loop = loop_parts(t)
            trips = "" if loop.trips is None else str(loop.trips)
            if trips and not loop.start.op == loop.proceed.op == ir.Scalar(1):
                trips = f"at most {trips}"
            runs = sizes.trips[loop.counter]
            sharers = threads.get(loop.counter, 1)
            yield loop.body, ScopeReport("loop", origin(t), trips, runs, str(loop.counter), sharers)


def with_origins(report: Report, origins: Sequence[Tensor | None]) -> Report:
    """From positions in a block's graph to those in the program's."""

    def moved(n: int | None) -> int | None:
        return None if n is None or not (t := origins[n]) else origin(t)

    def all_moved(numbers: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted({n for n in map(moved, numbers) if n is not None}))

    def rewrite(change: Rewrite) -> Rewrite:
        terms = tuple(term._replace(origin=moved(term.origin)) for term in change.terms)
        return replace(change, terms=terms, origins=all_moved(change.origins))

    found = report.derivation
    lost = tuple(replace(form, change=rewrite(form.change)) for form in found.lost)
    tensors = tuple(t._replace(origin=moved(t.origin)) for t in report.graph.tensors)
    return replace(
        report,
        graph=replace(report.graph, tensors=tensors),
        kernels=tuple(replace(k, origins=all_moved(k.origins)) for k in report.kernels),
        derivation=replace(found, steps=tuple(map(rewrite, found.steps)), lost=lost),
    )


def _summed(parts: Sequence[Stats], uses: Counter[str]) -> Stats:
    rules = {
        name: RuleStats(
            sum(part.of_rule(name).matches for part in parts),
            sum(part.of_rule(name).seconds for part in parts),
            uses[name],
        )
        for name in sorted({*uses, *(name for part in parts for name in part.rules)})
    }
    tuning = Tuning(*map(sum, zip(*(astuple(part.tuning) for part in parts), strict=True)))
    return Stats(tuple(phase for part in parts for phase in part.phases), rules, tuning=tuning)
