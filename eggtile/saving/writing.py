"""Writing a program's file."""

from typing import IO

from eggtile.compilation import Compilation
from eggtile.errors import Unsupported, located
from eggtile.ir import tensor as ir
from eggtile.ir.library import Name, parts
from eggtile.saving import archive, description


def write(compilation: Compilation, file: IO[bytes]) -> None:
    for code in compilation.compiled.versions:
        for t in code.weights.tensors:
            if isinstance(t.op, ir.CustomCall):
                what = f"cannot save a program that gives {t.name} nothing but constants"
                raise Unsupported(located(f"{what}. Work that result out beforehand, in NumPy."))
    for step in compilation.traced.graph.steps:
        for term in parts(step.call.term):
            if isinstance(term, Name) and not term.is_found:
                what = f"cannot save a program that calls {term.path}, as no import finds that"
                raise Unsupported(located(f"{what}. Define the step at the top level of a module."))
    asked = compilation.asked or description.options_to_data(compilation.options)
    meaning = description.traced_to_data(compilation.traced) | {"options": asked}
    meaning = {"version": description.version(compilation.traced)} | meaning
    archive.write(file, meaning, compilation.weights.constants(), compilation.compiled)
