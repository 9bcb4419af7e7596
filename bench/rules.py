"""What the rules that cut products in blocks are worth: each program with its rule, and without.

python -m bench.rules
"""

import numpy as np

import eggtile as et
from bench.model import race
from bench.workloads import WORKLOADS


def cases() -> dict[str, object]:
    a, b = et.tensor("a", (2048, 2048)), et.tensor("b", (2048, 2048))
    rows, conv = et.tensor("rows", (1500, 500)), WORKLOADS["conv_relu"]
    image = et.tensor("image", conv.inputs["x"])
    return {
        "symmetric-rows": rows @ rows.T,
        "strassen": a @ b,
        "winograd": conv.fn(np, image, *conv.data()[1]),
    }


if __name__ == "__main__":
    random = np.random.default_rng(0)
    for rule, expr in cases().items():
        programs = [et.optimize(expr, math="fast", disable=off) for off in ([], [rule])]
        inputs = programs[0].inputs.values()
        values = {spec.name: random.standard_normal(spec.shape, spec.dtype) for spec in inputs}
        used = "" if rule in programs[0].explain() else " (not chosen)"
        with_rule, without = race(programs, values)
        print(f"{rule:15} {with_rule * 1e3:7.2f} ms with{used}, {without * 1e3:7.2f} ms without")
