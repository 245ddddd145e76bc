"""Logistic regression on outline features. `models/outline_classifiers.md` describes the weights."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.special import expit

from fruit_perception.detectors.common.colour import to_log_colours
from fruit_perception.detectors.common.features import Features, OutlineFit, compute_outline_features
from fruit_perception.util.format_version import check_format_version

MODEL_PATH = Path(__file__).parents[2] / "models" / "outline_classifiers.json"
FORMAT_VERSION = 1

Weights = Mapping[str, Sequence[float]]
"""For each feature name, its weight in each output of a classifier."""


@cache
def load_weights(classifier: str, path: Path = MODEL_PATH) -> Weights:
    """Return the weights of `classifier` ("mask_circle" or "blob") from a model file."""
    model = json.loads(path.read_bytes())
    check_format_version(model.get("version"), FORMAT_VERSION, path)
    return model["weights"][classifier]


def _measure_colour_cast(image: np.ndarray) -> float:
    """Return log(red / green) of the greenest quartile, which is foliage. It rises in evening light."""
    logs = to_log_colours(cv2.resize(image, (32, 24), interpolation=cv2.INTER_NEAREST)).reshape(-1, 3)
    return float(np.clip(np.sort(logs[:, 2] - logs[:, 1])[len(logs) // 4], -0.45, 0.25))


def add_context_features(image: np.ndarray, ellipses: np.ndarray, features: Features) -> Features:
    """Return `features` plus those of the (n, 5) `ellipses`' sizes and of the BGR `image`'s colour cast."""
    radii, colour_cast = ellipses[:, 2:4].mean(axis=1), _measure_colour_cast(image)
    # Fruit in one image have similar sizes, so the most distinct outlines give the expected radius.
    saliency = features["edge_alignment"] * features["fill_fraction"] * features["boundary_contrast"]
    saliency = saliency * np.clip(features["colour_index"] + 0.1, 0.01, 0.4)
    expected_log_radius = np.average(np.log(radii), weights=saliency**2 * radii**3 + 1e-12)
    size_error = np.clip(np.log(radii) - expected_log_radius, -0.7, 0.7) * (1 - features["edge_support"])
    return {
        "bias": np.ones(len(radii)),
        **features,
        "corrected_colour_index": np.minimum(features["colour_index"] - 0.7 * (colour_cast + 0.2), 0.25),
        "log_radius": np.log(np.minimum(ellipses[:, 3], 12)),
        "axis_ratio": ellipses[:, 3] / ellipses[:, 2],
        "size_excess": np.maximum(size_error, 0),
        "size_deficit": np.maximum(-size_error, 0),
        "colour_cast": np.full(len(radii), colour_cast),
    }


def compute_classifier_features(image: np.ndarray, fits: Sequence[OutlineFit], colour: str) -> Features:
    """Return the inputs of a circle classifier for one or more `fits` in a read-only BGR `image`."""
    features = compute_outline_features(image, colour, [(fit.ellipse, fit.mask) for fit in fits])
    features["edge_support"] = np.array([fit.edge_support for fit in fits])
    return add_context_features(image, np.array([fit.ellipse for fit in fits]), features)


def predict_probabilities(features: Features, weights: Weights) -> np.ndarray:
    """Return (outputs, n) probabilities: that each outline is a fruit and (circles) is accurate."""
    return expit(np.transpose(list(weights.values())) @ [features[name] for name in weights])
