"""`math.gcd`, `math.lcm`, `math.isqrt` and `pow` with a modulus, as loops on traced ints."""

import functools
import math
from collections.abc import Callable
from typing import Any

from eggtile.errors import InvalidType, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import apparent_type
from eggtile.frontends.numpy.control.written import as_if_written


@as_if_written
def _gcd(a: int, b: int) -> int:
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a


@as_if_written
def _lcm(a: int, b: int) -> int:
    return abs(int(a) // max(1, _gcd(a, b)) * int(b))


@as_if_written
def _isqrt(n: int) -> int:
    if (n := int(n)) < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))  # which may be one off
    root -= root * root > n
    return root + (n - root * root > 2 * root)


@as_if_written
def _power(base: int, exponent: int, modulus: int) -> int:
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    if exponent < 0:
        base, exponent = _inverse(base, abs(modulus)), -exponent
    power, base = 1 % modulus, base % modulus
    while exponent:
        if exponent & 1:
            power = power * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return power


@as_if_written
def _inverse(a: int, modulus: int) -> int:
    b, x, y = modulus, 1, 0
    while b:
        a, b, x, y = b, a % b, y, x - a // b * y
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return x


def _of_many(of_two: Callable[..., Any], neutral: int) -> Callable[..., Any]:
    return lambda first, *others: functools.reduce(of_two, others or [neutral], first)


def _on_ints(function: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not any(issubclass(type(x), Array) for x in args):
            return function(*args, **kwargs)
        if function is pow and (len(args) < 3 or args[2] is None):
            return pow(*args[:2])
        try:
            function(*(apparent_type(x)(1) for x in args))
        except TypeError as error:
            raise InvalidType(located(str(error))) from None
        return ours(*args)

    return call


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    math.gcd: _on_ints(math.gcd, _of_many(_gcd, 0)),
    math.lcm: _on_ints(math.lcm, _of_many(_lcm, 1)),
    math.isqrt: _on_ints(math.isqrt, _isqrt),
    pow: _on_ints(pow, _power),
}
