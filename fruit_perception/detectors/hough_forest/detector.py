"""Finds fruit of any shape by the votes of image patches (Wang and Fu, J. Anhui Agric. Sci. 47(18), 2019)."""

import numpy as np

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.splitting import split_touching_regions
from fruit_perception.detectors.contract import Detection, get_circles, resolve_model_path
from fruit_perception.detectors.fruit_net.features import FeatureExtractor
from fruit_perception.detectors.fruit_net.inputs import warm_up_sampling
from fruit_perception.detectors.hough_forest.forest import Forest
from fruit_perception.detectors.hough_forest.inference import Hypothesis, infer_centres
from fruit_perception.detectors.hough_forest.merging import extract_fruit
from fruit_perception.detectors.hough_forest.model_file import load_model
from fruit_perception.detectors.hough_forest.outline import segment_fruit
from fruit_perception.detectors.hough_forest.pyramid import (
    FRUIT_CELLS,
    Pyramid,
    build_pyramid,
    compute_pixel_channels,
)
from fruit_perception.detectors.hough_forest.votes import cast_votes
from fruit_perception.detectors.settings import DetectionSettings, NetworkSettings

MAX_CELLS = 45_000
"""On the finest level. At 720p the smallest fruit is then about 20 by 60 px."""
CASCADE_THRESHOLDS = (0.15, 0.2, 0.3)
"""The minimum probability of fruit for a patch to pass each stage: after 2 trees, 5 trees and all."""
MAX_VOTERS = 6000
"""A fruit has about 40 voting patches on its own level, and as many on the adjacent levels."""
SCALE_EXPONENT = 0.1
"""Votes are weighted by this power of their cell size, so that a whole fruit outscores a segment of it."""
DEFAULT_MIN_GAIN = 28.0
"""The paper's lambda, which is a score of 0.5. F1 on the training photos is flat from 25 to 40."""
VERIFIED_MIN_SCORE = 0.4
"""The default with a verifier, which rejects most of the further false positives."""
MIN_GAIN = 1.0
"""A lower limit for any `min_score`, above the rounding error that the Hough space accumulates."""
MAX_DETECTIONS = 100
"""As in the paper."""


def _find_voters(forest: Forest, pyramid: Pyramid) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 2) cells whose patches pass the cascade, and their (n, trees) leaves."""
    cells = pyramid.sample_cells()
    probability = forest.compute_probability(forest.find_leaves(pyramid.atlas, cells, slice(2)))
    cells = cells[probability >= CASCADE_THRESHOLDS[0]]
    # Adjacent patches are highly correlated, so only a chequerboard of them votes.
    cells = np.concatenate([cells, cells + 1])
    early_leaves = forest.find_leaves(pyramid.atlas, cells, slice(2, 5))
    probability = forest.compute_probability(early_leaves)
    count = min(MAX_VOTERS, np.count_nonzero(probability >= CASCADE_THRESHOLDS[1]))
    best = np.sort(np.argsort(-probability, kind="stable")[:count])
    leaves = np.hstack([early_leaves[best], forest.find_leaves(pyramid.atlas, cells[best], slice(5, None))])
    is_voter = forest.compute_probability(leaves) >= CASCADE_THRESHOLDS[2]
    return cells[best[is_voter]], leaves[is_voter]


def _segment_hypotheses(
    colours: np.ndarray, pyramid: Pyramid, cells: np.ndarray, hypotheses: list[Hypothesis]
) -> list[Detection]:
    """Segment the visible pixels of each hypothesis, best first. The masks are disjoint."""
    assignments = np.full(len(cells), -1)
    for index, hypothesis in enumerate(hypotheses):
        assignments[hypothesis.patches] = index
    segments, occupied = [], np.zeros(colours.shape[:2], np.uint8)
    for index, hypothesis in enumerate(hypotheses):
        if len(hypothesis.patches):
            level = pyramid.levels[pyramid.get_level_indices(np.array(hypothesis.centre[1]))]
            score = hypothesis.gain / (hypothesis.gain + DEFAULT_MIN_GAIN)
            if segment := segment_fruit(
                colours, level, cells[hypothesis.patches], cells[assignments > index], occupied, score
            ):
                occupied[segment.window] |= segment.mask
                segments.append(segment)
    return segments


class HoughForest:
    """The `hough_forest` method."""

    def __init__(self, crop: Crop, settings: DetectionSettings) -> None:
        self.forest, self._verifier = load_model(resolve_model_path("hough_forest", crop, settings))
        self._extractor = (
            FeatureExtractor(NetworkSettings(threads=settings.threads)) if self._verifier else None
        )
        self._min_score = settings.min_score
        # A higher min_score only filters, so that fruit keep their weaker segments.
        score = min(settings.min_score or 1, VERIFIED_MIN_SCORE if self._verifier else 0.5)
        self._min_gain = max(MIN_GAIN, DEFAULT_MIN_GAIN * score / (1 - score))

    def warm_up(self) -> None:
        """Load the kernels that only an image with fruit reaches."""
        warm_up_sampling()
        split_touching_regions(np.ones((1, 1), np.uint8))

    def detect(self, image: np.ndarray, radii: tuple[float, float]) -> list[Detection]:
        """Detect fruit in an (H, W, 3) BGR `image`. `radii` bounds their semi-minor axis in pixels."""
        pyramid, detections = self.propose_detections(image, radii)
        if pyramid and detections and self._verifier and self._extractor:
            imagenet_features = self._extractor.describe_circles(image, get_circles(detections))
            return self._verifier.filter_detections(pyramid, detections, imagenet_features)
        return detections

    def propose_detections(
        self, image: np.ndarray, radii: tuple[float, float]
    ) -> tuple[Pyramid | None, list[Detection]]:
        """Return the pyramid of `image`, or None if it is too small, and the unverified detections."""
        height, width = image.shape[:2]
        min_cell_size = max(2.0, 2.4 * radii[0] / FRUIT_CELLS, (height * width / MAX_CELLS) ** 0.5)
        if min(height, width) < FRUIT_CELLS * min_cell_size:
            return None, []
        colours = compute_pixel_channels(image, self.forest.colour_table)
        # A fruit four times as long as wide has the area of a disc of twice its width.
        pyramid = build_pyramid(colours, min_cell_size, 4 * radii[1] / FRUIT_CELLS)
        cells, leaves = _find_voters(self.forest, pyramid)
        votes = cast_votes(leaves, self.forest.leaf_probabilities, self.forest.offsets)
        level_weights = np.array(
            [(level.cell_size[0] / min_cell_size) ** SCALE_EXPONENT for level in pyramid.levels], np.float32
        )
        votes *= level_weights[pyramid.get_level_indices(cells[:, 1]), None, None]
        hypotheses = infer_centres(pyramid, cells, votes, self._min_gain, MAX_DETECTIONS)
        detections = [
            fruit
            for fruit in extract_fruit(_segment_hypotheses(colours, pyramid, cells, hypotheses))
            if radii[0] <= fruit.ellipse.semi_minor <= radii[1] and fruit.score >= self._min_score
        ]
        return pyramid, sorted(detections, key=lambda detection: -detection.score)
