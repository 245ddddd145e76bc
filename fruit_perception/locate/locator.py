"""Converts the 2D detections of a frame to 3D fruit, or to the reasons why they have no pose."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fruit_perception.camera.frame import Frame, Pinhole, RightView
from fruit_perception.crop import Crop
from fruit_perception.detectors.contract import Detection
from fruit_perception.fruit import Fruit
from fruit_perception.locate.cones import Cones, compute_cones, compute_surface_coefficients
from fruit_perception.locate.depth import estimate_depth_from_image
from fruit_perception.locate.geometry import (
    Ellipsoids,
    compute_covariances,
    compute_spheres,
    compute_spheroids,
)
from fruit_perception.locate.outline import compute_outline_cues
from fruit_perception.locate.parallax import ParallaxCheck
from fruit_perception.locate.patches import DepthEstimates, Patches, compute_mask_statistics, pack_patches
from fruit_perception.locate.rectification_monitor import NO_MATCHES, RectificationMonitor
from fruit_perception.locate.rejection import Rejection
from fruit_perception.locate.ripeness import list_ripeness
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.locate.stereo import estimate_depth_from_stereo
from fruit_perception.util.compiled import kernel, to_read_only

MIN_VISIBLE_FRACTION = 0.2
MAX_DEPTH_SIGMA_M = 0.02
"""2.5 standard deviations are then 50 mm, at which a gripper misses the fruit."""
RANGE_TOLERANCE = 0.02
"""Fraction of min_range and max_range, so that a fruit exactly at a limit is accepted in every frame."""


class Locator:
    """Locates the fruit of one crop in the frames of one camera, and monitors its stereo rectification."""

    def __init__(self, crop: Crop, settings: LocateSettings) -> None:
        self._crop, self._settings = crop, settings
        self._is_elongated = crop.shape == "elongated"
        self.rectification_monitor = RectificationMonitor()
        self._parallax_check = ParallaxCheck()
        self.degradation: Rejection | None = None
        """The `DepthEstimates.degradation` of the last frame that had detections."""

    def compute_radius_range(self, camera: Pinhole) -> tuple[float, float]:
        """Return the minimum and maximum radius in pixels of a fruit between min_range and max_range."""
        min_radius, max_radius = (diameter / 2 for diameter in self._crop.diameter)
        tangent = max_radius / max(self._settings.min_range**2 - max_radius**2, max_radius**2) ** 0.5
        return max(3.0, camera.fx * min_radius / self._settings.max_range), max(6.0, camera.fx * tangent)

    def locate(self, frame: Frame, detections: Sequence[Detection]) -> list[Fruit | Rejection]:
        """Return a `Fruit` in `frame.frame_id`, or a `Rejection`, for each of `detections`."""
        monitor = self.rectification_monitor
        if not detections:
            if monitor.status.fault and isinstance(frame.ranging, RightView):
                monitor.update_status(frame, monitor.apply_correction(frame.ranging), NO_MATCHES)
            return []
        ellipses = np.array([detection.ellipse for detection in detections], float)
        cones = compute_cones(ellipses, frame.camera, is_spherical=not self._is_elongated)
        patches = pack_patches(
            detections, ellipses, compute_surface_coefficients(cones, ellipses, frame.camera)
        )
        if isinstance(frame.ranging, RightView):
            estimates = self._match_stereo(patches, cones, frame, monitor.apply_correction(frame.ranging))
            if monitor.status.fault:
                return [Rejection.RECTIFICATION_FAULT] * len(detections)
        else:
            estimates = estimate_depth_from_image(patches, frame.ranging, frame.camera.fx, self._is_elongated)

        self.degradation = estimates.degradation
        image = to_read_only(frame.image)
        mask_stats = compute_mask_statistics(patches, image)
        visible_fractions = np.minimum(1, mask_stats[:, 0] / (np.pi * ellipses[:, 2] * ellipses[:, 3]))
        ellipsoids = (compute_spheroids if self._is_elongated else compute_spheres)(cones, estimates)
        rotation, translation = frame.pose[:3, :3], frame.pose[:3, 3]
        positions, axes = ellipsoids.centre @ rotation.T + translation, ellipsoids.axis @ rotation.T
        is_fixed = self._parallax_check.find_fixed_detections(frame, ellipses, positions)
        rejections = self._find_rejections(detections, estimates, ellipsoids, visible_fractions, is_fixed)

        outline_cues = compute_outline_cues(patches, image, ellipsoids.diameter)
        covariances = compute_covariances(cones, estimates, ellipsoids, outline_cues, frame.camera.fx)
        covariances = rotation @ covariances @ rotation.T
        scalars = np.column_stack(
            [ellipsoids.diameter, ellipsoids.length, visible_fractions, mask_stats[:, 1:]]
        )
        ripeness = list_ripeness([each.ripeness for each in detections], mask_stats[:, 1:], self._crop)
        return [
            rejections.get(index)
            or Fruit(
                position=positions[index],
                covariance=covariances[index],
                diameter=diameter,
                length=length,
                axis=axes[index] if self._is_elongated else None,
                visible=visible_fraction,
                score=float(detections[index].score),
                colour=(red, green, blue),
                class_name=detections[index].class_name or self._crop.name,
                ripeness=ripeness[index],
                box=detections[index].box,
                stamp_ns=frame.stamp_ns,
            )
            for index, (diameter, length, visible_fraction, red, green, blue) in enumerate(scalars.tolist())
        ]

    def _match_stereo(self, patches: Patches, cones: Cones, frame: Frame, right: RightView) -> DepthEstimates:
        """Match the patches and update the monitor. If it proposes a correction, match again with that."""
        monitor, bounds = self.rectification_monitor, self.compute_depth_bounds(cones)
        estimates, matches = estimate_depth_from_stereo(patches, frame, right, bounds, self._is_elongated)
        monitor.update_status(frame, right, matches)
        if correction := monitor.status.correction:
            right = replace(right, misalignment=correction)
            estimates, matches = estimate_depth_from_stereo(patches, frame, right, bounds, self._is_elongated)
            monitor.confirm_correction(frame, matches)
        return estimates

    def compute_depth_bounds(self, cones: Cones) -> np.ndarray:
        """Return (N, 2): the minimum and maximum depth at which a fruit of the crop fills each cone."""
        depths = np.outer(cones.ray[:, 2] * np.hypot(1, 1 / cones.tan_minor) / 2, self._crop.diameter)
        # Wider than the limits, so that a fruit just outside them is matched and gets TOO_NEAR or TOO_FAR.
        return depths.clip(self._settings.min_range / 2, self._settings.max_range * 2)

    def _find_rejections(
        self,
        detections: Sequence[Detection],
        estimates: DepthEstimates,
        ellipsoids: Ellipsoids,
        visible_fractions: np.ndarray,
        is_fixed: np.ndarray,
    ) -> dict[int, Rejection]:
        """Return the first reason that applies to each rejected detection, by detection index."""
        centre, diameter, length, _ = ellipsoids
        min_diameter, max_diameter = self._crop.diameter
        min_length, max_length = (
            self._crop.length if self._is_elongated and self._crop.length else (0, np.inf)
        )
        conditions = {
            Rejection.LOW_CONFIDENCE: np.array([detection.doubtful for detection in detections]),
            Rejection.OCCLUDED: visible_fractions < MIN_VISIBLE_FRACTION,
            Rejection.NO_DEPTH: ~np.isfinite(length + estimates.sigma),
            Rejection.LENS_CONTAMINATION: estimates.is_contaminated,
            Rejection.NO_PARALLAX: is_fixed,
            Rejection.TOO_SMALL: (diameter < min_diameter) | (length < min_length),
            Rejection.TOO_LARGE: (diameter > max_diameter) | (length > max_length),
            Rejection.TOO_NEAR: estimates.depth < self._settings.min_range * (1 - RANGE_TOLERANCE),
            Rejection.TOO_FAR: estimates.depth > self._settings.max_range * (1 + RANGE_TOLERANCE),
            Rejection.UNCERTAIN_DEPTH: estimates.sigma > MAX_DEPTH_SIGMA_M,
        }
        applies, reasons = np.array(list(conditions.values())), list(conditions)
        if estimates.degradation:
            generic = Rejection.NO_DEPTH, Rejection.UNCERTAIN_DEPTH
            reasons = [estimates.degradation if reason in generic else reason for reason in reasons]
        is_rejected, first_reason = applies.any(axis=0), applies.argmax(axis=0)
        rejections = {index: reasons[first_reason[index]] for index in np.flatnonzero(is_rejected).tolist()}
        is_duplicate = _find_duplicates(centre.copy(), diameter, visible_fractions, is_rejected)
        return rejections | dict.fromkeys(np.flatnonzero(is_duplicate).tolist(), Rejection.DUPLICATE)


@kernel
def _find_duplicates(
    centres: np.ndarray, diameters: np.ndarray, visible_fractions: np.ndarray, is_rejected: np.ndarray
) -> np.ndarray:
    """3D non-maximum suppression: return (N,) bool, true for the less visible of two intersecting fruit.

    Two intersect if one's centre is inside the other. This needs depth, so a detector cannot do it: in the
    image, such a pair is indistinguishable from one fruit behind another.
    """
    is_duplicate = np.zeros(len(centres), np.bool_)
    for a in range(len(centres)):
        for b in range(a + 1, len(centres)):
            squared_distance = 0.0
            for i in range(3):
                squared_distance += (centres[a, i] - centres[b, i]) ** 2
            max_radius = max(diameters[a], diameters[b]) / 2
            if squared_distance < max_radius**2 and not (is_rejected[a] or is_rejected[b]):
                is_duplicate[a if visible_fractions[a] < visible_fractions[b] else b] = True
    return is_duplicate
