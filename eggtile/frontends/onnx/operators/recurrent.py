"""Recurrent layers. The inputs of all steps meet their weights in one product, before the loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eggtile.frontends.onnx.agreement import conformed
from eggtile.frontends.onnx.known import filled, positions
from eggtile.frontends.onnx.operators.activations import FORMULAS, relu
from eggtile.frontends.onnx.operators.control import scanned
from eggtile.frontends.onnx.table import operator, rounded_once, up_to

Function = Callable[[Any], Any]
# From the step's share of the gates, the state, R.T, R's bias, the activations and the direction.
Cell = Callable[[Any, list[Any], Any, Any, list[Function], int], list[Any]]


def _affine(x: Any, *, alpha: float = 1.0, beta: float = 0.0) -> Any:
    return alpha * x + beta


def _scaled_tanh(x: Any, *, alpha: float = 1.0, beta: float = 1.0) -> Any:
    return alpha * np.tanh(beta * x)


_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    **{name.lower(): formula for name, formula in FORMULAS.items()},
    "affine": _affine,
    "relu": relu,
    "scaledtanh": _scaled_tanh,
    "tanh": lambda x: np.tanh(x),
}


def _activations(names: Sequence[str], **parameters: Sequence[float]) -> list[Function]:
    """Each takes the next alpha and beta, if it has a use for them."""
    left = {key: list(given) for key, given in parameters.items()}
    found: list[Function] = []
    for formula in (_ACTIVATIONS[name.lower()] for name in names):
        wanted = [key for key in left if left[key] and key in (formula.__kwdefaults__ or {})]
        found.append(partial(formula, **{key: left[key].pop(0) for key in wanted}))
    return found


def _layer(
    cell: Cell,
    defaults: list[str],
    inputs: Sequence[Any],
    states: int = 1,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    output_sequence: int = 0,
) -> tuple[Any, ...]:
    x, w, r, bias, lengths, *initial = up_to(5 + states, inputs)
    x = conformed(x.swapaxes(0, 1) if layout else x, 2, w._shape[2])
    (length, batch, _), (_, gates, hidden) = x._shape, r._shape
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    names = activations or defaults * len(backward)
    functions = _activations(names, alpha=activation_alpha, beta=activation_beta)
    bias = filled((len(backward), 2 * gates), 0, x.dtype) if bias is None else bias
    zeros = filled((len(backward), batch, hidden), 0, x.dtype)
    if layout:
        initial = [s if s is None else s.swapaxes(0, 1) for s in initial]
    initial = [zeros if s is None else s for s in initial]
    lengths = lengths if lengths is None else conformed(lengths, 0, batch)[:, None]
    masks = [] if lengths is None else [positions(length, 0, 3) < lengths]

    def step(way: int, *values: Any) -> list[Any]:
        state, (share, *live) = values[:states], values[states:]
        own = functions[way * len(defaults) :][: len(defaults)]
        new = cell(share, [*state], r[way].T, bias[way, gates:], own, way)
        if not live:
            return [*new, new[0]]
        kept = (np.where(live[0], a, b) for a, b in zip(new, state, strict=True))
        return [*kept, np.where(live[0], new[0], 0)]

    sequences, finals = [], []
    for way, back in enumerate(backward):
        order = slice(None, None, -1 if back else 1)
        shares = x @ w[way].T + bias[way, :gates]
        state = [conformed(s[way], 0, batch) for s in initial]
        made = scanned(partial(step, way), state, [rows[order] for rows in (shares, *masks)])
        state, outputs = made[:states], made[states:] or [filled((0, batch, hidden), 0, x.dtype)]
        sequences.append(outputs[0][order])
        finals.append(state if lengths is None else [np.where(lengths > 0, s, 0) for s in state])
    y = np.stack(sequences, 1)
    last = (np.stack(column, layout) for column in zip(*finals, strict=True))
    return np.moveaxis(y, 2, 0) if layout else y, *last


def _clipped(x: Any, clip: float | None) -> Any:
    return x if clip is None else np.clip(x, -clip, clip)


@operator("RNN")
@rounded_once
def rnn(*inputs: Any, clip: float | None = None, **attributes: Any) -> Any:
    def cell(x: Any, state: list[Any], r: Any, bias: Any, fs: list[Function], way: int) -> Any:
        return [fs[0](_clipped(x + state[0] @ r + bias, clip))]

    return _layer(cell, ["Tanh"], inputs, **attributes)


@operator("GRU")
@rounded_once
def gru(
    *inputs: Any, clip: float | None = None, linear_before_reset: int = 0, **attributes: Any
) -> Any:
    def cell(x: Any, state: list[Any], r: Any, bias: Any, fs: list[Function], way: int) -> Any:
        (h,), (f, g), n = state, fs, 2 * r._shape[0]
        update, reset = np.split(f(_clipped(x[:, :n] + h @ r[:, :n] + bias[:n], clip)), 2, -1)
        if linear_before_reset:
            kept = reset * (h @ r[:, n:] + bias[n:])
        else:
            kept = (reset * h) @ r[:, n:] + bias[n:]
        return [(1 - update) * g(_clipped(x[:, n:] + kept, clip)) + update * h]

    return _layer(cell, ["Sigmoid", "Tanh"], inputs, **attributes)


@operator("LSTM")
@rounded_once
def lstm(*inputs: Any, clip: float | None = None, input_forget: int = 0, **attributes: Any) -> Any:
    peepholes = up_to(8, inputs)[7]

    def cell(x: Any, state: list[Any], r: Any, bias: Any, fs: list[Function], way: int) -> Any:
        (h, c), (f, g, squash) = state, fs
        gates = np.split(x + h @ r + bias, 4, -1)

        def gate(n: int, seen: Any) -> Any:
            peep = (
                gates[n] if peepholes is None else gates[n] + np.split(peepholes[way], 3)[n] * seen
            )
            return f(_clipped(peep, clip))

        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * g(_clipped(gates[3], clip))
        return [gate(1, c) * squash(c), c]

    return _layer(cell, ["Sigmoid", "Tanh", "Tanh"], inputs, 2, **attributes)
