"""A plan in words, for someone who has never heard of an e-graph. `words.py` prints it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from eggtile.extract.cuts import idle_share
from eggtile.extract.schedule import (
    CpuKernel,
    CustomKernel,
    Cut,
    GpuKernel,
    Kernel,
    Launch,
    Layout,
    Plan,
    Reading,
    Stage,
)
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import carrier, from_bits
from eggtile.ir.expr import Const
from eggtile.ir.graph import Graph
from eggtile.ir.offers import InPlace, Pack, Prepack
from eggtile.ir.regions import STREAM, loop_of, loops_of
from eggtile.ir.sized import Extent, typical, varies
from eggtile.report.notation import around
from eggtile.report.records import (
    PLAIN_CODE,
    KernelReport,
    Outline,
    OutlinedTensor,
    Report,
    RunnerUp,
    Stats,
)
from eggtile.targets import Target

_MOST_STAGES = 12  # that are listed
_MOST_DIFFERENCES = 4  # of a runner-up's stages
_INSTRUCTIONS = {
    "fma": "by FMA",
    "mma": "on tensor cores (mma)",
    "wgmma": "on tensor cores (wgmma)",
}
_COPIES = {"async": "cp.async", "tensor": "TMA"}
_OPERANDS: dict[Reading, str] = {
    InPlace: "read in place",
    Pack: "packed in panels",
    Prepack: "packed when loaded",
}


def describe(
    plan: Plan, algebra: Sequence[str], target: Target, stats: Stats, guarded: bool
) -> Report:
    numbers = {t: n for n, t in enumerate(plan.graph.tensors)}
    return Report(
        target=target_name(target),
        algebra=dict(Counter(algebra)),
        graph=outline(plan.graph),
        kernels=tuple(_kernel_report(launch, numbers, target) for launch in plan.launches),
        stats=stats,
        guarded=guarded,
    )


def describe_direct(graph: Graph, operations: int, target: Target) -> Report:
    """Of a graph that is one kernel with no schedule, taken to do two operations a cycle."""
    work = [t for t in graph.tensors if t.args and not isinstance(t.op, ir.View | ir.Reshape)]
    kernel = KernelReport(
        results=", ".join(t.type for t in graph.outputs),
        operations=tuple(t.name for t in work),
        origins=tuple(n for t in work or graph.outputs if (n := origin(t)) is not None),
        tensors=tuple(n for n, t in enumerate(graph.tensors) if t.args or t in graph.outputs),
        schedule=(PLAIN_CODE,),
        rules={},
        seconds=operations / 2 / target.rates.ghz * 1e-9,
        bound="latency",
        runner_up=None,
        launches=1,
    )
    return Report(graph=outline(graph), kernels=(kernel,))


def target_name(target: Target) -> str:
    return target.name if target.name == target.cpu else f"{target.name} ({target.cpu})"


def outline(graph: Graph) -> Outline:
    numbers = {t: n for n, t in enumerate(graph.tensors)}
    tensors = (
        OutlinedTensor(label(t), t.type, tuple(numbers[a] for a in t.args), origin(t), _around(t))
        for t in graph.tensors
    )
    return Outline(tuple(tensors), tuple(numbers[t] for t in graph.outputs))


def _around(t: ir.Tensor) -> tuple[str, ...]:
    return (*around(t),) if isinstance(t.op, ir.View | ir.Reshape) else ()


def origin(t: ir.Tensor) -> int | None:
    """Within the compiler, a tensor's line is its position in the traced graph."""
    return int(t.line) if t.line.isdecimal() else None


def label(t: ir.Tensor) -> str:
    """An input's name, a scalar's value, or else the operation."""
    if isinstance(t.op, ir.Input):
        return t.op.name
    if isinstance(t.op, ir.Scalar):
        return str(from_bits(t.op.bits, t.dtype))
    return t.name


def _kernel_report(
    launch: Launch, numbers: Mapping[ir.Tensor, int], target: Target
) -> KernelReport:
    kernel, other, body = launch.kernel, launch.runner_up, launch.kernel.body
    work = [t for t in body.computed if t.args and not isinstance(t.op, ir.View | ir.Reshape)]
    results = ", ".join(t.type for t in body.results)
    if body.scatter:
        results += f" scattered into {body.scatter.type}"
    if launch.into[0].slice:
        results += " into a slice"
    runner_up = None
    if other:
        differences = tuple(_differences(kernel, other, target))
        runner_up = RunnerUp(differences, tuple(sorted(set(other.rules))), other.seconds)
    origins = {n for t in work or body.results if (n := origin(t)) is not None}
    members = {numbers[t] for t in (*body.computed, *body.results) if t in numbers}
    return KernelReport(
        results=results,
        operations=tuple(t.name for t in work),
        origins=tuple(sorted(origins)),
        tensors=tuple(sorted(members)),
        schedule=tuple(_abridged(_schedule(kernel, target), 1 + _MOST_STAGES)),
        rules=dict(Counter(kernel.rules)),
        seconds=kernel.seconds,
        bound=kernel.bound,
        runner_up=runner_up,
        launches=1 + isinstance(kernel, GpuKernel) * ((kernel.parts > 1) + bool(body.cuts.tiles)),
    )


def _schedule(kernel: Kernel, target: Target) -> list[str]:
    if isinstance(kernel, CustomKernel):
        fused = ", which applies the rest as it stores" if len(kernel.body.computed) > 1 else ""
        return [f"your kernel {kernel.call.name}{fused}"]
    stages = _placements(kernel) if isinstance(kernel, GpuKernel) else _stages(kernel, target)
    return [_loops(kernel), *stages]


def _differences(winner: Kernel, other: Kernel, target: Target) -> list[str]:
    """What tells the other kernel from the winner."""
    (loops, *stages), (its_loops, *its_stages) = (_schedule(k, target) for k in (winner, other))
    lines = [] if its_loops == loops else [its_loops]
    lines += _abridged(list(Counter(its_stages) - Counter(stages)), _MOST_DIFFERENCES)
    gained = [rule for rule in dict.fromkeys(other.rules) if rule not in winner.rules]
    lost = [rule for rule in dict.fromkeys(winner.rules) if rule not in other.rules]
    changes = [
        f"{word} {', '.join(rules)}"
        for word, rules in (("with", gained), ("without", lost))
        if rules
    ]
    if changes:
        lines.append("; ".join(changes))
    elif not lines:
        lines = [f"without {line}" for line in Counter(stages) - Counter(its_stages)][:1]
    mine, its = len(winner.body.loops), len(other.body.loops)
    if not lines and mine != its:
        lines = [f"the same tiles, from {_count(its, 'loop')} in place of {mine}"]
    return lines or ["the same tiles, with another layout in registers or scratch"]


def _abridged(stages: list[str], most: int) -> list[str]:
    if len(stages) <= most:
        return stages
    return [*stages[: most - 1], f"and {len(stages) - most + 1} more stages"]


def _loops(kernel: CpuKernel | GpuKernel) -> str:
    body, t = kernel.body, kernel.body.results[0]
    tile = [kernel.steps.get(loop_of(body.region, a, t.rank), n) for a, n in enumerate(t.shape)]
    layouts = kernel.layouts if isinstance(kernel, CpuKernel) else ()
    lanes = min((layout.lanes for layout in layouts if layout.vector), default=1)
    if not body.loops and lanes == 1 and kernel.threads == 1:
        return "plain loops, 1 thread"
    words = [f"{_tiles(kernel)} of {' x '.join(map(_extent, tile)) or 1}"]
    if body.cuts.tiles and body.cuts.filling:
        how = "filled" if isinstance(body.cuts.filling.values[0], Const) else "mirrored"
        words[0] += f" ({_skipped(body.cuts.tiles, kernel):.0%} {how})"
    grid = [loop for loop in body.loops if loop != STREAM]
    if grid != sorted(grid, reverse=True):
        axes = loops_of(body.region, t.rank)
        words[0] += f", axis {axes.index(grid[-1])} innermost"
    if STREAM in body.loops:
        passes = len({stage.sweep for stage in body.stages if stage.streaming})
        words.append(
            f"{passes} {'passes' if passes > 1 else 'pass'} over {_extent(body.loops[STREAM])}"
        )
        words[-1] += f" in blocks of {kernel.steps[STREAM]}"
        if kernel.parts > 1:
            words[-1] += " split among threads" if layouts else f" split in {kernel.parts}"
        if cuts := body.cuts.blocks.values():
            words[-1] += f" ({max(_skipped(cut, kernel) for cut in cuts):.0%} skipped)"
    if isinstance(kernel, GpuKernel):
        return ", ".join([*words, f"{kernel.threads} threads a tile, {kernel.resident} to a core"])
    words.append(_count(kernel.threads, "thread"))
    return ", ".join([*words, _count(lanes, "lane") + _along(kernel)])


def _skipped(cut: Cut, kernel: Kernel) -> float:
    return float(idle_share(cut, kernel.body.loops, kernel.steps))


def _tiles(kernel: Kernel) -> str:
    grid = [(n, kernel.steps[k]) for k, n in kernel.body.loops.items() if k != STREAM]
    count = math.prod(-(-n // step) for n, step in grid if isinstance(n, int))
    named = [
        _extent(n) if step == 1 else f"ceil({_extent(n)} / {step})" for n, step in grid if varies(n)
    ]
    if not named:
        return _count(count, "tile")
    return " * ".join([str(count), *named] if count > 1 else named) + " tiles"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _extent(n: Extent) -> str:
    return f"({n})" if " " in str(n) else str(n)


def _along(kernel: CpuKernel) -> str:
    t = kernel.body.results[0]
    if kernel.vector_loop == STREAM:
        return " along the blocks"
    axes = [
        a for a in range(t.rank) if loop_of(kernel.body.region, a, t.rank) == kernel.vector_loop
    ]
    return f" along axis {axes[0]}" if kernel.vector_loop and axes else ""


def _stages(kernel: CpuKernel, target: Target) -> Iterator[str]:
    for stage, layout in zip(kernel.body.stages, kernel.layouts, strict=True):
        words = [] if stage is kernel.body.stages[-1] else [_scratch(stage, kernel, target)]
        words += _registers(stage, layout)
        if words:
            name = stage.product.name if stage.product else stage.tensor.name
            yield f"{name}: {', '.join(words)}"


def _scratch(stage: Stage, kernel: Kernel, target: Target) -> str:
    lengths = (span.length(kernel.steps) for span in stage.held.values())
    size = math.prod(lengths) * carrier(stage.tensor.dtype).itemsize
    caches = (("L1", target.l1), ("L2", target.l2), ("L3", target.l3), ("memory", math.inf))
    level = next(name for name, room in caches if typical(size) <= room)
    return f"{_kept(stage)} ({_bytes(size)}, {level})"


def _kept(stage: Stage) -> str:
    if stage.is_tally:
        return "tallied for the next"
    if stage.leader:
        words = {"add": "sum", "multiply": "product"}
        leader = words.get(stage.leader.function, stage.leader.function)
        return f"accumulated against a running {leader}"
    if stage.history:
        return f"staged for each block, keeping {_count(stage.history.rows, 'row')}"
    staged = f"staged for each {'block' if stage.streaming else 'tile'}"
    return {"stream": "accumulated", "running": "kept running"}.get(stage.kind, staged)


def _bytes(size: Extent) -> str:
    return f"{size} B" if typical(size) < 1024 else f"{typical(size) / 1024:.0f} KB"


def _registers(stage: Stage, layout: Layout) -> Iterator[str]:
    if layout.dot:
        yield f"by {layout.dot.name}"
    if layout.operand:
        yield f"{layout.rows} x {layout.lanes * layout.vectors} in registers"
        yield f"{('left', 'right')[layout.side]} factor {_OPERANDS[layout.operand]}"
    elif layout.rows > 1 and not stage.term:
        yield f"transposed in blocks of {layout.rows} x {layout.lanes}"


def _placements(kernel: GpuKernel) -> Iterator[str]:
    for stage, placement in zip(kernel.body.stages, kernel.layouts, strict=True):
        factor, spreads = placement.factor, dict(reversed(placement.spreads))
        counts = (spread.held for name, spread in spreads.items() if name in stage.kept)
        held = " x ".join(str(n) for n in counts if typical(n) > 1)
        words = [_INSTRUCTIONS[placement.instruction]] if placement.instruction else []
        if placement.home == "shared":
            dtype = factor.dtype if factor else carrier(stage.tensor.dtype)
            size = math.prod(n for _, n in placement.shape) * dtype.itemsize
            words.append(f"{_kept(stage)} ({_bytes(size)}, shared memory)")
        elif placement.home == "registers":
            words.append(f"{_kept(stage)} (registers, {held or 1} a thread)")
        else:
            words.append(f"{held or 1} a thread")
        if factor and factor.copy:
            words.append(f"copied ahead into {kernel.slots} slots by {_COPIES[factor.copy]}")
        folded = math.prod(spread.threads for n, spread in spreads.items() if n in stage.reduced)
        if folded > 1:
            words.append(f"folded across {folded} threads")
        name = "factor" if factor else (stage.product or stage.scatter or stage.tensor).name
        yield f"{name}: {', '.join(words)}"
