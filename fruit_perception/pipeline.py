"""Cameras and their one map. It is independent of ROS, bags and wall clocks, for the node and replay."""

from dataclasses import replace
from typing import Any

from fruit_perception.camera.frame import Frame
from fruit_perception.config import Settings
from fruit_perception.detectors.contract import OnlineModel
from fruit_perception.errors import InputError
from fruit_perception.harvest.time_jumps import StampStatus, TimeJumpDetector
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.observer import Observer
from fruit_perception.result import Result, WithheldReason

TIMING_SETTINGS = {"max_skew", "max_latency", "transform_wait"}
"""The camera settings whose change affects neither the tracks nor the calibration estimates."""
CAMERA_CLOCK_MESSAGE = (
    "header.stamp jumped back, while the other cameras' did not: synchronize this camera's clock with the "
    "robot's, and restart its driver"
)


class Pipeline:
    """Detects, locates and tracks. An invalid crop or model raises `InputError` here, not on a frame."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.observers = {name: Observer(each, name) for name, each in settings.split_by_camera().items()}
        """By camera name. Without the setting `cameras`, there is one, and its name is empty."""
        self.observer = next(iter(self.observers.values()))
        """That of the first camera. All cameras share the crop and the method."""
        self.crop = self.observer.crop
        target_frame = settings.camera.target_frame
        self.tracker = Tracker(self.crop, settings.harvest, target_frame) if target_frame else None
        self._time_jump_detector = TimeJumpDetector()

    @property
    def elm(self) -> OnlineModel | None:
        """The online trainer's model. Any thread may set it; the next frame uses it."""
        return self.observer.online_model

    @elm.setter
    def elm(self, model: OnlineModel | None) -> None:
        for observer in self.observers.values():
            observer.online_model = model

    def process(self, frame: Frame, detected: Result | None = None, camera_name: str = "") -> Result:
        """Return the fruit in `frame`, or raise an `InputError` if a field of it is invalid.

        `detected` is `observer.detect(frame)`, if that has already run. `camera_name` is one of the setting
        `cameras`. Each camera's frames must come in order; different cameras may use different threads.
        """
        if (observer := self.observers.get(camera_name)) is None:
            raise InputError(f"camera_name is {camera_name!r}; expected one of {list(self.observers)}")
        result = observer.locate(frame, detected or observer.detect(frame))
        stamp_status = self._time_jump_detector.check_stamp(camera_name, frame.stamp_ns)
        if stamp_status is StampStatus.TIME_JUMP:
            result = replace(
                result, fruits_before_time_jump=self.tracker.get_fruits() if self.tracker else []
            )
            if self.tracker:
                self.tracker.reset()
        elif stamp_status is StampStatus.CAMERA_BEHIND and self.tracker:
            result = result.withhold(WithheldReason.CAMERA_CLOCK, CAMERA_CLOCK_MESSAGE)
        return observer.update_map(self.tracker, frame, result) if self.tracker else result

    def warm_up(self) -> None:
        """Compile or load every kernel, so that the first real frame does not wait. No state changes."""
        for observer in self.observers.values():
            observer.warm_up()

    def reset(self) -> None:
        """Delete the tracks, and forget the stamps. `process` does so itself when time jumps back."""
        self._time_jump_detector = TimeJumpDetector()
        if self.tracker is not None:
            self.tracker.reset()

    def reconfigure(self, settings: Settings) -> "Pipeline":
        """Return a pipeline with `settings`, which replaces this one.

        It keeps the tracks, the online model, and each camera's calibration and faults, if they stay valid.
        """
        pipeline, changed_names = Pipeline(settings), set()
        kept_cameras = self.observers.keys() & pipeline.observers.keys()
        for name in kept_cameras:
            old, new = (_get_camera_values(each.observers[name]) for each in (self, pipeline))
            changed_names |= {key for key in old if old[key] != new[key]}
            if old == new:
                pipeline.observers[name].adopt_calibration(self.observers[name])
        if pipeline.crop == self.crop:
            trainers = {each.observer.method.online_trainer for each in (self, pipeline)} - {None}
            is_same_file = settings.detection.model == self.settings.detection.model
            if len(trainers) < 2 and (pipeline.elm is None or is_same_file):
                pipeline.elm = self.elm or pipeline.elm
            is_same_geometry = kept_cameras and all(name.endswith("_topic") for name in changed_names)
            if self.tracker is not None and is_same_geometry:
                self.tracker.settings = settings.harvest
                pipeline.tracker, pipeline._time_jump_detector = self.tracker, self._time_jump_detector
        return pipeline


def _get_camera_values(observer: Observer) -> dict[str, Any]:
    return observer.settings.camera.model_dump(exclude=TIMING_SETTINGS)
