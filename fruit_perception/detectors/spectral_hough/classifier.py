"""Scores the circles of the Hough transform, most of which are leaves."""

from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit

from fruit_perception.detectors.common.array_file import load_arrays, save_arrays
from fruit_perception.detectors.common.features import Features
from fruit_perception.detectors.common.mlp import Layers, predict_logits

MODEL_PATH = Path(__file__).parents[2] / "models" / "spectral_hough.npz"
FORMAT_VERSION = 1
LAYER_KEYS = tuple(tuple(f"{name}{index}" for index in range(3)) for name in ("fruit", "outline"))


def stack_features(features: Features) -> np.ndarray:
    """Return the (n, k) float32 input of the classifiers, with the columns in the order of their names."""
    return np.column_stack([features[name] for name in sorted(features)]).astype(np.float32)


def save_classifiers(classifiers: list[Layers], path: Path) -> None:
    """Write the two `classifiers` of `score_circles` to `path`."""
    layers = {
        key: layer
        for each in zip(LAYER_KEYS, classifiers, strict=True)
        for key, layer in zip(*each, strict=True)
    }
    save_arrays(path, "spectral_hough", FORMAT_VERSION, layers)


@cache
def _load_classifiers() -> list[Layers]:
    return load_arrays(
        MODEL_PATH,
        "spectral_hough",
        FORMAT_VERSION,
        lambda **arrays: [[arrays[key] for key in keys] for keys in LAYER_KEYS],
    )


def score_circles(features: Features) -> np.ndarray:
    """Return (2, n) probabilities: that each circle is on a fruit, and that it is an accurate outline."""
    inputs = stack_features(features)
    return expit([predict_logits(layers, inputs) for layers in _load_classifiers()])
