"""Lowers a trace to LLVM vector instructions, so that a handful of episodes live in CPU registers.

Left to find the vectors in a loop over arrays, LLVM would send every lane's state through memory at
every step, and give up on some loops without a word.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import binding, ir

from onlineco.compiler import vector_math
from onlineco.compiler.engine import GRID_ARGUMENTS
from onlineco.compiler.trace import Loop, Node, Statement, Trace, is_float, walk
from onlineco.compiler.vector_math import FUSE, full, retyped

INT, LONG, FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()
TYPES = {"bool": ir.IntType(1), "int32": INT, "int64": LONG, "float32": FLOAT, "float64": ir.DoubleType()}
_INT_OPERATIONS = {
    "+": "add", "-": "sub", "*": "mul", "&": "and_", "|": "or_", "^": "xor", "<<": "shl", ">>": "lshr",
    "//": "udiv",
}  # fmt: skip
_FLOAT_OPERATIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "fmod": "frem"}
_FEW_READS = 16  # of a table, in one step
_LONG_TRACE = 3000  # statements: from here on, two registers gain little and compile for long
_INT, _LONG, _FLAG = ir.IntType(32), ir.IntType(64), ir.IntType(1)
_BYTES = ir.IntType(8).as_pointer()
_STACK_BYTES = 2**18  # for all of a kernel's arrays; a thread may have little more


def processor_features() -> binding.FeatureMap:
    try:
        return binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot read them on every system, and then builds for the plainest
        return binding.FeatureMap()


def block_widths(trace: Trace, lanes: int) -> tuple[int, int]:
    """How many lanes to play at a time, and how many in the last block. No result depends on this.

    Two registers' worth share each coefficient that is loaded, and hide each other's latencies. With
    AVX2's few registers, a step with few coefficients gains more from fitting into them.
    float64 fills two registers as it is.
    """
    if len(trace.statements) > _LONG_TRACE or any(
        isinstance(x, Node) and x.size for x in walk(trace.statements)
    ):
        return 16, 16
    register = 16 if processor_features().get("avx512f") else 8
    steps = [statement.body for statement in trace.statements if isinstance(statement, Loop)]
    reads = (sum(isinstance(x, Node) and x.operation == "load" for x in step) for step in steps)
    if not trace.fast_math or lanes <= register or (register == 8 and max(reads, default=0) <= _FEW_READS):
        return register, register
    return 2 * register, register if 0 < lanes % (2 * register) <= register else 2 * register


class Lowering:
    """Emits the code for `width` lanes. `arguments` holds the kernel's pointers and int32 scalars."""

    def __init__(self, builder: ir.IRBuilder, arguments: dict[str, ir.Value], width: int) -> None:
        self.builder, self.arguments, self.width = builder, arguments, width
        self.values: dict[Node, ir.Value] = {}
        self.arrays = LaneArrays(builder, width)

    def emit(self, trace: Trace) -> None:
        b, arguments = self.builder, self.arguments
        lane = b.add(
            self.splat(arguments["first_lane"]), ir.Constant(self.lanes_of(INT), list(range(self.width)))
        )
        arguments["lane"] = lane
        self.inside = b.icmp_signed("<", lane, self.splat(arguments["lanes"]))
        self.outputs = len(trace.outputs)
        self.block(trace.statements)
        for k, output in enumerate(trace.outputs):
            self.write(INT(k), self.vector(output))
        self.arrays.release()
        if trace.faults:
            self.give_up_if_any(self.vector(trace.outputs[-1]))

    def give_up_if_any(self, codes: ir.Value) -> None:
        """After a fault no thread claims more blocks, since each might play a loop that never ends."""
        b, arguments = self.builder, self.arguments
        are_faulty = b.and_(self.inside, b.fcmp_ordered(">", codes, full(codes.type, 0)))
        flags = b.bitcast(are_faulty, ir.IntType(self.width))
        with b.if_then(b.icmp_unsigned("!=", flags, flags.type(0))):
            b.atomic_rmw("max", arguments["claimed"], INT(2**30), "monotonic")

    def write(self, plane: ir.Value, values: ir.Value) -> None:
        b, arguments = self.builder, self.arguments
        plane = b.add(b.mul(plane, arguments["groups"]), arguments["group"])
        row = b.mul(b.sext(plane, LONG), b.sext(arguments["lanes"], LONG))
        address = b.gep(arguments["out"], [b.add(row, b.sext(arguments["first_lane"], LONG))])
        address = b.bitcast(address, self.lanes_of(FLOAT).as_pointer())
        vector_math.call(
            b, f"masked.store.v{self.width}f32.p0", ir.VoidType(), values, address, INT(4), self.inside
        )

    def block(self, statements: list[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Loop):
                self.loop(statement)
            elif statement.operation == "note":
                plane, _, value = statement.operands
                self.write(self.builder.add(self.values[plane], INT(self.outputs)), self.vector(value))
            elif statement.operation in ("fill", "copy", "get", "put"):
                self.values[statement] = self.on_array(statement)
            else:
                self.values[statement] = self.node(statement)

    def loop(self, loop: Loop) -> None:
        b, triples = self.builder, list(zip(loop.carried, loop.initial, loop.updated))
        numbers, arrays = [x for x in triples if not x[0].size], [x for x in triples if x[0].size]
        self.values.update((carried, self.values[first]) for carried, first, _ in arrays)
        initial = [self.values[loop.start], *(self.vector(first) for _, first, _ in numbers)]
        entry = b.block
        head, body, done = (b.append_basic_block(name) for name in ("head", "body", "done"))
        b.branch(head)
        b.position_at_end(head)
        counter, *carried = phis = [b.phi(value.type) for value in initial]
        self.values.update(zip((loop.counter, *(x[0] for x in numbers)), phis))
        goes_on = b.icmp_signed("<", counter, self.values[loop.stop])
        if loop.may_stop:
            flags = b.bitcast(
                b.fcmp_ordered(">", carried[0], full(carried[0].type, 0)), ir.IntType(self.width)
            )
            goes_on = b.and_(goes_on, b.icmp_unsigned("!=", flags, flags.type(0)))
        b.cbranch(goes_on, body, done)
        b.position_at_end(body)
        self.block(loop.body)
        for array, _, new in arrays:
            if self.values[new] is not self.values[array]:
                self.arrays.copy(self.values[array], self.values[new], array.size)
        later = [b.add(counter, INT(1)), *(self.vector(new) for _, _, new in numbers)]
        for phi, first, following in zip(phis, initial, later):
            phi.add_incoming(first, entry)
            phi.add_incoming(following, b.block)
        b.branch(head)
        b.position_at_end(done)

    def on_array(self, node: Node) -> ir.Value:
        first, *rest = node.operands
        if node.operation == "get":
            return self.arrays.get(self.values[first], self.values[rest[0]], TYPES[node.kind])
        if node.operation == "put":
            self.arrays.put(self.values[first], self.values[rest[0]], self.vector(rest[1]))
            return self.values[first]
        memory = self.arrays.new(TYPES[node.kind], node.size)
        if node.operation == "copy":
            self.arrays.copy(memory, self.values[first], node.size)
        else:
            self.arrays.fill(memory, self.vector(first), node.size)
        return memory

    def node(self, node: Node) -> ir.Value:
        b, operation = self.builder, node.operation
        x = [self.vector(each) if node.varying else self.values[each] for each in node.operands]
        match operation:
            case "argument":
                return self.arguments[GRID_ARGUMENTS[int(node.detail[0])]]
            case "literal":
                return TYPES[node.kind](node.detail[0])
            case "load":
                return self.load(self.arguments[str(node.detail[0])], int(node.detail[1]), *x)
            case "where":
                return b.select(*x)
            case "convert":
                return self.convert(x[0], node.operands[0].kind, node.kind)
            case "exp" | "log" if node.varying:
                return getattr(vector_math, operation)(b, x[0])
            case "sqrt" if node.detail and node.kind == "float32":
                return vector_math.rough_sqrt(b, x[0])
            case "exp" | "log" | "sqrt" | "floor":
                return vector_math.standard(b, operation, x[0])
            case "multiply_high":
                wide = retyped(x[0].type, LONG)
                product = b.mul(b.zext(x[0], wide), b.zext(x[1], wide))
                return b.trunc(b.lshr(product, full(wide, 32)), x[0].type)
            case "<" | "<=" | ">" | ">=" | "==" | "!=" if is_float(node.operands[0].kind):
                return (b.fcmp_unordered if operation == "!=" else b.fcmp_ordered)(operation, *x)
            case "<" | "<=" | ">" | ">=" | "==" | "!=":
                return b.icmp_signed(operation, *x)
            case ">>" if node.kind == "int64":
                return b.ashr(*x)
            case _ if is_float(node.kind):
                return getattr(b, _FLOAT_OPERATIONS[operation])(
                    *x, flags=FUSE if node.kind == "float32" else ()
                )
            case _:
                return getattr(b, _INT_OPERATIONS[operation])(*x)

    def convert(self, x: ir.Value, source: str, target: str) -> ir.Value:
        b, result = self.builder, retyped(x.type, TYPES[target])
        if source == "bool":
            return b.select(x, full(result, 1), full(result, 0))
        if is_float(source) != is_float(target):
            return (b.sitofp if is_float(target) else b.fptosi)(x, result)
        widen, narrow = (b.fpext, b.fptrunc) if is_float(target) else (b.sext, b.trunc)
        return (widen if target.endswith("64") else narrow)(x, result)

    def load(self, pool: ir.Value, offset: int, position: ir.Value | None = None) -> ir.Value:
        b = self.builder
        if position is None or position.type == INT:
            return b.load(b.gep(b.gep(pool, [position or INT(0)]), [INT(offset)]))
        return gather(b, b.gep(pool, [INT(offset)]), position)

    def vector(self, node: Node) -> ir.Value:
        return self.values[node] if node.varying else self.splat(self.values[node])

    def splat(self, scalar: ir.Value) -> ir.Value:
        empty = self.lanes_of(scalar.type)(ir.Undefined)
        return self.builder.shuffle_vector(
            self.builder.insert_element(empty, scalar, INT(0)), empty, full(self.lanes_of(INT), 0)
        )

    def lanes_of(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.width)


@contextmanager
def counting(b: ir.IRBuilder, start: ir.Value, stop: ir.Value) -> Iterator[ir.Value]:
    """What is emitted within runs for each number in that range."""
    entry, (head, body, done) = b.block, (b.append_basic_block(name) for name in ("head", "body", "done"))
    b.branch(head)
    b.position_at_end(head)
    counter = b.phi(_INT)
    counter.add_incoming(start, entry)
    b.cbranch(b.icmp_signed("<", counter, stop), body, done)
    b.position_at_end(body)
    yield counter
    counter.add_incoming(b.add(counter, _INT(1)), b.block)
    b.branch(head)
    b.position_at_end(done)


def gather(b: ir.IRBuilder, base: ir.Value, positions: ir.Value) -> ir.Value:
    """A load for each lane. LLVM chooses between one instruction and many, as suits the processor."""
    result = ir.VectorType(base.type.pointee, positions.type.count)
    return _for_every_lane(b, "gather", result, base, positions, [], [result(ir.Undefined)])


def scatter(b: ir.IRBuilder, base: ir.Value, positions: ir.Value, values: ir.Value) -> None:
    _for_every_lane(b, "scatter", ir.VoidType(), base, positions, [values], [])


def _for_every_lane(
    b: ir.IRBuilder,
    name: str,
    result: ir.Type,
    base: ir.Value,
    positions: ir.Value,
    before: list[ir.Value],
    after: list[ir.Value],
) -> ir.Value:
    count, addresses = positions.type.count, b.gep(base, [_INT(0)])
    # llvmlite has no vector form.
    addresses.indices, addresses.type = [positions], ir.VectorType(base.type, count)
    name = f"masked.{name}.v{count}{base.type.pointee.intrinsic_name}.v{count}p0"
    every = full(ir.VectorType(_FLAG, count), 1)
    return vector_math.call(b, name, result, *before, addresses, _INT(4), every, *after)


class LaneArrays:
    """An index is a scalar if all the lanes share it. Flags are kept as whole numbers."""

    def __init__(self, builder: ir.IRBuilder, width: int) -> None:
        self.builder, self.width, self.first_block = builder, width, builder.block
        self.on_stack = 0
        self.on_heap: list[ir.Value] = []

    def new(self, element: ir.Type, size: int) -> ir.Value:
        """Its memory is taken once, even if the array is made within a loop."""
        b, row = self.builder, ir.VectorType(_INT if element == _FLAG else element, self.width)
        row_bytes = self.width * (8 if element in (_LONG, ir.DoubleType()) else 4)
        if self.on_stack + size * row_bytes <= _STACK_BYTES:
            self.on_stack += size * row_bytes
            with b.goto_entry_block():
                b.position_at_start(b.block)
                return b.alloca(row, _INT(size))
        with b.goto_block(self.first_block):
            memory = self._from_c("malloc", _BYTES, _LONG((size + 1) * row_bytes))
            self.on_heap.append(memory)
            to_whole_row = b.and_(b.neg(b.ptrtoint(memory, _LONG)), _LONG(row_bytes - 1))
            return b.bitcast(b.gep(memory, [to_whole_row]), row.as_pointer())

    def release(self) -> None:
        for memory in self.on_heap:
            self._from_c("free", ir.VoidType(), memory)

    def _from_c(self, name: str, result: ir.Type, argument: ir.Value) -> ir.Value:
        module, kind = self.builder.module, ir.FunctionType(result, [argument.type])
        return self.builder.call(module.globals.get(name) or ir.Function(module, kind, name), [argument])

    def fill(self, memory: ir.Value, values: ir.Value, size: int) -> None:
        with counting(self.builder, _INT(0), _INT(size)) as index:
            self.put(memory, index, values)

    def copy(self, memory: ir.Value, source: ir.Value, size: int) -> None:
        b = self.builder
        with counting(b, _INT(0), _INT(size)) as index:
            b.store(b.load(b.gep(source, [index])), b.gep(memory, [index]))

    def get(self, memory: ir.Value, index: ir.Value, element: ir.Type) -> ir.Value:
        b = self.builder
        found = (
            b.load(b.gep(memory, [index])) if index.type == _INT else gather(b, *self._places(memory, index))
        )
        return b.icmp_signed("!=", found, full(found.type, 0)) if element == _FLAG else found

    def put(self, memory: ir.Value, index: ir.Value, values: ir.Value) -> None:
        b = self.builder
        values = b.zext(values, memory.type.pointee) if values.type.element == _FLAG else values
        if index.type == _INT:
            b.store(values, b.gep(memory, [index]))
        else:
            scatter(b, *self._places(memory, index), values)

    def _places(self, memory: ir.Value, index: ir.Value) -> tuple[ir.Value, ir.Value]:
        b, lanes = self.builder, index.type(list(range(self.width)))
        base = b.bitcast(memory, memory.type.pointee.element.as_pointer())
        return base, b.add(b.mul(index, full(index.type, self.width)), lanes)
