"""Law 6 for the algebra: to admit a rule, or a class of them, never raises the predicted time.

    python -m fuzz.prices 0 300     # these seeds

Each seed gives a program that invites rewriting, at sizes where its form matters. It is planned,
and never run: as it is, without each algebra rule that it uses, and with each stricter `math`.
"""

import argparse
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

import eggtile as et
from eggtile.compilation import compiler_for
from eggtile.frontends import trace_expression
from eggtile.options import MATH, Options

# The law holds to within this factor and these seconds, as closer rivals are not all priced.
FACTOR, SECONDS = 1.25, 1e-6

_EXTENTS = (3, 8, 32, 64, 100, 256, 512, 1024)
_TARGETS = ("x86-64-v3", "x86-64-v3", "aarch64-neoverse-v1", "cuda-sm80")
# Of a matrix x of r rows and c columns. `new` makes an input or a weight, and n and k are extents.
_STEPS = (
    "x @ new(c, n)",
    "x @ new(c, n)",
    "new(n, r) @ x",
    "x @ new(n, c).T",
    "(x @ new(c, n)).T",
    "x.T @ x",
    "x @ new(c, n) + x @ new(c, n)",
    "x @ (new(c, n) + new(c, k) @ new(k, n))",
    "(x @ new(c))[:, None] * new(n)",
    "x * 0.3",
    "x / 8",
    "x * new(c)",
    "x / new(r, 1)",
    "x + new(r, c)",
    "np.exp(x)",
    "np.maximum(x, 0)",
    "x**3 + x",
    "np.exp(x) / np.exp(x).sum(1, keepdims=True) @ new(c, n)",
    "x.sum(0, keepdims=True)",
    "x.sum(1, keepdims=True)",
    "x - x.mean(0)",
    "x.sum(0) * x.sum(1)[:, None]",
    "x[::2]",
    "x[:, -1:]",
    "np.diag(new(r)) @ x",
    "np.diagonal(x @ new(c, r))[None]",
    "(new(4, n, r) @ x).reshape(4 * n, c)",
    "np.tanh((new(4, n, r) @ x).transpose(1, 2, 0)).reshape(n, c * 4)",
)


class Case(NamedTuple):
    lines: list[str]
    expression: object
    target: str
    math: str


class Comparison(NamedTuple):
    without: str  # a rule, or a stricter `math`
    admitted: float  # seconds
    withheld: float

    @property
    def obeys(self) -> bool:
        return self.admitted <= FACTOR * self.withheld + SECONDS


def draw(seed: int) -> Case:
    pick, lines = random.Random(seed).choice, []

    def new(*shape):
        is_weight = bool(lines) and pick((False, False, True))
        lines.append(f"# {'a weight' if is_weight else 'an input'} of {shape}")
        if is_weight:
            return et.constant(np.ones(shape, "float32"))
        return et.tensor(f"x{len(lines)}", shape)

    x = new(pick(_EXTENTS), pick(_EXTENTS))
    for _ in range(pick((2, 3, 3, 4))):
        step, (r, c) = pick(_STEPS), x.shape
        x = eval(step, {"np": np, "new": new, "x": x, "r": r, "c": c, "n": pick(_EXTENTS), "k": 8})
        lines.append(f"x = {step}")
    return Case(lines, x, pick(_TARGETS), pick(("reorder", "reorder", "fast")))


def comparisons(case: Case) -> Iterator[Comparison]:
    graph = trace_expression(case.expression).graph

    def chosen(math, disable=()):
        return compiler_for(Options(case.target, math=math, disable=disable)).choose(graph)

    best = chosen(case.math)
    seconds = best.planner.plan().seconds
    for rule in dict.fromkeys(best.rewritten.used):
        yield Comparison(rule, seconds, chosen(case.math, [rule]).planner.plan().seconds)
    for math in MATH[: MATH.index(case.math)] if best.search.selection.open else ():
        yield Comparison(f'math="{math}"', seconds, chosen(math).planner.plan().seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int)
    arguments = parser.parse_args()
    worst, broken = [], 0
    for seed in tqdm(range(arguments.first, arguments.stop), disable=None):
        case = draw(seed)
        if found := [*comparisons(case)]:
            worst.append(max((c.admitted - SECONDS) / c.withheld for c in found))
        if failures := [c for c in found if not c.obeys]:
            broken += 1
            print(
                f"seed {seed}, {case.target}, {case.math}",
                *case.lines,
                *failures,
                sep="\n  ",
                flush=True,
            )
    counts = (f"{sum(w > f for w in worst)} by more than {f}" for f in (1.02, 1.1, FACTOR, 2))
    print(f"Of {len(worst)} programs that have other forms, the law fails for", ", ".join(counts))
    return int(broken > 0)


if __name__ == "__main__":
    raise SystemExit(main())
