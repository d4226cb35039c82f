"""The portable kernels, built with warnings as errors. On the host they run under ASan and UBSan."""

from functools import partial

import numpy as np
import pytest

from tests.support.models import ModelBuilder, quantised, side_by_side
from tests.support.programs import check_on_core
from tests.support.strategies import STRATEGIES, operator_graph
from vela_lite.cortex_m import portable
from vela_lite.cortex_m.catalogue import kernels_for, offers
from vela_lite.cortex_m.portable.reduction import AccumulatingSum
from vela_lite.formats.tflite.operators import OPERATORS
from vela_lite.ops import activation, binary, conversion, functions, normalisation, reduction, resize
from vela_lite.ops.operator import constant
from vela_lite.passes import blockers, lower
from vela_lite.plan.cpu.planner import Planner
from vela_lite.plan.goal import Goal
from vela_lite.target import load_target

TYPES = ["int8", "uint8", "int16", "int32", "int64", "float32", "bool"]
PORTABLE = load_target("portable")
portable_kernels = partial(kernels_for, core=PORTABLE.core)


def every_operator(dtype, seed, uses):
    """Also those that no oracle runs in this type, unless their strategy draws what is then refused."""
    sure = {name for name, strategy in STRATEGIES.items() if dtype in strategy.types}
    names = [name for name, kind in OPERATORS.items() if name in sure or dtype in kind.types]
    graphs = {name: operator_graph(name, dtype, seed, uses) for name in names}
    return lower(side_by_side(g for name, g in graphs.items() if name in sure or not blockers(g)))


@pytest.mark.parametrize(
    ("dtype", "compiler"), [("int8", "gcc"), ("int8", "clang-19"), ("int16", "clang-19"), ("float32", "gcc")]
)
def test_every_operator_has_a_clean_portable_kernel(dtype, compiler):
    """Planning fails for a primitive that has no kernel."""
    graph = every_operator(dtype, seed=3, uses=1)
    check_on_core(graph, "portable", compiler=compiler, flags=("-O0", "-pedantic"))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["portable", "cortex-m0plus", "cortex-m55"])
@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("dtype", TYPES)
def test_portable_kernels_stay_clean_and_exact_when_optimised(dtype, compiler, target):
    graph = every_operator(dtype, seed=1, uses=2)
    kernels = partial(offers, portable.KERNELS, core=load_target(target).core)
    check_on_core(graph, target, kernels, compiler=compiler, flags=("-O2",))


def test_whole_ranges_and_undefined_inputs_under_sanitizers():
    """Zero divisors, roots of negatives and overflowing casts each have one answer, in numpy and in C."""
    m = ModelBuilder()
    shorts = constant("shorts", np.arange(-32768, 32768, 3, dtype=np.int16), quantised(1 / 2500))
    for op in (activation.Logistic(), activation.Tanh(), functions.Exp(), functions.Rsqrt(), functions.Neg()):
        m.apply(op, shorts, quantisation=quantised(2**-15))
    for dtype in (np.int8, np.int16, np.int32):
        limits = np.iinfo(dtype)
        edges = np.array([limits.min, limits.min + 1, -7, -1, 0, 1, 2, 100, limits.max], dtype)
        left, right = (constant("edges", e, m.quantisation(dtype)) for e in (edges[:, None], edges[None]))
        for op in (binary.Div(), binary.Mul(), binary.SquaredDifference()):
            m.apply(op, left, right)
    floats = constant("floats", np.array([np.nan, np.inf, -np.inf, 3e9, -3e9, -300.7, 0.9], np.float32))
    for dtype in ("int8", "int32", "int64"):
        m.apply(conversion.Cast(), floats, dtype=dtype)
    for depth in (1, 2, 5000):
        x = m.input((5000 // depth, depth), "int8", quantised(0.2 / depth))
        m.apply(normalisation.LogSoftmax(), x, quantisation=quantised(1 / 16, 127))
        m.apply(normalisation.L2Normalization(), x, quantisation=quantised(1 / 128))
    m.apply(reduction.ArgMax(), m.input((1, 3, 5, 7)), [3], dtype=np.int64)
    check_on_core(lower(m.graph()), "portable")


@pytest.mark.parametrize("target", ["portable", "cortex-m0plus", "cortex-m4"])
def test_quantising_is_exact_around_every_half_step(target):
    m = ModelBuilder()
    special = np.array([0, -0.0, 1e-45, 1e-30, 1e30, -3e38, np.inf, -np.inf, np.nan], np.float32)
    for scale in (1 / 255, 2**-7, 0.99999994, 1.0000001, 3e-9, 7e5, *2 ** m.rng.uniform(-12, 4, 4)):
        halves = ((np.arange(-260, 260) + 0.5) * np.float32(scale)).astype(np.float32)
        near = [(halves.view(np.int32) + ulps).view(np.float32) for ulps in (-3000, -300, -1, 0, 1, 300)]
        values = constant("values", np.concatenate([*near, special]))
        for dtype, zero_point in (("int8", m.pick(-128, 127)), ("int16", 0)):
            m.apply(conversion.Quantize(), values, dtype=dtype, quantisation=quantised(scale, zero_point))
    m.apply(conversion.Dequantize(), m.input((9,)), dtype=np.float32)
    check_on_core(lower(m.graph()), target, portable_kernels)


ENDINGS = {
    "mean": lambda m, x: m.apply(reduction.Mean(), x, [1, 2]),
    "sum of rows": lambda m, x: m.apply(reduction.Sum(), x, [1]),
    "average": lambda m, x: m.average_pool(x, size=x.shape[1:3]),
}


@pytest.mark.parametrize(
    ("ending", "dtype"),
    [
        ("mean", "int8"),
        ("sum of rows", "float32"),
        pytest.param("average", "int16", marks=pytest.mark.slow),
        pytest.param("average", "uint8", marks=pytest.mark.slow),
    ],
)
def test_a_chain_runs_in_bands_into_an_accumulating_sum(ending, dtype):
    m = ModelBuilder()
    x = m.conv(m.input((1, 24, 5, 1), dtype), 12)
    x = m.apply(resize.ResizeNearestNeighbor(), x, [41, 8])
    x = m.apply(binary.Mul(), x, m.constant((8, 1), dtype))
    x = m.apply(resize.ResizeBilinear(align_corners=True), x, [81, 15])
    x = m.apply(binary.Maximum(), x, m.apply(reduction.Mean(keep_dims=True), x, [3]))
    graph, goal = lower(m.graph(ENDINGS[ending](m, m.apply(activation.Relu6(), x)))), Goal("ram")
    program = Planner(graph, PORTABLE, goal, portable_kernels).program()
    assert any(isinstance(layer.kernel, AccumulatingSum) for layer in program.layers)
    assert program.arena_bytes < x.nbytes / 2
    check_on_core(graph, "portable", goal=goal)


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_float_filters_in_blocks_of_every_size(compiler):
    m = ModelBuilder()
    x = m.input((1, 6, 5, 3), "float32")
    for filters in (8, 9, 10, 7):
        m.conv(x, filters, size=3, dilation=1 + filters % 2)
    m.depthwise(x, size=3, multiplier=2)
    check_on_core(lower(m.graph()), "portable", compiler=compiler)
