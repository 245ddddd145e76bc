"""Tells an image with fruit from one without, for the methods that segment by colour.

Their thresholds adapt to each image, so they also outline hands, lamps and soil. A shipped classifier only
accepts or rejects an image's detections as a whole: the outlines and scores stay the method's.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fruit_perception.crop import MODELS_DIRECTORY, Crop
from fruit_perception.detectors.common.array_file import load_arrays
from fruit_perception.detectors.common.mlp import predict_logits
from fruit_perception.detectors.common.onnx_session import open_session
from fruit_perception.detectors.contract import Detection, get_circles
from fruit_perception.detectors.fruit_net import inputs, outputs
from fruit_perception.detectors.fruit_net.features import FeatureExtractor
from fruit_perception.detectors.fruit_net.model_file import read_metadata
from fruit_perception.detectors.settings import NetworkSettings

MAX_PATCHES = 8
"""The detections with the highest scores are examined."""
MEAN_WEIGHT = 0.5
"""An image's evidence is its highest logit plus the weighted mean one, since a false positive is seldom
among others that resemble fruit. The highest alone passes more fruitless photos, and fewer dark fruit."""
MIN_FRUIT_EVIDENCE, MIN_BOLL_EVIDENCE = 2.5, -1.8
BOLL_MODEL_PATH, BOLL_MODEL_FORMAT = MODELS_DIRECTORY / "cotton_verifier.npz", ("cotton_verifier", 1)
_SETTINGS = NetworkSettings(threads=1)

Classify = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps a BGR image and (n, 3) circles to (n,) logits."""


def _load_fruit_classifier(path: Path) -> Classify:
    """The refinement network of a fruit_net model."""
    graph = read_metadata(path, open_session(path, _SETTINGS)).graphs["refinement"]
    session = open_session(path, _SETTINGS, graph)

    def classify(image: np.ndarray, circles: np.ndarray) -> np.ndarray:
        levels = inputs.build_patch_pyramid(image, circles[:, 2].max())
        patches = inputs.extract_patches(levels, circles, inputs.PATCH_SIZE)
        return session.run(["heads"], {"pixels": patches})[0][:, outputs.SCORE]

    return classify


def _load_boll_classifier() -> Classify:
    layers = load_arrays(BOLL_MODEL_PATH, *BOLL_MODEL_FORMAT, lambda weights: [weights])
    extractor = FeatureExtractor(_SETTINGS)
    return lambda image, circles: predict_logits(layers, extractor.describe_circles(image, circles))


def select_circles(detections: Sequence[Detection]) -> np.ndarray:
    """Return the (n, 3) circles of the `detections` to examine."""
    return get_circles(sorted(detections, key=lambda detection: -detection.score)[:MAX_PATCHES])


class SceneVerifier:
    """Accepts every image unless both `crop.verify_scene` and `is_enabled` are set."""

    def __init__(self, crop: Crop, *, is_enabled: bool = True) -> None:
        self._classify: Classify | None = None
        self._min_evidence = MIN_FRUIT_EVIDENCE if crop.is_spherical else MIN_BOLL_EVIDENCE
        if is_enabled and crop.verify_scene:
            path = crop.get_shipped_model("fruit_net") if crop.is_spherical else None
            self._classify = _load_fruit_classifier(path) if path else _load_boll_classifier()

    def warm_up(self) -> None:
        """Load the kernel that samples the patches, if it is needed."""
        if self._classify:
            inputs.warm_up_sampling()

    def filter_detections(self, image: np.ndarray, detections: list[Detection]) -> list[Detection]:
        """Return `detections` if the classifier confirms that the BGR `image` has fruit, or else none."""
        if self._classify is None or not detections:
            return detections
        logits = self._classify(image, select_circles(detections))
        return detections if logits.max() + MEAN_WEIGHT * logits.mean() > self._min_evidence else []
