"""A trace as CUDA C, in which a thread plays one episode at a time."""

from collections.abc import Iterator

from onlineco.compiler.engine import GRID_ARGUMENTS
from onlineco.compiler.trace import COMPARISONS, Loop, Node, Statement, Trace, homes, is_float, walk

FUNCTION = "play"
BLOCK = 64  # threads. Small blocks spread a batch of the paper's size over the whole chip.
# The driver sets a thread's own arrays aside for every thread that the chip can hold: 280 MB on an H100.
MOST_LOCAL_BYTES = 1024

_TYPES = {"bool": "bool", "int32": "int", "int64": "long long", "float32": "float", "float64": "double"}
_BYTES = {"bool": 1, "int32": 4, "int64": 8, "float32": 4, "float64": 8}
_NEVER_FUSED = {"+": "__dadd_rn", "-": "__dsub_rn", "*": "__dmul_rn", "/": "__ddiv_rn"}

_KERNEL = """\
extern "C" __global__ void __launch_bounds__({block}) {function}(
    const long long* __restrict__ ints, const float* __restrict__ singles, const double* __restrict__ doubles,
    const float* __restrict__ table, float* __restrict__ out, char* __restrict__ scratch,
    int iteration, int lanes, long long episodes, long long threads) {{
const long long thread = (long long) blockIdx.x * {block} + threadIdx.x;
if (thread >= threads) return;
{arrays}
#pragma unroll 1
for (long long place = thread; place < episodes; place += threads) {{
const int group = (int) place / lanes, lane = (int) place % lanes;
{episode}
}}
}}
"""


class CudaText:
    """Besides its `text`, it says how many `scratch_bytes` each thread needs for its larger arrays.

    Those are interleaved, so that neighbouring threads read neighbouring addresses.
    """

    def __init__(self, trace: Trace) -> None:
        self._outputs, self._homes = len(trace.outputs), homes(trace.statements)
        self._in_scratch: set[Node] = set()
        self.scratch_bytes = 0
        arrays = "\n".join(self._declarations(trace))
        results = [f"out[episodes * {plane} + place] = v{x.id};" for plane, x in enumerate(trace.outputs)]
        episode = "\n".join([*self._block(trace.statements), *results])
        self.text = _KERNEL.format(block=BLOCK, function=FUNCTION, arrays=arrays, episode=episode)

    def _declarations(self, trace: Trace) -> Iterator[str]:
        nodes = (x for x in walk(trace.statements) if isinstance(x, Node))
        local_bytes = 0
        for array in sorted((x for x in nodes if x.operation in ("fill", "copy")), key=_bytes_of):
            kind = _TYPES[array.kind]
            local_bytes += _bytes_of(array)
            if local_bytes <= MOST_LOCAL_BYTES:
                yield f"{kind} v{array.id}[{array.size}];"
            else:
                start = f"scratch + threads * {self.scratch_bytes}"
                yield f"{kind}* const v{array.id} = ({kind}*) ({start}) + thread;"
                self._in_scratch.add(array)
                self.scratch_bytes += _bytes_of(array)

    def _block(self, statements: list[Statement]) -> Iterator[str]:
        for statement in statements:
            if isinstance(statement, Loop):
                yield from self._loop(statement)
            else:
                yield self._statement(statement)

    def _loop(self, loop: Loop) -> Iterator[str]:
        triples, counter = list(zip(loop.carried, loop.initial, loop.updated)), f"v{loop.counter.id}"
        numbers = [triple for triple in triples if not triple[0].size]
        yield from (f"{_TYPES[x.kind]} v{x.id} = v{first.id};" for x, first, _ in numbers)
        has_work = f" && v{loop.carried[0].id} > 0" if loop.may_stop else ""
        yield "#pragma unroll 1"
        yield f"for (int {counter} = v{loop.start.id}; {counter} < v{loop.stop.id}{has_work}; {counter}++) {{"
        yield from self._block(loop.body)
        for array, _, new in triples:
            if array.size and self._home(array) is not self._home(new):
                yield self._filled(array, self._entry(new, "i"))
        # All are read before any is written, since one's new value may be another's old one.
        yield from (f"const {_TYPES[x.kind]} next{x.id} = v{new.id};" for x, _, new in numbers)
        yield from (f"v{x.id} = next{x.id};" for x, _, _ in numbers)
        yield "}"

    def _statement(self, node: Node) -> str:
        x = [f"v{operand.id}" for operand in node.operands]
        match node.operation:
            case "fill":
                return self._filled(node, x[0])
            case "copy":
                return self._filled(node, self._entry(node.operands[0], "i"))
            case "put":
                return f"{self._entry(node, x[1])} = {x[2]};"
            case "note":
                return f"out[episodes * ({x[0]} + {self._outputs}) + place] = {x[2]};"
            case "get":
                return f"const {_TYPES[node.kind]} v{node.id} = {self._entry(node.operands[0], x[1])};"
        return f"const {_TYPES[node.kind]} v{node.id} = {_expression(node, x)};"

    def _home(self, array: Node) -> Node:
        return self._homes.get(array, array)

    def _entry(self, array: Node, index: str) -> str:
        home = self._home(array)
        return f"v{home.id}[{index} * threads]" if home in self._in_scratch else f"v{home.id}[{index}]"

    def _filled(self, array: Node, value: str) -> str:
        each = f"for (int i = 0; i < {array.size}; i++) {self._entry(array, 'i')} = {value};"
        return f"#pragma unroll 1\n{each}"


def _bytes_of(array: Node) -> int:
    """In whole 64-bit words, so that the next array is aligned."""
    return -(-array.size * _BYTES[array.kind] // 8) * 8


def _expression(node: Node, x: list[str]) -> str:
    kind, operation = _TYPES[node.kind], node.operation
    match operation:
        case "argument":
            return GRID_ARGUMENTS[int(node.detail[0])]
        case "literal" if is_float(node.kind):
            return str(node.detail[0])
        case "literal":
            return f"({kind}) {int(node.detail[0]) % 2**64}ULL"
        case "load":
            return f"{node.detail[0]}[{' + '.join([*x, str(node.detail[1])])}]"
        case "convert":
            return f"({kind}) {x[0]}"
        case "where":
            return f"{x[0]} ? {x[1]} : {x[2]}"
        case "sqrt" if node.detail and node.kind == "float32":
            return f"{x[0]} * rsqrtf({x[0]})"
        case "exp" | "log" | "sqrt" | "floor" | "fmod":
            return f"{operation}{'f' if node.kind == 'float32' else ''}({', '.join(x)})"
        case "multiply_high":
            return f"(int) __umulhi({x[0]}, {x[1]})"
        case _ if node.kind == "float64":
            return f"{_NEVER_FUSED[operation]}({x[0]}, {x[1]})"
        case _ if operation in COMPARISONS or node.kind in ("bool", "float32"):
            return f"{x[0]} {operation} {x[1]}"
        case ">>" if node.kind == "int64":  # it keeps the sign, but a random word has none
            return f"{x[0]} >> {x[1]}"
    # Whole numbers wrap around, which C allows only to unsigned ones.
    return f"({kind}) ((unsigned {kind}) {x[0]} {operation.replace('//', '/')} (unsigned {kind}) {x[1]})"
