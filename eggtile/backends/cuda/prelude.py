"""What stands before generated code in place of headers: types, and the wrappers that it uses."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

_TYPES = """\
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef u16 f16;  // the 16-bit floats are held as their bits
typedef u16 bf16;
#define DEVICE static __device__ __forceinline__"""

_DEFINED = re.compile(r"(?:#define|struct(?: __align__\(\d+\))?|DEVICE \w+) (\w+)")
WGMMA = re.compile(r"\bwgmma_(f16|bf16)_n(\d+)\b")


def with_prelude(code: str) -> str:
    """A whole source file. An emulator defines EGGTILE_EMULATED and its own hardware wrappers."""
    names = _words(code)
    portable = _used(_wrappers("portable.cuh"), names)
    hardware = _used(_wrappers("hardware.cuh"), names)
    products = {match.groups() for name in names if (match := WGMMA.fullmatch(name))}
    hardware += [_wgmma(element, int(columns)) for element, columns in sorted(products)]
    if hardware:
        hardware = ["#ifndef EGGTILE_EMULATED", *hardware, "#endif"]
    return "\n\n".join([_TYPES, *hardware, *portable, code])


def _uncommented(code: str) -> str:
    return re.sub(r"//.*", "", code)


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", _uncommented(code)))


@cache
def _wrappers(file: str) -> Mapping[str, str]:
    paragraphs = Path(__file__).with_name(file).read_text("utf-8").strip().split("\n\n")
    return {match[1]: text for text in paragraphs if (match := _DEFINED.search(_uncommented(text)))}


def _used(wrappers: Mapping[str, str], names: set[str]) -> list[str]:
    """The wrappers that `names` leads to, in order. What they mention is added to `names`."""
    used = []
    for name, text in reversed(list(wrappers.items())):
        if name in names:
            names |= _words(text)
            used.append(text)
    return used[::-1]


def _wgmma(element: str, columns: int) -> str:
    """The instruction names every accumulator, so each width needs a wrapper of its own."""
    count = columns // 2
    slots = [f"%{i}" for i in range(count)]
    operands = [
        f'"+f"({row}[{j + k}])'
        for j in range(0, columns // 4, 2)
        for row in ("upper", "lower")
        for k in (0, 1)
    ]
    slot_lines = ', "\n      "'.join(", ".join(slots[i : i + 12]) for i in range(0, count, 12))
    operand_lines = ",\n        ".join(", ".join(operands[i : i + 4]) for i in range(0, count, 4))
    return f"""\
// A warpgroup starts to add a 64x16 by 16x{columns} product to its accumulators. Warp w has row
// 16w + lane / 4 in `upper` and the row 8 below in `lower`; their elements 2j and 2j + 1 are
// columns 8j + 2 (lane % 4) and the next. Both lie along the contracted axis unless transposed.
template <bool TRANSPOSE_B, bool TRANSPOSE_A = false>
DEVICE void wgmma_{element}_n{columns}(float* upper, float* lower, u64 a, u64 b) {{
  asm volatile(
      "{{ .reg .pred accumulate; setp.ne.b32 accumulate, %{count + 2}, 0;\\n"
      "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{element}.{element} {{"
      "{slot_lines}"
      "}}, %{count}, %{count + 1}, accumulate, 1, 1, %{count + 3}, %{count + 4}; }}"
      : {operand_lines}
      : "l"(a), "l"(b), "r"(1), "n"((int)TRANSPOSE_A), "n"((int)TRANSPOSE_B));
}}"""
