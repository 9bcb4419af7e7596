"""The GPU targets, judged on a run, and the run as a Markdown page."""

from dataclasses import dataclass

from bench.gpu.cases import CASES, FUSED_ATTENTION
from bench.gpu.measure import PEERS, GpuRow
from bench.results import OURS, Row, Run
from bench.table import figure, markdown
from bench.targets import Verdict, average, each

MEMORY_BOUND = [name for name, case in CASES.items() if case.workload.kind == "memory"]
WITH_EPILOGUE = ["linear_gelu_bf16", "linear_gelu"]
FEW_ROWS = ["rms_linear_bf16", "swiglu_bf16", "swiglu_decode"]


@dataclass
class GpuRun(Run):
    copy_bandwidth: float = 0.0  # Bytes read and written a second.
    launch: GpuRow | None = None


def share_of_copy(row: Row) -> float | None:
    return row.floor / row.times[OURS] if OURS in row.times else None


def judge(run: GpuRun) -> list[Verdict]:
    def beside(peer: str, target: str, names: list[str], least: float) -> Verdict:
        return each(target, run, names, lambda row: row.speedup(peer), least=least)

    attention = list(FUSED_ATTENTION)
    return [
        each("Memory-bound: 0.9x copy bandwidth", run, MEMORY_BOUND, share_of_copy, least=0.9),
        beside("torch", "bfloat16 matmul: 0.9x cuBLAS", ["matmul_bf16"], 0.9),
        beside("torch", "float32 matmul: 0.8x cuBLAS", ["matmul_f32"], 0.8),
        beside("inductor", "Bias and activation: faster than torch.compile", WITH_EPILOGUE, 1),
        beside("inductor", "Few-row products: faster than torch.compile", FEW_ROWS, 1),
        beside("flash", "Attention: FlashAttention's speed", attention, 1),
        beside("cudnn", "Attention, the further aim: cuDNN's speed", attention, 1),
        average("The whole suite: 1.2x the best peer on average", run, list(CASES), 1.2),
        _launch(run.launch),
    ]


def _launch(row: Row | None) -> Verdict:
    target = "A launch from Python: under 15 µs"
    if row and OURS in row.failures:
        return Verdict(target, "missed", "failed")
    if not row or OURS not in row.times:
        return Verdict(target, "open", "not measured")
    return Verdict(target, "met" if row.times[OURS] < 15e-6 else "missed", progress(row))


def progress(row: Row) -> str:
    times = [f"{PEERS[peer]} {figure(time, 1e6)} µs" for peer, time in row.times.items()]
    return ", ".join([*times, *(f"{PEERS[peer]} failed" for peer in row.failures)])


def page(run: GpuRun) -> str:
    peers = [p for p in PEERS if any(p in row.times or p in row.failures for row in run.rows)]
    header = ["Case", *map(PEERS.get, peers), "Speed-up", "Of copy", "Kernels", "Predicted"]
    body = [
        [
            row.name,
            *("failed" if p in row.failures else figure(row.times.get(p), 1e6) for p in peers),
            figure(row.speedup()),
            figure(share_of_copy(row)),
            str(len(row.predicted) or "-"),
            figure(sum(row.predicted), 1e6),
        ]
        for row in run.rows
    ]
    failures = [
        f"- {row.name}, {PEERS[peer]}: {reason.splitlines()[0][:200]}"
        for row in filter(None, [run.launch, *run.rows])
        for peer, reason in row.failures.items()
    ]
    verdicts = [[verdict.target, verdict.status, verdict.detail] for verdict in judge(run)]
    sections = [
        *(["## Not timed", "\n".join(failures)] if failures else []),
        f"## Microseconds a call at the {run.size} size, on {run.setting['Machine']}",
        markdown(header, body),
        f"The speed-up is over the best peer. A copy moves {run.copy_bandwidth / 1e9:.0f} GB/s.",
        "## Targets",
        markdown(["Target", "Status", "Measured"], verdicts, left=3),
        "## Setting",
        "\n".join(f"- {key}: {text}" for key, text in run.setting.items()),
    ]
    return "\n\n".join(sections) + "\n"
