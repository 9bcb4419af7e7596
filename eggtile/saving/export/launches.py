"""The C function that queues one variant's kernels on a GPU, within its loops and branches.

What depends on named dimensions alone is read from the table that `measure.py` fills. What has a
local name is worked out where it is used.
"""

from collections.abc import Iterator, Sequence

from eggtile.backends.executable import (
    DeviceBind,
    DeviceBranch,
    DeviceExecutable,
    DeviceLaunch,
    DeviceRepeat,
    DeviceRequire,
    DeviceRun,
    DeviceSteps,
    DeviceSwap,
    Pointer,
    all_device_steps,
)
from eggtile.ir.dims import Atom, Dim, Nearest, Polynomial, Quotient, local_names, named, names
from eggtile.ir.sized import dim_of
from eggtile.saving.export.interface import DEVICE_ALIGNMENT, Interface
from eggtile.saving.export.text import block


def arena_start(face: Interface) -> int:
    """In the workspace, after the checks' results."""
    return -(-len(face.checks) * DEVICE_ALIGNMENT // 256) * 256


def numbers(variant: DeviceExecutable) -> list[Dim]:
    """Those that it reads from the table."""
    found = [*variant.traded]
    for k in variant.launches:
        found += [*k.numbers, k.threads, k.shared_bytes]
    for step in all_device_steps(variant.steps or ()):
        found += [part.offset for part in vars(step).values() if isinstance(part, Pointer)]
        if isinstance(step, DeviceRepeat) and step.trips is not None:
            found.append(step.trips)
    tabled: list[Dim] = []
    for n in map(dim_of, found):
        if inner := local_names(n):
            tabled += map(named, sorted(names(n) - inner))
        elif isinstance(n, Dim):
            tabled.append(n)
    return [*dict.fromkeys(tabled)]


def variant_function(
    face: Interface, n: int, variant: DeviceExecutable, kernels: list[str], offsets: Sequence[int]
) -> str:
    """`buffers` holds the tensors, the weights and the workspace."""
    head = f"static int variant{n}(\n    void *const *handles, const CUdeviceptr *buffers, "
    head += "const int64_t *numbers, CUstream stream)"
    unused = "(void)handles, (void)buffers, (void)numbers, (void)stream;"
    body = _Writer(face, variant, kernels, offsets).body()
    return block(head, [unused, *body, "return EGGTILE_OK;"])


class _Writer:
    def __init__(
        self, face: Interface, variant: DeviceExecutable, kernels: list[str], offsets: Sequence[int]
    ) -> None:
        self.face, self.variant, self.kernels = face, variant, kernels
        self.slots = {x: slot for slot, x in enumerate(numbers(variant))}
        self.locals: dict[str, str] = {}  # the identifier of each
        count = len(face.tensors)
        weights, workspace = f"buffers[{count}]", f"buffers[{count + 1}]"
        self.places = [(f"buffers[{buffer}]", 0) for buffer in range(count)]
        self.places += [(workspace, check * DEVICE_ALIGNMENT) for check in range(len(face.checks))]
        self.places += [*((weights, offset) for offset in offsets), (workspace, arena_start(face))]
        self.arena = len(self.places) - 1
        self.places += [(f"traded[{n}]", 0) for n in range(len(variant.traded))]

    def body(self) -> Iterator[str]:
        variant = self.variant
        if variant.steps is None:
            yield from map(self.launch, variant.launches)
            return
        if variant.traded:
            starts = (f"{self.address(self.arena, offset)}," for offset in variant.traded)
            yield block("CUdeviceptr traded[] =", starts, ";")
        yield "uint8_t flag = 0;\nint64_t witness = 0;\n(void)flag, (void)witness;"
        bound = (s.name for s in all_device_steps(variant.steps) if isinstance(s, DeviceBind))
        yield from (f"int64_t {self.local(name)} = 0;" for name in dict.fromkeys(bound))
        yield from self.steps(variant.steps)

    def steps(self, steps: DeviceSteps) -> Iterator[str]:
        for step in steps:
            match step:
                case DeviceRun(launches):
                    yield from (self.launch(self.variant.launches[n]) for n in launches)
                case DeviceRepeat(counter, trips, proceed, body):
                    i = self.local(counter)
                    test = "" if trips is None else f" {i} < {self.number(trips)}"
                    lines = [self.fetch("flag", proceed), "if (!flag) break;"] if proceed else []
                    yield block(f"for (int64_t {i} = 0;{test}; {i}++)", [*lines, *self.steps(body)])
                case DeviceBranch(condition, then, otherwise):
                    yield self.fetch("flag", condition)
                    yield block("if (flag)", self.steps(then))
                    if otherwise:
                        yield block("else", self.steps(otherwise))
                case DeviceBind(name, value):
                    yield self.fetch(self.local(name), value)
                case DeviceRequire(witness, verdict):
                    status = self.face.status_of_check(verdict - len(self.face.tensors))
                    yield self.fetch("witness", witness)
                    yield f"if (witness != INT64_MIN) return {status};"
                case DeviceSwap(first, second):
                    yield f"trade(&{self.places[first][0]}, &{self.places[second][0]});"

    def local(self, name: str) -> str:
        return self.locals.setdefault(str(name), f"local{len(self.locals)}")

    def fetch(self, variable: str, at: Pointer) -> str:
        return f"TRY(fetch(&{variable}, {self.address(*at)}, sizeof {variable}, stream));"

    def number(self, x: Polynomial) -> str:
        if not isinstance(x := dim_of(x), Dim):
            return str(x)
        return self.spelled(x) if local_names(x) else f"numbers[{self.slots[x]}]"

    def spelled(self, x: Polynomial) -> str:
        """No size with a local name overflows an int64."""

        def factor(atom: Atom) -> str:
            if isinstance(atom, Nearest) and atom.floating:
                return f"float64_bits((double){self.spelled(atom.of)})"
            if isinstance(atom, Nearest):
                return self.spelled(atom.of)
            if isinstance(atom, Quotient):
                return f"divide({self.spelled(atom.of)}, {self.spelled(atom.by)})"
            return self.locals.get(str(atom)) or self.number(named(atom))

        if not isinstance(x, Dim):
            return str(x)
        products = (
            [str(c)] * (c != 1 or not atoms) + [*map(factor, atoms)] for atoms, c in x.terms
        )
        return f"({' + '.join(map(' * '.join, products))})"

    def address(self, buffer: int, offset: Polynomial) -> str:
        base, start = self.places[buffer]
        return " + ".join(t for t in (base, str(start), self.number(offset)) if t != "0")

    def launch(self, k: DeviceLaunch) -> str:
        lines = [f"char room[{128 * (len(k.maps) + 1)}] = {{0}};"] if k.maps else []
        parameters = [f"map_at(room, {i})" for i in range(len(k.maps))]
        for place, (buffer, offset, *shape) in zip(parameters, k.maps, strict=True):
            matrix = ", ".join([self.address(buffer, offset), *map(self.number, shape)])
            lines.append(f"TRY(encode({place}, {matrix}));")
        for kind, name, values in (
            ("CUdeviceptr", "pointers", [self.address(*pointer) for pointer in k.pointers]),
            ("int64_t", "sizes", [*map(self.number, k.sizes)]),
        ):
            if values:
                lines.append(f"{kind} {name}[] = {{{', '.join(values)}}};")
            parameters += [f"{name} + {i}" for i in range(len(values))]
        lines.append(f"void *parameters[] = {{{', '.join(parameters) or 'NULL'}}};")
        handle = f"handles[{self.kernels.index(k.kernel) + 1}]"
        shape_of = ", ".join(map(self.number, (k.blocks, k.threads, k.shared_bytes)))
        lines.append(f"TRY(launch({handle}, {shape_of}, stream, parameters));")
        return block(f"/* {k.kernel} */\nif ({self.number(k.blocks)} > 0)", lines)
