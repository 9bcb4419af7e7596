"""Weights as constants.

Dynamo passes weights as arguments, and one graph serves every instance of a class. So what is
compiled is kept for each set of tensors, for as long as they live and do not change.
"""

import operator
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from eggtile.frontends.torch.sizes import symbols
from eggtile.frontends.torch.tensors import as_numpy, reading_order
from eggtile.frontends.torch.tracing import Subgraph, example
from eggtile.ir.dtypes import NDArray
from eggtile.process import forks
from eggtile.torch_backend.calling import MEMORY

T = TypeVar("T")

_CHANGES = 2  # after which a weight is read at each call, since packing it does not pay
_NAMES: Any = WeakIdKeyDictionary()  # for tensors: unlike an id, one is never used again
_version, _address = operator.attrgetter("_version"), torch.Tensor.data_ptr
_SAMPLES = 4  # elements of each weight
_BYTES = np.frombuffer(MEMORY, np.uint8)


def _sampled(x: Any) -> NDArray:
    """Where a few of its elements are in `_BYTES`. They show up most of the writes that PyTorch
    does not count, such as a fused optimiser's. On a GPU, reading them would mean a wait."""
    if not x.is_cpu or not x.data_ptr() or not x.numel():
        return np.zeros(0, np.intp)
    index = np.unravel_index(np.linspace(0, x.numel() - 1, _SAMPLES, dtype=np.intp), (1, *x.shape))
    starts = x.data_ptr() - 1 + np.dot((0, *x.stride()), index) * x.itemsize
    return np.ravel(np.add.outer(starts, np.arange(x.itemsize)))


class FrozenWeights:
    """Some of a subgraph's inputs as they are now. It keeps their memory alive, and not the
    tensors, so no other weights can come to have their addresses. `labels` tell their values apart.
    """

    def __init__(self, subgraph: Subgraph, args: Sequence[Any], positions: Sequence[int]) -> None:
        self.positions = positions
        self._subgraph, self._tensors = subgraph, [args[i].detach() for i in positions]
        self._counted = [i for i in positions if not args[i].is_inference()]
        self._addresses = [*map(_address, self._tensors)]
        self._versions = [args[i]._version for i in self._counted]
        self._places = {i: _sampled(args[i]) for i in positions}
        self._samples = {i: _BYTES[at].tobytes() for i, at in self._places.items()}
        self._all_places = np.concatenate([np.zeros(0, np.intp), *self._places.values()])
        self._all_samples = b"".join(self._samples.values())
        versions = dict(zip(self._counted, self._versions, strict=True))
        self.labels = {
            i: f"{_NAMES.setdefault(args[i], uuid.uuid4().hex)} {versions.get(i)} {address} "
            f"{args[i].stride()} {self._samples[i].hex()}"
            for i, address in zip(positions, self._addresses, strict=True)
        }

    def holds(self, args: Sequence[Any]) -> bool:
        at = args.__getitem__
        addresses = [*map(_address, map(at, self.positions))]
        versions = [*map(_version, map(at, self._counted))]
        return (
            addresses == self._addresses
            and versions == self._versions
            and (not self._all_samples or _BYTES[self._all_places].tobytes() == self._all_samples)
        )

    def changed(self, args: Sequence[Any]) -> set[int]:
        versions = zip(self._counted, self._versions, strict=True)
        return {i for i, version in versions if args[i]._version != version} | {
            i
            for i, address in zip(self.positions, self._addresses, strict=True)
            if args[i].data_ptr() != address
            or _BYTES[self._places[i]].tobytes() != self._samples[i]
        }

    def constants(self) -> dict[int, NDArray]:
        """By position. Tied weights give one array."""
        arrays: dict[Any, NDArray] = {}
        found = {}
        for i, x in zip(self.positions, self._tensors, strict=True):
            if order := reading_order(example(self._subgraph.inputs[i])):
                x = x.permute(order)
            key = (x.data_ptr(), x.dtype, x.shape, x.stride())
            if key not in arrays:
                arrays[key] = np.asarray(as_numpy(x), order="C")
            found[i] = arrays[key]
        return found


@dataclass
class _FreezerEntry(Generic[T]):
    frozen: FrozenWeights
    made: T
    changes: Counter[int]
    watches: list[weakref.ref[Any]]


class Freezer(Generic[T]):
    """Keeps what `make` gives for each set of weights."""

    def __init__(
        self, subgraph: Subgraph, positions: Sequence[int], make: Callable[[FrozenWeights], T]
    ) -> None:
        self._subgraph, self._make = subgraph, make
        self._positions = [i for i in positions if not symbols(example(subgraph.inputs[i]))]
        self._entries: dict[tuple[int, ...], _FreezerEntry[T]] = {}
        self._lock = forks.lock()

    def find(self, args: Sequence[Any]) -> T:
        key = tuple([id(args[i]) for i in self._positions])
        entry = self._entries.get(key)
        if entry is None or not entry.frozen.holds(args):
            with self._lock:
                entry = self._renew(key, args)
        return entry.made

    def _renew(self, key: tuple[int, ...], args: Sequence[Any]) -> _FreezerEntry[T]:
        entries, changes = self._entries, Counter[int]()
        if old := entries.get(key):
            if old.frozen.holds(args):  # another thread came first
                return old
            changes = old.changes + Counter(old.frozen.changed(args))
        frozen = FrozenWeights(
            self._subgraph, args, [i for i in self._positions if changes[i] < _CHANGES]
        )
        watches = [weakref.ref(args[i], lambda _: entries.pop(key, None)) for i in self._positions]
        entry = entries[key] = _FreezerEntry(frozen, self._make(frozen), changes, watches)
        return entry
