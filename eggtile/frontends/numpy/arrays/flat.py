"""`x.flat`: the elements in C order, to read and to write."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from eggtile.frontends.numpy.arrays.proxies import Proxy, operands


class Flat(Proxy):
    __slots__ = ("base",)

    def __init__(self, base: Any) -> None:
        self.base = base

    def _operand(self) -> Any:
        return operands(self.base).flatten()

    def __getitem__(self, index: Any) -> Any:
        return self.base.reshape(-1)[index].copy()

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, int | np.integer):
            at = range(len(self))[index]
            self.base[np.unravel_index(at, self.base.shape)] = value
            return
        elements = self.base.flatten()
        if np.ndim(value):  # they repeat as needed
            value = np.resize(value, elements[index].shape)
        elements[index] = value
        self.base[...] = elements.reshape(self.base.shape)

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Any]:
        return (self.base[index] for index in np.ndindex(self.base.shape))

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.asarray(self._operand(), dtype)

    def copy(self) -> Any:
        return self.base.flatten()
