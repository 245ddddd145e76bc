"""The reasons why no fruit is offered to an arm."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum

from fruit_perception.util.described_enum import DescribedEnum


class RefusalReason(Enum):
    """Why a request gets no offer."""

    NO_FRAME = "no_frame"
    CAMERA_FAULT = "camera_fault"
    """The poses of every camera are withheld."""
    STALE_MAP = "stale_map"
    """The newest frame is older than max_age."""
    NO_FRUIT = "no_fruit"
    """No confirmed, unpicked fruit is near the arm."""
    ALL_EXCLUDED = "all_excluded"
    """Every fruit near the arm has an `ExclusionCause`."""
    TARGET_UNAVAILABLE = "target_unavailable"
    """The arm's reserved fruit has an `ExclusionCause`."""
    TARGET_LOST = "target_lost"
    """The arm's reserved fruit is no longer in the map."""
    MAP_UNVERIFIED = "map_unverified"
    """No frame has matched the loaded map yet."""


class ExclusionCause(DescribedEnum):
    """Why one fruit is not offered."""

    OUT_OF_REACH = "out_of_reach", "out of reach"
    BELOW_MIN_HEIGHT = "below_min_height", "below min_height"
    IN_KEEP_OUT_BOX = "in_keep_out_box", "in a keep_out box"
    STALE = "stale", "stale"
    MOVING = "moving", "moving"
    RESERVED = "reserved", "held for another arm"
    SKIPPED = "skipped", "skipped"
    MAX_ATTEMPTS_REACHED = "max_attempts_reached", "failed max_attempts times"
    BELOW_MIN_RIPENESS = "below_min_ripeness", "below min_ripeness"
    BELOW_MIN_VISIBLE = "below_min_visible", "below min_visible"
    ABOVE_MAX_UNCERTAINTY = "above_max_uncertainty", "above max_uncertainty"
    APPROACH_BLOCKED = "approach_blocked", "with no clear approach"
    OVERDUE = "overdue", "reserved with no report for hold_time"
    CARRIED = "carried", "in a gripper"


@dataclass(frozen=True)
class Refusal:
    """The response to a request that gets no offer. It prints as `message`."""

    reason: RefusalReason
    message: str
    exclusion_counts: Counter[ExclusionCause] = field(default_factory=Counter)
    """The number of fruit by the first cause that applies. For ALL_EXCLUDED and TARGET_UNAVAILABLE."""

    def __str__(self) -> str:
        return self.message
