"""Minimax fits on a finite set of points, by the Remez exchange, at mpmath's working precision.

A fit with n free coefficients has the least worst error when its weighted error reaches that size
at n + 1 points, with alternating signs. The exchange takes the peaks of a fit's error as those
points (the reference), solves for the fit whose errors there are level, and repeats.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from mpmath import mp, mpf

MAX_STEPS = 60
LEAST_SQUARES_ROUNDS = 4
TOLERANCE = 1e-6  # by what fraction the worst error may exceed the level one


class Sample(NamedTuple):
    """The error of a fit f here is weight * (f(t) - target). The weight is positive."""

    t: mpf
    target: mpf
    weight: mpf


class Rational(NamedTuple):
    """Coefficients from the constant term up. That of the denominator is 1."""

    numerator: Sequence[mpf]
    denominator: Sequence[mpf] = (1,)

    def __call__(self, t: mpf) -> mpf:
        return polynomial(self.numerator, t) / polynomial(self.denominator, t)


def polynomial(terms: Sequence[mpf], t: mpf) -> mpf:
    total = mpf(0)
    for term in reversed(terms):
        total = total * t + term
    return total


def minimax(samples: Sequence[Sample], degree: int, denominator_degree: int = 0) -> Rational:
    """The best fit of these degrees, to samples that are in order of t."""
    fit, level = _least_squares(samples, degree, denominator_degree), mpf(0)
    for _ in range(MAX_STEPS):
        errors = [s.weight * (fit(s.t) - s.target) for s in samples]
        if max(map(abs, errors)) <= level * (1 + TOLERANCE):
            return fit
        peaks = _alternating_peaks(errors, degree + denominator_degree + 2)
        fit, level = _levelled([samples[i] for i in peaks], fit)
    raise ArithmeticError(f"the Remez exchange has not converged in {MAX_STEPS} steps")


def _factors(sample: Sample, degree: int, denominator_degree: int) -> list[mpf]:
    """Of each free coefficient in p - target (q - 1) = target, which says that p / q = target."""
    of_p = [sample.t**k for k in range(degree + 1)]
    of_q = [-sample.target * sample.t**k for k in range(1, denominator_degree + 1)]
    return of_p + of_q


def _from_terms(terms: Sequence[mpf], degree: int) -> Rational:
    return Rational(terms[: degree + 1], [1, *terms[degree + 1 :]])


def _least_squares(samples: Sequence[Sample], degree: int, denominator_degree: int) -> Rational:
    """A fit to start from. From a blind guess, the exchange for a rational function strays into
    fits with poles. The error (p - target q) / q is linear if the last round's q divides it."""
    fit = Rational([0])
    for _ in range(LEAST_SQUARES_ROUNDS if denominator_degree else 1):
        rows = []
        for s in samples:
            weight = s.weight / polynomial(fit.denominator, s.t)
            rows.append([weight * a for a in (*_factors(s, degree, denominator_degree), s.target)])
        *columns, targets = zip(*rows, strict=True)
        with mp.workprec(2 * mp.prec):  # the normal equations square the condition number
            gram = [[mp.fdot(a, b) for b in columns] for a in columns]
            terms = mp.lu_solve(gram, [mp.fdot(a, targets) for a in columns])
        fit = _from_terms(list(terms), degree)
    return fit


def _levelled(reference: Sequence[Sample], fit: Rational) -> tuple[Rational, mpf]:
    """The p / q whose errors on the reference are E, -E, E and so on, and |E|.

    The equations are p - target q = +-E q / weight. They are linear if the q on the right is taken
    as known, so it starts as that of `fit` and is improved until E settles.
    """
    degree, denominator_degree = len(fit.numerator) - 1, len(fit.denominator) - 1
    level = mpf(0)
    for _ in range(MAX_STEPS):
        rows = []
        for i, s in enumerate(reference):
            of_level = (-1) ** i * polynomial(fit.denominator, s.t) / s.weight
            rows.append([*_factors(s, degree, denominator_degree), of_level])
        previous = level
        *terms, level = mp.lu_solve(rows, [s.target for s in reference])
        fit = _from_terms(terms, degree)
        if denominator_degree == 0 or abs(level - previous) <= abs(level) * TOLERANCE / 10:
            break
    return fit, abs(level)


def _alternating_peaks(errors: Sequence[mpf], count: int) -> list[int]:
    """The indices of `count` large errors whose signs alternate, the worst among them."""

    def size(i: int) -> mpf:
        return abs(errors[i])

    runs = groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=size) for _, run in runs]
    if len(peaks) < count:
        raise ArithmeticError("the error changes sign too few times; the fit may have a pole")
    while len(peaks) > count:
        # The signs still alternate if an end goes, or two neighbours do.
        least = min(peaks, key=size)
        at = peaks.index(least)
        if len(peaks) == count + 1 or least in (peaks[0], peaks[-1]):
            peaks.remove(min(peaks[0], peaks[-1], key=size))
        else:
            peaks.remove(min(peaks[at - 1], peaks[at + 1], key=size))
            peaks.remove(least)
    return peaks
