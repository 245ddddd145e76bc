"""Runs fruit_net models of format version 1, a cascade of three networks, with their original results.

The proposal network gives circles, the mask network scores and outlines each, and the refinement network
repeats that for the uncertain ones. The model file names the last two `outliner` and `examiner`.
"""

from typing import NamedTuple

import cv2
import numpy as np
from onnxruntime import InferenceSession
from scipy import special

from fruit_perception.crop import Crop
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.detectors.fruit_net import inputs
from fruit_perception.detectors.fruit_net.masks import decode_mask
from fruit_perception.detectors.fruit_net.outputs import STRIDE, decode_outlines
from fruit_perception.detectors.fruit_net.suppression import (
    compute_overlap_penalties,
    suppress_circles,
    suppress_masks,
)
from fruit_perception.util.threads import parallel_map

# The constants are part of the format: stored models were trained, and their thresholds chosen, with them.
MASK_SIZE, MASK_PATCH_SIZE, REFINEMENT_PATCH_SIZE = 32, 32, 64
MASK_RADIUS = MASK_SIZE / inputs.PATCH_EXTENT
MIN_RADIUS, MAX_RADIUS, PROPOSAL_MIN_RADIUS = 8.0, 300.0, 4.0
MIN_CANDIDATE_LOGIT, MAX_CANDIDATE_LOGIT_RANGE, MIN_MASK_LOGIT = -1.6, 6.5, -0.7
CONFIDENT_LOGIT, CONFIDENT_VISIBLE = 2.5, 0.7
PIXELS_PER_REFINEMENT, MIN_REFINEMENTS, UNREFINED_PENALTY = 25_000, 80, 0.7
RECENTER_DISTANCE = 0.15
PROPOSAL_WEIGHT, REFINEMENT_WEIGHT = 0.5, 0.6
POSE_LOGIT_MARGIN = 1.0
MIN_VISIBLE = 0.25
STRIP_MARGIN_ABOVE, STRIP_MARGIN_BELOW = 64, 48
MAX_BATCH_SIZE = 32
STRIP_PIXELS_PER_THREAD, PATCH_PIXELS_PER_THREAD = 60_000, 8_000


class _Predictions(NamedTuple):
    """A patch network's outputs for some circles."""

    circles: np.ndarray
    logits: np.ndarray
    ellipses: np.ndarray
    masks: np.ndarray

    def compute_visibility(self) -> np.ndarray:
        """Return the (n,) fraction of each outline that its mask covers."""
        pixel_areas = (self.circles[:, 2] / MASK_RADIUS) ** 2
        return (self.masks > 0).sum(axis=(1, 2)) * pixel_areas / (np.pi * self.ellipses[:, 2:4].prod(axis=1))

    def update_rows(self, indices: np.ndarray, later: "_Predictions", weight: float) -> None:
        """Replace the rows at `indices` with `later`, whose logits are averaged in with `weight`."""
        logits = self.logits[indices] + weight * (later.logits - self.logits[indices])
        for field, values in zip(self, later._replace(logits=logits), strict=True):
            field[indices] = values

    def suppress_rows(self, min_logit: float, min_distance: float) -> "_Predictions":
        """Return the rows from `min_logit` that survive non-maximum suppression, by descending logit."""
        order = np.argsort(-self.logits)
        order = order[(self.logits[order] >= min_logit) & (self.ellipses[order, 2] >= MIN_RADIUS)]
        order = order[
            suppress_circles(self.ellipses[order, :3], self.logits[order].astype(float), min_distance)
        ]
        return _Predictions(*(field[order] for field in self))


class CascadeDetector:
    """The detector for format 1. `threshold` is the minimum score that it reports."""

    def __init__(
        self,
        crop: Crop,
        thread_count: int,
        threshold: float,
        proposal_network: InferenceSession,
        outliner: InferenceSession,
        examiner: InferenceSession,
    ) -> None:
        self.threshold, self._thread_count = threshold, thread_count
        self._proposal_network = proposal_network
        self._mask_network, self._refinement_network = outliner, examiner
        self._elongation = crop.length[1] / crop.diameter[1] if crop.length else 1.0

    def detect(self, image: np.ndarray, radii: tuple[float, float]) -> list[Detection]:
        """Find the fruit in a BGR `image`. `radii` only widens the search for large ones."""
        max_radius = min(max(MAX_RADIUS, radii[1] * self._elongation), max(image.shape))
        levels = inputs.build_pyramid(image, max(1, int(np.log2(max_radius / MASK_RADIUS)) + 1))
        circles, proposal_logits = self._find_candidates(levels, max_radius)
        if not len(circles):
            return []
        predictions = self._predict_patches(self._mask_network, MASK_PATCH_SIZE, levels, circles)
        predictions.logits[:] += PROPOSAL_WEIGHT * (proposal_logits - predictions.logits)
        predictions = predictions.suppress_rows(MIN_MASK_LOGIT, 0.3)
        self._refine_uncertain(levels, predictions)
        return self._build_detections(predictions, *image.shape[:2])

    def _find_candidates(self, levels: list[np.ndarray], max_radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, 3) circles in the image and their (n,) logits, from levels a factor of four apart."""
        level_circles, level_logits = [np.zeros((0, 3))], [np.zeros(0)]
        for index in range(1, len(levels), 2):
            if 2**index * PROPOSAL_MIN_RADIUS > max_radius:
                break
            bottom, right = (-side % (2 * STRIDE) for side in levels[index].shape[:2])
            border = [inputs.BORDER_VALUE] * 3
            cells = self._run_proposal_network(
                cv2.copyMakeBorder(levels[index], 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=border)
            )
            rows, columns = np.nonzero(cells[0] > MIN_CANDIDATE_LOGIT)
            logit, dx, dy, log_radius = cells[:, rows, columns]
            x, y = (columns + 0.5 + dx) * STRIDE - 0.5, (rows + 0.5 + dy) * STRIDE - 0.5
            radius = STRIDE * np.exp(log_radius.clip(-2, 2))
            level_circles.append(inputs.scale_circles(np.stack([x, y, radius], axis=1), 2**index))
            level_logits.append(logit)
        circles, logits = np.concatenate(level_circles), np.concatenate(level_logits)
        order = np.argsort(-logits)
        order = order[circles[order, 2] >= MIN_RADIUS]
        order = order[suppress_circles(circles[order], logits[order], 0.4)]
        order = order[logits[order] > min(1.0, logits.max(initial=0) - MAX_CANDIDATE_LOGIT_RANGE)]
        return circles[order], logits[order]

    def _run_proposal_network(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (4, rows, columns) cells, from strips that overlap by the receptive field."""
        count = min(self._thread_count, 1 + pixels.size // (3 * STRIP_PIXELS_PER_THREAD))
        height = -(-len(pixels) // (2 * STRIDE * count)) * 2 * STRIDE

        def run_strip(top: int) -> np.ndarray:
            margin = min(top, STRIP_MARGIN_ABOVE)
            strip = inputs.to_log_brightness(pixels[top - margin : top + height + STRIP_MARGIN_BELOW])
            cells = self._proposal_network.run(None, {"pixels": strip[None]})[0][0]
            return cells[:, margin // STRIDE : (margin + height) // STRIDE]

        return np.concatenate(parallel_map(run_strip, range(0, len(pixels), height), count), axis=1)

    def _predict_patches(
        self, network: InferenceSession, size: int, levels: list[np.ndarray], circles: np.ndarray
    ) -> _Predictions:
        threads = min(self._thread_count, 1 + len(circles) * size**2 // PATCH_PIXELS_PER_THREAD)
        results = parallel_map(
            lambda batch: network.run(None, {"pixels": inputs.extract_patches(levels, batch, size)}),
            np.array_split(circles, threads * -(-len(circles) // (threads * MAX_BATCH_SIZE))),
            threads,
        )
        heads, masks = (np.concatenate(parts) for parts in zip(*results, strict=True))
        return _Predictions(circles, heads[:, 0], decode_outlines(heads[:, 1:], circles), masks)

    def _refine_uncertain(self, levels: list[np.ndarray], predictions: _Predictions) -> None:
        """Predict the uncertain rows again, from patches centered on their outlines."""
        logits, ellipses = predictions.logits, predictions.ellipses
        rows = np.flatnonzero(
            (logits < CONFIDENT_LOGIT) | (predictions.compute_visibility() < CONFIDENT_VISIBLE)
        )
        max_count = max(MIN_REFINEMENTS, levels[0][..., 0].size // PIXELS_PER_REFINEMENT)
        rows, skipped = np.split(rows[np.argsort(-ellipses[rows, 2])], [max_count])
        logits[skipped] -= UNREFINED_PENALTY * (logits[skipped] < CONFIDENT_LOGIT)
        if not len(rows):
            return
        refined = self._predict_patches(
            self._refinement_network, REFINEMENT_PATCH_SIZE, levels, ellipses[rows, :3]
        )
        distances = np.abs(refined.ellipses[:, :3] - refined.circles).sum(axis=1)
        has_moved = (distances > RECENTER_DISTANCE * refined.circles[:, 2]) & (
            refined.logits > MIN_CANDIDATE_LOGIT
        )
        if len(moved := np.flatnonzero(has_moved)):
            circles = refined.ellipses[moved, :3]
            refined.update_rows(
                moved,
                self._predict_patches(self._refinement_network, REFINEMENT_PATCH_SIZE, levels, circles),
                0.5,
            )
        predictions.update_rows(rows, refined, REFINEMENT_WEIGHT)

    def _build_detections(self, predictions: _Predictions, height: int, width: int) -> list[Detection]:
        min_logit = special.logit(self.threshold)
        predictions = predictions.suppress_rows(min_logit, 0.4)
        scores = special.expit(predictions.logits - compute_overlap_penalties(predictions.ellipses)).tolist()
        min_pose_score = special.expit(min_logit + POSE_LOGIT_MARGIN)
        transforms = inputs.compute_patch_transforms(predictions.circles, MASK_SIZE)
        detections = []
        for score, mask_logits, transform, ellipse in zip(
            scores, predictions.masks, transforms, predictions.ellipses, strict=True
        ):
            mask, left, top = decode_mask(mask_logits, transform, ellipse, height, width)
            detection = Detection(
                mask, left, top, Ellipse(*ellipse.tolist()), score, bool(score < min_pose_score)
            )
            if score >= self.threshold and detection.visible >= MIN_VISIBLE:
                detections.append(detection)
        return [] if all(detection.doubtful for detection in detections) else suppress_masks(detections)
