"""An array for each lane of a block. Entry i of all the lanes is one vector."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from onlineco.compiler import vector_math
from onlineco.compiler.vector_math import full

_INT, _LONG, _FLAG = ir.IntType(32), ir.IntType(64), ir.IntType(1)
_BYTES = ir.IntType(8).as_pointer()
_STACK_BYTES = 2**18  # for all of a kernel's arrays; a thread may have little more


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
