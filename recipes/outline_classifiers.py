"""Fits the circle classifier of `models/outline_classifiers.json` by logistic regression.

Usage: python -m recipes.outline_classifiers PHOTOS_DIRECTORY OUTPUT.json
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression

from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import Crop, load_crop
from fruit_perception.detectors.common.circle_candidates import fit_boundary_circles
from fruit_perception.detectors.common.classifier import (
    FORMAT_VERSION,
    Weights,
    compute_classifier_features,
    load_weights,
)
from fruit_perception.detectors.common.features import OutlineFit
from fruit_perception.detectors.common.instances import extract_components
from fruit_perception.detectors.otsu_elm.self_training import compute_otsu_masks
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.simulation.light import DUSK, NOON, OVERCAST
from fruit_perception.simulation.scenes import still
from fruit_perception.util.compiled import to_read_only

FIRST_SEED = 9000
"""Far from the seeds that tests and benchmarks use."""
BOX_SCALE = 1.2
"""The boxes of the apple training sets are this much larger than the fruit."""
MAX_OUTLINE_ERROR = 0.25
"""Of an accurate outline: its centre offset plus its radius error, in radii of the fruit."""
L2_PENALTY = 0.1

Sample = tuple[np.ndarray, np.ndarray]
"""A BGR image, and (n, 3) x, y and radius of its fruit in pixels."""


def load_photos(directory: Path, count: int) -> Iterator[Sample]:
    """Yield the first `count` photos of the train split in `directory`."""
    for photo in read_labels(directory / "train")[:count]:
        boxes = np.reshape([label.box for label in photo.labels], (-1, 4))
        centres, radii = boxes[:, :2] + boxes[:, 2:] / 2 - 0.5, boxes[:, 2:].mean(axis=1) / 2 / BOX_SCALE
        yield read_photo(photo.path), np.column_stack([centres, radii])


def augment_samples(samples: Iterable[Sample], rng: np.random.Generator) -> Iterator[Sample]:
    """Rescale every sample. Also dim, tint and desaturate every second one."""
    for index, (image, circles) in enumerate(samples):
        scale = rng.uniform(0.8, 1.6)
        image = cv2.resize(image, None, fx=scale, fy=scale)
        if index % 2:
            saturation, gains = rng.uniform(0.6, 1), rng.uniform(0.4, 1.1) * np.exp(rng.normal(0, 0.1, 3))
            image = cv2.transform(image, gains[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3))
        yield image, scale * circles


def render_samples(crop: Crop, count: int) -> Iterator[Sample]:
    """Yield `count` simulated frames of `crop`."""
    for index in range(count):
        light = (NOON, OVERCAST, NOON, DUSK)[index % 4]
        shot = still(6 + 6 * (index % 3), crop=crop.name, seed=FIRST_SEED + index, light=light)
        ellipses = np.reshape([detection.ellipse for detection in shot.detections], (-1, 5))
        yield shot.frame.image, np.column_stack([ellipses[:, :2], ellipses[:, 2:4].mean(axis=1)])


def fit_mask_circles(image: np.ndarray, radii: tuple[float, float], colour: str) -> list[OutlineFit]:
    """Return the outlines in the Otsu masks of a read-only BGR `image`."""
    segmentations = (
        extract_components(mask, radii[0]) for mask in compute_otsu_masks(image, radii[0], colour)
    )
    return [fit for components in segmentations for fit in fit_boundary_circles(image, components, radii)]


def label_outlines(ellipses: np.ndarray, circles: np.ndarray) -> np.ndarray:
    """Return (n, 2) bool: which of (n, 5) `ellipses` match one of (m, 3) `circles`, and which accurately."""
    offsets = np.linalg.norm(ellipses[:, None, :2] - circles[:, :2], axis=2) / circles[:, 2]
    ratios = ellipses[:, 2:4].mean(axis=1)[:, None] / circles[:, 2]
    is_match = (offsets <= 1) & (ratios >= 0.4) & (ratios <= 2.5)
    is_accurate = offsets + np.abs(ratios - 1) <= MAX_OUTLINE_ERROR
    return np.column_stack([is_match.any(axis=1), is_accurate.any(axis=1)])


def fit_classifier(samples: Iterable[Sample], crop: Crop) -> Weights:
    """Fit both outputs of `mask_circle`, on the features that its shipped version uses."""
    feature_names = list(load_weights("mask_circle"))
    inputs, targets = [], []
    for image, circles in samples:
        image = to_read_only(image)
        if fits := fit_mask_circles(image, crop.compute_radius_range(image.shape), crop.colour):
            features = compute_classifier_features(image, fits, crop.colour)
            inputs.append(np.column_stack([features[feature_name] for feature_name in feature_names]))
            targets.append(label_outlines(np.array([fit.ellipse for fit in fits]), circles))
    regression = LogisticRegression(alpha=L2_PENALTY, fit_intercept=False, solver="newton-cholesky")
    weights = [
        regression.fit(np.concatenate(inputs), target).coef_[0] for target in np.concatenate(targets).T
    ]
    return dict(zip(feature_names, np.transpose(weights).round(2).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos_directory", type=Path, help="contains apple-red/train")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    red_apple = load_crop("apple")
    red_photos = load_photos(arguments.photos_directory / "apple-red", 480)
    red_samples = chain(augment_samples(red_photos, np.random.default_rng(0)), render_samples(red_apple, 40))
    weights = {
        "mask_circle": fit_classifier(red_samples, red_apple),
        "blob": load_weights("blob"),  # set by hand
    }
    arguments.output.write_text(json.dumps({"version": FORMAT_VERSION, "weights": weights}, indent=2) + "\n")


if __name__ == "__main__":
    main()
