"""Running a function on samples, to learn what it gives and what it does to its arguments."""

import copy
import io
import pickle
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.catching import is_caught
from eggtile.frontends.numpy.arrays.operands import supported
from eggtile.frontends.numpy.arrays.refusals import as_ours
from eggtile.frontends.numpy.arrays.state import untraced
from eggtile.frontends.numpy.library import samples
from eggtile.frontends.numpy.library.arguments import Arguments, Given, copied
from eggtile.frontends.numpy.library.draws import GLOBAL_GENERATOR, remembered
from eggtile.frontends.numpy.library.effects import Reach
from eggtile.frontends.numpy.library.extents import fitted
from eggtile.frontends.numpy.library.samples import Sample
from eggtile.ir.calling import function_of, mark_from_step, read_only, structure
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import NDArray
from eggtile.ir.library import Apply, Items, Name, Passing, parts


class ResultType(NamedTuple):
    dtype: str
    shape: "tuple[Polynomial | str, ...]"  # with a label for each extent that the call decides
    axes: tuple[int, ...]  # from the outermost in memory
    operand: int | None = None  # whose memory it shares
    is_operand: bool = False  # whether it is that very array, once written to
    is_dense: bool = True  # whether it has just the strides that `axes` implies
    is_aliased: bool = False  # whether it shares the memory of another result, or of an outer array


@dataclass
class Signature:
    example: Any  # a value of the function's, whose arrays may be empty
    results: list[ResultType]  # the arrays in that, and then the written operands
    likely: dict[str, int] = field(default_factory=dict)
    objects: list[dict[Sample, Any]] = field(default_factory=list)
    usual: Passing = "view"  # for the arrays that it does not write to
    written: list[int] = field(default_factory=list)  # operands, in order
    kept: list[int] = field(default_factory=list)  # the operands that it holds on to
    draws: bool = False


class _Effects(NamedTuple):
    """On the operands, by number."""

    written: set[int]
    kept: set[int]
    must_be_writable: bool
    state: bytes | None  # of the objects from outside, afterwards


class _Run(NamedTuple):
    sample: Sample
    sizes: Mapping[str, int]
    value: Any
    structure: str
    arrays: list[NDArray]
    objects: list[Any]
    operands: list[NDArray]
    effects: _Effects


def probed(term: Apply, arguments: Arguments, written: Set[int]) -> Signature:
    """Some call has shown that it writes to the `written` operands."""
    function, before = _watching_lists(term, arguments.label), _global_state()
    undo = remembered(GLOBAL_GENERATOR)
    runs: list[_Run] = []
    errors: list[Exception] = []
    reach = Reach(x.known for x in parts(term) if isinstance(x, Name) and not arguments.is_pure)
    try:
        with reach.unchanged(arguments.label):
            for some in samples.rounds(arguments.operands):
                tried = (_tried(function, arguments, sample, errors) for sample in some)
                runs += filter(None, [next(filter(None, tried), None)])
        draws = _global_state() != before
    finally:
        if undo:
            undo()
    if not runs:
        if arguments.kept and any("read-only" in str(error) for error in errors):
            raise _refusal(arguments.label, "writes to the array that its object was made of")
        raise _failure(arguments.label, errors)
    if len({run.structure for run in runs}) > 1:
        found = " or ".join(dict.fromkeys(run.structure for run in runs))
        raise _refusal(arguments.label, f"gives {found}, as the data decides")
    _require_steady(runs, arguments)
    signature = _signature(runs, arguments, written, reach)
    signature.draws = draws
    return signature


def _watching_lists(term: Apply, label: str) -> Callable[..., Any]:
    """A step is given new lists and dicts, so a change to one would be lost."""
    evaluated = function_of(Items("tuple", (term.function, *term.args)))
    count = len(term.args) - len(term.keywords)

    def call(operands: Sequence[Any], held: dict[int, Any]) -> Any:
        function, *args = evaluated(operands, held)
        before = _contents(args)
        value = function(*args[:count], **dict(zip(term.keywords, args[count:], strict=True)))
        is_shuffled = label.endswith("shuffle") and type(args[0]) is list  # if only by chance not
        if is_shuffled or not _is_same(_contents(args), before):
            raise _refusal(label, "changes a list or a dict that it is given")
        return value

    return call


def _contents(value: Any) -> list[Any]:
    items = [*value.items()] if type(value) is dict else value
    if type(items) not in (list, tuple):
        return [value]
    return [leaf for item in items for leaf in _contents(item)]


def _is_same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return [*map(id, these)] == [*map(id, those)]


def _global_state() -> bytes:
    return pickle.dumps(GLOBAL_GENERATOR.get_state(legacy=False))


def _tried(
    function: Callable[..., Any], arguments: Arguments, sample: Sample, errors: list[Exception]
) -> _Run | None:
    """On read-only operands, as the program would like to give them, or else on writable ones."""
    if (sizes := sample.sizes(arguments.operands)) is None:
        return None
    made = [sample.operand(given, n, sizes) for n, given in enumerate(arguments.operands)]
    for is_writable in (False, True)[arguments.is_users :]:
        operands = [x.copy("K") for x in made]
        given = [
            _passed(x, how, is_writable)
            for x, how in zip(operands, arguments.operands, strict=True)
        ]
        counts = _references(given, operands)
        try:
            value, state = _called(function, given, arguments, sample)
        except Unsupported:
            raise
        except Exception as error:
            if is_writable or not any(word in str(error) for word in ("read-only", "writ")):
                errors.append(error.with_traceback(None))
                return None
            continue
        arrays: list[Any] = []
        objects: list[Any] = []
        found = structure(value, arrays, objects)
        kept = {n for n, count in enumerate(_references(given, operands)) if count > counts[n]}
        written = {n for n, x in enumerate(made) if x.tobytes() != operands[n].tobytes()}
        arrays = [*map(np.asarray, arrays), *(operands[n] for n in sorted(written))]
        if not objects:  # or else it is a result that holds them
            kept -= {n for n in kept if any(np.may_share_memory(x, operands[n]) for x in arrays)}
        effects = _Effects(written, kept, is_writable, state)
        return _Run(sample, sizes, value, found, arrays, objects, given, effects)
    return None


def _passed(x: NDArray, given: Given, is_writable: bool) -> Any:
    if given.passing == "view":
        return x if is_writable else read_only(x)
    return x.item() if given.passing == "python" else x[()]


def _references(given: Sequence[Any], operands: Sequence[NDArray]) -> list[int]:
    """To each array, or to its memory."""
    pairs = zip(given, operands, strict=True)
    return [
        sys.getrefcount(x) + sys.getrefcount(y) if type(x) is np.ndarray else 0 for x, y in pairs
    ]


def _called(
    function: Callable[..., Any], given: Sequence[Any], arguments: Arguments, sample: Sample
) -> tuple[Any, bytes | None]:
    """On copies of the objects. A call that fails is made again, so it may change none from outside
    but a generator, whose draws can be taken back."""
    with untraced(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        held = {slot: copied(x) for slot, x in arguments.originals.items()}
        for slot, some in arguments.samples.items():
            held[slot] = some.get(sample, next(iter(some.values())))
        value = function(given, held)
        _require_sound(value)
        lasting = [held[slot] for slot, x in arguments.originals.items() if not remembered(x)]
        once = None
        if lasting and not arguments.is_pure:
            once = _state(lasting)  # it may have filled a cache
            function([copy.deepcopy(x) for x in given], held)
            if _state(lasting) != once:
                raise _changing(arguments)
    return value, once


def _require_steady(runs: Sequence[_Run], arguments: Arguments) -> None:
    """What is left in an object from outside must not depend on the operands."""
    states = {run.effects.state for run in runs}
    if len(runs) == 1 and states != {None}:
        states.add(_state([copied(x) for x in arguments.originals.values() if not remembered(x)]))
    if len(states) > 1:
        raise _changing(arguments)


def _changing(arguments: Arguments) -> Unsupported:
    kind = next(type(x) for x in arguments.originals.values() if not remembered(x))
    what = f"{arguments.label} changes a {kind.__name__} that was not made of traced arrays"
    return Unsupported(located(f"{what}. Make a new one with the new values."))


def _require_sound(value: Any) -> None:
    """SciPy makes a sparse matrix of any indices, and then follows them out of its memory."""
    if hasattr(type(value), "check_format"):
        if (np.diff(value.indptr) < 0).any():
            raise ValueError("indptr must not decrease")
        copy.copy(value).check_format()


def _state(objects: Sequence[Any]) -> bytes | None:
    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: Any) -> int | None:
            return 0 if item is GLOBAL_GENERATOR else None

    with suppress(Exception):
        Pickler(file := io.BytesIO()).dump(objects)
        return file.getvalue()
    return None


def _signature(
    runs: Sequence[_Run], arguments: Arguments, known: Set[int], reach: Reach
) -> Signature:
    first, operands = runs[0], arguments.operands
    written = sorted(
        {n for n in known if n < len(operands)}.union(*(r.effects.written for r in runs))
    )
    count = len(first.arrays) - len(first.effects.written)
    found = [[*run.arrays[:count], *(run.operands[n] for n in written)] for run in runs]
    signature = Signature(first.value, [])
    extents, sizes = [*map(samples.extents_of, operands)], [run.sizes for run in runs]
    for each in zip(*found, strict=True):
        if len({x.ndim for x in each}) > 1:
            raise _refusal(arguments.label, "gives an array whose number of axes the data decides")
        shape: list[Polynomial | str] = []
        for lengths in zip(*(x.shape for x in each), strict=True):
            if (extent := fitted(lengths, sizes, extents)) is None:
                signature.likely[label := str(lengths)] = max(lengths)
            shape.append(label if extent is None else extent)
        x = each[0]
        shared = (n for n, y in enumerate(first.operands) if np.may_share_memory(x, y))
        operand = next(shared, None)
        is_operand = operand in written and x is first.operands[operand or 0]
        axes = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
        order = tuple(range(x.ndim) if x.flags.c_contiguous or x.dtype.kind == "c" else axes)
        is_dense = x.transpose(order).flags.c_contiguous
        is_aliased = reach.holds(x) or sum(np.may_share_memory(x, y) for y in found[0]) > 1
        kind = ResultType(supported(x.dtype).name, tuple(shape), order, operand, is_operand)
        signature.results.append(
            kind._replace(is_dense=is_dense, is_aliased=is_aliased and operand is None)
        )
    each_object = zip(*(run.objects for run in runs), strict=True)
    signature.objects = [
        {run.sample: x for run, x in zip(runs, some, strict=True)} for some in each_object
    ]
    signature.kept = sorted(set().union(*(run.effects.kept for run in runs)))
    may_keep = signature.objects or signature.kept or arguments.is_users  # as the data decides
    if may_keep or any(run.effects.must_be_writable for run in runs):
        signature.usual = "copy"
    signature.written = written
    return signature


def _refusal(label: str, what: str) -> Unsupported:
    return Unsupported(located(f"{label} {what}. Call it outside, and pass its result in."))


def _failure(label: str, errors: Sequence[Exception]) -> Exception:
    """An error that no sample avoids is most likely the arguments' fault. But some data may avoid
    it, so the function must not catch it and go on."""
    if not errors:
        return _refusal(label, "cannot be tried at any of the sizes that were tried")
    error = errors[0]
    if len({type(each) for each in errors}) == 1 and not is_caught():
        mark_from_step(ours := as_ours(label, error))
        return ours
    return _refusal(label, f"raises on each sample of its arguments ({error!r})")
