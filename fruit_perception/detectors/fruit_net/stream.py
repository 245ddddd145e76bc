"""fruit_net on a camera stream: both networks on keyframes, and patch alignment in between.

A fruit whose patch still matches its template keeps its outline, moved to the aligned position. Any other
is refined again. Only images are used, never odometry, and depth is measured anew in every frame.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from fruit_perception.camera.messages import NS_PER_SECOND
from fruit_perception.detectors.contract import CandidateFilter, Detection, Ellipse, get_circles
from fruit_perception.detectors.fruit_net import alignment
from fruit_perception.detectors.fruit_net.alignment import TEMPLATE_SIZE
from fruit_perception.detectors.fruit_net.candidate_cache import (
    CandidateCache,
    VerificationCache,
    compute_circle_distances,
    match_circles,
)
from fruit_perception.detectors.fruit_net.detector import MIN_VISIBLE, FruitNet, Instance, Proposals
from fruit_perception.detectors.fruit_net.inputs import extract_patches
from fruit_perception.util.dataclass_copy import replace_fields

MAX_KEYFRAME_MOTION = 0.04
"""A new keyframe is due once the view has moved by this fraction of the image's width."""
MAX_CHANGED_FRACTION = 0.6
"""If more of the fruit have changed, so has the scene, and the frame becomes a keyframe."""
MAX_LOST_FRACTION = 0.15
"""The same if more of them were confident and are not found again, as after a sudden camera motion."""
CONFIDENT_SCORE = 0.8
"""A detection with a lower score is followed only once two consecutive keyframes have found it. Otherwise
one keyframe's false positive would be repeated until the tracker confirmed it."""
MAX_MATCH_DISTANCE = 0.7
"""In radii, between a detection and the predicted center of an earlier one of the same fruit."""
MAX_LOGIT_GAIN = 0.4
"""A keyframe skips a rejected candidate, unless its proposal logit has risen by this much since."""
REFRESH_FRACTION = 0.25
"""Of the candidates that a keyframe could skip or reuse, it refines the oldest ones nevertheless."""

Circle = tuple[float, float, float]
"""x, y and radius."""


class StreamingFruitNet(FruitNet):
    """FruitNet as a `StreamingDetector`."""

    def create_stream(self) -> "FruitNetStream":
        """Return a stream with no earlier frames."""
        return FruitNetStream(self, self.settings.keyframe_interval)

    def warm_up(self) -> None:
        """Also load the kernel that follows fruit between keyframes."""
        super().warm_up()
        levels = [np.zeros((2, 2, 3), np.uint8)]
        patch = np.zeros((1, TEMPLATE_SIZE, TEMPLATE_SIZE, 3), np.float32)
        alignment.align_templates(levels, patch, patch[..., 0].copy(), np.ones((1, 3)))


@dataclass(eq=False)
class _Target:
    """A tracked fruit."""

    instance: Instance
    """From its last refinement."""
    template: np.ndarray
    weights: np.ndarray
    is_confirmed: bool
    """Whether its outline may be reused: its score is confident, or a second refinement has confirmed it."""
    detection: Detection
    """In the latest frame."""


def _create_targets(
    levels: list[np.ndarray], instances: Sequence[Instance], *, is_keyframe: bool
) -> list[_Target]:
    circles = np.reshape([instance.circle for instance in instances], (-1, 3))
    targets = []
    for instance, template in zip(instances, extract_patches(levels, circles, TEMPLATE_SIZE), strict=True):
        mask = (instance.mask_logits > 0).astype(np.float32)
        weights = cv2.resize(mask, (TEMPLATE_SIZE, TEMPLATE_SIZE), interpolation=cv2.INTER_AREA)
        is_confirmed = not is_keyframe or instance.detection.score >= CONFIDENT_SCORE
        targets.append(_Target(instance, template, weights, is_confirmed, instance.detection))
    return targets


def _translate_detection(
    detection: Detection, dx: float, dy: float, shape: tuple[int, ...]
) -> Detection | None:
    """Return the moved detection, clipped to an image of that `shape`; None if too little of it is left."""
    (height, width), (x, y, *axes) = detection.mask.shape, detection.ellipse
    left, top = detection.left + round(dx), detection.top + round(dy)
    moved = replace_fields(detection, left=left, top=top, ellipse=Ellipse(x + dx, y + dy, *axes))
    if left >= 0 and top >= 0 and left + width <= shape[1] and top + height <= shape[0]:
        return moved
    inside = detection.mask[max(-top, 0) : max(shape[0] - top, 0), max(-left, 0) : max(shape[1] - left, 0)]
    column, row, width, height = cv2.boundingRect(inside.astype(np.uint8))
    mask = inside[row : row + height, column : column + width].copy()
    moved = replace_fields(moved, mask=mask, left=max(left, 0) + column, top=max(top, 0) + row)
    return moved if moved.visible >= MIN_VISIBLE else None


class FruitNetStream:
    """The state of one camera. Keyframes are at most `keyframe_interval` seconds apart."""

    def __init__(self, network: FruitNet, keyframe_interval: float) -> None:
        self._network, self._interval_ns = network, keyframe_interval * NS_PER_SECOND
        self._targets: list[_Target] = []
        self._tentative_circles = np.zeros((0, 3))
        """Of the last keyframe's detections that are not followed, moved by the optical flow since."""
        self._verifications = VerificationCache(network.compute_verification_logits)
        self._refinements = CandidateCache()
        """The proposal logit with which each candidate was refined; minus infinity if it was a fruit."""
        self._flow_image = np.zeros((0, 0), np.uint8)
        self._shape: tuple[int, ...] = ()
        self._stamp_ns = self._keyframe_ns = 0
        self._motion = np.zeros(2)

    def detect(
        self, image: np.ndarray, radii: tuple[float, float], stamp_ns: int, candidate_filter: CandidateFilter
    ) -> list[Detection]:
        """Find the fruit in the stream's next BGR `image`."""
        levels = self._network.build_pyramid(image, radii)
        if image.shape != self._shape:
            self._targets, self._tentative_circles = [], np.zeros((0, 3))
        is_continuous = image.shape == self._shape and stamp_ns > self._stamp_ns
        if not is_continuous:
            self._verifications.clear()
            self._refinements.clear()
        self._shape, self._stamp_ns = image.shape, stamp_ns
        circles = self._apply_flow(levels)
        reused: list[_Target] = []
        if self._targets and is_continuous and self._interval_ns:
            reused, changed = self._reuse_outlines(levels, circles)
            if sum(target.is_confirmed for target in changed) > MAX_CHANGED_FRACTION * len(self._targets):
                reused = []
            elif not self._is_keyframe_due() and self._update_targets(levels, reused, changed):
                return [target.detection for target in self._targets]
        self._keyframe_ns, self._motion = stamp_ns, np.zeros(2)
        proposals = self._network.propose(levels, radii, candidate_filter)
        known_circles = np.vstack([circles, self._tentative_circles])
        return self._process_keyframe(levels, proposals, reused, known_circles)

    def _apply_flow(self, levels: list[np.ndarray]) -> np.ndarray:
        """Move the candidates into the new frame, and return the (n, 3) predicted circles of the targets."""
        caches = self._verifications, self._refinements
        for cache in caches:
            cache.advance_time(self._stamp_ns)
        circles = get_circles([target.detection for target in self._targets])
        groups = [circles[:, :2], self._tentative_circles[:, :2], *(cache.get_centers() for cache in caches)]
        previous, self._flow_image = self._flow_image, alignment.create_flow_image(levels)
        flow = alignment.estimate_flow(previous, self._flow_image, np.vstack(groups), self._shape[1])
        self._motion += flow[: len(circles)].sum(axis=0) / max(len(circles), 1)
        for centers in groups:
            centers += flow[: len(centers)]
            flow = flow[len(centers) :]
        return circles

    def _is_keyframe_due(self) -> bool:
        has_moved = np.hypot(*self._motion) > MAX_KEYFRAME_MOTION * self._shape[1]
        return has_moved or self._stamp_ns >= self._keyframe_ns + self._interval_ns

    def _is_outline_current(self, target: _Target) -> bool:
        """Whether a keyframe may reuse it. After more motion, parallax raised the 3D errors by a tenth."""
        distance = math.dist(target.detection.ellipse[:2], target.instance.detection.ellipse[:2])
        return target.detection.score >= CONFIDENT_SCORE and distance < MAX_KEYFRAME_MOTION * self._shape[1]

    def _select_changed_proposals(
        self, proposals: Proposals, reused: list[_Target], known_circles: np.ndarray
    ) -> tuple[np.ndarray, list[_Target]]:
        """Return (n,) bool: whether to refine each proposal; and the targets that replace the others."""
        if not reused:  # nothing shows that the scene is the same
            self._refinements.clear()
        reused = [target for target in reused if self._is_outline_current(target)]
        logits, ages_ns = self._refinements.get_entries(proposals.circles)
        indices = match_circles(
            get_circles([target.detection for target in reused]), proposals.circles, MAX_MATCH_DISTANCE
        )
        # The extra entry receives the indices of the circles without a proposal.
        is_unchanged = np.append(proposals.logits < logits + MAX_LOGIT_GAIN, False)
        is_unchanged[match_circles(known_circles, proposals.circles, MAX_MATCH_DISTANCE)] = False
        is_unchanged[indices] = np.append(np.isfinite(ages_ns), False)[indices]
        unchanged = np.flatnonzero(is_unchanged)
        oldest = unchanged[np.argsort(-ages_ns[unchanged], kind="stable")]
        is_unchanged[oldest[: math.ceil(REFRESH_FRACTION * len(oldest))]] = False
        return ~is_unchanged[:-1], list(compress(reused, is_unchanged[indices]))

    def _process_keyframe(
        self, levels: list[np.ndarray], proposals: Proposals, reused: list[_Target], known_circles: np.ndarray
    ) -> list[Detection]:
        """Refine the proposals that have changed. Follow confident fruit, and those at `known_circles`."""
        is_changed, reused = self._select_changed_proposals(proposals, reused, known_circles)
        circles, logits = proposals.circles[is_changed], proposals.logits[is_changed]
        candidates = self._network.refine(levels, circles, logits, self._verifications.verify)
        detections = self._network.suppress_detections(
            [target.detection for target in reused] + [each.detection for each in candidates if each]
        )
        kept = set(detections)
        is_fruit = [each is not None and each.detection in kept for each in candidates]
        self._refinements.store_entries(circles, np.where(is_fruit, -np.inf, logits))
        # Verification repeats its cached result, so a second keyframe would not confirm it.
        instances = [
            each
            for each in filter(None, compress(candidates, is_fruit))
            if not each.is_promoted or each.detection.score >= CONFIDENT_SCORE
        ]
        circles = get_circles([instance.detection for instance in instances])
        distances = cdist(circles[:, :2], known_circles[:, :2]).min(axis=1, initial=np.inf)
        is_followed = distances < MAX_MATCH_DISTANCE * circles[:, 2]
        is_followed |= np.array([instance.detection.score for instance in instances]) >= CONFIDENT_SCORE
        self._targets = [target for target in reused if target.detection in kept]
        self._targets += _create_targets(levels, list(compress(instances, is_followed)), is_keyframe=True)
        self._tentative_circles = circles[~is_followed]
        return detections

    def _update_targets(
        self, levels: list[np.ndarray], reused: list[_Target], changed: dict[_Target, Circle]
    ) -> bool:
        """Refine the `changed` targets. Return False if so many are lost that a keyframe is needed."""
        if changed:
            refined = self._refine_targets(levels, changed)
            candidates = {target.detection: target for target in [*reused, *refined.values()]}
            kept = set(self._network.suppress_detections(list(candidates)))
            lost_count = sum(
                target.detection.score >= CONFIDENT_SCORE
                and (target not in refined or refined[target].detection not in kept)
                for target in changed
            )
            if lost_count > MAX_LOST_FRACTION * len(self._targets):
                return False
            self._targets = [target for detection, target in candidates.items() if detection in kept]
        return True

    def _reuse_outlines(
        self, levels: list[np.ndarray], predicted: np.ndarray
    ) -> tuple[list[_Target], dict[_Target, Circle]]:
        """Move the detection of each target that matches its template near its `predicted` circle.

        Returns those targets, and the predicted x, y and radius of each of the others.
        """
        targets = self._targets
        origins = get_circles([target.instance.detection for target in targets])[:, :2]
        circles = np.array([target.instance.circle for target in targets])
        predicted_offsets = predicted[:, :2] - origins
        aligned, is_unchanged = alignment.align_templates(
            levels,
            np.array([target.template for target in targets]),
            np.array([target.weights for target in targets]),
            np.column_stack([circles[:, :2] + predicted_offsets, circles[:, 2]]),
        )
        offsets = np.where(is_unchanged[:, None], (aligned - circles)[:, :2], predicted_offsets)
        reused, changed = [], {}
        for target, (dx, dy), is_reusable in zip(
            targets, offsets.tolist(), is_unchanged.tolist(), strict=True
        ):
            original = target.instance.detection
            is_reusable &= target.is_confirmed
            if is_reusable and (moved := _translate_detection(original, dx, dy, self._shape)):
                target.detection = moved
                reused.append(target)
            else:
                changed[target] = (
                    original.ellipse.x + dx,
                    original.ellipse.y + dy,
                    original.ellipse.semi_major,
                )
        return reused, changed

    def _refine_targets(
        self, levels: list[np.ndarray], circles: dict[_Target, Circle]
    ) -> dict[_Target, _Target]:
        """Refine each target at its circle, and return the replacements of those that are still fruit."""
        # A keyframe's proposal and verification are no evidence for a patch that has changed since.
        logits = np.minimum([target.instance.proposal_logit for target in circles], 0)
        expected = np.array(list(circles.values()))
        instances = self._network.refine(levels, expected, logits, None)
        found = {
            target: instance
            for target, circle, instance in zip(circles, expected[:, None], instances, strict=True)
            # The outline may be that of a neighbor.
            if instance
            and compute_circle_distances(circle, get_circles([instance.detection])) < MAX_MATCH_DISTANCE
        }
        return dict(zip(found, _create_targets(levels, list(found.values()), is_keyframe=False), strict=True))
