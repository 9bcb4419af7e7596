"""The polynomials and rational functions that stand for each function on a short interval.

Each table is the f of the equation above it, a near-minimax fit of the relative error of the left
side; for EXP and EXP2, of its error in ULP. `python -m bench.fit.polynomials` measures those errors
and fits the tables anew.
"""

from collections.abc import Sequence

from eggtile.backends.scalar.arithmetic import Num, Operand, fma
from eggtile.ir.dtypes import FLOAT32, FLOAT64, DType

# For each dtype a numerator and perhaps a denominator, from the constant term up.
Fit = dict[DType, list[list[float]]]

_LONG = 7  # a polynomial of this many terms is evaluated in pairs


def _horner(terms: Sequence[Operand], x: Num) -> Num:
    result = x.like(terms[-1])
    for term in reversed(terms[:-1]):
        result = fma(result, x, term)
    return result


def _polynomial(terms: Sequence[float], x: Num) -> Num:
    """A long polynomial is taken in pairs of terms, which halves its chain of dependent steps for
    one more product. The constant term is still added last, since its rounding counts most."""
    if len(terms) < _LONG:
        return _horner(terms, x)
    pairs = [_horner(terms[i : i + 2], x) for i in range(1, len(terms), 2)]
    return fma(_horner(pairs, x * x), x, terms[0])


def evaluate(fit: Fit, x: Num, factor: float = 1) -> Num:
    """factor * f(x), for a factor that is a power of two."""
    numerator, *denominator = fit[x.dtype]
    result = _polynomial([factor * term for term in numerator], x)
    return result / _polynomial(denominator[0], x) if denominator else result


# fmt: off
# e^r = 1 + r f(r), for |r| <= ln(2) / 2. Used by exp.
EXP: Fit = {
    FLOAT32: [[0.99999946, 0.49999163, 0.16668096, 0.041899282, 0.008262818]],
    FLOAT64: [
        [1.0, 0.5000000000000008, 0.16666666666666308, 0.041666666666552006, 0.008333333333535644,
         0.0013888888938647212, 0.00019841269445278385, 2.4801497585953488e-05,
         2.7557627588447753e-06, 2.7628842072654757e-07, 2.4989501686449937e-08],
    ],
}

# 2^r = 1 + r f(r), for |r| <= 1/2. Used by exp2.
EXP2: Fit = {
    FLOAT32: [[0.6931468, 0.24022247, 0.055509184, 0.009671225, 0.0013211997]],
    FLOAT64: [
        [0.6931471805599454, 0.2402265069591011, 0.05550410866481583, 0.009618129107600907,
         0.0013333558147585343, 0.00015403530449923029, 1.525273281314248e-05,
         1.321543832834456e-06, 1.0178460278899399e-07, 7.0733329107182185e-09,
         4.397452705627088e-10],
    ],
}

# e^r - 1 = r + r^2 f(r), for |r| <= ln(2) / 2. Used by expm1, sinh, cosh and `exp_of_sum`.
EXPM1: Fit = {
    FLOAT32: [[0.49999997, 0.16666548, 0.041667372, 0.008366795, 0.0013857252]],
    FLOAT64: [
        [0.5000000000000006, 0.16666666666666677, 0.04166666666658044, 0.008333333333363856,
         0.0013888888929845542, 0.00019841269733356242, 2.4801507432922587e-05,
         2.755741505310161e-06, 2.762520110589381e-07, 2.5048195907650608e-08],
    ],
}

# tanh(r) = r + r^3 f(r^2), for |r| <= ln(2) / 4. Used by tanh.
TANH: Fit = {
    FLOAT32: [[-0.33331272, 0.13110621]],
    FLOAT64: [
        [-0.3333333333333249, 0.1333333333278472, -0.05396825278327392, 0.021869370789710383,
         -0.008857310860185846, 0.003444859885956793],
    ],
}

# The same, for |r| <= 5/8. Used by a GPU's tanh, which takes the rest from the hardware's 2^x.
TANH_WIDE: Fit = {
    FLOAT32: [[-0.33332342, 0.13308173, -0.051947795, 0.015195204]],
}

# 2 arctanh(s) = 2s + s^3 f(s^2), for |s| <= 3 - 2 sqrt(2). Used by the logarithms: this is
# log(m) at s = (m - 1) / (m + 1), for m within a factor of sqrt(2) of 1.
LOG: Fit = {
    FLOAT32: [[0.66666776, 0.3997758, 0.29870927]],
    FLOAT64: [
        [0.6666666666666734, 0.3999999999941652, 0.28571428742072613, 0.22222198599158452,
         0.1818356321454393, 0.15314074299241154, 0.14795749910013334],
    ],
}

# 2 arctanh(s) = 2s + 2s^3 / 3 + s^5 f(s^2), for the same s. Used by power, whose logarithm needs
# more bits than float64 has.
LOG_TAIL: Fit = {
    FLOAT64: [
        [0.3999999999999998, 0.2857142857144384, 0.22222222217789595, 0.18181818844030953,
         0.15384558424650097, 0.1333626469263896, 0.11675776002726915, 0.11981798275681299],
    ],
}

# sin(r) = r + r^3 f(r^2), for |r| <= 1.58. Used by sin and cos. The interval passes pi / 2 a
# little, since the multiple of pi that is taken from x comes from a rounded quotient.
SIN: Fit = {
    FLOAT32: [[-0.1666666, 0.0083330665, -0.0001980944, 2.6051405e-06]],
    FLOAT64: [
        [-0.16666666666666666, 0.008333333333333203, -0.0001984126984121051, 2.7557319211151166e-06,
         -2.5052106860707535e-08, 1.6058938593931623e-10, -7.642952258473247e-13,
         2.720673958966763e-15],
    ],
}

# tan(r) = r + r^3 f(r^2), for |r| <= 0.795, which likewise passes pi / 4. Used by tan.
TAN: Fit = {
    FLOAT32: [[0.33333123, 0.13339694, 0.05333652, 0.024699036, 0.002685778, 0.009643777]],
    FLOAT64: [
        [0.33333333333333104, -0.020539244544153117, 0.00020097825416155756],
        [1.0, -0.46161773363265873, 0.023345266312702107, -0.00020846288705579595],
    ],
}

# arctan(t) = t + t^3 f(t^2), for |t| <= 1. Used by arctan and arctan2.
ARCTAN: Fit = {
    FLOAT32: [
        [-0.33333153, 0.19993767, -0.14211008, 0.10665823, -0.075518444, 0.04320771, -0.016365508,
         0.0029201182],
    ],
    FLOAT64: [
        [-0.3333333333333315, -0.7466385499707076, -0.5854144085312151, -0.19086178890926078,
         -0.023699881845203084, -0.0007486915578982235],
        [1.0, 2.839915649911589, 3.031621186986835, 1.5077847048531927, 0.3504155256440346,
         0.03308910213007669, 0.0008297428452201924],
    ],
}

# arcsin(t) = t + t^3 f(t^2), for |t| <= 1/2. Used by arcsin and arccos.
ARCSIN: Fit = {
    FLOAT32: [[0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306]],
    FLOAT64: [
        [0.16666666666665408, 0.07500000000337158, 0.04464285682819861, 0.030381959142691154,
         0.02237175790562819, 0.017359707043160685, 0.013885212144495918, 0.012169369273439312,
         0.00652727648728811, 0.019530219042534564, -0.01622737753523604, 0.031914448354294744],
    ],
}

# erf(x) = v - 4v^3 / 27 with v = x + x f(x^2), for |x| <= 4 (float32) or 6. Used by erf.
ERF: Fit = {
    FLOAT32: [
        [0.12837912, -0.16328147, 0.020436222, -0.0019264286, 0.00013822762, -7.5335242e-06,
         2.9888812e-07, -7.66797e-09, 9.3726506e-11],
    ],
    FLOAT64: [
        [0.1283791670955125, -0.1316655381552962, -0.015210084267930952, -0.0022510146677909263,
         -0.00014814051583025368, -9.590323970359169e-06, -3.621198473271746e-07,
         -1.1570686024079925e-08, -2.152192327153006e-10, -2.188567586097652e-12],
        [1.0, 0.24627714137001533, 0.03554823470311423, 0.0034989515591904337,
         0.0002488402402794865, 1.3133379765464247e-05, 5.123624451567153e-07,
         1.4304719522497555e-08, 2.633971540422958e-10, 2.2910036844370285e-12],
    ],
}
# fmt: on
