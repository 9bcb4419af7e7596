"""Making the calls that `library.py` describes, on NumPy arrays. Every runtime shares this.

A `Caller` is one statement, made ready once. A `Visit` is one call of the whole program: it holds
the objects that its steps share.
"""

import ast
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.ir import library
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BY_NAME, COMPLEXES, INT64, DType, NDArray, part_of
from eggtile.ir.library import Apply, Attribute, Held, Items, Kept, Literal, Name, Operand, Term
from eggtile.ir.tensor import Tensor

FOUND = -1  # in an expected shape, for an extent that the call decides
Visit = dict[int, Any]  # by slot

_NUMBERS = (bool, int, float, complex, np.generic)
_PAIRS = {both: part_of(both) for both in COMPLEXES}
_COMPLEX = {real: both for both, real in _PAIRS.items()}


class Surprise(InvalidValue):
    """A step's results have other types than it was compiled for. If only dtypes and extents
    differ, `found` has the results, in the graph's order of axes."""

    def __init__(self, message: str, number: int = -1, found: Sequence[NDArray] = ()) -> None:
        super().__init__(message)
        self.number, self.found = number, found
        self.expected: Sequence[Sequence[int]] = ()
        self.written: int | None = None  # an operand that it was not known to write to
        self.shared: tuple[int, int | None] | None = None  # a result, and the operand it lies in


class _Given(threading.local):
    objects: Mapping[int, Any] = {}


GIVEN = _Given()  # by slot, what the caller lends to the next visit in this thread


def mark_from_step(error: BaseException) -> None:
    vars(error)["_eggtile_step"] = True


def is_from_step(error: BaseException) -> bool:
    return "_eggtile_step" in vars(error)


def stored_dtype(name: str) -> DType:
    """The graph's, for a result's."""
    return BY_NAME.get(name) or _PAIRS[np.dtype(name)]


def as_floats(x: NDArray) -> NDArray:
    """A view with a last axis of 2, if it is complex."""
    return x[..., None].view(_PAIRS[x.dtype]) if x.dtype in _PAIRS else x


def as_complex(pairs: NDArray) -> NDArray:
    if pairs.strides[-1] != pairs.itemsize:
        pairs = np.ascontiguousarray(pairs)
    return pairs.view(_COMPLEX[pairs.dtype])[..., 0]


def structure(value: Any, arrays: list[Any], objects: list[Any]) -> str:
    """What is the same at each call, as "tuple(*, None)". The rest is appended to the lists."""
    kind: Any = type(value)
    if kind is np.ndarray or issubclass(kind, _NUMBERS):
        arrays.append(value)
        return "*"
    if value is None or kind is str or issubclass(kind, np.dtype):
        return repr(value)
    if issubclass(kind, type | ModuleType):  # SciPy's results keep their namespace
        return str(value.__name__)
    if kind is list or kind is dict or issubclass(kind, tuple):
        named = value if kind is dict else getattr(value, "__dict__", {})
        items = [structure(item, arrays, objects) for item in (() if kind is dict else value)]
        items += (f"{key!r}: {structure(item, arrays, objects)}" for key, item in named.items())
        return f"{kind.__name__}({', '.join(items)})"
    objects.append(value)
    return f"<{kind.__name__}>"


def new_visit() -> Visit:
    return dict(GIVEN.objects)


def function_of(term: Term, line: str = "") -> Callable[[Sequence[Any], dict[int, Any]], Any]:
    """The term, as a function of its operands' values and the held objects. Warnings and tracebacks
    show it at the user's `line`."""
    constants: dict[str, Any] = {}

    def constant(value: Any) -> str:
        constants[name := f"c{len(constants)}"] = value
        return name

    def text(term: Term) -> str:
        match term:
            case Literal(literal):
                return constant(ast.literal_eval(literal))
            case Name():
                return constant(_resolved(term))
            case Operand(number):
                return f"operands[{int(number)}]"
            case Held(slot, first):
                there = f"held[{int(slot)}]"
                made = first and f"held.setdefault({int(slot)}, {text(first)})"
                return f"({there} if {int(slot)} in held else {made})" if made else there
            case Kept(first):
                return constant(function_of(first)((), {}))
            case Items(kind, items):
                listed = "".join(f"{text(item)}, " for item in items)
                return f"[{listed}]" if kind == "list" else f"({listed})"
            case Attribute(owner, name):
                return f"getattr({text(owner)}, {constant(name)})"
            case Apply(function, args, keywords):
                count = len(args) - len(keywords)
                pairs = zip(keywords, args[count:], strict=True)
                named = ", ".join(f"{constant(key)}: {text(arg)}" for key, arg in pairs)
                listed = ", ".join([*map(text, args[:count]), *[f"**{{{named}}}"] * bool(named)])
                return f"{text(function)}({listed})"

    file, _, number = line.rpartition(":")
    tree = ast.parse(f"lambda operands, held: {text(term)}", mode="eval")
    if number.isdecimal():
        ast.increment_lineno(tree, int(number) - 1)
    code = compile(tree, file or __file__, "eval")
    made: Callable[..., Any] = eval(code, {"__name__": __name__, **constants})
    return made


def _resolved(name: Name) -> Any:
    try:
        return name.imported() if name.known is None else name.known
    except (ImportError, AttributeError) as error:
        needs = f"the program calls {name.path.replace(':', '.')}, which cannot be found here"
        raise Unsupported(located(f"{needs} ({error}). Install or define it first.")) from None


def passed(operand: Operand, x: NDArray) -> Any:
    """What the function is given for it."""
    x = as_complex(x) if operand.is_complex else x
    match operand.passing:
        case "view":
            return x
        case "scalar":
            return x[()]
        case "python":
            return x.item()
        case "frozen":
            (x := x.copy("K")).flags.writeable = False
            return x
    return x.copy("K")


class Caller:
    def __init__(self, statement: Tensor) -> None:
        op = statement.op
        assert isinstance(op, ir.Library)
        self._op, self._call, self._line = op, op.call, statement.line
        self._function = function_of(op.call.term, statement.line)
        found = (term for term in library.parts(op.call.term) if isinstance(term, Operand))
        self._operands = sorted(set(found), key=lambda operand: operand.number)
        self._special = [x for x in self._operands if x.passing != "view" or x.is_complex]
        self._dtypes = [BY_NAME.get(name) or np.dtype(name) for name in op.call.dtypes]
        self.arrays = len(op.shapes)
        # As the graph has them: ranks and dtypes.
        self.operand_types = [(x.rank, x.dtype) for x in statement.args[1:]]
        stored = zip(map(len, op.shapes), map(stored_dtype, op.call.dtypes), strict=True)
        self.result_types = [*stored, *[(0, INT64)] * len(op.likely)]
        self._is_plain = not (op.call.errors or op.call.is_quiet)
        # Of each result, unless its axes are in order.
        self._axes = [None if sorted(axes) == [*axes] else axes for axes in op.call.axes]
        sharing = op.call.sharing
        self._sharing = None if sharing is None else {n: (k, very) for n, k, very in sharing}
        # The usual call gives one real result as the graph has it, and needs few checks.
        is_viewed = all(x.passing in ("view", "scalar", "python") for x in self._special)
        is_single = op.call.structure == "*" and is_viewed and self._axes == [None]
        self._single = BY_NAME.get(op.call.dtypes[0]) if is_single and not op.likely else None

    def __call__(
        self, operands: Sequence[NDArray], shapes: Sequence[Sequence[int]], visit: Visit
    ) -> list[NDArray]:
        """The results, which must have these shapes, and then each size that the call decides.
        The operands are read-only."""
        given: Any = [*operands] if self._special else operands
        for operand in self._special:
            given[operand.number] = passed(operand, given[operand.number])
        try:
            if self._is_plain:
                value = self._function(given, visit)
            else:
                with self._settings():
                    value = self._function(given, visit)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # which see memory that is about to go
            error.add_note(f"{self._line}: in the call of {self._call.label}")
            mark_from_step(error)
            raise
        if self._single is not None:
            x = np.array(value) if isinstance(value, _NUMBERS) else value
            if type(x) is np.ndarray and x.dtype is self._single and x.shape == shapes[0]:
                if x.base is not None or self._special:  # a view that it is given has a base
                    self._check_sharing([x], given)
                return [x]
        arrays: list[Any] = []
        objects: list[Any] = []
        if (found := structure(value, arrays, objects)) != self._call.structure:
            raise self._surprise(f"gave {found}, and not {self._call.structure}")
        self._check_sharing(arrays, given)
        visit.update(zip(self._call.slots, objects, strict=True))
        for operand in self._special:
            x = given[operand.number]
            if operand.passing == "written":
                arrays.append(x)
            elif operand.passing == "frozen":
                x.flags.writeable = True  # for a function that has kept it
            elif operand.passing == "copy" and x.tobytes() != operands[operand.number].tobytes():
                surprise = self._surprise("wrote to an argument")
                surprise.written = operand.number
                raise surprise
        return self._checked(arrays, shapes)

    def skipped(self, shapes: Sequence[Sequence[int]]) -> list[NDArray]:
        """Results for a call that is not made."""
        pairs = zip(shapes, self._call.dtypes, strict=True)
        arrays = [np.zeros([max(0, n) for n in shape], stored_dtype(d)) for shape, d in pairs]
        return [*arrays, *(np.array(0) for _ in self._op.likely)]

    def _check_sharing(self, results: Sequence[Any], given: Sequence[Any]) -> None:
        if self._sharing is None:
            return
        for n, x in enumerate(results):
            wanted, is_very = self._sharing.get(n, (None, False))
            if type(x) is not np.ndarray or (is_very and x is given[wanted or 0]):
                continue
            arrays = ((k, y) for k, y in enumerate(given) if type(y) is np.ndarray)
            found = next((k for k, y in arrays if x is y or np.may_share_memory(x, y)), None)
            if is_very or found not in (None, wanted):
                surprise = self._surprise("gave one of its arguments in only some calls")
                surprise.shared = n, wanted if found is None else found
                raise surprise

    def _checked(self, values: list[Any], shapes: Sequence[Sequence[int]]) -> list[NDArray]:
        arrays, fits = [], True
        for value, dtype, axes in zip(values, self._dtypes, self._axes, strict=True):
            x = np.asarray(value)
            fits &= x.dtype == dtype
            arrays.append(x.transpose(axes) if axes and len(axes) == x.ndim else x)
        sizes: dict[str, int] = {}
        for x, shape, declared, axes in zip(
            arrays, shapes, self._op.shapes, self._call.axes, strict=True
        ):
            if x.ndim != len(axes):
                raise self._surprise(f"gave an array of {x.ndim} axes, and not {len(axes)}")
            for n, wanted, label in zip(x.shape, shape, declared, strict=False):
                fits &= n == (sizes.setdefault(label, n) if isinstance(label, str) else wanted)
        if not fits:
            types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays)
            surprise = self._surprise(f"gave {types}, which its samples did not foretell", arrays)
            surprise.expected = shapes
            raise surprise
        for n, x in enumerate(arrays):
            if x.dtype.kind == "c":
                arrays[n] = np.ascontiguousarray(x[..., None]).view(_PAIRS[x.dtype])
        return [*arrays, *map(np.array, sizes.values())]

    def _surprise(self, what: str, found: Sequence[NDArray] = ()) -> Surprise:
        message = f"{self._line}: {self._call.label} {what}"
        return Surprise(message, self._op.number, found)

    @contextmanager
    def _settings(self) -> Iterator[None]:
        with ExitStack() as stack:
            errors: dict[str, Any] = dict(self._call.errors)
            stack.enter_context(np.errstate(**errors))
            if self._call.is_quiet:
                stack.enter_context(warnings.catch_warnings(action="ignore"))
            yield


class Callers(dict[int, Caller]):
    """For each of a graph's library steps, by its number."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__({t.op.number: Caller(t) for t in tensors if isinstance(t.op, ir.Library)})


def expected(shape: Sequence[Any]) -> list[Any]:
    """A declared shape, with `FOUND` for the extents that the call decides."""
    return [FOUND if isinstance(n, str) else n for n in shape]


def read_only(x: NDArray) -> NDArray:
    view = x.view()
    view.flags.writeable = False
    return view
