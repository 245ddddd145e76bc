"""Accumulates the statistics of a replay, in memory that does not grow with the number of frames."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fruit_perception.camera.frame import Frame
from fruit_perception.consistency.faults import ConsistencyFault
from fruit_perception.fruit import Fruit
from fruit_perception.lighting.monitor import LightMeasurement
from fruit_perception.lighting.retraining import RetrainingResult
from fruit_perception.locate.rejection import Rejection
from fruit_perception.result import Result
from fruit_perception.util.decimating_buffer import DecimatingBuffer
from fruit_perception.yield_map.segments import Segment
from fruit_perception.yield_map.tracklets import TrackletCollector

MAX_LISTED_RETRAININGS = 500


class FrameStats(NamedTuple):
    """The values of one frame in the report's time series."""

    elapsed_s: float
    light: LightMeasurement
    detected_count: int
    located_count: int
    stage_durations_s: dict[str, float]


class OverlaySample(NamedTuple):
    """A frame that the report shows with its detections."""

    elapsed_s: float
    frame: Frame
    result: Result


@dataclass
class CameraStats:
    """The counts and the samples of one camera."""

    frame_count: int = 0
    observation_count: int = 0
    withheld_counts: Counter[str] = field(default_factory=Counter)
    """By `Result.withheld_cause`."""
    withheld_messages: dict[str, str] = field(default_factory=dict)
    """The latest message for each cause."""
    warning_counts: Counter[ConsistencyFault | None] = field(default_factory=Counter)
    """The number of frames with a `Result.warning`, by `Result.consistency_fault`."""
    warning_messages: dict[ConsistencyFault | None, str] = field(default_factory=dict)
    frame_stats: DecimatingBuffer[FrameStats] = field(default_factory=lambda: DecimatingBuffer(1000))
    positions: DecimatingBuffer[list[float]] = field(default_factory=lambda: DecimatingBuffer(500))
    overlay_samples: DecimatingBuffer[OverlaySample] = field(default_factory=lambda: DecimatingBuffer(6))


@dataclass
class ReplayStats:
    """Exact counts for the summary, and decimated samples for the report."""

    cameras: defaultdict[str, CameraStats] = field(default_factory=lambda: defaultdict(CameraStats))
    time_jump_count: int = 0
    frame_id: str = ""
    rejection_counts: Counter[Rejection] = field(default_factory=Counter)
    retrainings: list[dict[str, Any]] = field(default_factory=list)
    retraining_count: int = 0
    fruits: list[tuple[Fruit, bool]] = field(default_factory=list)
    """Each tracked fruit, and whether its track was deleted."""
    tracklets: TrackletCollector = field(default_factory=TrackletCollector)
    row_segments: list[Segment] = field(default_factory=list)
    """The yield of each metre of row. It is set after the last frame."""
    frame_observations: DecimatingBuffer[list[Fruit]] = field(default_factory=lambda: DecimatingBuffer(60))

    def add_frame(
        self, elapsed_s: float, frame: Frame, light: LightMeasurement, result: Result, camera_name: str = ""
    ) -> None:
        """Count one frame, recorded `elapsed_s` after the start of the bag."""
        camera, fruits = self.cameras[camera_name], [] if result.withheld_reason else result.fruits
        self.frame_id = result.frame_id
        self.rejection_counts += result.rejections
        self.frame_observations.add(fruits)
        camera.frame_count += 1
        camera.observation_count += len(fruits)
        if result.withheld_reason:
            camera.withheld_counts[result.withheld_cause] += 1
            camera.withheld_messages[result.withheld_cause] = result.withheld
        if result.warning:
            camera.warning_counts[result.consistency_fault] += 1
            camera.warning_messages[result.consistency_fault] = result.warning
        camera.frame_stats.add(
            FrameStats(elapsed_s, light, len(result.detections), len(fruits), result.stage_durations_s)
        )
        camera.positions.add(frame.pose[:3, 3].tolist())
        camera.overlay_samples.add(OverlaySample(elapsed_s, frame, result))

    def add_retraining(self, elapsed_s: float, retraining: RetrainingResult) -> None:
        """Count a retraining attempt, or the loading of a recorded model."""
        self.retraining_count += 1
        if len(self.retrainings) < MAX_LISTED_RETRAININGS:
            self.retrainings.append(
                {
                    "seconds": round(elapsed_s, 3),
                    "stamp_ns": retraining.stamp_ns,
                    "cause": retraining.cause,
                    "accepted": retraining.accepted,
                    "reason": retraining.reason,
                }
            )

    def list_fruits_or_observations(self) -> list[tuple[Fruit, bool]]:
        """Return (fruit, is deleted) for the tracked fruit, or without tracks, for sampled observations."""
        return self.fruits or [(fruit, False) for fruits in self.frame_observations.items for fruit in fruits]
