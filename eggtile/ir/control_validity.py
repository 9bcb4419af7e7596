"""Whether a graph's control is as `control.py` says, with each value used only where it is at hand.

Number the starts and the ends of statements and scopes as the program's text has them. A tensor is
then *at hand* between two of those moments:

    0  for i in range(n):       the counter and the carried values, from 1 to 4
    1      require(...)
    3      total = ...
    5  return total             the loop's results, from 5 to the end of the scope that lists it

Any other tensor is at hand when all that it needs are.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from eggtile.errors import InvalidValue
from eggtile.ir import control
from eggtile.ir import tensor as ir
from eggtile.ir.control import is_statement, loop_parts, scope_parts
from eggtile.ir.dims import Local
from eggtile.ir.dtypes import BOOL, INT64
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.limits import MAX_NESTING
from eggtile.ir.tensor import Tensor

Span = tuple[float, float]  # the first moment and the last


def check_control(graph: Graph, checks: int) -> None:
    """Raises an `InvalidValue` unless all is well. The last `checks` outputs are for checks."""
    if not graph.has_control:
        for t in graph.tensors:
            if isinstance(t.op, ir.Control) or control.local_names(t):
                raise _misplaced(t)
        return
    for t in graph.tensors:
        _require(_is_well_formed(t, checks), t, "has the wrong operands, or the wrong type")
    program = _program(graph, checks)
    _check_names(graph.tensors)
    _check_places(graph.tensors, program)


def _require(holds: bool, t: Tensor, otherwise: str) -> None:
    if not holds:
        raise InvalidValue(f"the {t.name} from {t.line or '<unknown>'} {otherwise}")


def _is_value(t: Tensor) -> bool:
    return not is_statement(t) and not isinstance(t.op, ir.Scope | ir.Bind)


def _types(tensors: Sequence[Tensor]) -> list[object]:
    return [(t.shape, t.dtype) if _is_value(t) else None for t in tensors]


def _is_well_formed(t: Tensor, checks: int) -> bool:
    """Given that its operands are."""
    flag, integer = ((), BOOL), ((), INT64)
    match t.op, t.args:
        case ir.Scope(str(), int(count)), args if 0 <= count <= len(args):
            listed = all(is_statement(s) or isinstance(s.op, ir.Bind) for s in args[count:])
            return listed and all(map(_is_value, args[:count]))
        case ir.Loop(Local() as counter, trips), [_, *values, Tensor(op=ir.Scope())]:
            loop = loop_parts(t)
            leaves = [ir.Carried(str(counter), n) for n in range(len(values) // 2)]
            return (
                [c.op for c in loop.carried] == leaves
                and _types([loop.start, *loop.firsts]) == [flag, *_types(loop.carried)]
                and _types(scope_parts(loop.body).results) == [flag, *_types(loop.carried)]
                and (counter.most is None or trips == counter.most + 1)
            )
        case ir.If(), [condition, Tensor(op=ir.Scope()) as a, Tensor(op=ir.Scope()) as b]:
            sides = [_types(scope_parts(side).results) for side in (a, b)]
            return _types([condition]) == [flag] and sides[0] == sides[1]
        case ir.Require(check), args:
            return check in range(checks) and _types(args) == [integer]
        case ir.Library(), [enabled, *operands]:
            return _types([enabled]) == [flag] and all(map(_is_value, operands))
        case ir.Result(int(number)), [Tensor(op=ir.Library() as op)]:
            return 0 <= number < len(op.shapes) + len(op.likely)
        case ir.Bind(Local()), args:
            return _types(args) == [integer]
        case ir.Result(int(number)), [Tensor(op=ir.Loop() | ir.If() | ir.Scope()) as owner]:
            like = control.results_like(owner)
            return 0 <= number < len(like) and _types([t]) == _types([like[number]])
        case ir.Verdict(), [Tensor(op=ir.Scope())]:
            return _types([t]) == [integer]
        case ir.Carried(str(), int()), []:
            return True
    return not isinstance(t.op, ir.Control) and all(map(_is_value, t.args))


def _program(graph: Graph, checks: int) -> Tensor:
    """The scope that gives the outputs."""
    program = next(t.args[0] for t in graph.outputs if isinstance(t.op, ir.Result | ir.Verdict))
    _require(isinstance(program.op, ir.Scope), program, "is not in the program's scope")
    count = len(graph.outputs) - checks
    for n, t in enumerate(graph.outputs):
        fits = isinstance(t.op, ir.Result) if n < count else t.op == ir.Verdict(n - count)
        _require(fits and t.args[0] is program, t, "is not an output of the program's scope")
    for t in graph.inputs:
        _require(not control.local_names(t), t, "has a size that only the running program knows")
    return program


def _check_names(tensors: Sequence[Tensor]) -> None:
    """Each is bound once, and each scope, loop and branch has one owner."""
    names = [t.op.counter for t in tensors if isinstance(t.op, ir.Loop)]
    names += [t.op.name for t in tensors if isinstance(t.op, ir.Bind)]
    bound, spelled = set(names), Counter(map(str, names))
    leaves = {c for t in tensors if isinstance(t.op, ir.Loop) for c in loop_parts(t).carried}
    owned = (t.args for t in tensors if not isinstance(t.op, ir.Result | ir.Verdict))
    owners = Counter(itertools.chain.from_iterable(owned))
    for t in tensors:
        if control.local_names(t) - bound or (isinstance(t.op, ir.Carried) and t not in leaves):
            raise _misplaced(t)
        match t.op:
            case ir.Loop(name) | ir.Bind(name):
                _require(spelled[str(name)] == 1, t, f"binds {name}, as another does")
        if isinstance(t.op, ir.Loop | ir.If | ir.Library):
            _require(owners[t] == 1, t, "is not in exactly one scope")
        elif isinstance(t.op, ir.Scope):
            _require(owners[t] <= 1, t, "has two owners")


def _check_places(tensors: Sequence[Tensor], program: Tensor) -> None:
    moments = itertools.count()
    spans: dict[Tensor | str, Span] = {}  # of statements' results, and of counters
    uses: list[tuple[int, Tensor]] = []

    def walk(scope: Tensor, depth: int) -> Span:
        _require(depth <= MAX_NESTING, scope, f"is nested over {MAX_NESTING} deep")
        first, ends = next(moments), {}
        results, statements = scope_parts(scope)
        for statement in statements:
            uses.append((next(moments), statement))
            for inner in (a for a in statement.args if isinstance(a.op, ir.Scope)):
                inside = walk(inner, depth + 1)
                if isinstance(statement.op, ir.Loop):
                    spans[str(statement.op.counter)] = inside
            ends[statement] = next(moments)
        last = next(moments)
        uses.extend((last, t) for t in results)
        spans.update({statement: (end, last) for statement, end in ends.items()})
        return first, last

    walk(program, 0)
    never = (math.inf, -math.inf)
    binds = {t.op.name: t for t in tensors if isinstance(t.op, ir.Bind)}

    def needs(t: Tensor) -> Iterator[Tensor | str]:
        yield from (binds.get(name, str(name)) for name in control.local_names(t))
        match t.op:
            case ir.Carried(counter):
                yield counter
            case ir.Loop():
                yield from (t.args[0], *loop_parts(t).firsts)
            case ir.Result() | ir.Verdict():
                pass
            case _:
                yield from (a for a in t.args if not isinstance(a.op, ir.Scope))

    at_hand: dict[Tensor | str, Span] = {}
    roots: list[Tensor | str] = [t for _, t in uses]
    for x in postorder(roots, lambda x: () if isinstance(x, str) else [*needs(x)]):
        if isinstance(x, str):
            at_hand[x] = spans.get(x, never)
            continue
        parts = [(-math.inf, math.inf), *(at_hand.get(need, never) for need in needs(x))]
        if isinstance(x.op, ir.Result | ir.Verdict):
            parts.append(spans.get(x.args[0], never))
        at_hand[x] = max(first for first, _ in parts), min(last for _, last in parts)
    for moment, t in uses:
        if not at_hand[t][0] <= moment <= at_hand[t][1]:
            raise _misplaced(t)


def _misplaced(t: Tensor) -> InvalidValue:
    return InvalidValue(
        f"{t.line}: this uses a value of a loop or a branch outside it. A loop hands values out "
        "in its state, and a branch as its results."
    )
