"""Finds fruit by a CRF over fast SLIC superpixels (Xu et al., Trans. CSAM 47(9), 2016)."""

import cv2
import numpy as np
from scipy.special import expit

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.mlp import predict_logits
from fruit_perception.detectors.contract import Detection, Ellipse, resolve_model_path
from fruit_perception.detectors.fruit_net.scene_verifier import SceneVerifier
from fruit_perception.detectors.fslic_crf.crf import Crf
from fruit_perception.detectors.fslic_crf.graph import GRID_STEP_PX, Graph, build_graph
from fruit_perception.detectors.fslic_crf.outlines import predict_circle_log_odds, propose_outlines
from fruit_perception.detectors.fslic_crf.regions import OutlineRegions
from fruit_perception.detectors.fslic_crf.selection import create_detection, suppress_overlaps
from fruit_perception.detectors.settings import DetectionSettings

MAX_PIXELS = 240_000
"""A larger image is downscaled to this, which gives 2400 superpixels. Outlines are fitted at full size."""
DEFAULT_MIN_SCORE = 0.12
"""The score estimates an outline's overlap with its fruit, so a half-occluded fruit has a low score."""
MIN_IMAGE_CONFIDENCE = 0.35
"""An image has no detections unless one reaches this: its score times its mean CRF probability."""
EDGE_SUPPORT_WEIGHT = 0.2
"""Of two outlines that cover the same pixels, this favours the one with more edge support."""
MIN_MEMBERSHIP = 0.5


def build_image_graph(image: np.ndarray) -> Graph:
    """Build the superpixel graph of an (H, W, 3) BGR `image`, downscaled to MAX_PIXELS."""
    height, width = image.shape[:2]
    scale = min(1.0, (MAX_PIXELS / (height * width)) ** 0.5)
    while scale < 0.45:  # linear interpolation aliases below half size
        image, scale = cv2.pyrDown(image), 2 * scale
    return build_graph(cv2.resize(image, [max(1, round(scale * side)) for side in image.shape[1::-1]]))


class FslicCrf:
    """The `fslic_crf` method."""

    def __init__(self, crop: Crop, settings: DetectionSettings) -> None:
        path = resolve_model_path("fslic_crf", crop, settings)
        self.crf = Crf.load(path)
        self._crop, self._min_score = crop, settings.min_score
        # A user's model may be of a fruit that the shipped network does not know.
        self._verifier = SceneVerifier(crop, is_enabled=path == crop.get_shipped_model("fslic_crf"))

    def warm_up(self) -> None:
        """Load the kernel that only an image with detections reaches."""
        self._verifier.warm_up()

    def detect(self, image: np.ndarray, radii: tuple[float, float]) -> list[Detection]:
        """Detect fruit in an (H, W, 3) BGR `image`. `radii` bounds their radius in pixels."""
        if min(image.shape[:2]) < 2 * GRID_STEP_PX:
            return []
        graph = build_image_graph(image)
        labelling = self.crf.label_graph(graph)
        outlines = propose_outlines(image, labelling, radii, self._crop)
        if not len(outlines):
            return []
        regions = OutlineRegions(labelling, outlines, image.shape[1])
        logits = predict_logits(self.crf.outline_classifier, regions.compute_outline_features())
        shared_logits = predict_circle_log_odds(image, outlines, self._crop)
        scores = expit(logits if shared_logits is None else (logits + shared_logits) / 2)
        candidates = np.flatnonzero(scores >= (self._min_score or DEFAULT_MIN_SCORE))
        if not len(candidates):
            return []
        outline_indices, nodes, features = regions.compute_membership_features(candidates)
        memberships = np.zeros((len(candidates), len(graph.areas)), np.float32)
        memberships[outline_indices, nodes] = expit(predict_logits(self.crf.membership_classifier, features))
        selected = suppress_overlaps(
            memberships, graph.areas, scores[candidates] + EDGE_SUPPORT_WEIGHT * outlines[candidates, 5]
        )
        member_areas, selected_scores = memberships[selected] * graph.areas, scores[candidates[selected]]
        confidences = selected_scores * (member_areas @ labelling.probability) / member_areas.sum(axis=1)
        if not np.any(confidences > MIN_IMAGE_CONFIDENCE):
            return []
        if not self._min_score:  # among high-scoring fruit, a low-scoring outline is usually a branch
            selected = np.compress(selected_scores >= np.median(selected_scores) ** 2 / 2, selected).tolist()
        background = np.full(len(graph.areas), MIN_MEMBERSHIP)
        instance_ids = np.vstack([background, memberships[selected]]).argmax(axis=0)
        detections = (
            create_detection(
                graph.labels,
                instance_ids == instance_id,
                Ellipse(*outlines[row, :5].tolist()),
                float(scores[row]),
                image.shape,
            )
            for instance_id, row in enumerate(candidates[selected], 1)
        )
        return self._verifier.filter_detections(image, list(filter(None, detections)))
