"""A tile program as text, which is what `Program.source("tiles")` gives.

It takes a `Module`, and writes it in Python's syntax and with NumPy's names for functions. The code
says what is computed, and the comments say how the machine goes about it. For `x.sum(1)`:

    input0: float32[96000]  # input x, of shape (96, 1000)
    output0: float32[96]  # output, of shape (96,)

    def kernel1(input0, output0):  # on 2 threads
        for tile2 in parallel(24):  # 96 in tiles of 4
            # sum
            for i0 in range(4):  # 4 at a time
                folded = 0.0
                for r1 in range(1000):  # 16 at a time, in vectors of 8
                    folded += input0[4000*tile2 + 1000*i0 + r1]
                output0[4*tile2 + i0] = folded

After the outputs that hold results come any that hold checks, such as on the range of an index.
A program with loops or branches ends with `main`, which calls the functions.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from eggtile.errors import printable
from eggtile.ir import conditions
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, Digit, combine
from eggtile.ir.conditions import NEVER, Condition
from eggtile.ir.dtypes import FLOAT64, DType
from eggtile.ir.expr import Expr
from eggtile.ir.indexmap import is_backward, magnitude
from eggtile.ir.ops import identity
from eggtile.ir.sized import Extent, typical, varies
from eggtile.ir.tensor import Input
from eggtile.tiles.program import (
    Axis,
    Bind,
    Block,
    Branch,
    Buffer,
    Custom,
    Function,
    Loop,
    Module,
    Nest,
    Range,
    Repeat,
    Request,
    Require,
    Run,
    Steps,
    Swap,
    all_steps,
)

_LONGEST_OPERAND = 48  # characters; a longer one gets a line and a name
_LOCAL = re.compile(r"(?<=\w)#(?=\d)")  # in a local name, where it would begin a comment

_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
    "equal": "==", "not_equal": "!=",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip
_COPIES = {
    "async": "fetched ahead by asynchronous copies",
    "tensor": "fetched ahead by the tensor memory accelerator",
}


class _Phrase(NamedTuple):
    """The text of an expression."""

    text: str
    loose: bool = False  # whether it needs brackets to be an operator's operand

    @property
    def bracketed(self) -> str:
        return f"({self.text})" if self.loose else self.text


def module_text(module: Module) -> str:
    printer = _Printer(module.dimensions)
    printer.module(module)
    text = "\n".join(printer.lines) + "\n"
    return text if module.steps is None else _LOCAL.sub("_", text)


class _Printer:
    def __init__(self, dimensions: Iterable[str]) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self.names: dict[Buffer | str, str] = {}  # of the buffers and variables in scope
        self.taken = set(dimensions)
        self.temporaries = itertools.count(1)
        self.steps: dict[str, Extent] = {}  # of the loops whose steps have names

    # ---- Lines and names

    def line(self, code: str, notes: Sequence[str] = ()) -> None:
        comment = f"  # {', '.join(notes)}" if notes else ""
        text = "    " * self.depth + code + comment
        self.lines.append(text if text.isprintable() else printable(text))  # it may hold any name

    @contextmanager
    def suite(self, head: str, notes: Sequence[str] = ()) -> Iterator[None]:
        self.line(f"{head}:", notes)
        self.depth += 1
        yield
        self.depth -= 1

    def name(self, what: Buffer | str) -> str:
        """Buffers may share a name with each other, and anything may with a user's dimension."""
        if what not in self.names:
            name = (what if isinstance(what, str) else what.name).replace(".", "_")
            if name in self.taken and isinstance(what, Buffer):
                name += "_tile"
            while name in self.taken:
                name += "_"
            self.names[what] = name
            self.taken.add(name)
        return self.names[what]

    # ---- Functions

    def module(self, module: Module) -> None:
        order = "the functions run in order" if module.steps is None else "main runs the functions"
        self.line(f"# For {module.target.name}. Buffers are flat, and {order}.")
        if module.dimensions:
            self.line(f"# Each call gives the sizes {', '.join(module.dimensions)}.")
        buffers = [function.buffers for function in module.functions]
        stepped = map(module.touched, all_steps(module.steps or ()))
        every = itertools.chain(module.inputs, module.outputs, *buffers, *stepped)
        for buffer in dict.fromkeys(every):
            if buffer.role != "scratch":
                self.declare(buffer)
        for n, i in module.donated:
            output, given = self.name(module.outputs[n]), self.name(module.inputs[i])
            self.line(f"{output} = {given}", ["the same memory"])
        names, taken = self.names, self.taken
        for function, used in zip(module.functions, buffers, strict=True):
            self.names, self.taken = dict(names), set(taken)
            self.steps.clear()
            self.lines.append("")
            self.function(function, used)
        if module.steps is not None:
            self.lines.append("")
            with self.suite("def main()"):
                self.walk(module.steps, module)

    def walk(self, steps: Steps, module: Module) -> None:
        if not steps:
            self.line("pass")
        for step in steps:
            names = [self.name(b) for b in module.touched(step) if b.role != "scratch"]
            match step:
                case Run(number):
                    name = module.functions[number].name.replace(".", "_")
                    self.line(f"{name}({', '.join(names)})")
                case Repeat(counter, trips, proceed, body):
                    numbers = "count()" if trips is None else f"range({trips})"
                    notes = [f"on {step.sharing.threads} threads"] if step.sharing else []
                    with self.suite(f"for {counter} in {numbers}", notes):
                        if proceed:
                            self.line(f"if not {self.name(proceed)}[0]: break")
                        self.walk(body, module)
                case Branch(_, then, otherwise):
                    with self.suite(f"if {names[0]}[0]"):
                        self.walk(then, module)
                    if otherwise:
                        with self.suite("else"):
                            self.walk(otherwise, module)
                case Bind(local):
                    self.line(f"{local} = {names[0]}[0]")
                case Require():
                    self.line(f"if failed({names[0]}): {names[1]}[0] = {names[0]}[0]; return")
                case Request(kind, number, _, results):
                    given = (self.name(x.buffer) for x in step.operands)
                    call = f"{kind}({', '.join([str(number), *given])})"
                    filled = ", ".join(self.name(x.buffer) for x in results)
                    self.line(f"{filled} = {call}" if filled else call)
                case Swap():
                    self.line(f"{', '.join(names)} = {', '.join(reversed(names))}")

    def declare(self, buffer: Buffer) -> None:
        self.line(f"{self.name(buffer)}: {buffer.dtype.name}[{buffer.size}]", _buffer_notes(buffer))

    def function(self, function: Function, buffers: Sequence[Buffer]) -> None:
        parameters = ", ".join(self.name(b) for b in buffers if b.role != "scratch")
        head = f"def {function.name.replace('.', '_')}({parameters})"
        with self.suite(head, _function_notes(function)), ExitStack() as grid:
            if function.gate:
                with self.suite(f"if failed({', '.join(map(self.name, function.gate))})"):
                    self.line("return")
            for tiles in function.grid:
                grid.enter_context(self.tiles(tiles, "parallel"))
            self.skip(function.idle)
            for buffer in buffers:
                if buffer.role == "scratch":
                    self.declare(buffer)
            if function.custom:
                self.custom(function.custom)
            self.block(function.body)

    def custom(self, custom: Custom) -> None:
        results = [self.name(nest.label) for nest in custom.nests]
        operands = ", ".join(map(self.name, custom.operands))
        call = f"{', '.join(results)} = {custom.operation.name}({operands})"
        self.line(call, ["its code stores each element as it goes, like so:"])
        for result, nest in zip(results, custom.nests, strict=True):
            index = ", ".join(self.name(axis.name) for axis in nest.axes)
            with self.loops(nest, nest.axes):
                self.stores(nest, f"{result}[{index}]" if index else result)

    # ---- Loops

    def block(self, block: Block) -> None:
        for statement in block:
            if isinstance(statement, Loop):
                with self.tiles(statement.range, "range"):
                    self.skip(statement.idle, statement.range.ends)
                    self.block(statement.body)
            else:
                self.nest(statement)

    def skip(self, idle: Condition, ends: Sequence[str] = ()) -> None:
        def joined(word: str, parts: list[_Phrase]) -> _Phrase:
            return _Phrase(f" {word} ".join(part.bracketed for part in parts), loose=True)

        def test(gap: Affine) -> _Phrase:
            less = Affine(0, tuple((atom, -c) for atom, c in gap.terms if is_backward(c)))
            more = combine([(gap, 1), (less, 1)])
            return _Phrase(f"{self.index(more).text} >= {self.index(less).text}")

        if idle != NEVER:
            condition = conditions.folded(idle, test, partial(joined, "and"), partial(joined, "or"))
            others = f"the others run from {' to '.join(map(self.name, ends))}, and one always does"
            self.line(f"if {condition.text}: continue", [others] if ends else [])

    @contextmanager
    def tiles(self, tiles: Range, iterator: str) -> Iterator[None]:
        extent, step = self.index(tiles.extent), str(tiles.step)
        if varies(tiles.step):
            step, self.steps[tiles.name] = self.name(f"{tiles.name}.step"), tiles.step
            self.line(f"{step} = {tiles.step}", ["which shares the work evenly"])
        if not (tiles.extent.terms or varies(tiles.extent.const, tiles.step)):
            trips = str(tiles.trips)
        else:
            trips = extent.text
            if tiles.step != 1:
                trips = f"ceil({extent.bracketed} / {step})"
            if tiles.nonempty:
                trips = f"max(1, {trips})"
        head = f"for {self.name(tiles.name)} in {iterator}({trips})"
        length = f"at most {tiles.cap}" if tiles.cap else step
        with self.suite(head, [f"{extent.text} in tiles of {length}"]):
            if tiles.size.terms:
                left = f"{extent.text} - {self.index(tiles.origin).text}"
                self.line(f"{self.name(tiles.size_name)} = min({step}, {left})")
            yield

    @contextmanager
    def loops(self, nest: Nest, axes: Sequence[Axis]) -> Iterator[None]:
        with ExitStack() as stack:
            for axis in axes:
                head = f"for {self.name(axis.name)} in range({self.index(axis.extent).text})"
                stack.enter_context(self.suite(head, _axis_notes(axis, nest)))
            yield

    # ---- Nests

    def nest(self, nest: Nest) -> None:
        self.temporaries = itertools.count(1)
        self.line(f"# {', '.join(_nest_notes(nest))}")
        fold, folded = nest.fold, self.name("folded")
        with self.loops(nest, nest.axes):
            if not fold:
                self.prefetches(nest)
                self.stores(nest, folded)
                return
            dtype = fold.term.dtype
            self.line(f"{folded} = {_constant(identity(fold.function, dtype), dtype).text}")
            with self.loops(nest, fold.axes):
                self.prefetches(nest)
                term = self.phrases([fold.term], folded)[fold.term]
                self.line(_assignment(folded, fold.function, term.text))
                if fold.rounding:
                    self.line(f"{folded} = {dtype.name}({fold.rounding.name}({folded}))")
                if fold.running:
                    self.stores(nest, folded)
            if not fold.running:
                self.stores(nest, folded)

    def prefetches(self, nest: Nest) -> None:
        for ahead in nest.prefetches:
            self.line(f"prefetch({self.name(ahead.buffer)}, {self.index(ahead.offset).text})")

    def stores(self, nest: Nest, folded: str) -> None:
        # Where there are several, each must see what the buffers held before the first.
        changing = [store.buffer for store in nest.stores] if len(nest.stores) > 1 else []
        phrases = self.phrases(nest.stored, folded, changing)
        for store in nest.stores:
            lookup = phrases[store.lookup] if store.lookup else None
            element = self.element(store.buffer, store.offset, lookup)
            notes = ["past the caches"] if store.bypass else []
            self.line(_assignment(element, store.function, phrases[store.value].text), notes)

    # ---- Expressions

    def phrases(
        self, roots: Sequence[Expr], folded: str, changing: Sequence[Buffer] = ()
    ) -> dict[Expr, _Phrase]:
        """The text for each expression, after a line for each that is long, is used again, or
        reads a buffer that is `changing`."""
        order = ex.walk(roots)
        uses = Counter(itertools.chain(roots, *(e.args for e in order)))
        phrases: dict[Expr, _Phrase] = {}
        for e in order:
            phrase = self.phrase(e, [phrases[a] for a in e.args], folded)
            long = len(phrase.text) > _LONGEST_OPERAND and e not in roots
            repeated = e.args and uses[e] > 1
            if long or repeated or (isinstance(e, ex.Read) and e.source in changing):
                name = self.name(f"t{next(self.temporaries)}")
                self.line(f"{name} = {phrase.text}")
                phrase = _Phrase(name)
            phrases[e] = phrase
        return phrases

    def phrase(self, e: Expr, args: Sequence[_Phrase], folded: str) -> _Phrase:
        match e:
            case ex.Const():
                return _constant(e.value, e.dtype)
            case ex.Position() if e.dtype == FLOAT64:  # a size, which spells its own conversion
                return self.index(e.index)
            case ex.Position():
                return _Phrase(f"{e.dtype.name}({self.index(e.index).text})")
            case ex.Inside(extent=1):
                return _Phrase(f"{self.index(e.index).text} == 0", loose=True)
            case ex.Inside():
                return _Phrase(f"0 <= {self.index(e.index).text} < {e.extent}", loose=True)
            case ex.Read():
                element = self.element(e.source, e.index[0], None if e.lookup is None else args[-1])
                if e.guarded:
                    return _Phrase(f"{element} if {args[0].bracketed} else 0", loose=True)
                return _Phrase(element)
            case ex.Apply() if operator := _OPERATORS.get(e.function):
                return _Phrase(f"{args[0].bracketed} {operator} {args[1].bracketed}", loose=True)
            case ex.Apply():
                function = e.dtype.name if e.function == "cast" else e.implementation or e.function
                return _Phrase(f"{function}({', '.join(arg.text for arg in args)})")
        return _Phrase(folded)

    def element(self, buffer: Buffer, offset: Affine, lookup: _Phrase | None) -> str:
        index = self.index(offset).text
        if lookup:
            index = lookup.text if index == "0" else f"{index} + {lookup.bracketed}"
        return f"{self.name(buffer)}[{index}]"

    def index(self, index: Affine) -> _Phrase:
        """The longest strides first, and the constant last."""
        if not index.terms:
            return _number(index.const)
        text = ""
        for atom, stride in sorted(index.terms, key=lambda term: -abs(typical(term[1]))):
            term = self.name(atom) if isinstance(atom, str) else self.digit(atom)
            if isinstance(atom, str) and atom in self.steps:
                stride, term = self.in_steps(stride, atom)
            if magnitude(stride) != 1:
                term = f"{_number(magnitude(stride)).bracketed}*{term}"
            text += f" - {term}" if is_backward(stride) else f" + {term}"
        if const := index.const:
            text += f" {'-' if is_backward(const) else '+'} {_number(magnitude(const)).bracketed}"
        text = text[3:] if text.startswith(" + ") else f"-{text[3:]}"
        return _Phrase(text, loose=not text.isidentifier())

    def in_steps(self, stride: Extent, loop: str) -> tuple[Extent, str]:
        """`stride * loop`, with the loop's step by its name if it is a factor."""
        step, name = self.steps[loop], self.name(loop)
        for times in (typical(stride) // typical(step), stride // step):
            if times * step == stride:
                return times, f"{self.name(f'{loop}.step')}*{name}"
        return stride, name

    def digit(self, digit: Digit) -> str:
        text = self.index(digit.of).bracketed
        if digit.div != 1:
            text += f" // {_number(digit.div).bracketed}"
        if digit.mod:
            text += f" % {_number(digit.mod).bracketed}"
        return f"({text})"


def _number(n: Extent) -> _Phrase:
    """A named size prints as an expression in the dimensions."""
    text = str(n)
    return _Phrase(text, loose=not (text.isdecimal() or text.isidentifier()))


def _constant(value: Any, dtype: DType) -> _Phrase:
    return _Phrase(str(float(value) if dtype.kind == "f" and type(value) is int else value))


def _assignment(place: str, function: str, value: str) -> str:
    if function == "replace":
        return f"{place} = {value}"
    if function in _OPERATORS:
        return f"{place} {_OPERATORS[function]}= {value}"
    return f"{place} = {function}({place}, {value})"


# ---- The comments


def _buffer_notes(buffer: Buffer) -> list[str]:
    notes: list[str] = [buffer.role]
    if tensor := buffer.tensor:
        if isinstance(tensor.op, Input) and buffer.role == "input":
            notes = [f"input {tensor.op.name}"]
        notes.append(f"of shape {tensor.shape}")
    if buffer.strided:
        notes.append(f"with strides {buffer.strided.strides}")
    if chip := buffer.chip:
        notes.append("in registers" if chip.place == "registers" else "in shared memory")
        if chip.pitch:
            notes.append("swizzled")
        if chip.slots > 1:
            notes.append(f"in a ring of {chip.slots}")
    return notes


def _function_notes(function: Function) -> list[str]:
    if function.custom:
        return ["a custom op"]
    if function.block:
        notes = [f"a block of {function.block.threads} threads for each tile"]
    else:
        notes = [f"on {function.threads} threads" if function.threads > 1 else "on 1 thread"]
    if varies(function.work):
        notes.append("unless its result is empty")
    return notes


def _nest_notes(nest: Nest) -> list[str]:
    notes = ["copy of an input" if nest.label == "input" else nest.label]
    if nest.copy:
        notes.append(_COPIES[nest.copy])
    if nest.fold and nest.fold.instruction:
        notes.append(f"by {nest.fold.instruction} instructions")
    if nest.fold and nest.fold.dot:
        notes.append(f"by {nest.fold.dot.name} instructions")
    return notes


def _axis_notes(axis: Axis, nest: Nest) -> list[str]:
    notes = []
    if axis.block > 1:
        notes.append(f"{axis.block} at a time")
    if axis.name == nest.vector:
        notes.append(f"in vectors of {nest.lanes}")
    if axis.spread.threads > 1:
        notes.append(f"over {axis.spread.threads} threads")
    if axis.spread.run > 1 and not (nest.fold and nest.fold.instruction):
        notes.append(f"in runs of {axis.spread.run}")
    if axis.padded and Affine(axis.padded) != axis.extent:
        notes.append(f"then zeros up to {axis.padded}")
    return notes
