"""What a jitted function learns when a step's results are not of the types that it was traced for.

An extent that differs becomes one that the call decides. An operand that is written to becomes a
result too, and a result that is sometimes an operand may be either. A dtype that differs is taken
as the usual one, once. After that such calls take a detour.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from eggtile.frontends.numpy.library.probing import Signature
from eggtile.ir.calling import Surprise
from eggtile.ir.library import LibraryCall


@dataclass
class Lesson:
    free: dict[tuple[int, int], int] = field(default_factory=dict)  # by result and axis, a size
    dtypes: tuple[str, ...] = ()
    written: set[int] = field(default_factory=set)  # operands
    shared: dict[int, int | None] = field(default_factory=dict)  # the operand that a result may be

    def applied(self, signature: Signature) -> Signature:
        results, likely = list(signature.results), dict(signature.likely)
        for (n, axis), length in self.free.items():
            if n < len(results) and axis < len(shape := list(results[n].shape)):
                shape[axis] = label = f"{shape[axis]} or {length}"
                results[n], likely[label] = results[n]._replace(shape=tuple(shape)), length
        for n in self.shared.keys() & range(len(results)):
            results[n] = results[n]._replace(operand=self.shared[n], is_operand=False)
        if len(self.dtypes) == len(results):
            pairs = zip(results, self.dtypes, strict=True)
            results = [result._replace(dtype=np.dtype(dtype).name) for result, dtype in pairs]
        return replace(signature, results=results, likely=likely)


class StepLessons:
    """By the line of each step and its label."""

    def __init__(self) -> None:
        self._lessons: dict[Hashable, Lesson] = {}
        self.count = 0  # a trace that knew of fewer no longer holds

    def at(self, site: Hashable) -> Lesson:
        return self._lessons.setdefault(site, Lesson())

    def learn(self, site: Hashable, call: LibraryCall, surprise: Surprise) -> bool:
        """Whether another trace would do better."""
        lesson, before = self.at(site), self.count
        for n, (x, wanted) in enumerate(zip(surprise.found, surprise.expected, strict=False)):
            for axis, length, expected in zip(call.axes[n], x.shape, wanted, strict=False):
                if length != expected and (n, axis) not in lesson.free:
                    lesson.free[n, axis] = length
                    self.count += 1
        dtypes = tuple(x.dtype.name for x in surprise.found)
        if dtypes and dtypes != call.dtypes and not lesson.dtypes:
            lesson.dtypes = dtypes
            self.count += 1
        if surprise.written is not None and surprise.written not in lesson.written:
            lesson.written.add(surprise.written)
            self.count += 1
        if surprise.shared and surprise.shared[0] not in lesson.shared:
            lesson.shared.update([surprise.shared])
            self.count += 1
        return self.count > before
