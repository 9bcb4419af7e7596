"""Run the node tests that the onnx package generates through compiled code, and count them.

  python -m bench.onnx_nodes [PATTERN] [--device CUDA] [--verbose]

The status is 1 if any case gives a wrong answer, or raises anything but an eggtile.Error.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import eggtile as et
from eggtile import onnx_backend


def cases() -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(collect_testcases(None))


def _arrays(values: list[Any]) -> list[Any]:
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def outcome(case: Any, prepare: Callable[[Any], Any]) -> tuple[str, str]:
    """Passed, refused, wrong or crashed, and why. Results are judged as onnx's own runner does."""
    try:
        prepared = prepare(case.model)
        pairs = [(_arrays(want), prepared.run(_arrays(given))) for given, want in case.data_sets]
    except et.Error as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", repr(error)
    try:
        for want, got in pairs:
            if "bernoulli" in case.name:  # what it expects was drawn by another generator
                want, got = ([np.isin(y, (0, 1)).astype(y.dtype) for y in ys] for ys in (want, got))
            Runner.assert_similar_outputs(want, got, case.rtol, case.atol)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match it")
    parser.add_argument("--device", default="CPU", choices=("CPU", "CUDA"))
    parser.add_argument("--verbose", action="store_true", help="say why each refusal was made")
    args = parser.parse_args()
    prepare = partial(onnx_backend.prepare, device=args.device)
    counts = Counter(dict.fromkeys(("passed", "refused", "wrong", "crashed"), 0))
    for case in cases():
        if re.search(args.pattern, case.name):
            verdict, why = outcome(case, prepare)
            counts[verdict] += 1
            if why and (args.verbose or verdict != "refused"):
                print(f"{verdict}  {case.name}  {why[:300]}", flush=True)
    listed = ", ".join(f"{n} {verdict}" for verdict, n in counts.items())
    print(f"onnx {onnx.__version__}, {counts.total()} cases: {listed}")
    return int(counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
