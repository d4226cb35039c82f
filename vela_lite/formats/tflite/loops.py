"""Between scans and WHILE loops, which count their rounds and index their sequences themselves."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vela_lite import limits
from vela_lite.errors import RefusedError
from vela_lite.ir import Graph, Node, Origin, Tensor
from vela_lite.numerics import Activation, Array
from vela_lite.ops.addition import Addition, Subtraction
from vela_lite.ops.builder import like
from vela_lite.ops.checks import objections
from vela_lite.ops.gathering import GatherAlong
from vela_lite.ops.joining import Concatenation, DynamicUpdateSlice, Pack
from vela_lite.ops.logic import Less
from vela_lite.ops.operator import ABSENT, Operator, constant, parameter, quantisation_of, require, values_of
from vela_lite.ops.reshaping import Reshape
from vela_lite.ops.scan import Scan
from vela_lite.ops.slicing import BroadcastTo, Slice
from vela_lite.passes.lowering import lower
from vela_lite.passes.rewriting import with_nodes
from vela_lite.reference.batches import run_stacked


class EndlessLoopError(RefusedError):
    """Unrolling would only take long to meet another limit."""


class WhileLoop(NamedTuple):
    """Both graphs take the values that the loop carries, which start as `inputs`."""

    inputs: Sequence[Tensor]
    condition: Graph[Operator]
    body: Graph[Operator]


def as_while(node: Node[Scan]) -> tuple[list[Node[Operator]], WhileLoop, list[Tensor]]:
    """The nodes that must run first, the loop, and its outputs.

    The loop carries the index of its items, the scan's inputs, and the results as far as they are filled.
    """
    scan, origin = node.op, node.origin
    results = node.outputs[scan.carried :]
    blanks: list[Node[Operator]] = [
        Node(BroadcastTo(), (_zero(result), parameter(result.shape)), (replace(result),), origin)
        for result in results
    ]
    first = constant(origin.name, np.int32(scan.steps - 1 if scan.reverse else 0))  # it names the loop
    inputs = [first, *node.inputs, *(blank.output for blank in blanks)]

    tested = tuple(like(tensor, tensor.shape) for tensor in inputs)
    bounds = (parameter(-1), tested[0]) if scan.reverse else (tested[0], parameter(scan.steps))
    test = Less().apply(*bounds, name=f"{origin.name}/proceed", dtype=np.bool_)

    # What the loop merely passes on gets a name of its own, so that --outputs still finds the original.
    passed = inputs[: len(inputs) - len(results)]
    outputs = [replace(like(tensor, tensor.shape), name=f"{tensor.name}/passed") for tensor in passed]
    outputs[1 : 1 + scan.carried] = node.outputs[: scan.carried]
    loop = WhileLoop(inputs, Graph((test,), tested, test.outputs), _indexing_body(node))
    return blanks, loop, [*outputs, *results]


def _indexing_body(node: Node[Scan]) -> Graph[Operator]:
    scan, nodes = node.op, list[Node[Operator]]()
    count, index = scan.carried, Tensor(f"{node.origin.name}/index", (), np.dtype(np.int32))

    def emit(op: Operator, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        nodes.append(Node(op, op.complete(inputs), (output,), node.origin))
        return output

    def corner(item: Tensor) -> Tensor:
        starts = [index, *(parameter(0) for _ in item.shape)]
        return emit(Pack(len(starts)), starts, like(index, (len(starts),)))

    sequences, unfilled = ([like(t, t.shape) for t in side[count:]] for side in (node.inputs, node.outputs))
    for sequence, item in zip(sequences, scan.body.inputs[count:], strict=True):
        part = like(item, (1, *item.shape))
        emit(Slice(), [sequence, corner(item), parameter(part.shape)], part)
        emit(Reshape(item.shape), [part], item)
    nodes += scan.body.nodes
    filled = []
    for result, item in zip(unfilled, scan.body.outputs[count:], strict=True):
        part = emit(Reshape((1, *item.shape)), [item], like(item, (1, *item.shape)))
        filled.append(emit(DynamicUpdateSlice(), [result, part, corner(item)], replace(result)))
    following = emit(Addition(), [index, parameter(-1 if scan.reverse else 1)], replace(index))
    inputs = (index, *scan.body.inputs[:count], *sequences, *unfilled)
    return Graph(tuple(nodes), inputs, (following, *scan.body.outputs[:count], *sequences, *filled))


def _zero(tensor: Tensor) -> Tensor:
    return constant("zero", np.array([quantisation_of(tensor).zero_point], tensor.dtype), tensor.quantisation)


def as_scan(loop: WhileLoop, origin: Origin) -> tuple[Node[Scan], list[Tensor]]:
    """The scan that does what the loop does, and the loop's outputs. Raises RefusedError if there is none.

    Where the body passes a constant on unchanged, its input and output are that constant.
    """
    return _Recogniser(loop, origin).scan()


class _Recogniser:
    """Works out the indices of all rounds at once, and finds the nodes that read or write items by them."""

    def __init__(self, loop: WhileLoop, origin: Origin) -> None:
        self._body, self._origin = loop.body, origin
        self._first = dict(zip(loop.body.inputs, loop.inputs, strict=True))
        self._next = dict(zip(loop.body.inputs, loop.body.outputs, strict=True))
        self._counters = {t: values for t in self._first if (values := self._counts(t)) is not None}
        twins = dict(zip(loop.body.inputs, loop.condition.inputs, strict=True))
        tested = {twins[counter]: values for counter, values in self._counters.items()}
        require([t.size for t in loop.condition.outputs] == [1], "its condition is not one value")
        (proceeds,) = _in_each_round(loop.condition, loop.condition.outputs, tested)
        if proceeds.all():
            raise EndlessLoopError(f"{origin}: it never ends, or is over the limit of {limits.STEPS} rounds")
        self._steps = int(proceeds.astype(bool).argmin())
        require(self._steps > 1, "it has no two rounds")
        self._reverse: bool | None = None

    def scan(self) -> tuple[Node[Scan], list[Tensor]]:
        body, first = self._body, self._first
        nodes = {node: node for node in body.nodes}
        items: dict[Tensor, Tensor] = {}  # for each sequence
        for node in filter(self._reads_item, body.nodes):
            item = items.setdefault(node.input, like(node.input, node.input.shape[1:]))
            nodes[node] = _reshaping(item, node.output, node.origin)
        results: dict[Tensor, Tensor] = {}  # the item of each
        for result in body.inputs:
            if part := self._written_item(result):
                writer = body.producers[self._next[result]]
                results[result] = like(result, result.shape[1:])
                nodes[writer] = _reshaping(part, results[result], writer.origin)

        known = {t: first[t] for t in body.inputs if self._next[t] is t}
        known |= {t: replace(t, data=values[self._steps, ...]) for t, values in self._counters.items()}
        carried = [t for t in body.inputs if t not in known and t not in results]
        used = _inputs_behind(nodes.values(), [*map(self._next.__getitem__, carried), *results.values()])
        carried += [t for t in known if t in used and t.data is None]
        outputs = (*map(self._next.__getitem__, carried), *results.values())
        inner = with_nodes(Graph((), (*carried, *items.values()), outputs), nodes.values())

        scan = Scan(inner, len(carried), self._steps, bool(self._reverse))
        operands = [first.get(tensor, tensor) for tensor in (*carried, *items)]
        node = scan.apply(*operands, name=self._origin.name, position=self._origin.position)
        require(outputs and not objections(node), "its body cannot be compiled as it stands")
        last = dict(zip((*carried, *results), node.outputs, strict=True)) | known
        return node, [last[tensor] for tensor in body.inputs]

    def _counts(self, carried: Tensor) -> Array | None:
        """The values in every possible round, if this is an integer to which each round adds a constant."""
        node, start = self._body.producers.get(self._next[carried]), self._first[carried].data
        if node is None or start is None or start.size != 1 or start.dtype.name not in ("int32", "int64"):
            return None
        if not isinstance(node.op, Addition | Subtraction) or node.op.activation is not Activation.NONE:
            return None
        if objections(node) or node.output.shape != carried.shape or carried.quantisation:
            return None
        subtracts = isinstance(node.op, Subtraction)
        counter, stride = node.inputs if subtracts or node.input is carried else node.inputs[::-1]
        if counter is not carried or stride.data is None:
            return None
        strides = np.arange(limits.STEPS + 1, dtype=start.dtype) * stride.data.reshape(())
        return np.asarray(start.reshape(()) + (-strides if subtracts else strides)).reshape(-1, *start.shape)

    def _reads_item(self, node: Node[Operator]) -> bool:
        if not isinstance(node.op, GatherAlong | Slice):
            return False
        sequence, *parameters = node.inputs
        is_fixed = sequence.data is not None or self._next.get(sequence) is sequence
        if not is_fixed or sequence.shape[:1] != (self._steps,) or node.output.dtype != sequence.dtype:
            return False
        if isinstance(node.op, Slice):
            box = self._box(node) if node.output.shape == (1, *sequence.shape[1:]) else None
            return box is not None and (box[1] == box[0] + 1).all() and self._follows_order(box[0])
        is_plain = node.op.axis == node.op.batch_dims == 0 and not objections(node)
        indices = self._values(parameters[0]) if is_plain and parameters[0].size == 1 else None
        return indices is not None and self._follows_order(indices[:, 0])

    def _written_item(self, result: Tensor) -> Tensor | None:
        """What each round puts into a carried sequence that nothing else in the loop looks at."""
        body, filled = self._body, self._next[result]
        writer = body.producers.get(filled)
        if writer is None or body.consumers(filled) or body.outputs.count(filled) > 1:
            return None
        if result in body.outputs or result.shape[:1] != (self._steps,) or len(writer.inputs) != 3:
            return None
        part, readers = writer.inputs[1], set(body.consumers(result))
        if (part.shape, part.dtype) != ((1, *result.shape[1:]), result.dtype):
            return None
        if isinstance(writer.op, DynamicUpdateSlice) and writer.input is result and readers == {writer}:
            corners = None if objections(writer) else self._values(writer.inputs[2])
            return part if corners is not None and self._follows_order(corners[:, 0]) else None
        # Older converters join the items before it, the new one, and those after it.
        ends = [body.producers.get(tensor) for tensor in writer.inputs[::2]]
        slices = [end for end in ends if end and isinstance(end.op, Slice) and end.input is result]
        op = writer.op
        joins = isinstance(op, Concatenation) and op.axis == 0 and op.activation is Activation.NONE
        if not joins or len(slices) != 2 or readers != set(slices):
            return None
        before, after = map(self._box, slices)
        if before is None or after is None or before[0].any() or (after[1] != self._steps).any():
            return None
        return part if (after[0] == before[1] + 1).all() and self._follows_order(before[1]) else None

    def _box(self, node: Node[Operator]) -> tuple[Array, Array] | None:
        """Where a slice starts and stops on axis 0 in each round, if it takes the other axes whole."""
        shape, parameters = node.input.shape, [self._values(tensor) for tensor in node.inputs[1:]]
        arrays = [values for values in parameters if values is not None and values.shape[1] == len(shape)]
        if len(arrays) != 2:
            return None
        starts, sizes = arrays
        stops = np.where(sizes == -1, shape, starts + sizes)
        return (
            None if starts[:, 1:].any() or (stops[:, 1:] != shape[1:]).any() else (starts[:, 0], stops[:, 0])
        )

    def _values(self, tensor: Tensor) -> Array | None:
        """A row of integers for each round, if the counters alone decide them."""
        if tensor.dtype.kind != "i" or not 0 < tensor.size <= limits.RANK:
            return None
        if tensor.data is not None:
            return np.tile(values_of(tensor).reshape(-1), (self._steps, 1))
        counters = {counter: values[: self._steps] for counter, values in self._counters.items()}
        try:
            return _in_each_round(self._body, [tensor], counters)[0].reshape(self._steps, -1)
        except RefusedError:
            return None

    def _follows_order(self, indices: Array) -> bool:
        """Whether these are the indices of the scan's items. The first that could be settle its direction."""
        for reverse in (False, True) if self._reverse is None else (self._reverse,):
            if (indices == np.arange(self._steps)[:: -1 if reverse else 1]).all():
                self._reverse = reverse
                return True
        return False


def _in_each_round(
    graph: Graph[Operator], wanted: Sequence[Tensor], counters: Mapping[Tensor, Array]
) -> Sequence[Array]:
    """Refuses tensors that depend on more than the counters, or on large tensors."""
    require(counters and _inputs_behind(graph.nodes, wanted) <= counters.keys(), "it depends on an input")
    part = with_nodes(Graph((), tuple(counters), tuple(wanted)), graph.nodes)
    require(all(tensor.size <= limits.RANK for tensor in part.producers), "it is no arithmetic on indices")
    stacks = list(counters.values())
    return run_stacked(lower(part), stacks, len(stacks[0]))


def _inputs_behind(nodes: Iterable[Node[Operator]], results: Collection[Tensor]) -> set[Tensor]:
    """The tensors that these results need, and that are neither constants nor computed by the nodes."""
    part = with_nodes(Graph[Operator]((), (), tuple(results)), nodes)
    needed = {*results, *(tensor for node in part.nodes for tensor in node.inputs)}
    return {tensor for tensor in needed if tensor.data is None and tensor not in part.producers}


def _reshaping(source: Tensor, output: Tensor, origin: Origin) -> Node[Operator]:
    return Node(Reshape(output.shape), (source, ABSENT), (output,), origin)
