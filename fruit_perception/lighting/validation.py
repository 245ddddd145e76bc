"""Validates a retrained model before it replaces the current one."""

from dataclasses import dataclass

import numpy as np

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.instances import detect_instances
from fruit_perception.detectors.otsu_elm.model import ElmModel
from fruit_perception.detectors.otsu_elm.self_training import PseudoLabels

MIN_RECALL = 0.5
MIN_RELATIVE_RECALL = 0.9
"""Relative to the current model's recall."""
MAX_FALSE_POSITIVE_RATE = 0.35
"""On the background samples, a quarter of which are hard negatives."""


@dataclass(frozen=True)
class ValidationResult:
    """Whether a model passed, and the measurement that decided it."""

    passed: bool
    reason: str


def compute_sample_radii(image: np.ndarray) -> tuple[float, float]:
    """Return the radius range in pixels for a sample `image`: from barely resolved to filling the image."""
    return 4.0, max(5.0, 0.6 * min(image.shape[:2]))


def _count_true_positives(model: ElmModel, image: np.ndarray, labels: PseudoLabels, crop: Crop) -> int:
    detections = detect_instances(image, [model.classify_pixels(image)], compute_sample_radii(image), crop)
    centres = np.array([detection.ellipse[:2] for detection in detections]).reshape(-1, 2)
    expected = [detection.ellipse for detection in labels.detections]
    return sum(
        bool((np.hypot(*(centres - ellipse[:2]).T) < ellipse.semi_minor).any()) for ellipse in expected
    )


def validate_model(
    model: ElmModel, current_model: ElmModel | None, image: np.ndarray, labels: PseudoLabels, crop: Crop
) -> ValidationResult:
    """Test `model` against the pseudo-`labels` of a preprocessed BGR `image`, and against `current_model`."""
    false_positive_rate = float(model.classify_pixels(labels.background_colours[None]).mean())
    if false_positive_rate > MAX_FALSE_POSITIVE_RATE:
        return ValidationResult(False, f"it classifies {false_positive_rate:.0%} of the background as fruit")
    true_positives = _count_true_positives(model, image, labels, crop)
    required = MIN_RECALL * len(labels.detections)
    reason = f"it finds {true_positives} of {len(labels.detections)} fruit"
    if current_model is not None:
        baseline = _count_true_positives(current_model, image, labels, crop)
        required = max(required, MIN_RELATIVE_RECALL * baseline)
        reason += f", and the old model {baseline}"
    return ValidationResult(true_positives >= required, reason)
