"""Small random networks: mostly the layers that have fast kernels, with branches, and any other operator."""

from dataclasses import replace

import numpy as np

from tests.support.loops import scan
from tests.support.models import ModelBuilder, quantised
from tests.support.oracle import NOT_IN_MICRO
from tests.support.strategies import STRATEGIES
from tests.support.strategies.layers import activation
from vela_lite.ops.addition import Addition, Subtraction
from vela_lite.ops.conversion import Quantize
from vela_lite.ops.sliding import Padding
from vela_lite.passes import blockers, lower
from vela_lite.passes.rewriting import with_nodes

_TYPES = ("int8",) * 15 + ("int16", "int16", "uint8", "uint8", "float32")
_COMMON = ("CONV_2D",) * 4 + ("DEPTHWISE_CONV_2D",) * 3
_COMMON += ("FULLY_CONNECTED", "MAX_POOL_2D", "AVERAGE_POOL_2D", "ADD", "MUL", "MEAN", "PAD", "SOFTMAX")
_LARGEST_TENSOR = 5000


class HarshBuilder(ModelBuilder):
    """Draws what converters seldom write: scales far apart, and weights at their limits or mostly zero."""

    def quantisation(self, dtype, scale=None):
        usual = super().quantisation(dtype, scale)
        if usual is None:
            return None
        exact_power = 2 ** np.round(np.log2(usual.scale))
        scale = self.pick(usual.scale, exact_power, usual.scale * 2 ** self.rng.uniform(-5, 5))
        return quantised(scale, usual.zero_point)

    def weight_scales(self, count, depth):
        return super().weight_scales(count, depth) * 2 ** self.rng.uniform(*self.pick((0, 0), (-9, 6)), count)

    def weight_values(self, shape, dtype):
        values, limits = super().weight_values(shape, dtype), np.iinfo(dtype)
        extremes = np.where(values % 2, limits.min, limits.max).astype(dtype)
        sparse = values * (self.rng.random(shape) < 0.1)
        return self.pick(values, extremes, np.full_like(values, extremes.flat[0]), sparse, values // 32)


class CompressedBuilder(ModelBuilder):
    """Draws what pruning and low-bit training leave: 4-bit weights, two zeros in four, and dead channels."""

    def weight_values(self, shape, dtype):
        values = super().weight_values(shape, dtype)
        two_in_four = values * ((np.arange(shape[-1]) + self.rng.integers(0, 4, (*shape[:-1], 1))) % 4 < 2)
        dead_outputs = values * (self.rng.random((shape[0], *[1] * (len(shape) - 1))) < 0.7)
        return self.pick(values, values >> 4, values >> 4, two_in_four, dead_outputs)


def random_network(seed, steps):
    """Each step adds an operator or a block. Every third network is harsh, and every fifth has a loop."""
    m = (ModelBuilder if seed % 3 else HarshBuilder)(seed)
    dtype = m.pick(*_TYPES)
    tensors = [m.input(_input_shape(m), dtype)]
    for step in range(steps):
        x = m.pick(tensors[-1], tensors[-1], *tensors[-3:])
        has_loop = seed % 5 == 4 and step == 1 and dtype != "uint8"
        result = (_loop if has_loop else m.pick(_common, _common, _common, _any, _any, _block))(m, x)
        if result.dtype == dtype and result.size <= _LARGEST_TENSOR and 1 <= len(result.shape) <= 4:
            tensors.append(result)
    return m.graph()


def random_backbone(seed):
    """A chain like those that people train, large enough for bands, pipelines and an NPU's blocks."""
    m = (ModelBuilder, CompressedBuilder, ModelBuilder, HarshBuilder)[seed % 4](seed)
    shape = (1, m.between(8, 40), m.pick(1, 10, m.between(8, 32), m.between(8, 32)), m.pick(1, 3, 3, 8))
    x = m.input(shape, m.pick(*["int8"] * 6, "int16", "float32"))
    for _ in range(m.between(3, 6)):
        x = _stage(m, x)
    if m.between(0, 3):
        features = (
            m.pick(x, m.average_pool(x, x.shape[1:3])) if x.size < 2000 else m.max_pool(x, x.shape[1:3])
        )
        logits = m.dense(m.reshape(features, (1, -1)), m.between(2, 40))
        graph = m.graph(m.softmax(logits))
        return (
            graph if not blockers(graph) else with_nodes(replace(graph, outputs=(logits,)), graph.nodes[:-1])
        )
    return m.graph()


def _stage(m, x):
    stride = m.pick(1, 1, 2) if x.size < 8000 else 2
    widest = min(max(16000 * stride**2 // (x.shape[1] * x.shape[2]), 8), 96)
    channels = m.pick(m.between(4, widest), m.between(1, widest // 8) * 8)
    options = {"stride": stride, "activation": activation(m)}
    return m.pick(
        lambda: m.conv(x, channels, m.pick(1, 3, 3, (5, 1)), **options),
        lambda: m.conv(m.depthwise(x, m.pick(3, 3, 5, (7, 1)), **options), channels),
        lambda: m.pick(m.max_pool, m.average_pool)(x, m.pick(2, 3), 2, padding=Padding.SAME),
        lambda: _block(m, x),
    )()


def with_feedback(graph, m):
    """Adds a last input and a last output of one shape and scale, and an output that depends on them."""
    x = graph.outputs[-1]
    if x.dtype.name not in ("int8", "int16", "float32") or not 1 <= len(x.shape) <= 4:
        return graph
    m.nodes, m.inputs, m.states = list(graph.nodes), list(graph.inputs), list(graph.states)
    if x.quantisation or x.dtype.kind == "f":
        state = m.input(x.shape, x.dtype, x.quantisation)
        following = m.apply(Addition(), x, state, quantisation=x.quantisation)
        return m.graph(*graph.outputs[:-1], m.add(state, following), following)
    return graph


def _input_shape(m):
    height, width = (m.pick(1, m.between(2, 8), m.between(2, 8), m.between(6, 16)) for _ in range(2))
    channels = m.pick(1, 3, 4, 8, 16, m.between(2, 19))
    others = (1, m.between(1, 150)), (m.between(1, 3), height, channels), (2, min(height, 5), width, channels)
    return m.pick(*[(1, height, width, channels)] * 9, *others)


def _any(m, x, names=None):
    candidates = [STRATEGIES[name] for name in names or sorted(STRATEGIES)]
    return m.pick(*(s for s in candidates if x.dtype.name in s.types and len(x.shape) in s.ranks)).draw(m, x)


def _common(m, x):
    return _any(m, x, _COMMON)


def _loop(m, x):
    """A scan whose body adds each item to a state, and does anything that the oracle can with the sum."""
    shape = tuple(extent for extent in x.shape if extent > 1)
    steps, *rest = shape if len(shape) > 1 else (1, x.size)
    while True:
        cell = type(m)(m.between(0, 1 << 30))
        state, item = cell.input((1, *rest), x.dtype), cell.input((1, *rest), x.dtype, x.quantisation)
        following = cell.apply(Addition(), state, item)
        result = cell.pick(_common, _any, _block)(cell, following)
        is_plain = not cell.states and all(node.op.name not in NOT_IN_MICRO for node in cell.nodes)
        ends = (*cell.inputs, result)
        if (
            is_plain
            and all(t.dtype == x.dtype and len(t.shape) <= 4 for t in ends)
            and not blockers(cell.graph())
            and not lower(cell.graph()).states
        ):
            break
    others = [m.input((steps, *t.shape), t.dtype, t.quantisation) for t in cell.inputs[2:]]
    first = m.pick(m.input, m.constant)(state.shape, x.dtype, state.quantisation)
    sequences = [m.reshape(x, (steps, *item.shape)), *others]
    return scan(m, cell, [first], sequences, [following, result], steps, m.pick(False, True))[1]


def _block(m, x):
    """A branch that keeps the image's size, and joins its start again."""
    if len(x.shape) != 4:
        return _common(m, x)
    branch = x
    if m.pick(False, True):
        branch = m.conv(branch, m.pick(8, 16, m.between(2, 24)), activation=activation(m))
    branch = m.pick(m.depthwise, lambda y: m.max_pool(y, 3, 1, padding=Padding.SAME), lambda y: y)(branch)
    branch = m.conv(branch, x.shape[3], size=m.pick(1, 1, 3), activation=activation(m))
    if x.dtype == np.uint8 or m.pick(False, True, True):
        kind = Addition if x.dtype == np.uint8 else m.pick(Addition, Addition, Subtraction)
        return m.add(*[x, branch][:: m.pick(1, -1)], kind, activation=activation(m))
    if x.quantisation:
        branch = m.apply(Quantize(), branch, quantisation=x.quantisation)
    return m.concatenate([x, branch], m.pick(3, 3, 1, 2))
