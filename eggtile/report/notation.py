"""A term, as NumPy would write it, with no more brackets than it needs.

    >>> import eggtile as et
    >>> from eggtile.frontends import trace_expression
    >>> a, b = et.tensor("a", (3, 6)), et.tensor("b", (3, 5))
    >>> spell(trace_expression((a[:, 2:].T @ (b + 1)).sum(1)).graph.outputs[0])
    '(a[:, 2:].T @ (b + 1.0)).sum(1)'

Shared terms are spelled out each time, so it is for small terms.
"""

from enum import IntEnum
from typing import NamedTuple

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import from_bits
from eggtile.ir.tensor import Tensor
from eggtile.report.subscripts import Around, shape_text, slice_text, subscripts


class _Binding(IntEnum):
    """How tightly an operator holds its operands, in Python's order."""

    COMPARISON = 0
    OR = 1
    AND = 2
    SUM = 3
    PRODUCT = 4
    SIGN = 5
    POWER = 6
    ATOM = 7


_OPERATORS = {
    **{"add": ("+", _Binding.SUM), "subtract": ("-", _Binding.SUM)},
    **{"multiply": ("*", _Binding.PRODUCT), "divide": ("/", _Binding.PRODUCT)},
    **{"matmul": ("@", _Binding.PRODUCT), "power": ("**", _Binding.POWER)},
    **{"bitwise_or": ("|", _Binding.OR), "bitwise_and": ("&", _Binding.AND)},
    **{"equal": ("==", _Binding.COMPARISON), "not_equal": ("!=", _Binding.COMPARISON)},
    **{"less": ("<", _Binding.COMPARISON), "less_equal": ("<=", _Binding.COMPARISON)},
    **{"greater": (">", _Binding.COMPARISON), "greater_equal": (">=", _Binding.COMPARISON)},
}
_NOT_NUMPYS = ("erf", "fma")


class _Text(NamedTuple):
    text: str
    binding: _Binding = _Binding.ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def spell(t: Tensor) -> str:
    return _spell(t).text


def around(t: Tensor) -> Around:
    """What a view or a reshape puts before and after its operand."""
    if isinstance(t.op, ir.View):
        return subscripts(t.op.map, t.args[0].shape)
    return Around("", f".reshape({', '.join(map(str, t.shape)) or '()'})")


def _spell(t: Tensor) -> _Text:
    match t.op:
        case ir.Input(name):
            return _Text(name)
        case ir.Scalar(bits):
            text = str(from_bits(bits, t.dtype))
            return _Text(text, _Binding.SIGN if text.startswith("-") else _Binding.ATOM)
        case ir.Size(extent):
            return _Text(str(extent), _Binding.SUM if " " in str(extent) else _Binding.ATOM)
        case ir.Iota():
            return _Text(f"np.arange({t.shape[0]})")
        case ir.Blank():
            return _Text(f"np.empty({shape_text(t.shape)})")
        case ir.View() | ir.Reshape():
            return _rearranged(t)
        case ir.Cast():
            return _method(t.args[0], f'.astype("{t.dtype.name}")')
        case ir.Reduce(_, axes):
            return _method(t.args[0], f".{t.name}({_axes(axes)}, keepdims=True)")
        case ir.Scan(function, axis):
            return _Text(f"np.{function}.accumulate({spell(t.args[0])}, {axis})")
        case ir.Gather(axis):
            return _Text(f"np.take({_arguments(t)}, {axis})")
        case ir.Scatter(function, axis):
            return _Text(f'scatter({_arguments(t)}, "{function}", {axis})')
        case ir.Update():
            return _Text(_updated(t))
        case ir.Map("negative"):
            return _Text(f"-{_spell(t.args[0]).within(_Binding.POWER)}", _Binding.SIGN)
        case ir.Map() | ir.Matmul() if t.name in _OPERATORS:
            return _infix(t)
        case ir.Map(function) if function not in _NOT_NUMPYS:
            return _Text(f"np.{function}({_arguments(t)})")
    return _Text(f"{t.name}({_arguments(t)})")


def _arguments(t: Tensor) -> str:
    return ", ".join(map(spell, t.args))


def _axes(axes: tuple[int, ...]) -> str:
    return str(axes[0] if len(axes) == 1 else axes)


def _method(x: Tensor, call: str) -> _Text:
    operand = _spell(x)
    if isinstance(x.op, ir.Scalar | ir.Size):
        operand = _Text(f"np.array({operand.text})")
    return _Text(operand.within(_Binding.ATOM) + call)


def _infix(t: Tensor) -> _Text:
    """A run of products is always bracketed, as its grouping is often the point."""
    symbol, binding = _OPERATORS[t.name]
    left, right = map(_spell, t.args)
    chains = binding in (_Binding.SUM, _Binding.OR, _Binding.AND)
    return _Text(
        f"{left.within(binding + (not chains))} {symbol} {right.within(binding + 1)}", binding
    )


def _rearranged(t: Tensor) -> _Text:
    (x,) = t.args
    axes = x.op.axes if isinstance(x.op, ir.Reduce) and build.is_reshape(t) else ()
    if axes and t.shape == tuple(n for a, n in enumerate(x.shape) if a not in axes):
        return _method(x.args[0], f".{x.name}({_axes(axes) if t.rank else ''})")
    before, after = around(t)
    if after.startswith((",", ")")):
        return _Text(before + spell(x) + after)
    return _Text(before + _method(x, after).text)


def _updated(t: Tensor) -> str:
    """A concatenation, or else `updated(base, np.s_[2:4], value)`."""
    assert isinstance(t.op, ir.Update)
    if joined := _concatenated(t):
        parts, axis = joined
        return f"np.concatenate([{', '.join(map(spell, parts))}], {axis})"
    base, value = t.args
    where = ", ".join(map(slice_text, t.op.starts, t.op.steps, value.shape, t.shape))
    return f"updated({spell(base)}, np.s_[{where}], {spell(value)})"


def _concatenated(whole: Tensor) -> tuple[list[Tensor], int] | None:
    axes = [a for a, n in enumerate(whole.args[1].shape) if n != whole.shape[a]]
    if len(axes) != 1:
        return None
    t, end, parts = whole, whole.shape[axes[0]], list[Tensor]()
    while isinstance(t.op, ir.Update) and set(t.op.steps) == {1}:
        part, start = t.args[1], t.op.starts[axes[0]]
        is_whole = all(n == whole.shape[a] for a, n in enumerate(part.shape) if a != axes[0])
        if not is_whole or start + part.shape[axes[0]] != end:
            return None
        t, end = t.args[0], start
        parts.insert(0, part)
    return (parts, axes[0]) if end == 0 else None
