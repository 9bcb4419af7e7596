"""What the cost model expects of each case. This needs neither a GPU nor PyTorch."""

import sys
import time
from collections.abc import Sequence

from bench.gpu.cases import Case
from bench.table import figure, markdown


def predict(cases: Sequence[Case], target: str, explain: bool) -> int:
    """Compiles each case and prints a table. Returns 1 if any failed to compile."""
    body, failures = [], []
    for case in cases:
        start = time.perf_counter()
        try:
            program = case.program(target)
        except Exception as error:  # A fault in the compiler must not hide the other cases.
            failures.append(f"- {case.name}: {type(error).__name__}: {error}")
            body.append([case.name, "failed", "-", "-"])
        else:
            seconds = figure(time.perf_counter() - start)
            predicted = sum(kernel.predicted_seconds for kernel in program.kernels)
            body.append([case.name, str(len(program.kernels)), figure(predicted, 1e6), seconds])
            if explain:
                print(f"## {case.name}\n\n{program.explain()}\n")
        print(f"compiled {len(body)} of {len(cases)}: {case.name}", file=sys.stderr)
    print(f"## Predictions of the cost model for {target}: no kernel was run\n")
    print(markdown(["Case", "Kernels", "Predicted, µs", "Compile time, s"], body))
    if failures:
        print("\n## Not compiled\n", *failures, sep="\n")
    return int(bool(failures))
