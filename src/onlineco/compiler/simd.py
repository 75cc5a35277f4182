"""Lowers a trace to LLVM vector instructions, so that a handful of episodes live in CPU registers.

Left to find the vectors in a loop over arrays, LLVM would send every lane's state through memory at
every step, and give up on some loops without a word.
"""

from collections.abc import Callable

from onlineco.compiler import vector_math
from onlineco.compiler.engine import GRID_ARGUMENTS
from onlineco.compiler.llvm_text import ELEMENTS, Value, Writer, constant
from onlineco.compiler.trace import COMPARISONS, POOLS, Loop, Node, Statement, Trace, is_float

FUNCTION = "kernel"
_TYPES = {"bool": "i1", "int32": "i32", "int64": "i64", "float32": "float", "float64": "double"}
_ON_WHOLES = {
    "+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "lshr",
    "//": "udiv", "<": "icmp slt", "<=": "icmp sle", ">": "icmp sgt", ">=": "icmp sge", "==": "icmp eq",
    "!=": "icmp ne",
}  # fmt: skip
_ON_REALS = {
    "+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "fmod": "frem", "<": "fcmp olt", "<=": "fcmp ole",
    ">": "fcmp ogt", ">=": "fcmp oge", "==": "fcmp oeq", "!=": "fcmp une",
}  # fmt: skip
_STACK_BYTES = 2**18  # for all of a kernel's arrays; a thread may have little more
_ALIGNED = constant(4, "i32")

# It claims a share of the blocks of lanes and plays them, until none is left. After a fault no thread claims
# more, since each might play a loop that never ends.
_KERNEL = """\
define void @{function}(
    i32 %iteration, i32 %groups, i32 %lanes, i32 %share, ptr noalias %ints, ptr noalias %singles,
    ptr noalias %doubles, ptr noalias %table, ptr noalias %out, ptr %claimed) {{
{stack}
    %last_lane = sub i32 %lanes, 1
    %last_block = sdiv i32 %last_lane, {width}
    %across = add i32 %last_block, 1
    %blocks = mul i32 %groups, %across
    br label %claim
claim:
    %first = atomicrmw add ptr %claimed, i32 %share monotonic
    %end = add i32 %first, %share
    br label %next
next:
    %block = phi i32 [%first, %claim], [%following, %played]
    %following = add i32 %block, 1
    %is_own = icmp slt i32 %block, %end
    br i1 %is_own, label %own, label %claim
own:
    %is_there = icmp slt i32 %block, %blocks
    br i1 %is_there, label %play, label %done
play:
    %group = sdiv i32 %block, %across
    %place = srem i32 %block, %across
    %first_lane = mul i32 %place, {width}
    %left = sub i32 %lanes, %first_lane
    %is_narrow = icmp sle i32 %left, {narrowest}
    br i1 %is_narrow, label %lanes{narrowest}, label %lanes{width}
{blocks}
faulty:
    atomicrmw max ptr %claimed, i32 1073741824 monotonic
    br label %played
played:
    br label %next
done:
    ret void
}}
{declarations}
"""


def kernel_text(trace: Trace, width: int, last_width: int) -> str:
    """It plays that many lanes at a time, and the last block of a group in `last_width` if it fits."""
    writer = Writer()
    lowerings = [Lowering(writer, trace, each) for each in dict.fromkeys((width, last_width))]
    return _KERNEL.format(
        function=FUNCTION,
        width=width,
        narrowest=last_width,
        stack="\n".join(line for each in lowerings for line in each.arrays.stack),
        blocks="\n".join(writer.lines),
        declarations="\n".join(writer.declarations.values()),
    )


class Lowering:
    """Writes the code that plays one block of `width` lanes."""

    def __init__(self, w: Writer, trace: Trace, width: int) -> None:
        self.writer, self.width, self.outputs = w, width, len(trace.outputs)
        self.values: dict[Node, Value] = {}
        w.begin(f"%lanes{width}")
        self.arrays = LaneArrays(w, width)
        self.lane = w.apply("add", w.splat(_given("first_lane"), width), self.arrays.lanes)
        self.inside = w.apply("icmp slt", self.lane, w.splat(_given("lanes"), width))
        self.block(trace.statements)
        for plane, output in enumerate(trace.outputs):
            self.write(constant(plane, "i32"), self.vector(output))
        self.arrays.release()
        has_faults = constant(False, "i1")
        if trace.faults:
            has_faults = w.any(
                w.apply("and", self.inside, w.apply("fcmp ogt", self.vector(trace.outputs[-1]), 0))
            )
        w.lines.append(f"br {has_faults}, label %faulty, label %played")

    def write(self, plane: Value, values: Value) -> None:
        w = self.writer
        row = w.apply("add", w.apply("mul", plane, _given("groups")), _given("group"))
        row, lanes, first = (w.cast("sext", x, "i64") for x in (row, _given("lanes"), _given("first_lane")))
        address = w.address("float", _given("out", "ptr"), w.apply("add", w.apply("mul", row, lanes), first))
        w.call(f"llvm.masked.store.{values.suffix}.p0", None, values, address, _ALIGNED, self.inside)

    def block(self, statements: list[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Loop):
                self.loop(statement)
            elif statement.operation == "note":
                plane, _, value = statement.operands
                self.write(self.writer.apply("add", self.values[plane], self.outputs), self.vector(value))
            elif statement.operation in ("fill", "copy", "get", "put"):
                self.values[statement] = self.on_array(statement)
            else:
                self.values[statement] = self.node(statement)

    def loop(self, loop: Loop) -> None:
        triples = list(zip(loop.carried, loop.initial, loop.updated))
        numbers, arrays = [x for x in triples if not x[0].size], [x for x in triples if x[0].size]
        self.values.update((carried, self.values[first]) for carried, first, _ in arrays)

        def body(*carried: Value) -> list[Value]:
            self.values.update(zip((loop.counter, *(x[0] for x in numbers)), carried))
            self.block(loop.body)
            for array, _, new in arrays:
                if self.values[new] != self.values[array]:
                    self.arrays.copy(self.values[array], self.values[new], array)
            return [self.vector(new) for _, _, new in numbers]

        initial = [self.vector(first) for _, first, _ in numbers]
        self.writer.repeat(self.values[loop.start], self.values[loop.stop], body, initial, loop.may_stop)

    def on_array(self, node: Node) -> Value:
        first, *rest = node.operands
        if node.operation == "get":
            return self.arrays.get(self.values[first], self.values[rest[0]], node)
        if node.operation == "put":
            self.arrays.put(self.values[first], self.values[rest[0]], self.vector(rest[1]))
            return self.values[first]
        memory = self.arrays.new(node)
        if node.operation == "copy":
            self.arrays.copy(memory, self.values[first], node)
        else:
            entries = self.vector(first)
            self.arrays.fill(memory, lambda index: entries, node.size)
        return memory

    def node(self, node: Node) -> Value:
        w, operation = self.writer, node.operation
        x = [self.vector(each) if node.varying else self.values[each] for each in node.operands]
        match operation:
            case "argument":
                name = GRID_ARGUMENTS[int(node.detail[0])]
                return self.lane if name == "lane" else _given(name)
            case "literal":
                return constant(int(node.detail[0]), _TYPES[node.kind])
            case "load":
                element, offset = _TYPES[POOLS[str(node.detail[0])]], constant(int(node.detail[1]), "i32")
                address = w.address(element, _given(str(node.detail[0]), "ptr"), offset)
                return _loaded(w, element, w.address(element, address, *x) if x else address)
            case "where":
                return w.select(*x)
            case "convert":
                return self.convert(x[0], node.operands[0].kind, node.kind)
            case "exp" | "log" if node.varying:
                return getattr(vector_math, operation)(w, x[0])
            case "sqrt" if node.detail and node.kind == "float32":
                return vector_math.rough_sqrt(w, x[0])
            case "exp" | "log" | "sqrt" | "floor":
                return w.call(f"llvm.{operation}.{x[0].suffix}", x[0], x[0])
            case "multiply_high":
                product = w.apply("mul", w.cast("zext", x[0], "i64"), w.cast("zext", x[1], "i64"))
                return w.cast("trunc", w.apply("lshr", product, 32), "i32")
            case ">>" if node.kind == "int64":
                return w.apply("ashr", *x)
            case _ if x[0].element == "float" and operation not in COMPARISONS:
                return w.apply(f"{_ON_REALS[operation]} {vector_math.FUSE}", *x)
        return w.apply((_ON_REALS if is_float(node.operands[0].kind) else _ON_WHOLES)[operation], *x)

    def convert(self, x: Value, source: str, target: str) -> Value:
        w, element = self.writer, _TYPES[target]
        if source == "bool":
            return w.select(x, constant(1, element, x.width), 0)
        if is_float(source) != is_float(target):
            return w.cast("sitofp" if is_float(target) else "fptosi", x, element)
        widen, narrow = ("fpext", "fptrunc") if is_float(target) else ("sext", "trunc")
        return w.cast(widen if target.endswith("64") else narrow, x, element)

    def vector(self, node: Node) -> Value:
        return self.values[node] if node.varying else self.writer.splat(self.values[node], self.width)


def _given(name: str, element: str = "i32") -> Value:
    """By the kernel's own text."""
    return Value(f"%{name}", element)


def _loaded(w: Writer, element: str, address: Value) -> Value:
    """For an address in each lane, LLVM takes one instruction or many, as suits the processor."""
    if not (width := address.width):
        return w.let(element, 0, f"load {element}, {address}")
    unused, every = Value("undef", element, width), constant(True, "i1", width)
    return w.call(f"llvm.masked.gather.{unused.suffix}.v{width}p0", unused, address, _ALIGNED, every, unused)


class LaneArrays:
    """An entry is a row, with a number for each lane. An index is a scalar if all the lanes share it."""

    def __init__(self, writer: Writer, width: int) -> None:
        self.writer, self.width, self.top = writer, width, len(writer.lines)
        self.lanes = Value(f"<{', '.join(f'i32 {k}' for k in range(width))}>", "i32", width)
        self.stack: list[str] = []  # lines for the start of the kernel
        self.on_stack, self.on_heap = 0, dict[Value, int]()  # bytes

    def new(self, array: Node) -> Value:
        """Its memory is taken once, even if the array is made within a loop."""
        memory, element = Value(self.writer.new_name(), "ptr"), _stored_as(array)
        size = array.size * self.width * ELEMENTS[element][1]
        if self.on_stack + size <= _STACK_BYTES:
            self.on_stack += size
            self.stack.append(f"{memory.name} = alloca <{self.width} x {element}>, i32 {array.size}")
        else:
            self.on_heap[memory] = size
        return memory

    def release(self) -> None:
        """Only now is it known what the block must take from the heap at its top."""
        w = self.writer
        for memory, size in self.on_heap.items():
            w.declarations["malloc"] = "declare ptr @malloc(i64)"
            w.lines.insert(self.top, f"{memory.name} = call ptr @malloc(i64 {size})")
            w.call("free", None, memory)

    def fill(self, memory: Value, entries: Callable[[Value], Value], size: int) -> None:
        def enter(index: Value) -> list[Value]:
            self.put(memory, index, entries(index))
            return []

        self.writer.repeat(constant(0, "i32"), constant(size, "i32"), enter)

    def copy(self, memory: Value, source: Value, array: Node) -> None:
        self.fill(memory, lambda index: self._row(source, index, _stored_as(array)), array.size)

    def get(self, memory: Value, index: Value, entry: Node) -> Value:
        found = self._row(memory, index, _stored_as(entry))
        return self.writer.apply("icmp ne", found, 0) if entry.kind == "bool" else found

    def put(self, memory: Value, index: Value, values: Value) -> None:
        w = self.writer
        values = w.cast("zext", values, "i32") if values.element == "i1" else values
        address, every = self._address(memory, index, values.element), constant(True, "i1", self.width)
        if index.width:
            w.call(
                f"llvm.masked.scatter.{values.suffix}.v{self.width}p0", None, values, address, _ALIGNED, every
            )
        else:
            w.lines.append(f"store {values}, {address}, align 16")

    def _row(self, memory: Value, index: Value, element: str) -> Value:
        w, address = self.writer, self._address(memory, index, element)
        if index.width:
            return _loaded(w, element, address)
        return w.let(element, self.width, f"load <{self.width} x {element}>, {address}, align 16")

    def _address(self, memory: Value, index: Value, element: str) -> Value:
        w = self.writer
        if not index.width:
            return w.address(f"<{self.width} x {element}>", memory, index)
        return w.address(element, memory, w.apply("add", w.apply("mul", index, self.width), self.lanes))


def _stored_as(node: Node) -> str:
    return "i32" if node.kind == "bool" else _TYPES[node.kind]
