"""A saturated algebra e-graph, as plain values: what extraction chooses a graph from."""

from dataclasses import dataclass

from eggtile.ir.tensor import Tensor


@dataclass(frozen=True)
class Form:
    """An e-node: the operation and type of `tensor`, on operands from these classes."""

    tensor: Tensor
    operands: tuple[int, ...]
    written: bool  # whether the user's program has it
    rules: tuple[str, ...]  # that put it in its class, after any that it built on


@dataclass(frozen=True)
class Forms:
    classes: tuple[tuple[Form, ...], ...]  # each has its oldest form first
    outputs: tuple[int, ...]
    inputs: tuple[Tensor, ...]
    math: str  # the last class of rules that was admitted
