"""The online trainer of otsu_elm. It has no threads or clocks, so the manager node and replay both use it."""

from dataclasses import dataclass

import numpy as np

from fruit_perception.crop import Crop, is_near_white
from fruit_perception.detectors.common.preprocessing import preprocess_image
from fruit_perception.detectors.contract import Detection
from fruit_perception.detectors.otsu_elm.model import ElmModel, parse_model
from fruit_perception.detectors.otsu_elm.self_training import (
    PseudoLabels,
    extract_pseudo_labels,
    train_on_pseudo_labels,
)
from fruit_perception.lighting.monitor import LightMeasurement, ShiftMonitor, is_shifted, measure_light
from fruit_perception.lighting.settings import LightingSettings
from fruit_perception.lighting.validation import compute_sample_radii, validate_model

MIN_TRAINING_SCORE = 0.85
"""A frame is used only if one of its fruit has this score: training on bark would affect later frames."""
SMALL_RADIUS_PX, MIN_SMALL_TRAINING_SCORE = 12, 0.97
"""Smaller fruit need a higher score: gaps of sky in foliage without fruit scored up to 0.96."""
MIN_WHITE_BRIGHTNESS_RATIO = 1.7
"""Of a near-white fruit to the image's median. Pale bark and glossy leaves reached 1.55."""
TARGET_FRUIT_COUNT, MAX_TRAINING_FRAMES = 12, 3
"""Frames are collected until either count is reached."""
RETRY_DELAYS_S = (0.1, 0.1, 0.2, 0.5)
"""Backoff after consecutive failed samples, since each sample is expensive to process."""


@dataclass(frozen=True)
class RetrainingResult:
    """One retraining attempt: its `cause`, the `reason` for its outcome, and the `model` if `accepted`."""

    stamp_ns: int
    cause: str
    accepted: bool
    reason: str
    model: ElmModel | None


def _is_confident(detection: Detection, image: np.ndarray, colour: str) -> bool:
    if is_near_white(colour):
        green = image[..., 1]
        brightness = green[detection.window][detection.mask].mean()
        if brightness < MIN_WHITE_BRIGHTNESS_RATIO * np.median(green[green > 0]):
            return False
    is_small = detection.ellipse.semi_minor < SMALL_RADIUS_PX
    return detection.score >= (MIN_SMALL_TRAINING_SCORE if is_small else MIN_TRAINING_SCORE)


class Retrainer:
    """Monitors the illumination, requests sample frames after a shift, and trains and validates a model."""

    def __init__(self, crop: Crop, settings: LightingSettings, model: ElmModel | None = None) -> None:
        self.crop, self.settings = crop, settings
        self._is_forced = False
        self.model = model
        self.reset()

    @staticmethod
    def parse_model(data: bytes, crop: Crop, source: str) -> ElmModel:
        """Parse `data`. Raise an `InputError` that names `source` unless it is a model of `crop`'s colour."""
        return parse_model(data, crop, source)

    @property
    def model(self) -> ElmModel | None:
        """The current model. Assigning one makes the next frame's illumination the reference."""
        return self._model

    @model.setter
    def model(self, model: ElmModel | None) -> None:
        self._model = model
        self._monitor = ShiftMonitor()

    def reset(self) -> None:
        """Clear the history after time jumped backward. Keep the model and its reference illumination."""
        self._monitor = ShiftMonitor(self._monitor.reference)
        self._samples: list[tuple[LightMeasurement, PseudoLabels]] = []
        self._now_ns = self._retry_at_ns = self._failure_count = 0

    def force_retraining(self) -> None:
        """Retrain on the next frames, even without a shift."""
        self._is_forced = True
        self._retry_at_ns = self._failure_count = 0

    def observe(self, stamp_ns: int, light: LightMeasurement) -> None:
        """Record the result of `measure_light` for the frame at `stamp_ns`. Call it for every frame."""
        self._now_ns = stamp_ns
        self._monitor.add_measurement(stamp_ns, light)
        if not self._get_cause():
            self._samples.clear()
            self._retry_at_ns = self._failure_count = 0

    @property
    def wants_sample(self) -> bool:
        """Whether the current frame should be passed to `offer`."""
        return self._now_ns >= self._retry_at_ns and bool(self._get_cause())

    def offer(self, stamp_ns: int, sample: np.ndarray) -> RetrainingResult | None:
        """Add a BGR `sample` from `small_sample`. Return the result if a retraining attempt has ended."""
        cause = self._get_cause()
        if not cause:
            return None
        image, light = preprocess_image(sample, self.crop), measure_light(sample)
        labels = extract_pseudo_labels(image, compute_sample_radii(image), self.crop)
        if labels is None or not any(
            _is_confident(fruit, image, self.crop.colour) for fruit in labels.detections
        ):
            self._schedule_retry()
            if self._failure_count > 1 or self._model is None:  # report only the first of a series
                return None
            return RetrainingResult(stamp_ns, cause, False, "the sample frame has no fruit to train on", None)
        self._samples = [earlier for earlier in self._samples if not is_shifted(earlier[0], light)]
        self._samples.append((light, labels))
        label_sets = [label_set for _, label_set in self._samples]
        fruit_count = sum(len(label_set.detections) for label_set in label_sets)
        if (
            self._model is not None
            and len(label_sets) < MAX_TRAINING_FRAMES
            and fruit_count < TARGET_FRUIT_COUNT
        ):
            return None
        self._samples = []
        model = train_on_pseudo_labels(label_sets, self.crop)
        validation = validate_model(model, self._model, image, labels, self.crop)
        if not validation.passed:
            self._schedule_retry()
            return RetrainingResult(stamp_ns, cause, False, validation.reason, None)
        self._model, self._is_forced, self._monitor = model, False, ShiftMonitor(light)
        return RetrainingResult(stamp_ns, cause, True, validation.reason, model)

    def _get_cause(self) -> str:
        """Return why retraining is needed, or an empty string."""
        if self._model is None:
            return "there was no model"
        if self._is_forced:
            return "it was requested"
        if not self.settings.auto_retrain:
            return ""
        return self._monitor.describe_sustained_shift(self.settings.shift_time)

    def _schedule_retry(self) -> None:
        """Back off after a failure. A forced retraining ends here; a shift is retried."""
        delay_s = RETRY_DELAYS_S[min(self._failure_count, len(RETRY_DELAYS_S) - 1)]
        self._retry_at_ns = self._now_ns + round(1e9 * delay_s)
        self._failure_count += 1
        self._is_forced = False
