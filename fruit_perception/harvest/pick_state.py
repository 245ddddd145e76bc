"""The reservations and reports of a harvest."""

from enum import IntEnum
from typing import NamedTuple

from fruit_perception.fruit import Fruit
from fruit_perception.util.records import Record

Vector = tuple[float, float, float]


class Outcome(IntEnum):
    """The result of a pick, numbered as in the `report_pick` service."""

    PICKED = 1
    FAILED = 2
    SKIPPED = 3


class PickState(IntEnum):
    """The state of one fruit, numbered as in the FruitStatus message."""

    AVAILABLE = 0
    RESERVED = 1
    OVERDUE = 2
    PICKED = 3
    SKIPPED = 4
    ABANDONED = 5


class FruitStatus(NamedTuple):
    """A fruit with its pick state. `arm` is empty unless a named arm has reserved it."""

    fruit: Fruit
    state: PickState
    arm: str
    failure_count: int


class Attempt(Record):
    """The latest attempt to pick one fruit. It is a reservation until it has an `outcome`."""

    arm: str = ""
    start_ns: int
    stamp_ns: int
    """Of the last request or report."""
    outcome: Outcome | None = None
    previous_failure_count: int = 0
    position: Vector = (0.0, 0.0, 0.0)
    anchor_shift: Vector = (0.0, 0.0, 0.0)
    """These two are the track's fields when `direction` was planned."""
    diameter: float = 0.0
    """0 if the fruit was reported without an offer."""
    direction: Vector = (0.0, 0.0, 0.0)
    clearance: float = 0.0

    @property
    def failure_count(self) -> int:
        """The number of failed attempts on this fruit, including this one."""
        return self.previous_failure_count + (self.outcome is Outcome.FAILED)
