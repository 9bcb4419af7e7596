"""Terms, values and counterexamples, in words."""

from dataclasses import replace

import numpy as np

from eggtile.claims.judge import Counterexample
from eggtile.errors import RuleError, located
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import NDArray, kind
from eggtile.ir.tensor import Tensor
from eggtile.report import notation

_LONGEST = 160  # characters of one term


def number(x: NDArray) -> str:
    return str(np.float32(x) if x.dtype.kind == "V" else x[()])


def array(x: NDArray) -> str:
    if not x.ndim:
        return number(x)
    if x.size > 16 and len({*x.tobytes()[:: x.itemsize]}) == 1 and (x == x.flat[0]).all():
        return f"all {number(np.array(x.flat[0]))}"
    most = 8 if x.size <= 64 else 2
    parts = [array(np.asarray(row)) for row in x[:most]]
    if len(x) > most:
        parts.append("...")
    return f"[{', '.join(parts)}]"


def spell(t: Tensor, depth: int = 8) -> str:
    """The term as NumPy would write it, to this depth."""

    def top(t: Tensor, depth: int) -> Tensor:
        if isinstance(t.op, ir.Input | ir.Constant):
            return replace(t, op=ir.Input(t.line))
        if t.args and depth < 0:
            return replace(t, op=ir.Input("(...)"), args=())
        return replace(t, args=tuple(top(a, depth - 1) for a in t.args))

    text = notation.spell(top(t, depth))
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def typed(t: Tensor, elementwise: bool = False) -> str:
    """Its type, less the shape where that does not matter."""
    return t.dtype.name if elementwise or not t.rank else t.type


def shown(found: Counterexample, left: Tensor, right: Tensor, elementwise: bool) -> list[str]:
    """The lines that report a counterexample."""
    values = ", ".join(
        f"{t.line} = {array(x)} ({typed(t, elementwise)})" for t, x in found.data.items()
    )
    a, b = (np.asarray(side) for side in (found.left, found.right))
    if kind(left.dtype) == "f":  # in the rule's own dtype, unless that hides the difference
        narrow_a, narrow_b = a.astype(left.dtype), b.astype(left.dtype)
        if number(narrow_a) != number(narrow_b):
            a, b = narrow_a, narrow_b
    at = f"at {list(found.index)} " if found.index else ""
    gives = f"{at}the left side gives {number(a)}, the right side {number(b)}"
    return [
        f"{values}: {gives}" if values else gives,
        f"it equates {spell(left)} with {spell(right)}",
        *([f"{found.remark}, which only fast may do"] if found.remark else []),
    ]


def false_rule(name: str, where: str, lines: list[str], place: str) -> RuleError:
    """The error for a rule that the program would use at `place`."""
    advice = f"{place} matches it. Correct or disable it, or pass trust_rules=True."
    return RuleError("\n  ".join([f'{where}: rule "{name}" is false', *lines, advice]))


def untested(name: str, where: str, why: object) -> str:
    """The warning for a rule that the program uses all the same."""
    advice = "Test it with `eggtile check`, and pass trust_rules=True"
    return located(f"rule {name} ({where}) is used untested: {why}. {advice}.")
