"""exp and log in LLVM vector instructions. LLVM's own would call the C library once per lane.

float32 is as quick as a policy allows, and clamps. float64 is good to the last place or two, and gives
infinities and NaN where NumPy does.
"""

import math

from llvmlite import ir

FUSE = ("contract",)  # allows fused multiply-adds, and no other liberty

# ln 2 in two parts, the first short enough that a whole multiple of it is exact.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10


def full(kind: ir.Type, value: float) -> ir.Constant:
    return kind([kind.element(value)] * kind.count) if isinstance(kind, ir.VectorType) else kind(value)


def retyped(kind: ir.Type, element: ir.Type) -> ir.Type:
    return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element


def call(b: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    name, signature = f"llvm.{name}", ir.FunctionType(result, [operand.type for operand in operands])
    return b.call(b.module.globals.get(name) or ir.Function(b.module, signature, name), operands)


def standard(b: ir.IRBuilder, name: str, x: ir.Value) -> ir.Value:
    is_vector = isinstance(x.type, ir.VectorType)
    suffix = f"v{x.type.count}{x.type.element.intrinsic_name}" if is_vector else x.type.intrinsic_name
    return call(b, f"{name}.{suffix}", x.type, x)


def rough_sqrt(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """As x · (1 / √x), for which LLVM refines the processor's estimate where that is quicker."""
    root, liberties = standard(b, "sqrt", x), ("afn", "arcp", "ninf", "contract")
    root.fastmath.update(liberties)
    return b.fmul(x, b.fdiv(full(x.type, 1), root, flags=liberties), flags=FUSE)


def exp(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """2^k · e^r with |r| ≤ ln 2 / 2."""
    v = _Vectors(b, x.type)
    limit = 87 if v.is_single else 750
    y = v.where(">", x, -limit, x, v.real(-limit))
    y = v.where("<", y, limit, y, v.real(limit))
    # Adding this rounds to a whole number, and leaves that in the low bits.
    rounder = v.real(1.5 * 2**v.mantissa)
    shifted = v.multiply_add(y, v.real(1 / math.log(2)), rounder)
    for part in v.ln2:
        y = v.multiply_add(b.fsub(shifted, rounder), v.real(-part), y)
    series = v.polynomial(y, [1 / math.factorial(power) for power in range(7 if v.is_single else 14)])
    if v.is_single:
        return b.bitcast(b.add(v.bits(series), b.shl(v.bits(shifted), v.whole(23))), x.type)
    k = b.sub(v.bits(shifted), v.bits(rounder))
    half = b.ashr(k, v.whole(1))  # two factors can overflow and underflow, where one exponent would wrap
    for power in (half, b.sub(k, half)):
        series = b.fmul(series, b.bitcast(b.shl(b.add(power, v.whole(1023)), v.whole(52)), x.type))
    return b.select(b.fcmp_ordered("==", x, x), series, x)


def log(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """k·ln 2 + 2·artanh((m − 1)/(m + 1)), where x = 2^k · m and √½ ≤ m < √2."""
    v = _Vectors(b, x.type)
    bits = v.bits(x if v.is_single else v.where("<", x, 1e-300, b.fmul(x, v.real(2.0**100)), x))
    k = b.ashr(b.sub(bits, v.bits(v.real(math.sqrt(0.5)))), v.whole(v.mantissa))
    m = b.bitcast(b.sub(bits, b.shl(k, v.whole(v.mantissa))), x.type)
    z = b.fdiv(b.fsub(m, v.real(1)), b.fadd(m, v.real(1)))
    total = b.fmul(z, v.polynomial(b.fmul(z, z), [2 / (2 * j + 1) for j in range(4 if v.is_single else 11)]))
    k = b.sitofp(b.trunc(k, retyped(x.type, ir.IntType(32))), x.type)
    if v.is_single:
        return v.multiply_add(k, v.real(math.log(2)), total)
    k = v.where("<", x, 1e-300, b.fsub(k, v.real(100)), k)
    for part in reversed(v.ln2):
        total = v.multiply_add(k, v.real(part), total)
    total = v.where("<", x, math.inf, total, x)
    return v.where(">", x, 0, total, v.where("==", x, 0, v.real(-math.inf), v.real(math.nan)))


class _Vectors:
    def __init__(self, builder: ir.IRBuilder, kind: ir.VectorType) -> None:
        self.builder, self.kind, self.is_single = builder, kind, kind.element == ir.FloatType()
        self.integers = retyped(kind, ir.IntType(32 if self.is_single else 64))
        self.mantissa = 23 if self.is_single else 52
        self.ln2 = (math.log(2),) if self.is_single else (_LN2_HIGH, _LN2_LOW)

    def real(self, value: float) -> ir.Constant:
        return full(self.kind, value)

    def whole(self, value: int) -> ir.Constant:
        return full(self.integers, value)

    def bits(self, x: ir.Value) -> ir.Value:
        return self.builder.bitcast(x, self.integers)

    def where(self, comparison: str, x: ir.Value, bound: float, yes: ir.Value, no: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered(comparison, x, self.real(bound)), yes, no)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.builder.fadd(self.builder.fmul(a, b, flags=FUSE), c, flags=FUSE)

    def polynomial(self, x: ir.Value, coefficients: list[float]) -> ir.Value:
        total = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.multiply_add(total, x, self.real(coefficient))
        return total
