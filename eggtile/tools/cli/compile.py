"""Compile a function, and export it for C or save it for Python.

  eggtile compile model.py:layer batch,768 768x768 768:float32 --target aarch64 --out build
  eggtile compile model.py:layer 256x768 768x768 768:float32 --out layer.eggtile
  eggtile compile model.onnx --out model.eggtile
  eggtile compile layer.eggtile --out build --name layer

An export is a C header, an object file and the weights.
"""

import argparse
from pathlib import Path

from eggtile.errors import InvalidValue
from eggtile.saving.export.text import checked_name
from eggtile.tools.cli import compiling, loading

_NOT_FOLDERS = (".o", ".obj", ".so", ".a", ".dll", ".h", ".c", ".py", ".npy")


def arguments(parser: argparse.ArgumentParser) -> None:
    compiling.arguments(parser)
    add = parser.add_argument_group("writing").add_argument
    add("--out", metavar="PATH", required=True, help="a folder to export to, or a .eggtile file")
    add("--name", help="what an export's files and symbols start with (default: model)")


def run(args: argparse.Namespace) -> int:
    saving, out = compiling.is_saved(args.out), Path(args.out)
    if saving and args.name is not None:
        raise InvalidValue(f"--name is for an export, and {args.out} is a saved program")
    if not args.out or (out.suffix in _NOT_FOLDERS and not out.is_dir()):
        raise InvalidValue(f"--out takes a folder or a .eggtile file, not {args.out!r}")
    name = checked_name("model" if args.name is None else args.name)  # before the wait
    file, program = compiling.program(args, dense=True)
    with loading.their_code(file):
        if saving:
            program.save(out)
        else:
            program.export(out, name)
    print(f"{program!r}\n{f'saved as {out}' if saving else f'exported: see {out / name}.h'}")
    return 0
