"""fruit_net: a proposal network over the reduced image, then patch networks on each candidate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from onnxruntime import InferenceSession
from scipy import special

from fruit_perception.crop import Crop, is_near_red
from fruit_perception.detectors.contract import CandidateFilter, Detection, Ellipse, SearchBounds
from fruit_perception.detectors.fruit_net import inputs, outputs, verification
from fruit_perception.detectors.fruit_net.masks import decode_mask
from fruit_perception.detectors.fruit_net.method import FruitNetSettings
from fruit_perception.detectors.fruit_net.model_file import ModelMetadata
from fruit_perception.detectors.fruit_net.suppression import (
    compute_overlap_penalties,
    suppress_circles,
    suppress_masks,
)
from fruit_perception.util.threads import parallel_map, resolve_thread_count

LEVEL_RATIO = 4
"""Each further proposal level is this many times smaller, for the fruit that are too large for the last."""
COARSE_MIN_RADIUS = 9.0
"""In a coarse level's pixels. The level before it finds smaller fruit more reliably."""
PHOTO_MIN_RADIUS = 3.8
"""A photo is reduced only so far that the crop's smallest fruit keeps this radius in pixels."""
SEARCH_RADIUS = 300.0
"""Fruit up to this radius in pixels are sought in an image of any size."""
MIN_RADIUS = 6.0
MIN_PROPOSAL_LOGIT = -1.0
"""At -1.5 there are 40% more candidates, for at most 0.007 of F1."""
MAX_CANDIDATES = 400
"""Bounds a frame's time. Those with the highest scores are refined."""
PROPOSAL_NMS_DISTANCE, OUTLINE_NMS_DISTANCE = 0.55, 0.4
PROPOSAL_WEIGHT = 0.5
"""Of the proposal's logit in the score. The refinement's has the rest."""
MIN_VISIBLE = 0.2
BATCH_SIZE = 12
"""Patches in one run of a network. It does not depend on `threads`, so neither do results."""


class Proposals(NamedTuple):
    """Candidates in image pixels."""

    circles: np.ndarray
    """(n, 3) x, y and radius."""
    logits: np.ndarray


@dataclass(eq=False, slots=True)
class Instance:
    """A detection, with the network inputs and outputs that a stream needs to follow it."""

    detection: Detection
    proposal_logit: float
    circle: Sequence[float]
    """x, y and radius of the patch that `mask_logits` covers."""
    mask_logits: np.ndarray
    is_promoted: bool
    """Whether only verification has raised its score to the threshold."""


class FruitNet:
    """The detector for format 2. `threshold` is the minimum score that it reports."""

    def __init__(
        self,
        crop: Crop,
        settings: FruitNetSettings,
        metadata: ModelMetadata,
        proposal: InferenceSession,
        refinement: InferenceSession,
        verifier: verification.Verifier | None,
    ) -> None:
        self.threshold = metadata.threshold
        self.settings, self._thread_count = settings, resolve_thread_count(settings.threads)
        self._proposal, self._refinement, self._verifier = proposal, refinement, verifier
        self._elongation = crop.length[1] / crop.diameter[1] if crop.length else 1.0
        # Round crops are not distinguished: that would cost recall on varieties that the model has not seen.
        is_same_shape = np.array([shape == crop.shape for shape in metadata.class_shapes.values()])
        self._is_crop_class = is_same_shape | (not is_same_shape.any())
        # The class output mistakes most pears and tomatoes for apples, so it only selects the shape.
        self._class_name = crop.name
        # Only the shipped recipe trains the ripeness output, and only from green to red.
        self._predicts_ripeness = len(metadata.class_shapes) > 1 and is_near_red(crop.colour)

    def warm_up(self) -> None:
        """Load the kernels that only an image with fruit reaches."""
        decode_mask(np.zeros((2, 2), np.float32), np.ones((2, 3)), np.ones(5), 1, 1)
        compute_overlap_penalties(np.ones((2, 5)))
        inputs.warm_up_sampling()

    def detect(self, image: np.ndarray, radii: tuple[float, float]) -> list[Detection]:
        """Find the fruit in a BGR `image`. `radii` only widens the range of sizes that is searched."""
        levels = self.build_pyramid(image, radii)
        proposals = self.propose(levels, radii, min_scale=PHOTO_MIN_RADIUS / max(radii[0], PHOTO_MIN_RADIUS))
        instances = self.refine(levels, *proposals, self.compute_verification_logits)
        return self.suppress_detections([instance.detection for instance in instances if instance])

    def _get_max_radius(self, image: np.ndarray, radii: tuple[float, float]) -> float:
        return min(max(SEARCH_RADIUS, radii[1] * self._elongation), max(image.shape))

    def build_pyramid(self, image: np.ndarray, radii: tuple[float, float]) -> list[np.ndarray]:
        """Return the pyramid of `image` for the largest fruit that is searched."""
        return inputs.build_patch_pyramid(image, self._get_max_radius(image, radii))

    def propose(
        self,
        levels: list[np.ndarray],
        radii: tuple[float, float],
        candidate_filter: CandidateFilter | None = None,
        min_scale: float = 0.0,
    ) -> Proposals:
        """Run the proposal network on the image at `input_megapixels`, and on coarser levels."""
        image = levels[0]
        budget_scale = np.sqrt(1e6 * self.settings.input_megapixels / image[..., 0].size)
        scale = min(1, max(budget_scale, min_scale))
        bounds = candidate_filter.compute_bounds() if candidate_filter else SearchBounds()
        parts = [self._propose_at_scale(levels, scale, 0, bounds)]
        while outputs.PROPOSAL_RADII[1] / scale < min(self._get_max_radius(image, radii), bounds.max_radius):
            scale /= LEVEL_RATIO
            parts.append(self._propose_at_scale(levels, scale, COARSE_MIN_RADIUS, SearchBounds()))
        circles, logits = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(-logits, kind="stable")
        order = order[circles[order, 2] >= MIN_RADIUS]
        order = order[suppress_circles(circles[order], logits[order], PROPOSAL_NMS_DISTANCE)]
        if candidate_filter is not None:
            is_likely = logits[order] > special.logit(self.threshold)
            order = order[candidate_filter.filter_candidates(circles[order], is_likely)]
        return Proposals(circles[order[:MAX_CANDIDATES]], logits[order[:MAX_CANDIDATES]])

    def _propose_at_scale(
        self, levels: list[np.ndarray], scale: float, min_radius: float, bounds: SearchBounds
    ) -> Proposals:
        pixels, factors = inputs.resize_from_pyramid(levels, scale)
        pixels, corner = inputs.crop_and_pad(pixels, np.reshape(bounds[:4], (2, 2)) / factors)
        (cells,) = self._proposal.run(None, {"pixels": inputs.to_log_brightness(pixels)[None]})
        circles, logits = outputs.decode_proposals(cells[0], MIN_PROPOSAL_LOGIT)
        circles[:, :2] += corner
        is_kept = circles[:, 2] >= min_radius
        return Proposals(inputs.scale_circles(circles[is_kept], factors[[0, 1, 0]]), logits[is_kept])

    def refine(
        self,
        levels: list[np.ndarray],
        circles: np.ndarray,
        proposal_logits: np.ndarray,
        verify: verification.Verify | None,
    ) -> list[Instance | None]:
        """Score and outline each of the (n, 3) `circles`. The entry is None where there is no fruit.

        With `verify`, the uncertain candidates also get a verification logit.
        """
        if not len(circles):
            return []
        heads, masks = self._run_in_batches(self._run_refinement, levels, circles)
        ellipses = outputs.decode_outlines(heads[:, outputs.OUTLINE], circles)
        class_probabilities = np.exp(
            heads[:, outputs.CLASSES] - heads[:, outputs.CLASSES].max(1, keepdims=True)
        )
        crop_probabilities = class_probabilities * self._is_crop_class
        logits = PROPOSAL_WEIGHT * proposal_logits + (1 - PROPOSAL_WEIGHT) * heads[:, outputs.SCORE]
        is_below_threshold = logits < special.logit(self.threshold)
        if verify:
            indices = verification.select_uncertain(logits, special.logit(self.threshold))
            verified = verify(levels, ellipses[indices, :3])
            relative_radii = ellipses[indices, 2] / min(levels[0].shape[:2])
            logits[indices] = verification.combine_logits(logits[indices], verified, relative_radii)
        scores = special.expit(logits) * crop_probabilities.sum(1) / class_probabilities.sum(1)
        ripeness = special.expit(heads[:, outputs.RIPENESS])
        transforms = inputs.compute_patch_transforms(circles, inputs.PATCH_SIZE)
        instances: list[Instance | None] = [None] * len(circles)
        for index in np.flatnonzero((scores >= self.threshold) & (ellipses[:, 2] >= MIN_RADIUS)).tolist():
            mask, left, top = decode_mask(
                masks[index], transforms[index], ellipses[index], *levels[0].shape[:2]
            )
            detection = Detection(
                mask,
                left,
                top,
                Ellipse(*ellipses[index].tolist()),
                float(scores[index]),
                class_name=self._class_name,
                ripeness=float(ripeness[index]) if self._predicts_ripeness else None,
            )
            if detection.visible >= MIN_VISIBLE:
                instances[index] = Instance(
                    detection,
                    float(proposal_logits[index]),
                    circles[index].tolist(),
                    masks[index],
                    bool(is_below_threshold[index]),
                )
        return instances

    def compute_verification_logits(self, levels: list[np.ndarray], circles: np.ndarray) -> np.ndarray:
        """Return the (n,) verification logits of (n, 3) `circles`, or NaN if the model has no verifier."""
        if self._verifier is None or not len(circles):
            return np.full(len(circles), np.nan)
        return self._run_in_batches(self._verifier.compute_logits, levels, circles)[0][:, 0]

    def _run_refinement(self, levels: list[np.ndarray], circles: np.ndarray) -> list[np.ndarray]:
        return self._refinement.run(
            None, {"pixels": inputs.extract_patches(levels, circles, inputs.PATCH_SIZE)}
        )

    def _run_in_batches(
        self, run: Callable[..., list[np.ndarray]], levels: list[np.ndarray], circles: np.ndarray
    ) -> list[np.ndarray]:
        """Return the outputs of `run(levels, circles)`, which releases the GIL, computed in the threads."""
        batch_count = -(-len(circles) // BATCH_SIZE)
        batch_count += batch_count % 2 * (len(circles) > 1)  # even, for two cores, whatever `threads` is
        batches = parallel_map(partial(run, levels), np.array_split(circles, batch_count), self._thread_count)
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def suppress_detections(self, detections: list[Detection]) -> list[Detection]:
        """Return the detections that duplicate none with a higher score, sorted by descending score."""
        detections = sorted(detections, key=lambda detection: -detection.score)
        ellipses = np.array([detection.ellipse for detection in detections]).reshape(-1, 5)
        logits = special.logit(np.array([detection.score for detection in detections]).clip(max=1 - 1e-9))
        kept = suppress_circles(ellipses[:, :3].copy(), logits, OUTLINE_NMS_DISTANCE)
        kept = kept[logits[kept] - compute_overlap_penalties(ellipses[kept]) >= special.logit(self.threshold)]
        return suppress_masks([detections[index] for index in kept.tolist()])
