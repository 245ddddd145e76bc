"""Describes a patch by the activations of MobileNetV4 with its ImageNet weights, for small classifiers.

The features are part of the format of each model that holds such a classifier, so they must not change.
"""

import numpy as np

from fruit_perception.crop import MODELS_DIRECTORY
from fruit_perception.detectors.common.onnx_session import open_session
from fruit_perception.detectors.fruit_net import inputs
from fruit_perception.detectors.settings import NetworkSettings

MODEL_PATH = MODELS_DIRECTORY / "imagenet_features.onnx"
FEATURE_COUNT = 2976
PATCH_SIZE = 80
PATCH_SCALE = 5 / 6
"""Of the refinement network's field of view. More pixels on the fruit gain more than context does."""


class FeatureExtractor:
    """The shipped network, on the provider and threads of `settings`."""

    def __init__(self, settings: NetworkSettings) -> None:
        self._session = open_session(MODEL_PATH, settings)

    def compute_features(self, levels: list[np.ndarray], circles: np.ndarray) -> np.ndarray:
        """Return the (n, FEATURE_COUNT) features of (n, 3) `circles` in an image pyramid. n is at least 1."""
        patches = inputs.extract_patches(levels, circles * (1, 1, PATCH_SCALE), PATCH_SIZE)
        return self._session.run(None, {"pixels": patches})[0]

    def describe_circles(self, image: np.ndarray, circles: np.ndarray) -> np.ndarray:
        """As `compute_features`, in a BGR `image`."""
        return self.compute_features(inputs.build_patch_pyramid(image, circles[:, 2].max()), circles)
