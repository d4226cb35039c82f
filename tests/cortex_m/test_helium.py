"""Every variant of the Helium kernels on QEMU, against the reference interpreter."""

import subprocess
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest

from tests.support import kernel_sweeps as sweeps
from tests.support.environment import require_tools
from tests.support.head_sweeps import RESIZES_AND_SEARCHES
from tests.support.helium_sweeps import LARGE, PIPELINED, SMALL, dequantise
from tests.support.kernel_sweeps import (
    INT8,
    INT16,
    core_of,
    draw,
    every_variant,
    filter_layer,
    in_bands,
    layer,
    tensor,
    variants,
)
from tests.support.packed_sweeps import PACKED
from tests.support.programs import check_on_core
from vela_lite.arm import estimate
from vela_lite.cortex_m import helium
from vela_lite.cortex_m.exact.accumulators import Bounds
from vela_lite.cortex_m.exact.short_lines import fit_short_lines, line_stage
from vela_lite.cortex_m.helium.elementwise import HeliumPlaneAdd
from vela_lite.cortex_m.helium.pool import averaging_multiplier, max_averaged
from vela_lite.numerics import doubling_high_multiply, quantise_scale
from vela_lite.ops.primitives.convolution import Convolution, Depthwise
from vela_lite.ops.primitives.output_stage import RequantiseChannels
from vela_lite.ops.primitives.sigmoid import ArgumentScale, Logistic16, Tanh16, sigmoid_samples

SWEEPS = (
    *sweeps.FILTERS,
    sweeps.sixteen_bit,
    sweeps.wide_weights,
    *sweeps.OTHERS,
    *SMALL,
    *LARGE,
    *PACKED,
    *RESIZES_AND_SEARCHES,
    *PIPELINED,
)

CORE = core_of("cortex-m55")


def check(nodes, target="cortex-m55", **options):
    graph, kernels = every_variant(nodes, helium.KERNELS, core_of(target))
    return check_on_core(graph, target, kernels, **options)


def some_of_each(count, seed):
    return [node for sweep in SWEEPS for node in draw(sweep, count, seed)]


def with_inputs(node, *values):
    inputs = (replace(old, shape=new.shape, data=new) for old, new in zip(node.inputs, values, strict=True))
    return replace(node, inputs=tuple(inputs), outputs=(replace(node.output, shape=values[0].shape),))


@pytest.mark.parametrize("sweep", SWEEPS)
def test_whole_layers_are_exact(sweep):
    check(
        draw(sweep, 2 if sweep in LARGE else 3 if sweep in PIPELINED else 5 if sweep in sweeps.FILTERS else 8)
    )


@pytest.mark.parametrize(("target", "compiler"), [("cortex-m55", "gcc"), ("cortex-m85", "clang-19")])
def test_bands_are_exact(target, compiler):
    check(some_of_each(1, seed=len(compiler)), target, compiler=compiler, rewrite=in_bands)


def test_gcc_sees_nothing_unset_in_a_small_image_of_patches():
    rng = np.random.default_rng(0)
    check([filter_layer(rng, Depthwise, (5, 5, 24), 24, (3, 3), (2, 2), padding="valid")], rewrite=in_bands)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10, 14))
@pytest.mark.parametrize("sweep", SWEEPS)
def test_many_more_layers_are_exact(sweep, seed):
    nodes = draw(sweep, 15 if sweep in LARGE else 60, seed)
    options = {"compiler": ("gcc", "clang-19")[seed % 2], "rewrite": in_bands if seed % 4 < 2 else None}
    for first in range(0, len(nodes), 30):  # the variants of more layers would not fit QEMU's board
        check(nodes[first : first + 30], **options)


def test_the_sweeps_reach_every_kernel_and_every_form_of_requantisation():
    kernels = [kernel for node in some_of_each(10, seed=0) for kernel in variants(node, helium.KERNELS, CORE)]
    assert {type(kernel) for kernel in kernels} == set(helium.KERNELS)
    scalings = [kernel.scaling for kernel in kernels if hasattr(kernel, "scaling")]
    forms = {(scaling.rounding, bool(scaling.clamps)) for scaling in scalings}
    assert forms == set(product(("line", "once", "up", "away", "mixed"), (False, True)))
    assert {scaling.narrowings for scaling in scalings} == {(), (16,), (32,), (32, 16)}


@pytest.mark.parametrize("seed", range(4))
def test_short_lines_equal_the_reference_on_every_accumulator(seed):
    rng = np.random.default_rng(seed)
    scales = np.append(2 ** rng.uniform(-9, -5, 6), [2**-7, 0])
    multipliers, shifts = zip(*map(quantise_scale, scales), strict=True)
    zero_point, high = ((-128, 127), (-20, 90))[seed % 2]
    stage = RequantiseChannels(np.int32(multipliers), np.int8(shifts), zero_point, zero_point, high)
    lines = fit_short_lines(stage, Bounds(np.full(8, -60_000), np.full(8, 140_000)))
    sums = np.arange(-60_000, 140_001)[:, None].repeat(8, axis=1)
    short = line_stage(lines.multipliers, lines.offsets, lines.fraction_bits, zero_point, high)
    assert (short.apply(sums + lines.nudges) == stage.apply(sums)).all()


def test_there_is_no_short_line_where_its_multiplier_would_be_too_coarse():
    multiplier, shift = quantise_scale(1.2345e-6)
    stage = RequantiseChannels(np.int32([multiplier]), np.int8([shift]), -128, -128, 127)
    assert fit_short_lines(stage, Bounds(np.array([-(1 << 30)]), np.array([1 << 30]))) is None


@pytest.mark.parametrize("kind", [Logistic16, Tanh16])
def test_sigmoids_are_exact_on_every_halfword(kind):
    values = tensor((65536,), dtype=INT16, data=np.arange(-32768, 32768, dtype=np.int16))
    ops = [kind(sigmoid_samples(), ArgumentScale(factor, 0)) for factor in (1, 3, 5)]
    check([layer(op, [values], tensor(values.shape, dtype=INT16)) for op in ops])


def assembly_lines(routine):
    yield from (text for text, _ in routine.context.get("lines", ()))
    for needed in routine.needs:
        yield from assembly_lines(needed)


def test_both_assemblers_encode_every_vector_instruction_alike(tmp_path):
    """QEMU may accept an encoding that silicon does not, and each assembler has had faults."""
    require_tools("arm-none-eabi-gcc", "clang-19")
    kernels = [kernel for node in some_of_each(6, seed=0) for kernel in variants(node, helium.KERNELS, CORE)]
    lines = [line for kernel in kernels for line in assembly_lines(kernel.routine())]
    vector_lines = [line for line in lines if line.split()[0].startswith(("v", "sqshll", "dls"))]
    (tmp_path / "all.s").write_text("\n".join([".syntax unified", ".thumb", *vector_lines, ""]))
    encodings = []
    for compiler in (["arm-none-eabi-gcc"], ["clang-19", "--target=arm-none-eabi"]):
        flags = ["-mcpu=cortex-m55", "-mfloat-abi=hard", "-Wa,--fatal-warnings"]
        subprocess.run([*compiler, *flags, "-c", "all.s"], cwd=tmp_path, check=True)
        subprocess.run(["arm-none-eabi-objcopy", "-Obinary", "all.o", "all.bin"], cwd=tmp_path, check=True)
        encodings.append(np.fromfile(tmp_path / "all.bin", "<u4"))
    assert {vector_lines[index] for index in np.flatnonzero(np.not_equal(*encodings))} == set()


def test_sums_are_exact_on_every_pair_of_bytes():
    pairs = np.meshgrid(*[np.arange(-128, 128, dtype=np.int8)] * 2)
    nodes = [with_inputs(node, *pairs) for node in draw(sweeps.add, 8)]
    assert 0 < sum(len(HeliumPlaneAdd.offers(node, CORE)) for node in nodes) < len(nodes)
    check(nodes)


def test_quantising_needs_no_floats_in_vectors():
    check(draw(sweeps.quantise, 3) + draw(dequantise, 1), flags=["-mcpu=cortex-m55+nomve.fp"])


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("share", [0, 0.001, 0.02, 0.05, 0.3, 0.99, 1])
def test_one_multiply_averages_every_sum(dtype, share):
    count, limits = 1 + round(share * (max_averaged(dtype) - 1)), np.iinfo(dtype)
    sums = np.arange(limits.min * count, limits.max * count + 1)
    quotients = np.sign(sums) * ((np.abs(sums) + count // 2) // count)
    assert (doubling_high_multiply(sums, averaging_multiplier(count)) == quotients).all()


@pytest.mark.parametrize(
    ("kind", "shape", "filters", "size"),
    [
        (Convolution, (8, 5, 64), 64, (1, 1)),
        (Convolution, (16, 16, 16), 16, (3, 3)),
        (Convolution, (16, 16, 3), 16, (3, 3)),
        (Convolution, (1, 1, 128), 128, (1, 1)),
        (Depthwise, (12, 12, 32), 32, (3, 3)),
        (Depthwise, (24, 1, 64), 64, (9, 1)),
    ],
)
@pytest.mark.parametrize("band", [1, None])
def test_costs_are_within_a_tenth_of_the_count(kind, shape, filters, size, band):
    node = filter_layer(np.random.default_rng(0), kind, shape, filters, size)
    rows = band or node.output.rows
    costs = [
        estimate(kernel, rows).instructions * node.output.rows / rows
        for kernel in variants(node, helium.KERNELS, CORE)
    ]
    counts = check([node], rewrite=partial(in_bands, heights=(rows,)))
    assert sorted(costs) == pytest.approx(sorted(counts), rel=0.1)
