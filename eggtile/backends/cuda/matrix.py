"""A product on the tensor cores, into totals that lie as their instructions leave them.

With "mma", each warp loads *fragments* of both factors into registers, and multiplies 16 x 16 by
16 x 8. With "wgmma", a *warpgroup* of four warps multiplies 64 rows straight from shared memory,
which a *descriptor* points at, and the instruction runs on while the threads do other work.
"""

from typing import NamedTuple

from eggtile.backends.cuda.access import Local, Memory, in_registers
from eggtile.backends.cuda.writer import c_type
from eggtile.ir import expr as ex
from eggtile.ir.affine import combine
from eggtile.ir.sized import fixed
from eggtile.ir.threads import MMA_DEPTH, PANEL, WARP
from eggtile.tiles.program import Axis, Buffer, Nest

_UNROLL = 8  # steps of the contracted axis

_THIRDS = """\
// Two floats, each as the sum of three bfloat16s: a pair for each third, the greatest first.
DEVICE void pack_thirds(u32* thirds, int stride, float low, float high) {
  #pragma unroll
  for (int n = 0; n < 3; n++) {
    const u32 pair = thirds[n * stride] = pack_bf16(low, high);
    low -= __uint_as_float(pair << 16);
    high -= __uint_as_float(pair & 0xffff0000u);
  }
}"""


class _Operand(NamedTuple):
    buffer: Buffer
    kept: Axis  # the rows of a left factor, or the columns of a right one
    turned: bool  # whether that is its contiguous axis


def multiply(nest: Nest, totals: Local, memory: Memory, overlap: bool) -> None:
    """`totals[row][column]` holds, of each 16 x 8 tile, two columns of rows 8 apart."""
    assert nest.fold
    factors = []
    for read, kept in zip(nest.fold.term.args, nest.axes, strict=True):
        assert isinstance(read, ex.Read)
        factors.append(_Operand(read.source, kept, read.index[0].coefficient(kept.name) == 1))
    left, right = factors
    steps = fixed(nest.fold.axes[0].spread.covered) // MMA_DEPTH
    if nest.fold.instruction == "wgmma":
        _by_warpgroups(left, right, steps, totals, memory, overlap)
    else:
        _by_warps(left, right, steps, totals.name, memory)


def _by_warps(left: _Operand, right: _Operand, steps: int, totals: str, memory: Memory) -> None:
    indices, w = memory.indices, memory.w
    kind = c_type(right.buffer.dtype)
    down, across = left.kept.spread.held // 2, right.kept.spread.held // 4  # tiles of 16 x 16
    held = in_registers(left.buffer)
    thirds = 3 if held and left.buffer.chip and left.buffer.chip.thirds else 1
    with indices.loop("k", steps, 0 if held else _UNROLL) as step:
        k, a, b = indices.text(step), w.name("left"), w.name("right")
        w.line(f"u32 {a}[{down}][{4 * thirds}];")
        with indices.loop("m", down) as tile:
            m = indices.text(tile)
            if held:
                _pack(memory.names[left.buffer], f"{a}[{m}]", m, k, kind, thirds, memory)
            else:
                _load(left, True, f"{a}[{m}]", m, k, memory)
        with indices.loop("n", across) as across_at:
            n = indices.text(across_at)
            w.line(f"u32 {b}[4];")
            _load(right, False, b, n, k, memory)
            with indices.loop("m", down) as tile:
                m = indices.text(tile)
                for third in reversed(range(thirds)):
                    for half in (0, 2):
                        column = indices.text(combine([(across_at, 4)]).plus(half))
                        rows = ", ".join(
                            f"&{totals}[{indices.text(combine([(tile, 2)]).plus(lower))}][{column}]"
                            for lower in (0, 1)
                        )
                        fragment = f"{a}[{m}] + {4 * third}" if third else f"{a}[{m}]"
                        w.line(f"mma_{kind}({rows}, {fragment}, {b}[{half}], {b}[{half + 1}]);")


def _pack(values: str, to: str, m: str, k: str, kind: str, thirds: int, memory: Memory) -> None:
    """A left fragment lies as the totals of two tiles side by side do."""
    with memory.indices.loop("quarter", 4) as quarter:
        q = memory.indices.text(quarter)
        row, column = f"{values}[2 * {m} + {q} % 2]", f"4 * {k} + {q} / 2 * 2"
        pair = f"{row}[{column}], {row}[{column} + 1]"
        if thirds > 1:
            memory.w.unit.definitions["pack_thirds"] = _THIRDS
            memory.w.line(f"pack_thirds(&{to}[{q}], 4, {pair});")
        else:
            memory.w.line(f"{to}[{q}] = pack_{kind}({pair});")


def _load(factor: _Operand, left: bool, to: str, tile: str, k: str, memory: Memory) -> None:
    """Four 8 x 8 matrices, for each of which eight lanes point at the rows."""
    minor, major = "thread / 8 % 2 * 8", "thread / 16 % 2 * 8"  # which of the four a lane serves
    kept, depth = (minor, major) if left else (major, minor)
    for div, count, step in factor.kept.spread.digits:
        if div >= WARP:
            kept = f"thread / {div} % {count} * {step} + {kept}"
    kept, depth = f"16 * {tile} + {kept}", f"16 * {k} + {depth}"
    row, column = (depth, kept) if factor.turned else (kept, depth)
    at = memory.swizzled(factor.buffer, f"{row} + thread % 8", column)
    name, turned = memory.names[factor.buffer], str(factor.turned).lower()
    memory.w.line(f"load_matrices<{turned}>({to}, &{name}[{at}]);")


def _by_warpgroups(
    left: _Operand, right: _Operand, steps: int, totals: Local, memory: Memory, overlap: bool
) -> None:
    indices, w = memory.indices, memory.w
    if not overlap:
        pin(totals, memory)
    w.line("wgmma_fence();")
    with indices.loop("k", steps) as step:
        k = f"16 * {indices.text(step)}"
        a = _descriptor(left, f"thread / {4 * WARP} * 64", k, memory)
        b = _descriptor(right, "0", k, memory)
        name = f"wgmma_{c_type(right.buffer.dtype)}_n{right.kept.spread.covered}"
        turned = str(right.turned).lower()
        if left.turned:
            turned += ", true"
        w.line(f"{name}<{turned}>({totals.name}[0], {totals.name}[1], {a}, {b});")
    w.line("wgmma_commit();")
    if overlap:
        w.line("wgmma_wait<1>();")
    else:
        finish(totals, memory)


def _descriptor(factor: _Operand, kept: str, k: str, memory: Memory) -> str:
    """Its row is a multiple of 8, so the swizzle leaves its first element in place."""
    buffer = factor.buffer
    assert buffer.chip
    at = memory.swizzled(buffer, *((k, kept) if factor.turned else (kept, k)))
    panel = buffer.size // buffer.chip.pitch * PANEL * buffer.dtype.itemsize
    value = f"matrix_descriptor(&{memory.names[buffer]}[{at}], {panel if factor.turned else 16})"
    name = memory.w.name("descriptor")
    memory.w.line(f"const u64 {name} = {value};")
    return name


def finish(totals: Local, memory: Memory) -> None:
    memory.w.line("wgmma_wait<0>();")
    pin(totals, memory)


def pin(totals: Local, memory: Memory) -> None:
    """Keep the compiler from moving other uses of the totals past this point."""
    memory.w.line(f"pin_all({totals.name});")
