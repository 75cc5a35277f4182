"""Functions of numbers from Python and `math`, in code that is compiled as a user's is."""

import math
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.language.intrinsics import doubt, is_negative, is_whole
from onlineco.language.values import as_pythons, is_numpys

_SPLITTER = 2.0**27 + 1
# In short parts, whose multiples are exact.
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21
_LARGEST_EXPONENT = 709.782712893384
_LAST_FACTORIAL = 171
_FACTORIALS = [math.gamma(k) for k in range(1, _LAST_FACTORIAL + 1)]


def floor(x: Any) -> Any:
    if not (is_whole(x) or abs(x) < 2.0**62):
        raise OverflowError("this number is not finite, or has no whole part of 62 bits")
    return ops.floor(x)


def ceiling(x: Any) -> Any:
    return -floor(-x)


def truncated(x: Any) -> Any:
    return floor(x) if is_whole(x) else ops.where(x < 0, -floor(abs(x)), floor(abs(x)))


def rounded(x: Any, ndigits: int | None = None) -> Any:
    return np.round(x, ndigits) if is_numpys(x) and ndigits is not None else as_pythons(_rounded(x, ndigits))


def _rounded(x: Any, ndigits: int | None) -> Any:
    """Half goes to the even neighbour, and what counts as half is the number's exact value."""
    if ndigits is None or (is_whole(x) and ndigits >= 0):
        return floor(x) if is_whole(x) else nearest(x, 0.0)
    scale = 10 ** abs(ndigits)
    doubt(abs(ndigits) > 15, "`round` compiles for up to 15 digits")
    if ndigits < 0:
        doubt(not abs(x) < 2.0**52, "this number is too large to round")
        steps = nearest(x / scale, x - x / scale * scale)
        return steps * (scale if is_whole(x) else 1.0 * scale)
    if not abs(x * scale) < 2.0**52:
        return x
    (a, b), (c, d) = _halves(x), _halves(1.0 * scale)
    return nearest(x * scale, ((a * c - x * scale) + a * d + b * c) + b * d) / scale


def _halves(x: Any) -> tuple[Any, Any]:
    """Of 26 bits each, so that their products are exact (Dekker, 1971)."""
    high = x * _SPLITTER - (x * _SPLITTER - x)
    return high, x - high


def nearest(x: Any, lost: Any) -> Any:
    below = floor(x)
    return below + (x - below > 0.5 or (x - below == 0.5 and (lost > 0 or (lost == 0 and below & 1 == 1))))


def quotient_and_rest(a: Any, b: Any) -> Any:
    return a // b, a % b


def power(base: Any, exponent: Any) -> Any:
    return base**exponent


def real_power(base: Any, exponent: Any) -> Any:
    return ops.real(base) ** exponent


def root(x: Any) -> Any:
    if x < 0:
        raise ValueError("the square root of a negative number")
    return ops.sqrt(x)


def exponential(x: Any) -> Any:
    if _LARGEST_EXPONENT < x < math.inf:
        raise OverflowError("this exponential is too large")
    return ops.exp(x)


def logarithm(x: Any, base: Any = None) -> Any:
    if x <= 0:
        raise ValueError("the logarithm of a number that is not positive")
    return ops.log(x) if base is None else float(ops.log(x)) / math.log(base)


def log_2(x: Any) -> Any:
    return _exact_at_powers(x, 2.0)


def log_10(x: Any) -> Any:
    return _exact_at_powers(x, 10.0)


def _exact_at_powers(x: Any, base: float) -> Any:
    found = logarithm(x, base)
    near = ops.floor(found + 0.5)
    return near if abs(near) < 64 and base**near == x else found


def log_of_1_plus(x: Any) -> Any:
    return 1.0 * x if 1.0 + x in (1, math.inf) else logarithm(1.0 + x) * (x / ((1.0 + x) - 1))


def exponential_less_1(x: Any) -> Any:
    """Kahan's way, in which the two rounding errors cancel."""
    power = exponential(x)
    return 1.0 * x if power == 1 else (power - 1) * x / ops.log(power) if abs(x) < 1 else power - 1


def tanh(x: Any) -> Any:
    fall = exponential_less_1(-2.0 * abs(x))
    return with_sign(fall / (fall + 2), x)


def sine(x: Any, quarters: int = 0) -> Any:
    doubt(not abs(x) < 1e6, "this angle is too large; take its remainder first")
    turns = ops.floor(x * (2 / math.pi) + 0.5)
    for part in _HALF_PI:
        x = x - turns * part
    even = odd = 0.0
    for k in range(8, -1, -1):
        even, odd = 1 / math.factorial(2 * k) - x * x * even, 1 / math.factorial(2 * k + 1) - x * x * odd
    found = even if (turns + quarters) & 1 else x * odd
    return -found if (turns + quarters) & 2 else found


def cosine(x: Any) -> Any:
    return sine(x, 1)


def tangent(x: Any) -> Any:
    return sine(x) / cosine(x)


def hyperbolic_sine(x: Any) -> Any:
    return (exponential_less_1(x) - exponential_less_1(-x)) / 2


def hyperbolic_cosine(x: Any) -> Any:
    return (exponential(x) + exponential(-x)) / 2


def arc_tangent(y: Any, x: Any = 1.0) -> Any:
    """The angle of the point (x, y). Halving it twice makes the series short."""
    small, large = min(abs(x), abs(y)), max(abs(x), abs(y))
    doubt(small == math.inf or x != x or y != y, "this point has no angle")
    x = x or with_sign(1e-300, x) * (y == 0)
    slope = small / large if large else 0.0
    for _ in range(2):
        slope = slope / (1 + ops.sqrt(1 + slope * slope))
    series = 0.0
    for power in range(23, 0, -2):
        series = 1 / power - slope * slope * series
    angle = math.pi / 2 - 4 * slope * series if abs(y) > abs(x) else 4 * slope * series
    return with_sign(math.pi - angle if x < 0 else angle, y)


def arc_sine(x: Any) -> Any:
    return arc_tangent(x, root((1 - x) * (1 + x)))


def arc_cosine(x: Any) -> Any:
    return arc_tangent(root((1 - x) * (1 + x)), x)


def in_degrees(x: Any) -> Any:
    return x * (180 / math.pi)


def in_radians(x: Any) -> Any:
    return x * (math.pi / 180)


def error_function(x: Any) -> Any:
    if abs(x) > 2:
        return with_sign(1 - _normal_tail(abs(x)), x)
    series = 1.0
    for odd in range(61, 1, -2):
        series = 1 + series * 2 * x * x / odd
    return 2 / math.sqrt(math.pi) * x * ops.exp(-x * x) * series


def error_complement(x: Any) -> Any:
    return _normal_tail(x) if x > 2 else 1 - error_function(x)


def _normal_tail(x: Any) -> Any:
    """Laplace's continued fraction for erfc."""
    fraction = x
    for k in range(50, 0, -1):
        fraction = x + k / 2 / fraction
    return ops.exp(-x * x) / fraction / math.sqrt(math.pi)


def log_gamma(x: Any) -> Any:
    """Stirling's series, 15 further on."""
    if x <= 0:
        raise ValueError("compiled code has the gamma function of positive numbers alone")
    if x <= _LAST_FACTORIAL and x % 1 == 0:
        return ops.log(_FACTORIALS[floor(x) - 1])
    far, shift = x + 15.0, sum(ops.log(x + k) for k in range(15))
    series = sum(
        1 / (divisor * far ** (2 * k + 1)) for k, divisor in enumerate((12, -360, 1260, -1680, 1188))
    )
    return (far - 0.5) * ops.log(far) - far + math.log(2 * math.pi) / 2 + series - shift


def gamma(x: Any) -> Any:
    return _FACTORIALS[floor(x) - 1] if 0 < x <= _LAST_FACTORIAL and x % 1 == 0 else exponential(log_gamma(x))


def hypot(*sides: Any) -> Any:
    found = ops.sqrt(sum(1.0 * side * side for side in sides))
    doubt(any(sides) and not 1e-150 < found < 1e150, "this length is too large or too small; change its unit")
    return found


def distance(one: Any, other: Any) -> Any:
    return hypot(*[1.0 * a - b for a, b in zip(one, other, strict=True)])


def size(x: Any) -> Any:
    return ops.real(abs(x))


def with_sign(x: Any, sign: Any) -> Any:
    return -size(x) if is_negative(sign) else size(x)


def rest_towards_zero(a: Any, b: Any) -> Any:
    if not size(a) < math.inf:
        raise ValueError("this number has no remainder")
    return with_sign(size(a) % size(b), a)


def is_nan(x: Any) -> Any:
    return x != x


def is_infinite(x: Any) -> Any:
    return size(x) == math.inf


def is_finite(x: Any) -> Any:
    return size(x) < math.inf


def is_integer(x: Any) -> Any:
    return x % 1 == 0


def is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    return a == b or abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol) < math.inf


def common_divisor(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
    return abs(a)


def common_multiple(a: Any, b: Any) -> Any:
    return abs(a // common_divisor(a, b) * b) if a and b else 0


def whole_root(x: Any) -> Any:
    found = floor(root(x))
    return found - (found * found > x)


def arrangements(count: Any, chosen: Any) -> Any:
    if min(count, chosen) < 0:
        raise ValueError("a count cannot be negative")
    return math.prod(range(count - chosen + 1, count + 1)) if chosen <= count else 0


def factorial(count: Any) -> Any:
    if not 0 <= count <= 20:
        raise ValueError("a factorial of 64 bits is of a number from 0 to 20")
    return math.prod(range(1, count + 1))


def combinations(count: Any, chosen: Any) -> Any:
    if min(count, chosen) < 0:
        raise ValueError("a count cannot be negative")
    found = int(chosen <= count)
    for k in range(min(chosen, count - chosen)):
        found = found * (count - k) // (k + 1)
    return found


def bit_count(x: Any) -> Any:
    x = abs(x)
    for shift, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        x = (x & mask) + (x >> shift & mask)
    for shift in (8, 16, 32):
        x = x + (x >> shift)
    return x & 0x7F


def bit_length(x: Any) -> Any:
    x = abs(x)
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | x >> shift
    return bit_count(x)
