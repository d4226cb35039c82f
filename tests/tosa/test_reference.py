"""Each operator, and random graphs, against TOSA's reference model."""

import numpy as np
import pytest

import vela_lite
from tests.support.environment import require_tools
from tests.support.programs import WARNINGS
from tests.support.tosa_files import run_reference
from tests.support.tosa_graphs import LAYERS, random_graph, uses_of
from vela_lite.formats.tosa.reader import RULES

KINDS = sorted({draw.__name__: name for name, draw in LAYERS.items()}.values())
TARGETS = ("cortex-m4", "ethos-u55-128", "cortex-m55", "ethos-u85-256", "cortex-m0plus", "cortex-m7")


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, slow))]


def check(file, source):
    sample = file.sample()
    actual = vela_lite.simulate(
        source, {f"input{index}": values[None] for index, values in enumerate(sample)}
    )
    for value, ours, theirs in zip(file.outputs, actual.values(), run_reference(file, sample), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours[0], theirs, value.name)


def check_compiled(file, target, tmp_path, on_qemu):
    vela_lite.compile(file.save(tmp_path / "net.tosa"), target, tmp_path / "net")
    check(file, tmp_path / "net")
    if on_qemu:
        require_tools("arm-none-eabi-gcc", "qemu-system-arm")
        vela_lite.verify(tmp_path / "net", "qemu", flags=WARNINGS)


def test_every_operator_is_drawn():
    drawn = {name for kind in KINDS for name, *_ in uses_of(kind, "int8", 0, 6).operators}
    assert drawn - {"CONST", "CONST_SHAPE"} == set(RULES)


@pytest.mark.parametrize("seed", seeds(1, 8))
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", KINDS)
def test_an_operator_equals_the_reference(name, dtype, seed, tmp_path):
    file = uses_of(name, dtype, seed, 6)
    check(file, file.save(tmp_path / "net.tosa"))


def test_a_window_of_one_pixel_may_be_padded_at_the_far_end_alone(tmp_path):
    file = uses_of("CONV2D", "int8", 5, 6)
    check(file, file.save(tmp_path / "net.tosa"))


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", KINDS)
def test_an_operator_equals_the_reference_on_a_target(name, dtype, target, tmp_path):
    check_compiled(uses_of(name, dtype, TARGETS.index(target), 4), target, tmp_path, on_qemu=True)


@pytest.mark.parametrize("seed", seeds(12, 400))
def test_a_random_graph_equals_the_reference(seed, tmp_path):
    check_compiled(random_graph(seed, 5), TARGETS[seed % len(TARGETS)], tmp_path, on_qemu=not 4 <= seed < 12)
