"""Fits constants plus code into a budget: smaller or shared kernels come before a refusal."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from vela_lite.api.kernel_choices import Choice, KernelChoices
from vela_lite.cortex_m.catalogue import every_kernel_for, kernels_for
from vela_lite.emit.library import Library
from vela_lite.emit.sizes import Footprint, footprint
from vela_lite.errors import RefusedError
from vela_lite.ir import Program
from vela_lite.plan.budget import BudgetError
from vela_lite.plan.calls import CpuKernels
from vela_lite.plan.goal import Goal
from vela_lite.plan.loops import LoopPlanner
from vela_lite.reports.report import report_on
from vela_lite.target import Target

_ANY_RAM = 1 << 40


@dataclass(frozen=True)
class Fitted:
    planner: LoopPlanner
    program: Program
    footprint: Footprint
    curve: tuple[tuple[int, float], ...] = ()  # the flash and the cycles of each choice of kernels

    @property
    def flash_bytes(self) -> int:
        return self.program.constant_bytes + self.footprint.code_bytes


_PlannerFor = Callable[[Goal, CpuKernels], LoopPlanner]


def within_flash(planner_for: _PlannerFor, target: Target, goal: Goal) -> Fitted:
    search, budget = _Search(planner_for, target, goal), goal.flash_budget
    if budget is None or search.fastest.flash_bytes <= budget == target.flash_bytes:
        return search.fastest  # the search takes as long as planning does, so it waits to be asked or needed
    tight = (
        _Search(planner_for, target, replace(goal, saves_code=True)) if goal.optimise == "speed" else search
    )
    fitted = (search if search.fastest.flash_bytes <= budget else tight).nearest(budget)
    if fitted.flash_bytes > budget:
        raise _refusal(fitted, budget, target, has_ram_budget=not tight.is_ram_free)
    # The curve is a forecast, and must not offer a size that would be refused.
    least = min(fitted.flash_bytes, tight.nearest(0).flash_bytes)
    return replace(fitted, curve=tuple((max(size, least), cycles) for size, cycles in fitted.curve))


class _Search:
    """The fastest plan for a goal, and the smaller ones that other kernels give."""

    def __init__(self, planner_for: _PlannerFor, target: Target, goal: Goal) -> None:
        self._planner_for, self._target, self._goal = planner_for, target, goal
        self.is_ram_free = goal.optimise == "speed" and goal.ram_budget == target.ram_bytes
        self.fastest = self._planned(goal, partial(kernels_for, core=target.core))

    def nearest(self, budget: int) -> Fitted:
        """Returns the fastest plan that fits, or else the smallest."""
        fastest, choices = self.fastest, self._choices
        if fastest.flash_bytes <= budget:
            return replace(fastest, curve=self._curve)

        smallest, expected = fastest, budget
        for choice, goal in self._attempts():
            # A plan's tables and library functions move with its kernels, so each miss corrects the forecast.
            forecast = fastest.flash_bytes - choice.saved_bytes
            if forecast <= expected or choice is choices[-1]:
                with suppress(BudgetError):
                    if (plan := self._planned(goal, self._kernels.kernels(choice))).flash_bytes <= budget:
                        return replace(plan, curve=self._curve)
                    smallest = min(smallest, plan, key=lambda fitted: fitted.flash_bytes)
                    expected = forecast - (plan.flash_bytes - budget)
        return smallest

    @cached_property
    def _kernels(self) -> KernelChoices:
        core = self._target.core
        offers = cache(partial(every_kernel_for, core=core))
        return KernelChoices(self.fastest.program, core, offers, may_add_scratch=self.is_ram_free)

    @cached_property
    def _choices(self) -> list[Choice]:
        return list(self._kernels.choices())

    @cached_property
    def _curve(self) -> tuple[tuple[int, float], ...]:
        size, cycles = (
            self.fastest.flash_bytes,
            report_on(self.fastest.program, "net", self._target, (), ()).cost,
        )
        return tuple((size - choice.saved_bytes, cycles + choice.added_cycles) for choice in self._choices)

    def _attempts(self) -> Iterator[tuple[Choice, Goal]]:
        """Yields each choice, and last the smallest with more RAM, which saves the tables of pipelines."""
        yield from ((choice, self._goal) for choice in self._choices)
        if self.is_ram_free and self._goal.ram_budget is None:
            yield self._choices[-1], replace(self._goal, ram_budget=_ANY_RAM)

    def _planned(self, goal: Goal, kernels: CpuKernels) -> Fitted:
        program = (planner := self._planner_for(goal, kernels)).program()
        return Fitted(planner, program, footprint(Library("net", self._target, program)))


def _refusal(smallest: Fitted, budget: int, target: Target, has_ram_budget: bool) -> RefusedError:
    least, constants = smallest.flash_bytes, smallest.program.constant_bytes
    holder = f"{target.name} has" if budget == target.flash_bytes else "the budget is"
    more_ram = " More RAM may also save some code." * (has_ram_budget and constants < budget)
    return RefusedError(
        f"The model needs at least {least} bytes of flash with its smallest kernels, {constants} for "
        f"constants and {least - constants} for code, and {holder} {budget}: {least - budget} are missing.\n"
        f"Allow {least} bytes, or choose a smaller model.{more_ram}"
    )
