"""Drives a method's online trainer, for the lifecycle manager and for replay."""

from typing import Any, cast

import numpy as np

from fruit_perception.crop import Crop
from fruit_perception.detectors.contract import OnlineModel
from fruit_perception.detectors.method import Method, resolve_reference
from fruit_perception.lighting.monitor import LightMeasurement
from fruit_perception.lighting.retraining import Retrainer, RetrainingResult
from fruit_perception.lighting.settings import LightingSettings

PRIMARY_CAMERA_TIMEOUT_NS = 2_000_000_000


class PrimaryCameraSelector:
    """Selects the one camera that the trainer watches: alternating views would look like light shifts.

    It is the first camera that delivers a frame, until that camera is silent for PRIMARY_CAMERA_TIMEOUT_NS.
    """

    def __init__(self) -> None:
        self._name: str | None = None
        self._time_ns = 0

    def accept_frame(self, camera_name: str, time_ns: int) -> bool:
        """Record a frame that arrived at `time_ns`, and return whether it is from the primary camera."""
        if self._name in (None, camera_name) or time_ns - self._time_ns > PRIMARY_CAMERA_TIMEOUT_NS:
            self._name, self._time_ns = camera_name, time_ns
        return self._name == camera_name


class OnlineTraining:
    """Call `observe_light` for each frame, and `add_sample` whenever that returns True."""

    def __init__(
        self, method: Method, crop: Crop, settings: LightingSettings, model: OnlineModel | None = None
    ) -> None:
        assert method.online_trainer is not None
        self.method, self.crop = method, crop
        self.trainer: Retrainer = resolve_reference(method.online_trainer)(crop, settings, model)
        self.newest_stamp_ns = 0
        self._sample_stamp_ns: int | None = None

    def observe_light(self, stamp_ns: int, light: LightMeasurement) -> bool:
        """Record the light of a frame, and return whether the trainer needs a sample image."""
        if stamp_ns < self.newest_stamp_ns:
            self.trainer.reset()
            self._sample_stamp_ns = None
        self.newest_stamp_ns = stamp_ns
        self.trainer.observe(stamp_ns, light)
        return self.trainer.wants_sample

    def add_sample(self, stamp_ns: int, sample: np.ndarray) -> RetrainingResult | None:
        """Train on a downscaled (H, W, 3) BGR frame. Return the result if it completes a retraining."""
        if stamp_ns == self._sample_stamp_ns:
            return None
        self._sample_stamp_ns = stamp_ns
        return self.trainer.offer(stamp_ns, sample)


def parse_model(method: Method, crop: Crop, data: bytes, source: str) -> Any:
    """Return the online model of `method` in `data`. If it does not fit `crop`, the error names `source`."""
    assert method.online_trainer is not None
    return cast("type[Retrainer]", resolve_reference(method.online_trainer)).parse_model(data, crop, source)
