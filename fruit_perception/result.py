"""The output of the pipeline for one frame."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import Enum

from fruit_perception.consistency.faults import ConsistencyFault
from fruit_perception.detectors.contract import Detection
from fruit_perception.fruit import Fruit
from fruit_perception.locate.rejection import Rejection


class WithheldReason(Enum):
    """Why a frame has no result."""

    NO_MODEL = "no_model"
    """The online trainer has not produced its first model."""
    RECTIFICATION = "rectification"
    """The stereo images do not match their calibration."""
    INCONSISTENT = "inconsistent"
    """The camera disagrees with odometry. `Result.consistency_fault` says how."""
    REJECTIONS = "rejections"
    """Most detections have no depth or an impossible size, so the other poses are not trusted."""
    CAMERA_CLOCK = "camera_clock"
    """This camera's stamps jumped back, and those of the other cameras did not."""


@dataclass(frozen=True, eq=False)
class Result:
    """The detections and poses of one frame. Poses are in `frame_id`."""

    stamp_ns: int
    frame_id: str
    detections: list[Detection] = field(default_factory=list)
    outcomes: list[Fruit | Rejection] = field(default_factory=list)
    """One for each detection."""
    withheld_reason: WithheldReason | None = None
    """If set, the frame has no result. That differs from a frame with no fruit."""
    withheld: str = ""
    """The message for `withheld_reason`, with the cause and the fix. Empty if nothing is withheld."""
    consistency_fault: ConsistencyFault | None = None
    warning: str = ""
    """A problem that leaves the poses valid, such as a stereo misalignment that is being corrected."""
    stage_durations_s: dict[str, float] = field(default_factory=dict)
    candidate_rejections: Counter[Rejection] = field(default_factory=Counter)
    """Likely fruit that were not segmented, since their depth already ruled out a pose."""
    fruits_before_time_jump: list[Fruit] | None = None
    """If time jumped back before this frame: the tracked fruit that were deleted for it."""

    def withhold(self, reason: WithheldReason, message: str) -> "Result":
        """Return this result with no poses, and with `reason` and `message` as the cause."""
        outcomes = [Rejection.INCONSISTENT if isinstance(each, Fruit) else each for each in self.outcomes]
        return replace(self, outcomes=list(outcomes), withheld_reason=reason, withheld=message)

    @property
    def withheld_cause(self) -> str:
        """The value of `consistency_fault` or else of `withheld_reason`. Empty if nothing is withheld."""
        return (self.consistency_fault or self.withheld_reason).value if self.withheld_reason else ""

    @property
    def fruits(self) -> list[Fruit]:
        """The detections that have a pose."""
        return [outcome for outcome in self.outcomes if isinstance(outcome, Fruit)]

    @property
    def rejections(self) -> Counter[Rejection]:
        """The number of detections without a pose, by reason."""
        return self.candidate_rejections + Counter(
            outcome for outcome in self.outcomes if isinstance(outcome, Rejection)
        )
