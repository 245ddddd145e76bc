"""The per-camera stage: detects and locates the fruit in each frame. It holds no map."""

from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from fruit_perception.camera.frame import Frame, RightView
from fruit_perception.camera.frame_validation import validate_frame
from fruit_perception.config import Settings
from fruit_perception.consistency.faults import ConsistencyFault
from fruit_perception.consistency.monitor import ConsistencyMonitor, warm_up_monitor
from fruit_perception.consistency.rejection_check import RejectionCheck
from fruit_perception.consistency.report import ParameterEstimate, describe_misalignment, estimate_calibration
from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import CompiledDetector, OnlineModel, StreamingDetector
from fruit_perception.detectors.registry import create_detector, load_method
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.mounting import describe_correction
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.locate.candidate_filter import DepthCandidateFilter
from fruit_perception.locate.locator import Locator
from fruit_perception.locate.rejection import Rejection
from fruit_perception.locate.row_offsets import MIN_MISALIGNMENT_RAD
from fruit_perception.result import Result, WithheldReason
from fruit_perception.warm_up import create_warm_up_scene

MIN_INVERSE_RANGE_CHANGE = 0.005
"""In 1/m: 5 mm at 1 m. The tracks follow a smaller change of the calibration by themselves."""
RANGE_JUMP_MESSAGE = "the measured ranges have just jumped, and the calibration is being estimated: ask again"
STATIC_TRANSFORM_MESSAGE = (
    "this camera moves while its transform to target_frame is static, and another camera confirms the map: "
    "tighten its mount, or publish its transform on /tf"
)
NO_MODEL_MESSAGE = (
    "no model yet: one is trained on the first frames that show fruit; or set 'model' to a file"
)


@dataclass
class _CalibrationState:
    """Shared with the observer that replaces this one, which may take over several frames later."""

    inverse_range_change: float = 0.0
    """By how much the calibration has changed since the last `update_map`, in 1/m."""
    focal_length_px: float = 0.0


class Observer:
    """Turns the frames of one camera into fruit observations. `name` identifies the camera to a map."""

    def __init__(self, settings: Settings, name: str = "") -> None:
        self.settings, self.name = settings, name
        self.crop = load_crop(settings.detection.crop)
        self.method_name = settings.detection.method or self.crop.method
        self.method = load_method(self.method_name)
        self.detector = create_detector(self.crop, settings.detection)
        self.online_model: OnlineModel | None = None
        """The online trainer's model. Any thread may set it; the next frame uses it."""
        if self.method.online_trainer:
            self.online_model = self.detector.model  # type: ignore[attr-defined]
        self._locator = Locator(self.crop, settings.locate)
        has_odometry = bool(settings.camera.target_frame)
        self._consistency_monitor = ConsistencyMonitor(
            settings.consistency, settings.harvest.max_sway, has_odometry
        )
        self._rejection_check = RejectionCheck(self.crop, settings.locate)
        self._state = _CalibrationState()
        self._stream = self.detector.create_stream() if isinstance(self.detector, StreamingDetector) else None

    @property
    def is_streaming(self) -> bool:
        """Whether `detect` reuses earlier frames, and so must get them one at a time and in order."""
        return self._stream is not None

    def detect(self, frame: Frame) -> Result:
        """Return the 2D detections of `frame`, or raise an `InputError` if a field of it is invalid."""
        validate_frame(frame)
        start = perf_counter()
        result = Result(frame.stamp_ns, frame.frame_id)
        if self.method.online_trainer:
            self.detector.model = model = self.online_model  # type: ignore[attr-defined]
            if model is None:
                return replace(result, withheld_reason=WithheldReason.NO_MODEL, withheld=NO_MODEL_MESSAGE)
        radii = self._locator.compute_radius_range(frame.camera)
        if self._stream is None:
            detections = self.detector.detect(frame.image, radii)
        else:
            candidate_filter = DepthCandidateFilter(frame, self.crop, self.settings.locate)
            detections = self._stream.detect(frame.image, radii, frame.stamp_ns, candidate_filter)
            result = replace(result, candidate_rejections=candidate_filter.rejections)
        return replace(result, detections=detections, stage_durations_s={"detect": perf_counter() - start})

    def locate(self, frame: Frame, detected: Result) -> Result:
        """Add the pose or the rejection of each detection. Frames must come in order."""
        validate_frame(frame)
        if detected.withheld_reason:
            return detected
        start = perf_counter()
        rectification, monitor = self._locator.rectification_monitor, self._consistency_monitor
        self._state.focal_length_px = frame.camera.fx
        result = replace(detected, outcomes=self._locator.locate(frame, detected.detections))
        located = perf_counter()
        monitor.update(frame, result.fruits, rectification.row_offsets)
        # A frozen right image also causes row misalignment.
        if rectification.status.fault and monitor.fault is not ConsistencyFault.RANGING_IMAGE_FROZEN:
            result = replace(
                result, withheld_reason=WithheldReason.RECTIFICATION, withheld=rectification.status.message
            )
        else:
            result = self._report_consistency(frame, self._apply_calibration(frame, result))
        if not result.withheld_reason:
            result = self._report_camera_faults(frame, result)
        durations = {"locate": located - start, "monitor": perf_counter() - located}
        return replace(result, stage_durations_s=detected.stage_durations_s | durations)

    def _apply_calibration(self, frame: Frame, result: Result) -> Result:
        """Give the locator the newest estimate, and locate again if that moves the fruit noticeably."""
        if not isinstance(frame.ranging, RightView):
            return result
        rectification, yaw_rad = (
            self._locator.rectification_monitor,
            self._consistency_monitor.calibration.yaw_rad,
        )
        old, new = rectification.misalignment, rectification.row_offsets.get_misalignment(yaw_rad)
        rectification.misalignment, change = new, (new.yaw - old.yaw) / frame.ranging.baseline
        if abs(new.roll - old.roll) > MIN_MISALIGNMENT_RAD:
            self._consistency_monitor.discard_keyframes()
        elif abs(change) < MIN_INVERSE_RANGE_CHANGE:
            return result
        self._state.inverse_range_change += change
        return replace(result, outcomes=self._locator.locate(frame, result.detections))

    def _report_consistency(self, frame: Frame, result: Result) -> Result:
        """Withhold the poses on a fault. Otherwise, complete their covariances."""
        monitor = self._consistency_monitor
        if monitor.fault not in (None, ConsistencyFault.TARGET_FRAME_MOVES):
            return replace(
                result,
                outcomes=[Rejection.INCONSISTENT] * len(result.outcomes),
                withheld_reason=WithheldReason.INCONSISTENT,
                withheld=monitor.message,
                consistency_fault=monitor.fault,
            )
        monitor.add_uncertainty(frame, result.fruits)
        warning = monitor.message or describe_misalignment(
            self._locator.rectification_monitor.misalignment, frame.camera.fx
        )
        return replace(result, consistency_fault=monitor.fault, warning=warning) if warning else result

    def _report_camera_faults(self, frame: Frame, result: Result) -> Result:
        """Add what the rejections show, and a target_frame that TF shows to move."""
        message, is_fault = self._rejection_check.check_result(frame, result, self._locator.degradation)
        if is_fault:
            return result.withhold(WithheldReason.REJECTIONS, message)
        if frame.target_frame_fault:
            return replace(
                result,
                consistency_fault=ConsistencyFault.TARGET_FRAME_MOVES,
                warning=frame.target_frame_fault,
            )
        if message:
            return replace(result, warning="; ".join(filter(None, (result.warning, message))))
        return result

    def estimate_calibration(self) -> dict[str, ParameterEstimate]:
        """Return the calibration errors that the frames so far have shown, by name and unit.

        Call it from the thread that calls `locate`.
        """
        rows = self._locator.rectification_monitor.row_offsets
        return estimate_calibration(self._consistency_monitor.calibration, rows, self._state.focal_length_px)

    def adopt_calibration(self, previous: "Observer") -> None:
        """Continue with the calibration estimates and the faults of `previous`, which has the same camera."""
        self._locator.rectification_monitor = previous._locator.rectification_monitor
        self._state = previous._state
        old, new = previous.settings.consistency, self.settings.consistency
        if old == new and previous.settings.harvest.max_sway == self.settings.harvest.max_sway:
            self._consistency_monitor = previous._consistency_monitor
        elif (old.check_consistency, old.odometry_scale_sigma) == (
            new.check_consistency,
            new.odometry_scale_sigma,
        ):
            self._consistency_monitor.calibration = previous._consistency_monitor.calibration

    def update_map(self, tracker: Tracker, frame: Frame, located: Result) -> Result:
        """Give the observations of `frame` to `tracker`, and return them with their ids."""
        is_moving = located.consistency_fault is ConsistencyFault.TARGET_FRAME_MOVES
        if is_moving and (frame.target_frame_fault or not tracker.is_confirmed_by_other_camera(self.name)):
            tracker.reset()
        elif is_moving:
            located = replace(located, consistency_fault=None, warning="")
            located = located.withhold(WithheldReason.INCONSISTENT, STATIC_TRANSFORM_MESSAGE)
        if located.withheld_reason or located.consistency_fault:
            tracker.suspend_camera(self.name, located.withheld or located.warning)
            return located
        if self._consistency_monitor.has_range_jump:
            tracker.suspend_camera(self.name, RANGE_JUMP_MESSAGE)
            self._state.inverse_range_change = 0.0  # the tracks predate the jump
            return located
        start = perf_counter()
        if self._state.inverse_range_change:
            tracker.correct_ranges(self.name, self._state.inverse_range_change)
            self._state.inverse_range_change = 0.0
        if isinstance(frame.ranging, RightView) and any(self._locator.rectification_monitor.misalignment):
            frame = replace(
                frame, ranging=self._locator.rectification_monitor.apply_correction(frame.ranging)
            )
        tracked = iter(tracker.update(frame, located.fruits, self.settings.locate, self.name))
        return replace(
            located,
            warning=located.warning or describe_correction(tracker.get_mounting_correction(self.name)),
            outcomes=[next(tracked) if isinstance(each, Fruit) else each for each in located.outcomes],
            stage_durations_s={**located.stage_durations_s, "track": perf_counter() - start},
        )

    def warm_up(self) -> None:
        """Compile or load every kernel, so that the first real frame does not wait. No state changes."""
        frames, detections = create_warm_up_scene(self.crop, self.settings.camera.depth_source)
        self.detector.detect(frames[0].image, self._locator.compute_radius_range(frames[0].camera))
        if isinstance(self.detector, CompiledDetector):
            self.detector.warm_up()
        tracker = Tracker(self.crop, self.settings.harvest)
        warm_up_monitor()
        for frame in frames:
            candidate_filter = DepthCandidateFilter(frame, self.crop, self.settings.locate)
            candidate_filter.compute_bounds()
            candidate_filter.filter_candidates(np.ones((1, 3)), np.ones(1, bool))
            outcomes = Locator(self.crop, self.settings.locate).locate(frame, detections)
            tracker.update(
                frame, [each for each in outcomes if isinstance(each, Fruit)], self.settings.locate
            )
