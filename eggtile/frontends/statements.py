"""The statements of a program as it is traced, and the outputs that they and its results come to.

A check, a loop or a branch is *stated* to the `Recorder` of the scope at hand. An expression has no
recorder: it makes the statements that its results depend on.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from eggtile.errors import Unsupported, located, user_line
from eggtile.frontends.planes import without_complex
from eggtile.ir import build, control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.calling import stored_dtype
from eggtile.ir.control_passes import pruned, renamed
from eggtile.ir.control_validity import check_control
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import BOOL, INT64, DType
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.indexmap import Shape
from eggtile.ir.library import LibraryCall
from eggtile.ir.signature import PASSED, Check
from eggtile.ir.sized import Extent, dim_of, varies
from eggtile.ir.tensor import Tensor


class Stated(NamedTuple):
    statement: Tensor
    owner: object  # the recorder's, at that time


@dataclass
class Recorder:
    """With a `guard`, what is stated must do nothing unless that bool is true."""

    is_outermost: bool
    stated: list[Stated] = field(default_factory=list)
    guard: Tensor | None = None
    owner: object = None  # for a front end that has its own record of the guard
    before_check: Callable[[Check, Tensor], None] | None = None  # is given the witness too

    @property
    def statements(self) -> list[Tensor]:
        return [each.statement for each in self.stated]


@dataclass(frozen=True)
class _Unnumbered(ir.Require):
    fault: Check


class _Bound(Local):
    """Until there is a graph, it is the name that keeps its `Bind`."""

    bind: Tensor

    @functools.cached_property
    def is_of_data(self) -> bool:
        pending, seen = [self.bind], set[Tensor]()
        while pending:  # it stops at the first, which is mostly near
            if isinstance((t := pending.pop()).op, ir.Input | ir.Carried | ir.Result):
                return True
            pending += (new := {*needs(t)} - seen)
            seen |= new
        return False


RECORDER: ContextVar[Recorder | None] = ContextVar("recorder", default=None)

_REQUIRED_BY: WeakKeyDictionary[Tensor, Tensor] = WeakKeyDictionary()
_serials = itertools.count()


@contextmanager
def recording(recorder: Recorder | None = None) -> Iterator[Recorder]:
    """With none, for a new scope."""
    token = RECORDER.set(recorder := recorder or Recorder(is_outermost=False))
    try:
        yield recorder
    finally:
        RECORDER.reset(token)


def at_hand() -> Recorder:
    """That of a function which is being traced."""
    recorder = RECORDER.get()
    assert recorder
    return recorder


def unique(hint: str) -> str:
    return f"{hint}#{next(_serials)}"


def serial(name: str) -> int:
    """Local names are numbered in the order in which they are made."""
    return int(name.partition("#")[2])


def is_of_data(*extents: Extent) -> bool:
    """Whether data decides any of them, and not just counters and a call's dimensions."""
    names = (name for n in extents if varies(n) for name in dims.local_names(dim_of(n)))
    return any(isinstance(name, _Bound) and name.is_of_data for name in names)


def is_inside(name: str, counter: Local) -> bool:
    """Whether a local name was made as the loop of this counter was traced, or since."""
    return serial(name) >= serial(counter)


def in_loop() -> bool:
    return bool((recorder := RECORDER.get()) and not recorder.is_outermost)


def guard() -> Tensor | None:
    return recorder.guard if (recorder := RECORDER.get()) else None


def state(statement: Tensor) -> Tensor:
    if recorder := RECORDER.get():
        recorder.stated.append(Stated(statement, recorder.owner))
    return statement


def state_check(fault: Check, witness: Tensor, subject: Tensor | None = None) -> None:
    """An expression makes the check if it uses `subject`, which `witness` must not."""
    if (recorder := RECORDER.get()) and recorder.before_check:
        recorder.before_check(fault, witness)
    if (condition := guard()) is not None:
        witness = build.map_("where", condition, witness, build.scalar(PASSED, INT64))
    statement = state(replace(control.require(0, witness), op=_Unnumbered(0, fault)))
    if subject is not None and (not recorder or recorder.is_outermost):
        _REQUIRED_BY[subject] = statement


def state_library(
    call: LibraryCall,
    operands: Sequence[Tensor],
    shapes: Sequence[Sequence["Extent | str"]],
    likely: Mapping[str, int],
) -> list[Tensor]:
    """Its results. Each string in `shapes` gets a name, and `likely` has a guess at its size."""
    labels = [*dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str))]
    guesses = tuple(likely[label] for label in labels)
    op = ir.Library(call, tuple(map(tuple, shapes)), guesses, next(_serials))
    enabled = guard() or build.scalar(True, BOOL)
    statement = state(Tensor(op, (enabled, *operands), (), BOOL, user_line()))

    def result(number: int, shape: Shape, dtype: DType) -> Tensor:
        build.require_fits(shape)
        return Tensor(ir.Result(number), (statement,), shape, dtype, statement.line)

    numbered = enumerate(labels, len(shapes))
    sizes = {label: bound(result(number, (), INT64), None) for number, label in numbered}
    return [
        result(n, tuple(sizes[x] if isinstance(x, str) else x for x in shape), stored_dtype(name))
        for n, (shape, name) in enumerate(zip(shapes, call.dtypes, strict=True))
    ]


def bound(value: Tensor, most: "Polynomial | None", hint: str = "n") -> Polynomial:
    """A size for an int64 that lies between 0 and `most`, whatever the data."""
    name = _Bound(unique(hint), most)
    name.bind = control.bind(Local(name, most), value)
    return dims.named(name)


def needs(t: Tensor) -> list[Tensor]:
    """Its operands, what binds its names, and its check."""
    names = sorted(control.local_names(t)) if t.varies else ()
    binds = [name.bind for name in names if isinstance(name, _Bound)]
    return [*t.args, *binds, *([_REQUIRED_BY[t]] if t in _REQUIRED_BY else ())]


class Closed(NamedTuple):
    outputs: list[Tensor]  # the results, and then one for each check
    checks: tuple[Check, ...]
    tensors: list[Tensor]  # all that those depend on

    def graph(
        self, inputs: Sequence[Tensor], tidy: Callable[[list[Tensor]], list[Tensor]] = list
    ) -> Graph:
        graph = Graph.of(inputs, without_complex(tidy(self.outputs)))
        if not graph.has_control:
            check_control(graph, len(self.checks))
            return graph
        numbers = {fault: number for number, fault in enumerate(self.checks)}
        new: dict[Tensor, Tensor] = {}
        steps = itertools.count()
        for t in graph.tensors:
            op = ir.Require(numbers[t.op.fault]) if isinstance(t.op, _Unnumbered) else t.op
            if isinstance(op, ir.Library):
                op = replace(op, number=next(steps))
            new[t] = replace(t, op=op, args=tuple(new[a] for a in t.args))
        whole = Graph.of([new[t] for t in graph.inputs], [new[t] for t in graph.outputs])
        check_control(whole, len(self.checks))
        return renamed(pruned(whole))


def closed(results: Sequence[Tensor], stated: Sequence[Tensor] = ()) -> Closed:
    """The program that makes these statements, and any that the results need."""
    tensors = postorder([*stated, *results], needs)
    faults = [t.op.fault for t in tensors if isinstance(t.op, _Unnumbered)]
    if not any(isinstance(t.op, ir.Scope | ir.Bind | ir.Library) for t in tensors):
        witnesses = [t.args[0] for t in tensors if isinstance(t.op, _Unnumbered)]
        return Closed([*results, *witnesses], tuple(faults), tensors)
    scopes = (t for t in tensors if isinstance(t.op, ir.Scope))
    nested = {s for scope in scopes for s in control.scope_parts(scope).statements}
    outermost = [t for t in tensors if control.is_statement(t) and t not in nested]
    binds = [t for t in tensors if isinstance(t.op, ir.Bind)]
    program = control.scope("program", results, [*outermost, *binds])
    if control.Flow([*tensors, program]).loops[program]:
        raise Unsupported(located("a value from inside a loop is used after it, by a hidden way"))
    checks = tuple(dict.fromkeys(faults))
    verdicts = (control.verdict(number, program) for number in range(len(checks)))
    return Closed([*control.results(program), *verdicts], checks, tensors)
