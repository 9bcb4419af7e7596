"""An object file for a CPU: each variant's code, behind the header's functions."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from eggtile.backends.executable import Executable
from eggtile.backends.llvm import machine
from eggtile.ir.signature import PASSED
from eggtile.saving.export import interface as codes
from eggtile.saving.export.interface import Interface
from eggtile.saving.export.measure import (
    LARGEST,
    Compute,
    ComputeWide,
    Measure,
    Narrow,
    Operand,
    Put,
    Require,
    Step,
    Widen,
)
from eggtile.saving.export.weights import WeightsFile


def object_file(
    face: Interface,
    variants: Sequence[Executable],
    fallbacks: Mapping[int, int],
    measure: Measure,
    weights: WeightsFile,
) -> bytes:
    """`fallbacks` has the number of each guarded variant, with that of the one it falls back on."""
    entries = [f"export.variant{n}" for n in range(len(variants))]
    parts = [
        Path(__file__).with_name("support.ll").read_text("utf-8"),
        _wide_support(measure.bits),
        *(f"declare void @{entry}(ptr, ptr) nounwind" for entry in entries),
        _table(face, measure),
        _measure(face, measure),
        _run(face, variants, fallbacks, measure, weights),
    ]
    # Until it is linked with the variants, which call it, this cannot be internal.
    text = "\n\n".join(parts).replace("internal void @export.parallel", "void @export.parallel")
    sources = map(_adapted, variants, entries)
    source = machine.joined(text, sources, [*entries, "export.parallel"], face.target)
    return machine.compile_ir(source, face.target)


def _wide_support(bits: int) -> str:
    text = Path(__file__).with_name("wide.ll").read_text("utf-8") if bits else ""
    return text.replace("iWIDE", f"i{bits}")


def _adapted(executable: Executable, entry: str) -> str:
    """The caller's parallel-for has a context, so `%parallel` comes to point to the two."""
    source = re.sub(r"@eggtile_run\b", f"@{entry}", executable.source)
    source = source.replace("call void %parallel(", "call void @export.parallel(ptr %parallel, ")
    return f"{source}\ndeclare void @export.parallel(ptr, ptr, ptr, i64, i64, i64) nounwind\n"


class _StatusFunction:
    """One that returns a status."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = itertools.count()

    def assign(self, instruction: str, hint: str) -> str:
        name = f"%{hint}.{next(self._numbers)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def slot(self, table: str, index: int, element: str = "i64") -> str:
        return self.assign(f"getelementptr {element}, ptr {table}, i32 {index}", "slot")

    def load(self, place: str, hint: str) -> str:
        return self.assign(f"load i64, ptr {place}, align 4", hint)  # as 32-bit x86 aligns them

    def leave_if(self, test: str, label: str) -> None:
        condition, onward = self.assign(test, "leave"), f"onward.{next(self._numbers)}"
        self.lines += [f"  br i1 {condition}, label %{label}, label %{onward}", f"{onward}:"]

    def return_if(self, test: str, status: int | str) -> None:
        refuse = f"refuse.{next(self._numbers)}"
        self.leave_if(test, refuse)
        self.lines[-1:-1] = [f"{refuse}:", f"  ret i32 {status}"]

    def define(self, name: str, parameters: Sequence[str], linkage: str = "") -> str:
        head = f"define {linkage}i32 @{name}({', '.join(parameters)}) nounwind {{"
        return "\n".join([head, "entry:", *self.lines, "}"])


def _dimensions(face: Interface) -> list[str]:
    return [f"i64 %{identifier}" for identifier in face.dimensions.values()]


def _operand(x: Operand) -> str:
    return f"%{x}" if isinstance(x, str) else str(x)


def _table(face: Interface, measure: Measure) -> str:
    f = _StatusFunction()
    _steps(f, measure.common, "", measure.bits)
    for n, case in enumerate(measure.cases, 1):
        _steps(f, case, f"case.{n}", measure.bits)
        f.lines += ["  ret i32 0", f"case.{n}:"]
    f.lines.append("  unreachable")
    return f.define("export.table", [*_dimensions(face), "ptr %table"], "internal ")


def _steps(f: _StatusFunction, steps: Iterable[Step], next_case: str, bits: int) -> None:
    wide = f"i{bits}"
    for step in steps:
        match step:
            case Compute(name, operator, a, b):
                call = f"call i64 @export.{operator}(i64 {_operand(a)}, i64 {_operand(b)})"
                f.lines.append(f"  %{name} = {call}")
                shifted = f.assign(f"add i64 %{name}, {LARGEST}", "shifted")
                f.return_if(f"icmp ugt i64 {shifted}, {2 * LARGEST}", codes.BAD_DIMENSION)
            case Widen(name, of):
                f.lines.append(f"  %{name} = sext i64 {_operand(of)} to {wide}")
            case ComputeWide(name, operator, a, b):
                call = f"call {wide} @export.wide.{operator}({wide} %{a}, {wide} %{b})"
                f.lines.append(f"  %{name} = {call}")
            case Narrow(name, of, floating):
                function = "float64" if floating else "int64"
                f.lines.append(f"  %{name} = call i64 @export.nearest.{function}({wide} %{of})")
            case Require(low, high, status):
                test = f"icmp sgt i64 {_operand(low)}, {_operand(high)}"
                if status is None:
                    f.leave_if(test, next_case)
                else:
                    f.return_if(test, status)
            case Put(slot, value):
                f.lines.append(f"  store i64 {_operand(value)}, ptr {f.slot('%table', slot)}")


def _fill_table(f: _StatusFunction, face: Interface, measure: Measure) -> None:
    f.lines.append(f"  %table = alloca [{measure.slots} x i64], align 64")
    arguments = ", ".join([*_dimensions(face), "ptr %table"])
    status = f.assign(f"call i32 @export.table({arguments})", "status")
    f.return_if(f"icmp ne i32 {status}, 0", status)


def _measure(face: Interface, measure: Measure) -> str:
    f = _StatusFunction()
    _fill_table(f, face, measure)
    f.return_if("icmp eq ptr %sizes, null", codes.BAD_POINTER)
    for n in range(measure.public):
        value = f.load(f.slot("%table", n), "size")
        f.lines.append(f"  store i64 {value}, ptr {f.slot('%sizes', n)}, align 4")
    f.lines.append("  ret i32 0")
    return f.define(f"{face.name}_measure", [*_dimensions(face), "ptr %sizes"])


def _run(
    face: Interface,
    variants: Sequence[Executable],
    fallbacks: Mapping[int, int],
    measure: Measure,
    weights: WeightsFile,
) -> str:
    f, word = _StatusFunction(), f"i{face.target.bits}"
    tensors = [f"%{tensor.identifier}" for tensor in face.tensors]
    longest = len(tensors) + len(face.checks) + max(map(len, weights.offsets)) + 3
    f.lines += [f"  %buffers = alloca [{longest} x ptr]", "  %pool = alloca [2 x ptr]"]
    f.lines.append("  %spare = alloca i64, align 64")
    checks = [f.assign("alloca i64, align 64", "check") for _ in face.checks]
    guard = f.assign("alloca i64, align 64", "guard")
    _fill_table(f, face, measure)
    usable = _check_memory(f, face, weights)
    f.lines += [f"  store i64 {PASSED}, ptr {check}" for check in checks]
    _store_all(f, "%pool", ["%parallel", "%context"])
    _store_all(f, "%buffers", [*usable, *checks])

    chosen = f.load(f.slot("%table", measure.public), "variant")
    cases = " ".join(f"i64 {n}, label %variant{n}" for n in range(len(variants) - len(fallbacks)))
    skipped = {spare: len(variants[n].sizes) for n, spare in fallbacks.items()}
    f.lines.append(f"  switch i64 {chosen}, label %done [{cases}]")
    for n, (variant, offsets) in enumerate(zip(variants, weights.offsets, strict=True)):
        f.lines.append(f"variant{n}:")
        own = [f.assign(f"getelementptr i8, ptr %weights, i64 {at}", "weight") for at in offsets]
        if variant.sizes:
            own.append(f.slot("%table", measure.public + 1 + skipped.get(n, 0)))
        if n in fallbacks:
            own.insert(0, guard)
        _store_all(f, "%buffers", [*own, "%workspace"], len(tensors) + len(checks))
        f.lines.append(f"  call void @export.variant{n}(ptr %buffers, ptr %pool)")
        if n in fallbacks:
            f.leave_if(
                f"icmp ne i64 {f.load(guard, 'verdict')}, {PASSED}", f"variant{fallbacks[n]}"
            )
        f.lines.append("  br label %done")
    f.lines.append("done:")
    for n, check in enumerate(checks):
        f.return_if(f"icmp ne i64 {f.load(check, 'witness')}, {PASSED}", face.status_of_check(n))
    f.lines.append("  ret i32 0")
    pointers = [f"ptr {name}" for name in (*tensors, "%weights", "%workspace")]
    rest = [f"{word} %workspace_bytes", "ptr %parallel", "ptr %context"]
    return f.define(f"{face.name}_run", [*_dimensions(face), *pointers, *rest])


def _store_all(f: _StatusFunction, table: str, pointers: Sequence[str], start: int = 0) -> None:
    for n, pointer in enumerate(pointers, start):
        f.lines.append(f"  store ptr {pointer}, ptr {f.slot(table, n, 'ptr')}")


def _check_memory(f: _StatusFunction, face: Interface, weights: WeightsFile) -> list[str]:
    """The tensors' pointers. In place of an empty one's is `%spare`, which may be read."""

    def check(pointer: str, nbytes: str, alignment: int) -> str:
        address = f.assign(f"ptrtoint ptr {pointer} to i64", "address")
        null = f.assign(f"icmp eq i64 {address}, 0", "null")
        excess = f.assign(f"and i64 {address}, {alignment - 1}", "excess")
        askew = f.assign(f"icmp ne i64 {excess}, 0", "askew")
        bad = f.assign(f"or i1 {null}, {askew}", "bad")
        used = f.assign(f"icmp ne i64 {nbytes}, 0", "used")
        f.return_if(f"and i1 {bad}, {used}", codes.BAD_POINTER)
        return used

    slot, pointers = 1, []
    for tensor in face.tensors:
        # A double on 32-bit x86 may be aligned to just 4.
        alignment = min(tensor.dtype.itemsize, face.target.bits // 8)
        given = f"%{tensor.identifier}"
        used = check(given, f.load(f.slot("%table", slot), "bytes"), alignment)
        pointers.append(f.assign(f"select i1 {used}, ptr {given}, ptr %spare", "tensor"))
        slot += 1 + len(tensor.shape)
    needed, word = f.load("%table", "needed"), f"i{face.target.bits}"
    narrow = needed if word == "i64" else f.assign(f"trunc i64 {needed} to {word}", "needed")
    f.return_if(f"icmp ult {word} %workspace_bytes, {narrow}", codes.SMALL_WORKSPACE)
    check("%workspace", needed, codes.ALIGNMENT)
    if weights.nbytes:
        check("%weights", str(weights.nbytes), codes.ALIGNMENT)
        stamp = f.load("%weights", "stamp")
        f.return_if(f"icmp ne i64 {stamp}, {weights.stamp}", codes.WRONG_WEIGHTS)
    return pointers
