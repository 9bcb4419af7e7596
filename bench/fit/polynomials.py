"""Fits the tables of eggtile/backends/scalar/coefficients.py, and sets each beside the tree's.

    python -m bench.fit.polynomials                 # the errors of every table
    python -m bench.fit.polynomials EXP --source    # a new fit, as Python to paste in

Errors are those of the coefficients alone, with every operation exact; `bench.ulp` measures the
compiled functions. They are relative errors in units of the dtype's epsilon, or ULP for EXP and
EXP2. Constants in parts, such as pi and ln 2, need no fit: `floats.pieces` cuts them when used.
"""

import argparse
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf

from bench.fit.remez import Rational, Sample, minimax, polynomial
from eggtile.backends.scalar import coefficients
from eggtile.ir.dtypes import FLOAT32, FLOAT64, DType

DIGITS = 50
FIT_POINTS = 400
CHECK_POINTS = 2000
LINE_LENGTH = 100


class Size(NamedTuple):
    """One dtype's fit: it serves for |x| <= limit, with a worst error of at most `error`."""

    limit: float
    degree: int
    error: float
    denominator_degree: int = 0


@dataclass(frozen=True)
class Approximation:
    """exact(x) is nearly formula(x, f(t)), for the polynomial or rational f of a table."""

    exact: Callable[[mpf], mpf]
    formula: Callable[[mpf, mpf], mpf]
    sizes: dict[DType, Size]
    odd: bool = True  # then t is x^2, and else it is x
    scale: Callable[[mpf], mpf] = abs  # of the exact value; the error is divided by this

    def band(self, x: mpf, low: mpf, high: mpf) -> tuple[mpf, mpf]:
        """The values of f between which the formula lies in [low, high], if it is linear in f."""
        base = self.formula(x, mpf(0))
        slope = self.formula(x, mpf(1)) - base
        return (low - base) / slope, (high - base) / slope


class CubicApproximation(Approximation):
    """For the formula v - 4v^3 / 27 with v = x + x f, which peaks at 1 where v = 3/2.

    With v = 3 sin(a) it is sin(3a). A band that takes in the peak reaches down its far side.
    """

    def band(self, x: mpf, low: mpf, high: mpf) -> tuple[mpf, mpf]:
        first = mp.asin(low)
        last = mp.asin(high) if high < 1 else mp.pi - first
        return 3 * mp.sin(first / 3) / x - 1, 3 * mp.sin(last / 3) / x - 1


def _binade(y: mpf) -> mpf:
    """The power of two at or below y. An error divided by it and by epsilon is in ULP."""
    return mp.ldexp(1, mp.frexp(y)[1] - 1)


def _odd_series(x: mpf, f: mpf) -> mpf:
    return x + x**3 * f


def _cubic(x: mpf, f: mpf) -> mpf:
    v = x + x * f
    return v - 4 * v**3 / 27


_HALF_LN2 = float(mp.ln2) / 2
_LOG_LIMIT = 3 - 2 * 2**0.5  # (m - 1) / (m + 1) at m = sqrt(2)
# A little past pi / 2 and pi / 4, since the multiple of pi comes from a rounded quotient.
_SIN_LIMIT = 1.58
_TAN_LIMIT = 0.795

APPROXIMATIONS = {
    "EXP": Approximation(
        mp.exp,
        lambda x, f: 1 + x * f,
        {
            FLOAT32: Size(_HALF_LN2, degree=4, error=1.8),
            FLOAT64: Size(_HALF_LN2, degree=10, error=0.042),
        },
        odd=False,
        scale=_binade,
    ),
    "EXP2": Approximation(
        lambda x: 2**x,
        lambda x, f: 1 + x * f,
        {FLOAT32: Size(0.5, degree=4, error=1.23), FLOAT64: Size(0.5, degree=10, error=0.043)},
        odd=False,
        scale=_binade,
    ),
    "EXPM1": Approximation(
        mp.expm1,
        lambda x, f: x + x**2 * f,
        {
            FLOAT32: Size(_HALF_LN2, degree=4, error=0.23),
            FLOAT64: Size(_HALF_LN2, degree=9, error=0.12),
        },
        odd=False,
    ),
    "TANH": Approximation(
        mp.tanh,
        _odd_series,
        {
            FLOAT32: Size(_HALF_LN2 / 2, degree=1, error=0.47),
            FLOAT64: Size(_HALF_LN2 / 2, degree=5, error=0.019),
        },
    ),
    "TANH_WIDE": Approximation(mp.tanh, _odd_series, {FLOAT32: Size(0.625, degree=3, error=1.1)}),
    "LOG": Approximation(
        lambda x: 2 * mp.atanh(x),
        lambda x, f: 2 * x + x**3 * f,
        {
            FLOAT32: Size(_LOG_LIMIT, degree=2, error=0.0069),
            FLOAT64: Size(_LOG_LIMIT, degree=6, error=0.0057),
        },
    ),
    "LOG_TAIL": Approximation(
        lambda x: 2 * mp.atanh(x),
        lambda x, f: 2 * x + 2 * x**3 / 3 + x**5 * f,
        {FLOAT64: Size(_LOG_LIMIT, degree=7, error=3.5e-7)},
    ),
    "SIN": Approximation(
        mp.sin,
        _odd_series,
        {
            FLOAT32: Size(_SIN_LIMIT, degree=3, error=0.057),
            FLOAT64: Size(_SIN_LIMIT, degree=7, error=0.0016),
        },
    ),
    "TAN": Approximation(
        mp.tan,
        _odd_series,
        {
            FLOAT32: Size(_TAN_LIMIT, degree=5, error=0.19),
            FLOAT64: Size(_TAN_LIMIT, degree=2, denominator_degree=3, error=0.12),
        },
    ),
    "ARCTAN": Approximation(
        mp.atan,
        _odd_series,
        {
            FLOAT32: Size(1, degree=7, error=0.21),
            FLOAT64: Size(1, degree=5, denominator_degree=6, error=0.033),
        },
    ),
    "ARCSIN": Approximation(
        mp.asin,
        _odd_series,
        {FLOAT32: Size(0.5, degree=4, error=0.041), FLOAT64: Size(0.5, degree=11, error=0.068)},
    ),
    "ERF": CubicApproximation(
        mp.erf,
        _cubic,
        {
            FLOAT32: Size(4, degree=8, error=0.46),
            FLOAT64: Size(6, degree=9, denominator_degree=9, error=0.31),
        },
    ),
}


def _points(approximation: Approximation, dtype: DType, count: int) -> list[tuple[mpf, mpf]]:
    """Pairs (x, t), with t at the Chebyshev points of its interval.

    An even count leaves out x = 0, where f has no effect.
    """
    limit = mpf(approximation.sizes[dtype].limit)
    nodes = [-mp.cospi((i + mpf(0.5)) / count) for i in range(count)]
    if not approximation.odd:
        return [(limit * node, limit * node) for node in nodes]
    squares = [limit**2 * (1 + node) / 2 for node in nodes]
    return [(mp.sqrt(t), t) for t in squares]


def _epsilon(dtype: DType) -> mpf:
    return mpf(float(np.finfo(dtype).eps))


def _samples(approximation: Approximation, dtype: DType) -> list[Sample]:
    """f aims at the middle of the band that the declared error allows, weighted by 1 / width."""
    allowed = approximation.sizes[dtype].error * _epsilon(dtype)
    samples = []
    for x, t in _points(approximation, dtype, FIT_POINTS):
        y = approximation.exact(x)
        slack = allowed * approximation.scale(y)
        low, high = approximation.band(x, y - slack, y + slack)
        samples.append(Sample(t, (low + high) / 2, 1 / abs(high - low)))
    return samples


def _rounded(terms: Sequence[mpf | float], dtype: DType) -> list[float]:
    return [float(dtype.type(float(term))) for term in terms]


@mp.workdps(DIGITS)
def fit(approximation: Approximation, dtype: DType) -> Rational:
    """The minimax fit, with coefficients that the dtype can hold.

    Rounding them all at once would lose accuracy. So the denominator is rounded first, and then the
    numerator's terms one at a time, with what remains fitted again to make up for each.
    """
    size, samples = approximation.sizes[dtype], _samples(approximation, dtype)
    denominator = [1.0]
    if size.denominator_degree:
        best = minimax(samples, size.degree, size.denominator_degree)
        denominator = _rounded(best.denominator, dtype)
        samples = [_times(sample, polynomial(denominator, sample.t)) for sample in samples]
    numerator = []
    for degree in range(size.degree, -1, -1):
        first = _rounded(minimax(samples, degree).numerator, dtype)[0]
        numerator.append(first)
        # With f = first + t g, what remains is to fit g.
        samples = [_times(s._replace(target=s.target - first), 1 / s.t) for s in samples]
    return Rational(numerator, denominator)


def _times(sample: Sample, factor: mpf) -> Sample:
    """The sample for factor * f, with errors of the same size as those of f."""
    return Sample(sample.t, sample.target * factor, sample.weight / abs(factor))


def in_tree(name: str, dtype: DType) -> Rational:
    """The table's coefficients, rounded as a back end rounds them."""
    return Rational(*(_rounded(terms, dtype) for terms in getattr(coefficients, name)[dtype]))


@mp.workdps(DIGITS)
def worst_error(
    approximation: Approximation, dtype: DType, f: Rational, count: int = CHECK_POINTS
) -> float:
    errors = []
    for x, t in _points(approximation, dtype, count):
        y = approximation.exact(x)
        errors.append(abs(approximation.formula(x, f(t)) - y) / approximation.scale(y))
    return float(max(errors) / _epsilon(dtype))


def source(name: str, fits: dict[DType, Rational]) -> str:
    """A table as coefficients.py spells it, in the fewest digits that give each number back."""
    lines = [f"{name}: Fit = {{"]
    for dtype, f in fits.items():
        parts = [f.numerator, f.denominator] if len(f.denominator) > 1 else [f.numerator]
        lists = [f"[{', '.join(str(dtype.type(term)) for term in terms)}]" for terms in parts]
        key = f"    {dtype.name.upper()}: "
        one_line = f"{key}[{', '.join(lists)}],"
        if len(one_line) <= LINE_LENGTH:
            lines.append(one_line)
            continue
        lines.append(f"{key}[")
        for text in lists:
            lines += textwrap.wrap(
                f"{text},", LINE_LENGTH, initial_indent=" " * 8, subsequent_indent=" " * 9
            )
        lines.append("    ],")
    return "\n".join([*lines, "}"])


def _row(name: str, dtype: DType, new: Rational) -> str:
    approximation, old = APPROXIMATIONS[name], in_tree(name, dtype)
    size = approximation.sizes[dtype]
    degree = f"{size.degree}/{size.denominator_degree}".removesuffix("/0")
    errors = [size.error, *(worst_error(approximation, dtype, f) for f in (old, new))]
    cells = [name, dtype.name, degree, *(f"{error:.3g}" for error in errors), _change(old, new)]
    return f"| {' | '.join(cells)} |"


def _change(old: Rational, new: Rational) -> str:
    """The largest relative change of a coefficient."""
    if list(map(len, old)) != list(map(len, new)):
        return "another degree"
    pairs = zip([*old.numerator, *old.denominator], [*new.numerator, *new.denominator], strict=True)
    change = max(abs(b / a - 1) for a, b in pairs)
    return f"{change:.0e}" if change else "none"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="name", default=list(APPROXIMATIONS))
    parser.add_argument("--source", action="store_true", help="print the new fits as Python")
    options = parser.parse_args(argv)
    for name in options.names:
        if name not in APPROXIMATIONS:
            parser.error(f"there is no table {name}; choose from {', '.join(APPROXIMATIONS)}")
    if not options.source:
        print("| Table | dtype | Degree | Declared error | Tree's | New fit's | Largest change |")
        print("| --- | --- | --- | --- | --- | --- | --- |")
    for name in options.names:
        fits = {dtype: fit(APPROXIMATIONS[name], dtype) for dtype in APPROXIMATIONS[name].sizes}
        if options.source:
            print(source(name, fits), end="\n\n")
        else:
            print(*(_row(name, dtype, new) for dtype, new in fits.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
