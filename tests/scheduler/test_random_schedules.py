"""Seeded random graphs, on every NPU and memory mode, from the least budget to none."""

from itertools import pairwise

import pytest

from tests.support.planning import random_network
from tests.support.scheduling import (
    cycles,
    npu_target,
    planner,
    primitives,
    proved,
    ram,
    random_image_network,
)
from tests.support.strategies import random_graph
from vela_lite.ir.program import CpuLayer
from vela_lite.plan.budget import BudgetError
from vela_lite.target import MemoryMode
from vela_lite.target.hardware import ACCELERATORS

FAMILIES = {
    "images": random_image_network,
    "views and states": random_network,
    "all operators": lambda seed: primitives(random_graph(seed, dtype=("int8", "int8", "int16")[seed % 3])),
}
MEMORIES = [
    {},
    {"memory_mode": MemoryMode.SRAM_ONLY},
    {},
    {"memory_mode": MemoryMode.DEDICATED_SRAM, "fast_bytes": 3000},
    {"memory_mode": MemoryMode.DEDICATED_SRAM, "fast_bytes": 1 << 16},
]


def check_every_budget(family, seed):
    graph, keep = FAMILIES[family](seed), seed % 7 == 6
    target = npu_target(ACCELERATORS[3 * seed % len(ACCELERATORS)], **MEMORIES[seed % len(MEMORIES)])
    planned = planner(graph, target, keep_inputs=keep)
    points = planned.trade_offs()
    for (small, slow), (large, fast) in pairwise(points):
        assert small < large and slow > fast
    with pytest.raises(BudgetError) as refusal:
        planner(graph, target, ram_budget=1, keep_inputs=keep)
    least, listed, most = refusal.value.least, points[0][0], points[-1][0]
    # The list leaves the CPU's layers as they are, but a budget may squeeze them too.
    has_cpu_layers = any(isinstance(layer, CpuLayer) for layer in planned.program().layers)
    assert least <= listed if has_cpu_layers else least == listed
    budgets = sorted({least, listed, (3 * listed + most) // 4, (listed + most) // 2, most})
    programs = [proved(graph, target, ram_budget=budget, keep_inputs=keep) for budget in budgets]
    for program, budget in zip(programs, budgets, strict=True):
        assert ram(program) <= budget
        assert program.fast_bytes <= target.npu.fast_bytes
    for tight, roomy in pairwise(programs):
        assert cycles(roomy) <= cycles(tight)
    with pytest.raises(BudgetError, match=f"at least {least} bytes"):
        planner(graph, target, ram_budget=least - 1, keep_inputs=keep)
    lean = proved(graph, target, optimise="ram", keep_inputs=keep)
    assert ram(lean) <= most and cycles(lean) <= 2 * cycles(programs[-1])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("family", FAMILIES)
def test_a_random_graph_is_exact_at_every_budget(family, seed):
    check_every_budget(family, seed)


def test_the_ram_of_the_default_plan_is_enough_where_lean_cpu_layers_would_need_more():
    check_every_budget("all operators", 272)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(8, 300))
def test_many_more_random_graphs(family, seed):
    check_every_budget(family, seed)
