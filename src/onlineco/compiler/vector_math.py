"""exp and log in LLVM vector instructions. LLVM's own would call the C library once per lane.

float32 is as quick as a policy allows, and clamps. float64 is good to the last place or two, and gives
infinities and NaN where NumPy does.
"""

import math

from onlineco.compiler.llvm_text import Value, Writer, constant

FUSE = "contract"  # allows fused multiply-adds, and no other liberty

# ln 2 in two parts, the first short enough that a whole multiple of it is exact.
_LN2_PARTS = math.floor(math.log(2) * 2**32) / 2**32, 1.9082149292705877e-10


def rough_sqrt(w: Writer, x: Value) -> Value:
    """As x · (1 / √x), for which LLVM refines the processor's estimate where that is quicker."""
    liberties = f"afn arcp ninf {FUSE}"
    root = w.call(f"llvm.sqrt.{x.suffix}", x, x, flags=liberties)
    return w.apply(f"fmul {FUSE}", x, w.apply(f"fdiv {liberties}", _full(x, 1), root))


def exp(w: Writer, x: Value) -> Value:
    """2^k · e^r with |r| ≤ ln 2 / 2."""
    is_single = x.element == "float"
    whole, mantissa, limit, terms = ("i32", 23, 87, 7) if is_single else ("i64", 52, 750, 14)
    y = w.select(w.apply("fcmp ogt", x, -limit), x, -limit)
    y = w.select(w.apply("fcmp olt", y, limit), y, limit)
    # Adding this rounds to a whole number, and leaves that in the low bits.
    rounder = _full(x, 1.5 * 2**mantissa)
    shifted = _multiply_add(w, y, 1 / math.log(2), rounder)
    for part in (math.log(2),) if is_single else _LN2_PARTS:
        y = _multiply_add(w, w.apply("fsub", shifted, rounder), -part, y)
    series = _polynomial(w, y, [1 / math.factorial(power) for power in range(terms)])
    k = w.cast("bitcast", shifted, whole)
    if is_single:
        bits = w.apply("add", w.cast("bitcast", series, whole), w.apply("shl", k, mantissa))
        return w.cast("bitcast", bits, x.element)
    k = w.apply("sub", k, w.cast("bitcast", rounder, whole))
    half = w.apply("ashr", k, 1)  # two factors can overflow and underflow, where one exponent would wrap
    for power in (half, w.apply("sub", k, half)):
        bits = w.apply("shl", w.apply("add", power, 1023), mantissa)
        series = w.apply("fmul", series, w.cast("bitcast", bits, x.element))
    return w.select(w.apply("fcmp oeq", x, x), series, x)


def log(w: Writer, x: Value) -> Value:
    """k·ln 2 + 2·artanh((m − 1)/(m + 1)), where x = 2^k · m and √½ ≤ m < √2."""
    is_single = x.element == "float"
    whole, mantissa, terms = ("i32", 23, 4) if is_single else ("i64", 52, 11)
    is_tiny = w.apply("fcmp olt", x, 1e-300)
    bits = w.cast("bitcast", x if is_single else w.select(is_tiny, w.apply("fmul", x, 2.0**100), x), whole)
    k = w.apply("ashr", w.apply("sub", bits, w.cast("bitcast", _full(x, math.sqrt(0.5)), whole)), mantissa)
    m = w.cast("bitcast", w.apply("sub", bits, w.apply("shl", k, mantissa)), x.element)
    z = w.apply("fdiv", w.apply("fsub", m, 1), w.apply("fadd", m, 1))
    series = _polynomial(w, w.apply("fmul", z, z), [2 / (2 * j + 1) for j in range(terms)])
    total = w.apply("fmul", z, series)
    if is_single:
        return _multiply_add(w, w.cast("sitofp", k, x.element), math.log(2), total)
    k = w.cast("sitofp", w.cast("trunc", k, "i32"), x.element)
    k = w.select(is_tiny, w.apply("fsub", k, 100), k)
    for part in reversed(_LN2_PARTS):
        total = _multiply_add(w, k, part, total)
    total = w.select(w.apply("fcmp olt", x, math.inf), total, x)
    otherwise = w.select(w.apply("fcmp oeq", x, 0), _full(x, -math.inf), math.nan)
    return w.select(w.apply("fcmp ogt", x, 0), total, otherwise)


def _full(like: Value, number: float) -> Value:
    return constant(number, like.element, like.width)


def _multiply_add(w: Writer, a: Value, b: Value | float, c: Value | float) -> Value:
    return w.apply(f"fadd {FUSE}", w.apply(f"fmul {FUSE}", a, b), c)


def _polynomial(w: Writer, x: Value, coefficients: list[float]) -> Value:
    total = _full(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _multiply_add(w, total, x, coefficient)
    return total
