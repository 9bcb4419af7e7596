"""The C header, which is also an export's manual."""

import textwrap

from eggtile.ir.dims import Dim, Polynomial
from eggtile.saving.export import interface as codes
from eggtile.saving.export.interface import Interface, Parameter
from eggtile.saving.export.text import BANNER, harmless, literal

# Every export has this, and the first that is included speaks for all. So it can never change:
# whatever is added needs a guard of its own.
_SHARED = f"""\
#ifndef EGGTILE_INTERFACE_1
#define EGGTILE_INTERFACE_1

/* Statuses. One above 0 is a failed check of the program's own. */
#define EGGTILE_OK 0
#define EGGTILE_BAD_DIMENSION ({codes.BAD_DIMENSION})
#define EGGTILE_BAD_POINTER ({codes.BAD_POINTER})
#define EGGTILE_SMALL_WORKSPACE ({codes.SMALL_WORKSPACE})
#define EGGTILE_WRONG_WEIGHTS ({codes.WRONG_WEIGHTS})
#define EGGTILE_CUDA_ERROR ({codes.CUDA_ERROR}) /* minus the driver's CUresult */

/* A parallel-for calls task(job, i) once for each i from 0 to count - 1, in any order and on any
 * threads, and returns when all those calls have. No call waits for another. */
typedef void eggtile_task(void *job, int i);
typedef void eggtile_parallel(void *context, eggtile_task *task, void *job, int count);

#endif"""

_MESSAGES = {
    "EGGTILE_OK": "success",
    "EGGTILE_BAD_DIMENSION": "a dimension is negative, or a size is out of range",
    "EGGTILE_BAD_POINTER": "a pointer is null or not aligned",
    "EGGTILE_SMALL_WORKSPACE": "the workspace is too small",
    "EGGTILE_WRONG_WEIGHTS": "the weights are those of another export",
}


def header(face: Interface, weights_bytes: int, workspace_bytes: Polynomial, kernels: int) -> str:
    name = face.name
    sections = [
        _introduction(face),
        f"#ifndef EGGTILE_{name}_H\n#define EGGTILE_{name}_H",
        "#include <stddef.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        _SHARED,
        _constants(face, weights_bytes, workspace_bytes),
        _sizes(face),
        _device_functions(face, kernels) if face.on_device else _host_function(face),
        _message(face),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(sections)


def measure_prototype(face: Interface) -> str:
    return _prototype(f"{face.name}_measure", [*dimensions(face), f"{face.name}_sizes *sizes"])


def run_prototype(face: Interface) -> str:
    parameters = [*dimensions(face), *(tensor.declaration for tensor in face.tensors)]
    parameters += ["const void *weights", "void *workspace", "size_t workspace_bytes"]
    if face.on_device:
        parameters += [f"const {face.name}_kernels *kernels", "struct CUstream_st *stream"]
    else:
        parameters += ["eggtile_parallel *parallel", "void *context"]
    return _prototype(f"{face.name}_run", parameters)


def dimensions(face: Interface) -> list[str]:
    return [f"int64_t {identifier}" for identifier in face.dimensions.values()]


def _prototype(function: str, parameters: list[str]) -> str:
    return f"int {function}(\n    " + ",\n    ".join(parameters) + ")"


def _comment(text: str) -> str:
    return "/* " + "\n * ".join(textwrap.wrap(text, 94)) + " */"


def _introduction(face: Interface) -> str:
    target = face.target
    if face.on_device:
        needs = f"It needs an {target.cpu} GPU. Compile {face.name}.c, and link it with -lcuda."
    else:
        features = " ".join(sorted(target.features)) or "no more"
        needs = f"It is for {target.bits}-bit {target.arch} on {target.os}, and does not test "
        needs += f"that the CPU has what it may use: {features}."
    rows = [(word, f'"{harmless(name)}"', "a dimension") for name, word in face.dimensions.items()]
    rows += [(t.identifier, f'"{harmless(t.name)}"', _type(t)) for t in face.tensors]
    first, second = (min(max((len(row[n]) for row in rows), default=0), 30) for n in (0, 1))
    lines = [
        f'The program {face.name}, compiled for "{harmless(target.name)}".',
        *textwrap.wrap(needs, 94, break_on_hyphens=False),
        "",
        *(f"  {word:{first}}  {name:{second}}  {what}" for word, name, what in rows),
        "",
        "Tensors are dense, in row-major order. A bool is a byte that holds 0 or 1, and a 16-bit",
        "float is passed as its bits. No result may overlap another argument.",
    ]
    return "\n".join([f"{BANNER} Do not edit.", *(f" * {x}".rstrip() for x in ["", *lines]), " */"])


def _type(tensor: Parameter) -> str:
    text = f"{tensor.dtype.name}[{harmless(', '.join(map(str, tensor.shape)))}]"
    return f"{text} (real, imaginary)" if tensor.is_complex else text


def _constants(face: Interface, weights_bytes: int, workspace_bytes: Polynomial) -> str:
    rows = [
        f"ALIGNMENT {codes.ALIGNMENT} /* in bytes, of the weights and the workspace */",
        f"WEIGHTS_BYTES {weights_bytes} /* the length of {face.name}.weights */",
    ]
    if not face.dimensions:
        rows.append(f"WORKSPACE_BYTES {workspace_bytes}")
    if not face.on_device:
        rows.append(f"THREADS {face.threads} /* the greatest count of a parallel-for */")
    for tensor in face.tensors:
        if not isinstance(tensor.elements, Dim):
            rows.append(f"{tensor.identifier.upper()}_ELEMENTS {tensor.elements}")
    return "\n".join(f"#define {face.name.upper()}_{row}" for row in rows)


def _sizes(face: Interface) -> str:
    lines = [f"typedef struct {face.name}_sizes {{", "  int64_t workspace_bytes;"]
    for tensor in face.tensors:
        shape = f", shape[{len(tensor.shape)}]" if tensor.shape else ""
        lines.append(f"  struct {{ int64_t bytes{shape}; }} {tensor.identifier};")
    meaning = "Fills in the sizes for a call, and returns a status."
    if face.dimensions:
        meaning += " Smaller dimensions may need a larger workspace."
    lines += [f"}} {face.name}_sizes;", "", _comment(meaning), f"{measure_prototype(face)};"]
    return "\n".join(lines)


def _contract(face: Interface) -> str:
    return (
        f"`weights` holds the bytes of {face.name}.weights, and is only read. `workspace` need "
        "not be cleared or kept, but calls that overlap in time each need their own. Either may be "
        "NULL if it has no bytes. After any status but 0 the results mean nothing."
    )


def _host_function(face: Interface) -> str:
    meaning = (
        f"Computes the results, and returns a status. It allocates nothing. {_contract(face)} "
        "With a NULL `parallel` it runs on the calling thread; `context` is only passed on to that."
    )
    return f"{_comment(meaning)}\n{run_prototype(face)};"


def _device_functions(face: Interface, kernels: int) -> str:
    name = face.name
    when = "waits for them, to read the checks" if face.checks else "does not wait for them"
    if face.has_steps:
        when = "waits for them wherever it needs a condition, a size or a check"
    meaning = (
        f"Queues the kernels on the stream, {when}, and returns a status. Tensors, weights and "
        f"workspace are in the device's memory, the tensors aligned to {codes.DEVICE_ALIGNMENT} "
        f"bytes. {_contract(face)} The context that loaded the kernels must be current."
    )
    return f"""\
struct CUstream_st; /* what both a CUstream and a cudaStream_t point to */

typedef struct {name}_kernels {{
  void *handles[{kernels + 1}]; /* private */
}} {name}_kernels;

/* Loads the bytes of {name}.cubin into the current context, and returns a status. */
int {name}_load({name}_kernels *kernels, const void *cubin);

/* Frees them, once the work that was queued is done, and returns a status. */
int {name}_unload({name}_kernels *kernels);

{_comment(meaning)}
{run_prototype(face)};"""


def _message(face: Interface) -> str:
    cases = [*_MESSAGES.items(), *enumerate(face.faults, 1)]
    lines = [
        "/* What a status means, in UTF-8. */",
        f"static inline const char *{face.name}_message(int status) {{",
        "  switch (status) {",
        *(f"    case {status}: return {literal(text)};" for status, text in cases),
        "    default:",
        '      return status < EGGTILE_CUDA_ERROR ? "the CUDA driver failed" : "no such status";',
        "  }",
        "}",
    ]
    return "\n".join(lines)
