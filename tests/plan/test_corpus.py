"""Real models at several budgets, with the real kernels."""

from functools import cache, partial

import pytest

from tests.ops.test_corpus import RUNNABLE, case, model_file
from vela_lite.api.planning import planner_for
from vela_lite.cortex_m.catalogue import kernels_for
from vela_lite.formats.tflite import read_tflite
from vela_lite.passes import lower, optimise
from vela_lite.plan.check import check_plan
from vela_lite.plan.goal import Goal
from vela_lite.simulator.expectation import reference_samples
from vela_lite.simulator.program import check_program
from vela_lite.target import load_target

IN_CI = ("mlperf_kws_int8", "mlperf_sww_int8")


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("name", [case(name, quick=name in IN_CI) for name in RUNNABLE])
def test_a_model_is_exact_at_several_budgets(name, core):
    graph, target = optimise(lower(read_tflite(model_file(name).read_bytes()))), load_target(core)
    kernels = cache(partial(kernels_for, core=target.core))
    points = planner_for(graph, target, Goal(), kernels).trade_offs()
    for point in {points[0], points[len(points) // 2], points[-1]}:
        planner = planner_for(graph, target, Goal(ram_budget=point.ram_bytes), kernels)
        program = planner.program()
        for part in planner.parts:
            check_plan(part.program, part.graph, keep_inputs=False)
        check_program(program, reference_samples(graph, program, 3 if graph.states else 1))
        assert program.arena_bytes + program.state_bytes == point.ram_bytes
