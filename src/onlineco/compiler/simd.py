"""Lowers a trace to LLVM vector instructions, so that a handful of episodes live in CPU registers.

Left to find the vectors in a loop over arrays, LLVM would send every lane's state through memory at
every step, and give up on some loops without a word.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

from onlineco.compiler.trace import Loop, Node, Trace

INT, LONG, FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()
_TYPES = {"bool": ir.IntType(1), "int": INT, "float": FLOAT}
_INT_OPERATIONS = {
    "+": "add", "-": "sub", "*": "mul", "&": "and_", "|": "or_", "^": "xor", "<<": "shl", ">>": "lshr",
}  # fmt: skip
_FLOAT_OPERATIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_FUSE = ("contract",)  # allows fused multiply-adds, and no other liberty
_FEW_READS = 16  # of a table, in one step
_LONG_TRACE = 3000  # statements: from here on, two registers gain little and compile for long


def block_widths(trace: Trace, lanes: int) -> tuple[int, int]:
    """How many lanes to play at a time, and how many in the last block. No result depends on this.

    Two registers' worth share each coefficient that is loaded, and hide each other's latencies. With
    AVX2's few registers, a step with few coefficients gains more from fitting into them.
    """
    if len(trace.statements) > _LONG_TRACE:
        return 16, 16
    register = 16 if binding.get_host_cpu_features().get("avx512f") else 8
    steps = [statement.body for statement in trace.statements if isinstance(statement, Loop)]
    reads = (sum(isinstance(x, Node) and x.operation in ("table", "tables") for x in step) for step in steps)
    if lanes <= register or (register == 8 and max(reads, default=0) <= _FEW_READS):
        return register, register
    return 2 * register, register if 0 < lanes % (2 * register) <= register else 2 * register


@contextmanager
def in_written_order() -> Iterator[None]:
    """LLVM's scheduler would finish one register's half of a step first, and spill all that it loaded."""
    binding.set_option("onlineco", "-enable-misched=false")
    try:
        yield
    finally:
        binding.set_option("onlineco", "-enable-misched=true")


class Lowering:
    """Emits the code for `width` lanes. `arguments` holds the kernel's pointers and int32 scalars."""

    def __init__(self, builder: ir.IRBuilder, arguments: dict[str, ir.Value], width: int) -> None:
        self.builder, self.arguments, self.width = builder, arguments, width
        self.values: dict[Node, ir.Value] = {}

    def emit(self, trace: Trace) -> None:
        b, arguments = self.builder, self.arguments
        lane = b.add(
            self.splat(arguments["first_lane"]), ir.Constant(self.lanes_of(INT), list(range(self.width)))
        )
        arguments["lane"] = lane
        self.block(trace.statements)
        inside = b.icmp_signed("<", lane, self.splat(arguments["lanes"]))
        for k, output in enumerate(trace.outputs):
            plane = b.add(b.mul(INT(k), arguments["groups"]), arguments["group"])
            row = b.mul(b.sext(plane, LONG), b.sext(arguments["lanes"], LONG))
            address = b.gep(arguments["out"], [b.add(row, b.sext(arguments["first_lane"], LONG))])
            address = b.bitcast(address, self.lanes_of(FLOAT).as_pointer())
            name = f"masked.store.v{self.width}f32.p0"
            self.call(name, ir.VoidType(), self.vector(output), address, INT(4), inside)

    def block(self, statements: list[Node | Loop]) -> None:
        for statement in statements:
            if isinstance(statement, Loop):
                self.loop(statement)
            else:
                self.values[statement] = self.node(statement)

    def loop(self, loop: Loop) -> None:
        b = self.builder
        initial = [self.values[loop.start], *map(self.vector, loop.initial)]
        entry = b.block
        head, body, done = (b.append_basic_block(name) for name in ("head", "body", "done"))
        b.branch(head)
        b.position_at_end(head)
        counter, alive, *_ = phis = [b.phi(value.type) for value in initial]
        self.values.update(zip((loop.counter, *loop.carried), phis))
        flags = b.bitcast(b.fcmp_ordered(">", alive, self.floats(0)), ir.IntType(self.width))
        any_alive = b.icmp_unsigned("!=", flags, flags.type(0))
        b.cbranch(b.and_(b.icmp_signed("<", counter, self.values[loop.stop]), any_alive), body, done)
        b.position_at_end(body)
        self.block(loop.body)
        for phi, first, later in zip(
            phis, initial, [b.add(counter, INT(1)), *map(self.vector, loop.updated)]
        ):
            phi.add_incoming(first, entry)
            phi.add_incoming(later, b.block)
        b.branch(head)
        b.position_at_end(done)

    def node(self, node: Node) -> ir.Value:
        b, operation = self.builder, node.operation
        if operation in ("iteration", "group", "lane"):
            return self.arguments[operation]
        if operation == "literal":
            return _TYPES[node.kind](node.detail[0])
        if operation == "constant":
            return b.load(b.gep(self.arguments[f"{node.kind}s"], [INT(node.detail[0])]))

        x = [self.vector(each) if node.varying else self.values[each] for each in node.operands]
        result = self.lanes_of(_TYPES[node.kind]) if node.varying else _TYPES[node.kind]
        kind = node.operands[0].kind
        match operation:
            case "table" | "tables":
                return self.read(self.arguments[operation], *x, *node.detail)
            case "where":
                return b.select(*x)
            case "convert" if kind == "bool":
                return b.select(x[0], _full(result, 1), _full(result, 0))
            case "convert":
                return b.sitofp(x[0], result)
            case "floor":
                return b.fptosi(self.math("floor", x[0]), result)
            case "exp" if node.varying:
                return self.exp(x[0])
            case "log" if node.varying:
                return self.log(x[0])
            case "exp" | "log" | "sqrt":
                return self.math(operation, x[0])
            case "multiply_high":
                wide = self.lanes_of(LONG) if node.varying else LONG
                return b.trunc(b.lshr(b.mul(b.zext(x[0], wide), b.zext(x[1], wide)), _full(wide, 32)), result)
            case "<" | "<=" | ">" | ">=" | "==" | "!=":
                return (b.fcmp_ordered if kind == "float" else b.icmp_signed)(operation, *x)
            case _ if kind == "float":
                return getattr(b, _FLOAT_OPERATIONS[operation])(*x, flags=_FUSE)
            case _:
                return getattr(b, _INT_OPERATIONS[operation])(*x)

    def read(self, table: Any, row: Any, last_row: Any, start: Any, width: int, column: int) -> ir.Value:
        b, zero = self.builder, _full(row.type, 0)
        row = b.select(b.icmp_signed("<", row, zero), zero, row)
        row = b.select(b.icmp_signed("<", row, last_row), row, last_row)
        position = b.add(start, b.mul(row, _full(row.type, width)))

        def load(position: ir.Value) -> ir.Value:
            return b.load(b.gep(b.gep(table, [position]), [INT(column)]))

        if row.type == INT:
            return load(position)
        gathered = self.lanes_of(FLOAT)(ir.Undefined)
        for lane in map(INT, range(self.width)):
            gathered = b.insert_element(gathered, load(b.extract_element(position, lane)), lane)
        return gathered

    def exp(self, x: ir.Value) -> ir.Value:
        """2^k · e^r with |r| ≤ ln 2 / 2. LLVM's own would call the C library once per lane."""
        b = self.builder
        x = b.select(b.fcmp_ordered(">", x, self.floats(-87)), x, self.floats(-87))
        x = b.select(b.fcmp_ordered("<", x, self.floats(87)), x, self.floats(87))
        # Adding 1.5·2²³ rounds to a whole number and leaves it in the low bits.
        shifted = self.multiply_add(x, self.floats(1 / math.log(2)), self.floats(1.5 * 2**23))
        r = self.multiply_add(b.fsub(shifted, self.floats(1.5 * 2**23)), self.floats(-math.log(2)), x)
        series = self.polynomial(r, [1 / math.factorial(power) for power in range(7)])
        exponent = b.shl(b.bitcast(shifted, self.lanes_of(INT)), self.ints(23))
        return b.bitcast(b.add(b.bitcast(series, self.lanes_of(INT)), exponent), self.lanes_of(FLOAT))

    def log(self, x: ir.Value) -> ir.Value:
        """k·ln 2 + 2·artanh((m − 1)/(m + 1)), where x = 2^k · m and √½ ≤ m < √2."""
        b = self.builder
        bits = b.bitcast(x, self.lanes_of(INT))
        k = b.ashr(b.sub(bits, self.ints(0x3F3504F3)), self.ints(23))  # the bits of √½
        m = b.bitcast(b.sub(bits, b.shl(k, self.ints(23))), self.lanes_of(FLOAT))
        z = b.fdiv(b.fsub(m, self.floats(1)), b.fadd(m, self.floats(1)))
        series = b.fmul(z, self.polynomial(b.fmul(z, z), [2, 2 / 3, 2 / 5, 2 / 7]))
        return self.multiply_add(b.sitofp(k, self.lanes_of(FLOAT)), self.floats(math.log(2)), series)

    def polynomial(self, x: ir.Value, coefficients: list[float]) -> ir.Value:
        total = self.floats(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.multiply_add(total, x, self.floats(coefficient))
        return total

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.builder.fadd(self.builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)

    def math(self, name: str, x: ir.Value) -> ir.Value:
        return self.call(f"{name}.f32" if x.type == FLOAT else f"{name}.v{self.width}f32", x.type, x)

    def call(self, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        module, name = self.builder.module, f"llvm.{name}"
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), operands)

    def vector(self, node: Node) -> ir.Value:
        return self.values[node] if node.varying else self.splat(self.values[node])

    def splat(self, scalar: ir.Value) -> ir.Value:
        empty = self.lanes_of(scalar.type)(ir.Undefined)
        return self.builder.shuffle_vector(
            self.builder.insert_element(empty, scalar, INT(0)), empty, self.ints(0)
        )

    def lanes_of(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.width)

    def floats(self, value: float) -> ir.Constant:
        return _full(self.lanes_of(FLOAT), value)

    def ints(self, value: int) -> ir.Constant:
        return _full(self.lanes_of(INT), value)


def _full(kind: ir.Type, value: float) -> ir.Constant:
    return kind([kind.element(value)] * kind.count) if isinstance(kind, ir.VectorType) else kind(value)
