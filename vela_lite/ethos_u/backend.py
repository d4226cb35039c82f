"""From a graph of primitives to a program of NPU jobs and CPU calls that share one arena."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from vela_lite.ethos_u.buffers import buffer_regions
from vela_lite.ethos_u.cpu_runs import cpu_planner
from vela_lite.ethos_u.division import Division, divide, share
from vela_lite.ethos_u.generations import generation_of
from vela_lite.ethos_u.program_builder import ProgramBuilder, layers_of
from vela_lite.ethos_u.schedule.scheduler import Schedule, scheduler_for
from vela_lite.ethos_u.schedule.search import Search
from vela_lite.ethos_u.schedule.tuner import Tuner
from vela_lite.ethos_u.schedule.work_list import CpuWork
from vela_lite.ethos_u.state_copies import StateCopies
from vela_lite.ir import Graph, Primitive, Program, Tensor
from vela_lite.ir.program import CpuLayer
from vela_lite.plan.budget import BudgetError, budget_refusal, first_within_budget
from vela_lite.plan.calls import CpuKernels
from vela_lite.plan.goal import Goal
from vela_lite.target import Target

if TYPE_CHECKING:
    from vela_lite.plan.cpu.planner import Planner


class NpuPlanner:
    """Plans a graph for an NPU and the CPU beside it.

    It raises RefusedError if no schedule meets the budget. Every stream passes the hazard checker.
    With `whole_calls`, each CPU layer is one call on whole tensors, as an interpreter would make it.
    """

    def __init__(
        self,
        graph: Graph[Primitive],
        target: Target,
        goal: Goal,
        cpu_kernels: CpuKernels,
        whole_calls: bool = False,
    ) -> None:
        assert target.npu is not None
        tuner = Tuner(generation_of(target.npu))
        sharing = share(graph, tuner, cpu_kernels)
        self._reasons, self._state_copies = sharing.reasons, StateCopies(graph, sharing.npu_roots)
        on_npu = sharing.npu_roots
        regions = buffer_regions(on_npu, target, goal)
        bound = {root: area for root, area in goal.bound.items() if root in regions or root not in on_npu}
        goal = replace(goal, bound=bound)

        def jobs(cpu_goal: Goal) -> _JobPlanner:
            division = divide(
                self._state_copies.graph, sharing, target, cpu_goal, tuner, cpu_kernels, whole_calls
            )
            return _JobPlanner(division, target, goal, tuner, regions)

        self._planner: Planner | _JobPlanner
        if not (sharing.tasks or whole_calls):
            self._planner = cpu_planner(graph, target, goal, cpu_kernels)
            return
        try:
            self._planner = jobs(goal)
        except BudgetError:
            if whole_calls or not sharing.reasons:
                raise
            # The CPU's layers took a wrong share of the budget. They try their default, and then their least.
            self._planner = first_within_budget(
                partial(jobs, replace(goal, ram_budget=budget)) for budget in (None, 0)
            )

    def program(self) -> Program:
        program = self._state_copies.added_to(self._planner.program())
        layers = (
            replace(layer, reason=self._reasons[layer.node.output]) if isinstance(layer, CpuLayer) else layer
            for layer in program.layers
        )
        return replace(program, layers=tuple(layers))

    def trade_offs(self) -> Sequence[tuple[int, float]]:
        """Lists bytes of RAM, each with the NPU's cycles plus the CPU's."""
        return self._planner.trade_offs()


class _JobPlanner:
    def __init__(
        self, division: Division, target: Target, goal: Goal, tuner: Tuner, regions: Mapping[Tensor, int]
    ) -> None:
        assert target.npu is not None
        self._regions = regions
        self._division, self._npu, self._tuner = division, target.npu, tuner
        self._builder = cache(self._builder_for)
        schedulers = [scheduler_for(work_list, tuner, target, goal) for work_list in division.work_lists]
        self._search = Search(schedulers, lambda candidate: self._builder(candidate).cycles)
        self._chosen = self._choose(goal, target)

    def program(self) -> Program:
        return self._builder(self._chosen).program()

    def trade_offs(self) -> list[tuple[int, float]]:
        on_cpu = sum(item.cycles for item in self._chosen.work_list.work if isinstance(item, CpuWork))
        return [(ram, cycles + on_cpu) for ram, cycles in self._search.trade_offs(self._chosen)]

    def _builder_for(self, candidate: Schedule) -> ProgramBuilder:
        return ProgramBuilder(self._division, candidate.finalise(), self._npu, self._tuner, self._regions)

    def _choose(self, goal: Goal, target: Target) -> Schedule:
        """The schedule for the goal. A budget that the user gave is spent on speed, to the last cycle."""
        budget = math.inf if goal.ram_budget is None else goal.ram_budget
        if goal.optimise == "ram" and (lean := self._search.leanest()).ram_bytes <= budget:
            return lean
        search = self._search.default if goal.ram_budget in (None, target.ram_bytes) else self._search.fastest
        if chosen := search(budget):
            return chosen
        least = self._search.smallest
        fullest = sorted(least.storage.stages, key=lambda stage: -stage.size)[:1]
        layers = (layer for stage in fullest for layer in layers_of(least.work_list.work, stage.positions))
        raise budget_refusal(least.ram_bytes, int(budget), (self._division.nodes[layer] for layer in layers))
