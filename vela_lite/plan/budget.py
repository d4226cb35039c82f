"""The refusal of a RAM budget."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from vela_lite.errors import RefusedError
from vela_lite.ir import Node, Primitive
from vela_lite.templating import brief

Plan = TypeVar("Plan")

_LAYERS_NAMED = 12


class BudgetError(RefusedError):
    def __init__(self, message: str, least: int) -> None:
        super().__init__(message)
        self.least = least


def first_within_budget(attempts: Iterable[Callable[[], Plan]]) -> Plan:
    """If every attempt is refused, raises the refusal that asks for the least."""
    refusals = []
    for attempt in attempts:
        try:
            return attempt()
        except BudgetError as refusal:
            refusals.append(refusal)
    raise min(refusals, key=lambda refusal: refusal.least)


def budget_refusal(least: int, budget: int, peak: Iterable[Node[Primitive]]) -> BudgetError:
    """The error for a budget below `least`, the smallest plan's RAM. `peak` has the nodes that fill that."""
    origins = dict.fromkeys(node.origin for node in peak)
    layers = [str(replace(origin, name=brief(origin.name))) for origin in origins]
    if len(layers) > _LAYERS_NAMED:
        layers[_LAYERS_NAMED - 2 : -1] = [f"{len(layers) - _LAYERS_NAMED + 1} more"]
    return BudgetError(
        f"The model needs at least {least} bytes of RAM and {budget} are available: {least - budget} are "
        f"missing.\nAllow {least} bytes, or make the tensors at the peak smaller. The peak is at:\n  "
        + "\n  ".join(layers or ["the inputs and outputs"]),
        least,
    )
