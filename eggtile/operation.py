"""`Operation`: a kernel of the user's own, for a rule to rewrite into."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, located
from eggtile.frontends import trace_function
from eggtile.frontends.numpy.following.hooks import followed
from eggtile.ir.custom import CallSite, CustomOp, KernelCode, Language
from eggtile.ir.own import Type
from eggtile.ir.sized import all_fixed
from eggtile.targets import Target


class Call:
    """One call of an operation, as its `llvm` or `cuda` function is given it.

    `inputs` and `outputs` each have a `.shape` and a `.dtype`. `threads` is the size of the pool.
    """

    def __init__(self, site: CallSite) -> None:
        self.inputs, self.outputs, self.threads = site.inputs, site.outputs, site.threads
        self.target: Target = site.target
        self._store = site.store

    def store(self, index: Sequence[object], value: str, *, lanes: int = 1, output: int = 0) -> str:
        """The statement that stores an element of a result, after the epilogue if there is one.

        With `lanes`, the value is so many elements along the last axis: a vector in LLVM, and a
        pointer to them in CUDA C, where the last index must be a multiple of `lanes`.
        """
        output = _count("output", output, 0, len(self.outputs) - 1)
        shape = self.outputs[output].shape
        if isinstance(index, str) or not isinstance(index, Sequence) or len(index) != len(shape):
            raise InvalidValue(
                located(f"store takes a list of {len(shape)} indices, not {index!r}")
            )
        lanes = _count("lanes", lanes, 1, min(64, shape[-1]) if shape else 1)
        if lanes.bit_count() > 1:
            raise InvalidValue(located(f"lanes must be a power of two, not {lanes}"))
        return self._store(output, [str(i) for i in index], str(value), lanes)

    def kernel(
        self,
        body: str,
        *,
        preamble: str = "",
        tasks: int = 1,
        threads: int = 1,
        shared_bytes: int = 0,
    ) -> KernelCode:
        """What an `llvm` or `cuda` function returns: a function's body, and what stands before it.

        It runs once for each task, in any order and at once. On a GPU a task is a block of
        `threads` threads with so much dynamic shared memory.
        """
        if not (isinstance(body, str) and isinstance(preamble, str)):
            raise InvalidType(located("a kernel's body and preamble are strings"))
        room = int(self.target.gpu.block_bytes) if self.target.gpu else 0
        return KernelCode(
            body,
            preamble,
            _count("tasks", tasks, 1, 2**31 - 1),
            _count("threads", threads, 1, 1024 if self.target.gpu else 1),
            _count("shared_bytes", shared_bytes, 0, room),
        )


class Operation(CustomOp):
    """An operation that rule files may name, when it is given to `optimize` as `operations=`.

    `numpy` is its meaning: a function of arrays that `jit` could trace, which returns one array or
    a tuple. `cost` gives its seconds, from an object with `.shape` and `.dtype` for each input.
    `llvm` and `cuda` write its code for a CPU and for a GPU, given a `Call`.
    """

    def __init__(
        self,
        name: str,
        numpy: Callable[..., Any],
        *,
        cost: Callable[..., float],
        llvm: Callable[[Call], KernelCode] | None = None,
        cuda: Callable[[Call], KernelCode] | None = None,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Z][A-Za-z0-9]*", name):
            raise InvalidValue(located(f"an operation's name is a word like MyGemm, not {name!r}"))
        if not all(map(callable, (numpy, cost, *filter(None, (llvm, cuda))))):
            raise InvalidType(located(f"{name}: numpy, cost, llvm and cuda must be functions"))
        if not (llvm or cuda):
            raise InvalidValue(located(f"{name} needs code: give it llvm= or cuda=, or both"))
        self._name, self._numpy, self._cost, self._writers = name, numpy, cost, (llvm, cuda)
        self._arity = _arity(name, numpy)
        _require_takes(f"{name}: `cost`", cost, self._arity, "an object for each input")
        for which, writer in ("llvm", llvm), ("cuda", cuda):
            if writer:
                _require_takes(f"{name}: `{which}`", writer, 1, "the call")
        self._known: dict[tuple[Type, ...], Sequence[Type]] = {}

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<Operation {self.name}>"

    def _evaluate(self, *arrays: Any) -> Sequence[Any]:
        results = followed(self._numpy)(*arrays)
        return results if isinstance(results, tuple | list) else (results,)

    def _results(self, inputs: Sequence[Type]) -> Sequence[Type]:
        if (key := tuple(inputs)) not in self._known:
            arrays = [np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in inputs]
            traced = trace_function(lambda *xs: tuple(self._evaluate(*xs)), arrays).traced
            results = traced.graph.outputs[: len(traced.names)]
            self._known[key] = [Type(all_fixed(t.shape), t.dtype) for t in results]
        return self._known[key]

    def _writer(self, language: Language) -> Callable[[Call], KernelCode] | None:
        llvm, cuda = self._writers
        return cuda if language == "cuda" else llvm

    def _seconds(self, inputs: Sequence[Type], language: Language) -> float:
        if not self._writer(language):
            return math.inf
        seconds = self._cost(*inputs)
        if not isinstance(seconds, Real) or not float(seconds) >= 0:
            raise InvalidValue(located(f"the cost of {self.name} must be seconds, not {seconds!r}"))
        return float(seconds)

    def _code(self, site: CallSite, language: Language) -> KernelCode:
        writer = self._writer(language)
        assert writer
        if not isinstance(code := writer(Call(site)), KernelCode):
            raise InvalidType(located(f"{self.name}: `{language}` must return call.kernel(...)"))
        return code


def _arity(name: str, function: Callable[..., Any]) -> int:
    """How many arrays it takes: its positional parameters that have no default."""
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if not (count := sum(p.default is p.empty for p in positional)):
        raise InvalidValue(
            located(f"{name}: `numpy` must name its inputs, as in lambda a, b: a @ b")
        )
    return count


def _require_takes(what: str, function: Callable[..., Any], count: int, given: str) -> None:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        arguments = f"{count} argument{'s' * (count > 1)}"
        raise InvalidType(located(f"{what} must take {arguments}: {given}")) from None
    except ValueError:  # it has no signature
        pass


def _count(what: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InvalidValue(located(f"{what} must be from {least} to {most}, not {value!r}"))
    return int(value)
