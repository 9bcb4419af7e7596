"""Compile a function, run it, time it, and compare it with NumPy.

  eggtile run model.py:layer 256x768 768x768 768:float32
  eggtile run model.py:layer x.npy w.npy b.npy --out y.npy
  eggtile run layer.eggtile x.npy w.npy b.npy --out y.npy
  eggtile run model.onnx --dim batch=1 --dim sequence=128

A shape is filled with seeded random data. The status is 1 if a result differs from NumPy's.
An ONNX model or a saved program has no function to be compared with.
"""

import argparse
import copy
import statistics
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from eggtile.backends.choice import backend_for
from eggtile.errors import InvalidValue
from eggtile.frontends import trace_function
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import BFLOAT16, NDArray, kind
from eggtile.process.files import write
from eggtile.program import Program
from eggtile.report.words import compared, duration, plural
from eggtile.tools.cli import compiling, loading, values

_SECONDS = 0.25  # that each side is timed for
_MOST_RUNS = 1000
_TOLERANCES = {2: 5e-2, 4: 1e-3, 8: 1e-9}  # by itemsize, as a share of the largest element


def arguments(parser: argparse.ArgumentParser) -> None:
    compiling.arguments(parser)
    parser.add_argument("--out", metavar="PATH", help="save the result (.npy) or all (.npz)")


def run(args: argparse.Namespace) -> int:
    out = None if args.out is None else Path(args.out)
    if out and out.suffix not in (".npy", ".npz"):
        raise InvalidValue(f"--out takes a .npy or a .npz file, not {args.out!r}")
    if compiling.is_model(args):
        return _run_alone(*compiling.model(args, filled=True), out)
    if compiling.is_saved(args.function):
        return _run_saved(args, out)
    call = compiling.compiled(args)
    with loading.their_code(call.file), np.errstate(all="ignore"):
        ours, theirs = _results(call.jitted, call), _results(call.plain, call)
        _require_room(out, len(ours))
        taken, runs = _time(call.jitted, call.args, call.kwargs)
        numpy, _ = _time(call.plain, call.args, call.kwargs)
    verdicts = {name: _compare(result, theirs.get(name)) for name, result in ours.items()}
    agreed = all(agrees for agrees, _ in verdicts.values())
    if out and agreed:
        write(out, partial(_save, ours, out.suffix))
    width = max([7, *map(len, ours)])
    given = [*map(_type, call.args), *(f"{k}={_type(v)}" for k, v in call.kwargs.items())]
    print(f"{'given':{width}}  {', '.join(given) or 'nothing'}")
    for name, result in ours.items():
        print(f"{name:{width}}  {_type(result)}, {verdicts[name][1]}")
    print(f"{'eggtile':{width}}  {_timing(call.program, taken, runs)}")
    print(f"{'NumPy':{width}}  {duration(numpy)}, {compared(numpy, taken)}")
    if out and not agreed:
        print(f"{out} was not written, as a result differs")
    return 0 if agreed else 1


def _run_saved(args: argparse.Namespace, out: Path | None) -> int:
    positional, named, _ = values.arguments(args.args, filled=True)
    program = compiling.saved(args, to_run=True)
    given = dict(zip(program.inputs, positional, strict=False))
    if len(given) < len(positional) or given.keys() & named.keys():
        raise InvalidValue(f"{args.function} takes {', '.join(program.inputs)}, each once")
    return _run_alone(program, given | named, out)


def _run_alone(program: Program, given: dict[str, Any], out: Path | None) -> int:
    _require_room(out, len(program.outputs))
    results = dict(_leaves(program(given), ""))
    timing = _timing(program, *_time(program, [given], {}))
    if out:
        write(out, partial(_save, results, out.suffix))
    rows = [("given", ", ".join(f"{k}={_type(v)}" for k, v in given.items()) or "nothing")]
    rows += [*((name, _type(result)) for name, result in results.items()), ("eggtile", timing)]
    width = max(len(name) for name, _ in rows)
    print("\n".join(f"{name:{width}}  {text}" for name, text in rows))
    return 0


def _require_room(out: Path | None, results: int) -> None:
    if out and out.suffix == ".npy" and results != 1:
        raise InvalidValue(f"a .npy holds one result, not {results}; save them as a .npz")


def _timing(program: Program, taken: float, runs: int) -> str:
    copies = ", with copies to and from the GPU" if backend_for(program.target).on_device else ""
    text, report = f"{duration(taken)}, the median of {runs}{copies}", program._compiled.report
    if any(isinstance(n, Dim) for spec in program.inputs.values() for n in spec.shape):
        return text  # its kernels and their prediction are for other sizes
    kernels = plural(len(report.kernels), "kernel")
    return f"{text} ({kernels}, predicted {duration(report.seconds)})"


def _type(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name}{list(value.shape)}"
    return f"the number {value}"


def _results(fn: Callable[..., Any], call: compiling.Invocation) -> dict[str, NDArray]:
    """What it returns, and then the arguments that it writes to."""
    args, kwargs = copy.deepcopy((call.args, call.kwargs))
    results = dict(_leaves(fn(*args, **kwargs), ""))
    given = {f"arg{n}": value for n, value in enumerate(args)} | kwargs
    arrays = [item for item in given.items() if isinstance(item[1], np.ndarray | float)]
    function = trace_function(call.plain, call.args, call.kwargs)
    return results | {arrays[n][0]: np.asarray(arrays[n][1]) for n in function.written}


def _leaves(tree: Any, name: str) -> Iterator[tuple[str, NDArray]]:
    if isinstance(tree, Mapping | tuple | list):
        branches = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
        for key, branch in branches:
            yield from _leaves(branch, f"{name}.{key}" if name else str(key))
    elif isinstance(tree, np.ndarray | np.generic | int | float):
        yield name or "result", np.asarray(tree)


def _time(fn: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> tuple[float, int]:
    """The median seconds of a call, and how many calls that is of."""
    args, kwargs = copy.deepcopy((args, kwargs))
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < _MOST_RUNS and (not times or time.perf_counter() < end):
        start = time.perf_counter()
        fn(*args, **kwargs)
        times.append(time.perf_counter() - start)
    return statistics.median(times), len(times)


def _compare(got: NDArray, want: NDArray | None) -> tuple[bool, str]:
    if want is None or want.shape != got.shape:
        other = "nothing" if want is None else _type(want)
        return False, f"DIFFERS from NumPy, which gives {other}"
    if np.array_equal(got, want):
        return True, "equal to NumPy's"
    if kind(got.dtype) != "f":
        return False, f"DIFFERS from NumPy in {plural(int((got != want).sum()), 'element')}"
    tolerance = _TOLERANCES[got.itemsize]
    got, want = got.astype(float), want.astype(float)
    finite = np.isfinite(got) & np.isfinite(want)
    if count := int((~finite & (got != want) & ~(np.isnan(got) & np.isnan(want))).sum()):
        return False, f"DIFFERS from NumPy in {plural(count, 'element')}, by NaN or infinity"
    error = np.abs(got[finite] - want[finite]).max(initial=0)
    scale = np.abs(want[finite]).max(initial=0)
    if not error:
        return True, "equal to NumPy's"
    figures = f"by at most {error:.2g}, in values up to {scale:.2g}"
    if error > tolerance * scale:
        return False, f"DIFFERS from NumPy {figures}"
    return True, f"agrees with NumPy (off {figures})"


def _save(results: Mapping[str, NDArray], suffix: str, file: BinaryIO) -> None:
    """The format has no bfloat16, so that is widened, which keeps its value."""
    arrays = {k: a.astype("float32") if a.dtype == BFLOAT16 else a for k, a in results.items()}
    if suffix == ".npy":
        np.save(file, next(iter(arrays.values())))
        return
    with zipfile.ZipFile(file, "w") as archive:  # np.savez cannot take a result named "file"
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
