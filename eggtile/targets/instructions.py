"""What a CPU's vector unit can do in one instruction. Costs and code generation both ask."""

from typing import assert_never

from eggtile.targets.dots import DotInstruction
from eggtile.targets.facts import built_in_dots
from eggtile.targets.target import Target


def dot_instructions(target: Target, math: str = "fast") -> dict[str, DotInstruction]:
    """Those that it can use under this class of math, by name. Its own replace built-in ones."""
    return {
        dot.name: dot
        for dot in (*built_in_dots(target.arch), *target.dots)
        if dot.vector_bytes == target.vector_bytes and target.features.issuperset(dot.features)
        if dot.math in ("exact", math)
    }


def has_fma(target: Target) -> bool:
    return _on_arm_or_with(target, "fma")


def has_float16(target: Target) -> bool:
    """Whether it converts between float16 and float32."""
    return _on_arm_or_with(target, "f16c")


def has_ieee_extrema(target: Target) -> bool:
    """Whether one instruction gives a maximum that keeps a NaN in either operand."""
    return _on_arm_or_with(target, None)


def saturates(target: Target) -> bool:
    """Whether a float that is too large for an integer type becomes the nearest for free."""
    return _on_arm_or_with(target, None)


def multiplies_by_lane(target: Target) -> bool:
    """Whether an FMA can take one lane of a register as a factor for all."""
    return _on_arm_or_with(target, None)


def has_masked_loads(target: Target) -> bool:
    """Of elements of 4 and 8 bytes."""
    match target.arch:
        case "x86":
            return "avx" in target.features
        case "arm" | "nvgpu":
            return False
        case _:
            assert_never(target.arch)


def _on_arm_or_with(target: Target, feature: str | None) -> bool:
    """What every AArch64 has, and x86 only with the feature, if at all."""
    match target.arch:
        case "x86":
            return feature in target.features
        case "arm":
            return True
        case "nvgpu":  # whose back end has its own words for these
            return False
        case _:
            assert_never(target.arch)
