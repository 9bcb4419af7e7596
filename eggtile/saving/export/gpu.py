"""For a GPU: one file of kernels for all variants, and a launcher in C on the driver's API."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from eggtile.backends.cuda.nvrtc import compile_cuda
from eggtile.backends.executable import DeviceExecutable
from eggtile.ir.dims import Dim, Polynomial
from eggtile.ir.sized import dim_of
from eggtile.saving.export import header
from eggtile.saving.export import interface as codes
from eggtile.saving.export.interface import Interface
from eggtile.saving.export.launches import arena_start, variant_function
from eggtile.saving.export.measure import (
    Compute,
    ComputeWide,
    Measure,
    Narrow,
    Put,
    Require,
    Step,
    Widen,
)
from eggtile.saving.export.text import BANNER, block
from eggtile.saving.export.weights import WeightsFile
from eggtile.targets import Target

_FREE_SHARED_BYTES = 48 << 10  # a kernel must opt in to more


def merged(variants: Sequence[DeviceExecutable], target: Target) -> list[DeviceExecutable]:
    """The variants, with the same source and cubin, in which their kernels' names differ."""
    if len(variants) == 1:
        return [*variants]
    sources, renamed = [], []
    for n, variant in enumerate(variants):
        kernels = "|".join({launch.kernel for launch in variant.launches})
        source = re.sub(rf"(__global__ .* )({kernels})\(", rf"\1variant{n}_\2(", variant.source)
        sources.append(f"namespace variant{n} {{\n\n{source}\n}}  // namespace variant{n}\n")
        launches = (k._replace(kernel=f"variant{n}_{k.kernel}") for k in variant.launches)
        renamed.append(replace(variant, launches=tuple(launches)))
    source = "\n".join(sources)
    code = compile_cuda(source, target)
    return [replace(variant, source=source, code=code) for variant in renamed]


def kernels_file(face: Interface, source: str) -> str:
    chip = face.target.cpu
    code = f"-gencode arch={chip.replace('sm_', 'compute_')},code={chip}"
    command = f"nvcc --std=c++17 --cubin {code} {face.name}.cu"
    return f"{BANNER} This is the source of {face.name}.cubin:\n * {command} */\n\n{source}"


def kernel_names(variants: Sequence[DeviceExecutable]) -> list[str]:
    return [*dict.fromkeys(launch.kernel for variant in variants for launch in variant.launches)]


def workspace_bytes(face: Interface, variant: DeviceExecutable) -> Polynomial:
    """The checks' results come first, and then the arena."""
    return arena_start(face) + dim_of(variant.arena_bytes) + face.slack


def launcher(
    face: Interface, variants: Sequence[DeviceExecutable], measure: Measure, weights: WeightsFile
) -> str:
    maps = any(launch.maps for variant in variants for launch in variant.launches)
    kernels = kernel_names(variants)
    parts = [
        f"{BANNER} Do not edit. It launches the kernels of {face.name}.cu. */",
        f'#include "{face.name}.h"',
        *(["#define TENSOR_MAPS"] if maps else []),
        _support("launcher.c"),
        *_wide_support(measure.bits),
        *([_support("steps.c")] if face.has_steps else []),
        _table(face, measure),
        _measure(face, measure),
        *_loading(face, variants, kernels),
        *(
            variant_function(face, n, variant, kernels, weights.offsets[n])
            for n, variant in enumerate(variants)
        ),
        _run(face, variants, measure, weights),
    ]
    return "\n\n".join(parts) + "\n"


def _support(file: str) -> str:
    return Path(__file__).with_name(file).read_text("utf-8").rstrip()


def _wide_support(bits: int) -> Iterator[str]:
    if bits:
        yield f"#define LIMBS {bits // 32}"
        yield _support("wide.c")


def _table(face: Interface, measure: Measure) -> str:
    *earlier, last = ([*_steps(case), "return EGGTILE_OK;"] for case in measure.cases)
    lines = [*_steps(measure.common), *(block("do", case, " while (0);") for case in earlier)]
    parameters = ", ".join([*header.dimensions(face), "int64_t *table"])
    return block(f"static int fill({parameters})", [*lines, *last])


def _steps(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        match step:
            case Compute(name, operator, a, b):
                yield f"const int64_t {name} = {operator}({a}, {b});"
                yield f"if (llabs({name}) > LARGEST) return EGGTILE_BAD_DIMENSION;"
            case Widen(name, of):
                yield f"const wide {name} = widen({of});"
            case ComputeWide(name, operator, a, b):
                yield f"const wide {name} = wide_{operator}({a}, {b});"
            case Narrow(name, of, floating):
                yield f"const int64_t {name} = nearest_{'float64' if floating else 'int64'}({of});"
            case Require(low, high, status):
                yield f"if ({low} > {high}) {'break' if status is None else f'return {status}'};"
            case Put(slot, value):
                yield f"table[{slot}] = {value};"


def _fill_table(face: Interface, measure: Measure) -> list[str]:
    arguments = ", ".join([*face.dimensions.values(), "table"])
    return [f"int64_t table[{measure.slots}];", f"TRY(fill({arguments}));"]


def _measure(face: Interface, measure: Measure) -> str:
    members = ["workspace_bytes"]
    for t in face.tensors:
        parts = ["bytes", *(f"shape[{axis}]" for axis in range(len(t.shape)))]
        members += [f"{t.identifier}.{part}" for part in parts]
    lines = [*_fill_table(face, measure), "if (!sizes) return EGGTILE_BAD_POINTER;"]
    lines += [f"sizes->{member} = table[{slot}];" for slot, member in enumerate(members)]
    return block(header.measure_prototype(face), [*lines, "return EGGTILE_OK;"])


def _loading(
    face: Interface, variants: Sequence[DeviceExecutable], kernels: list[str]
) -> Iterator[str]:
    """The first handle is the module's, and the others are the kernels'."""
    name, shared = face.name, dict.fromkeys(kernels, 0)
    assert face.target.gpu
    for k in (launch for variant in variants for launch in variant.launches):
        nbytes = dim_of(k.shared_bytes)
        most = int(face.target.gpu.block_bytes) if isinstance(nbytes, Dim) else nbytes
        shared[k.kernel] = max(shared[k.kernel], most)
    lines = ["CUfunction kernel;"] if kernels else ["(void)module, (void)handles;"]
    for n, kernel in enumerate(kernels, 1):
        lines.append(f'TRY(status_of(cuModuleGetFunction(&kernel, module, "{kernel}")));')
        if shared[kernel] > _FREE_SHARED_BYTES:
            limit = f"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, {shared[kernel]}"
            lines.append(f"TRY(status_of(cuFuncSetAttribute(\n    kernel, {limit})));")
        lines.append(f"handles[{n}] = kernel;")
    yield block("static int find(CUmodule module, void **handles)", [*lines, "return EGGTILE_OK;"])
    yield f"""\
int {name}_load({name}_kernels *kernels, const void *cubin) {{
  CUmodule module;
  if (!kernels || !cubin) return EGGTILE_BAD_POINTER;
  kernels->handles[0] = NULL;
  TRY(status_of(cuModuleLoadData(&module, cubin)));
  const int status = find(module, kernels->handles);
  if (status) cuModuleUnload(module);
  else kernels->handles[0] = module;
  return status;
}}

int {name}_unload({name}_kernels *kernels) {{
  if (!kernels || !kernels->handles[0]) return EGGTILE_BAD_POINTER;
  TRY(status_of(cuCtxSynchronize()));
  TRY(status_of(cuModuleUnload((CUmodule)kernels->handles[0])));
  kernels->handles[0] = NULL;
  return EGGTILE_OK;
}}"""


def _run(
    face: Interface, variants: Sequence[DeviceExecutable], measure: Measure, weights: WeightsFile
) -> str:
    """An empty tensor may be null, so the workspace stands in for it."""
    lines, slot, pointers = _fill_table(face, measure), 1, []
    for t in face.tensors:
        lines.append(f"TRY(usable({t.identifier}, table[{slot}], {codes.DEVICE_ALIGNMENT}));")
        pointers.append(f"table[{slot}] ? (const void *){t.identifier} : workspace")
        slot += 1 + len(t.shape)
    pointers += ["weights", "workspace"]
    lines += [
        "if (workspace_bytes < (uint64_t)table[0]) return EGGTILE_SMALL_WORKSPACE;",
        f"TRY(usable(workspace, table[0], {codes.ALIGNMENT}));",
        f"TRY(usable(weights, {weights.nbytes}, {codes.ALIGNMENT}));",
        "if (!kernels || !kernels->handles[0]) return EGGTILE_BAD_POINTER;",
        block("const CUdeviceptr buffers[] =", (f"address({p})," for p in pointers), ";"),
    ]
    arguments = f"kernels->handles, buffers, table + {measure.public + 1}, stream"
    cases = []
    for n, variant in enumerate(variants):  # one with steps has made its own checks
        end = "break" if variant.steps is None else "return EGGTILE_OK"
        cases.append(f"case {n}: TRY(variant{n}({arguments})); {end};")
    lines.append(
        block(f"switch (table[{measure.public}])", [*cases, "default: return EGGTILE_OK;"])
    )
    if face.checks and any(variant.steps is None for variant in variants):
        copy = "cuMemcpyDtoHAsync(found, address(workspace), sizeof found, stream)"
        lines += [
            f"int64_t found[{len(face.checks)}][{codes.DEVICE_ALIGNMENT // 8}];",
            f"TRY(status_of({copy}));",
            "TRY(status_of(cuStreamSynchronize(stream)));",
            *(
                f"if (found[{n}][0] != INT64_MIN) return {face.status_of_check(n)};"
                for n in range(len(face.checks))
            ),
        ]
    return block(header.run_prototype(face), [*lines, "return EGGTILE_OK;"])
