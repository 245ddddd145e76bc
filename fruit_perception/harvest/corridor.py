"""Measures the free space around candidate approach paths in the cameras' depth."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.camera.frame import Frame, RightView
from fruit_perception.harvest.dense_depth import DepthPatch, compute_depth_patch
from fruit_perception.harvest.settings import HarvestSettings
from fruit_perception.harvest.tracks import compute_surface_distances

RADIUS_FACTORS = np.array([1.0, 1.5, 2.0])
"""Visibility is checked in shells with these outer radii, in multiples of approach_clearance."""
PIXEL_SIZE_M = 0.004
SURFACE_MARGIN_M = 0.012
"""A point this near to the fitted surface belongs to the fruit."""
OBSTACLE_MARGIN_M = 0.004
"""For the error of the target's position, and for the limb's edge pixels, which have no depth."""
DISPARITY_TOLERANCE_PX = 0.75
MIN_OBSTACLE_AREA_M2 = 40e-6
"""Fewer points are depth outliers. A 3 mm twig across the corridor has three times this area."""
MAX_UNOBSERVED_FRACTION = 0.1
"""For holes at depth edges. A 4 mm twig with no valid depth hides 13% of the default corridor."""
MAX_LEAF_HIDDEN_FRACTION = 0.5
MAX_LIMB_HIDDEN_FRACTION = 0.03
"""For a limb that stereo cannot range. At 0.1, a stated clearance of 30 mm was 19 mm."""
MAX_CHROMATICITY_DISTANCE = 0.12
BARK_RGB = np.array([100.0, 90.0, 80.0])
MAX_BARK_BRIGHTNESS = 1.1
"""Relative to the fruit. Brighter neutral pixels inside its outline are specular highlights."""
_SAMPLES = (0.5 + np.arange(200)[:, None] / 1.220744 ** np.arange(1, 4)) % 1
"""A low-discrepancy additive sequence in the unit cube."""

FREE, LEAF_HIDDEN, LIMB_HIDDEN, UNOBSERVED = range(4)


class TargetView(NamedTuple):
    """A camera's newest frame, and the (3,) centre of the target as that camera locates it."""

    frame: Frame
    centre: np.ndarray


def measure_clearances(
    track: np.ndarray, views: Sequence[TargetView], directions: np.ndarray, settings: HarvestSettings
) -> np.ndarray:
    """Return the (D,) radii in metres that are observed to be free around paths along (D, 3) `directions`.

    Each path ends at the surface of `track`. The result is at most twice `approach_clearance`.
    """
    radii = settings.approach_clearance * RADIUS_FACTORS
    start, end = track["diameter"] / 2, track["diameter"] / 2 + settings.approach_distance
    samples = _sample_corridors(directions, start, end, radii)
    states, clearances = np.full(samples.shape[:-1], UNOBSERVED), np.full(len(directions), np.inf)
    for frame, centre in views:
        rotation = frame.pose[:3, :3]
        local_centre = (centre - frame.pose[:3, 3]) @ rotation
        points = samples @ rotation + local_centre
        if (window := _find_window(frame, points[:, -1].reshape(-1, 3))) is None:
            continue
        patch = compute_depth_patch(frame, window, max(float(local_centre[2]), end), PIXEL_SIZE_M)
        offsets = (patch.compute_points() - local_centre) @ rotation.T
        is_target, is_unreliable = _segment_patch(patch, frame, track, local_centre, offsets)
        patch.depth[is_unreliable] = offsets[is_unreliable] = np.nan
        is_leaf = patch.find_leaves() & ~is_target & (not settings.avoid_leaves)
        # The target's measured depth is noisy or missing. Space is free only in front of its centre.
        visible_depth = np.where(is_target, np.float32(local_centre[2]), patch.depth)
        view_states = _classify_samples(patch._replace(depth=visible_depth), is_leaf, is_unreliable, points)
        states = np.minimum(states, view_states)

        offsets = offsets[
            ~is_target & ~is_leaf & (np.einsum("hwi,hwi->hw", offsets, offsets) < (end + radii[-1]) ** 2)
        ]
        outlier_count = max(2, int(MIN_OBSTACLE_AREA_M2 * (patch.camera.fx / max(local_centre[2], end)) ** 2))
        if len(offsets) > outlier_count:
            along = -directions @ offsets.T
            nearest = along.clip(start, end)
            squared_distances = (offsets**2).sum(axis=1) - 2 * along * nearest + nearest**2
            squared_distances = np.partition(squared_distances, outlier_count, axis=1)[:, outlier_count]
            clearances = np.minimum(clearances, np.sqrt(np.maximum(squared_distances, 0)) - OBSTACLE_MARGIN_M)
    is_observed = (states >= LIMB_HIDDEN).mean(axis=2) <= MAX_UNOBSERVED_FRACTION
    is_observed &= (states == LIMB_HIDDEN).mean(axis=2) <= MAX_LIMB_HIDDEN_FRACTION
    is_observed &= (states == LEAF_HIDDEN).mean(axis=2) <= MAX_LEAF_HIDDEN_FRACTION
    return np.minimum(clearances, (np.logical_and.accumulate(is_observed, axis=1) * radii).max(axis=1))


def _sample_corridors(directions: np.ndarray, start: float, end: float, radii: np.ndarray) -> np.ndarray:
    """Return (directions, shells, samples, 3) offsets from the fruit's centre, uniform in each shell."""
    x = np.cross(directions, np.eye(3)[np.abs(directions).argmin(axis=1)])
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    bases = np.stack([x, np.cross(directions, x), -directions], axis=1)
    inner, outer = np.append(0, radii[:-1])[:, None], radii[:, None]
    rho, angle = np.sqrt(inner**2 + _SAMPLES[:, 0] * (outer**2 - inner**2)), 2 * np.pi * _SAMPLES[:, 1]
    along = np.broadcast_to(start + _SAMPLES[:, 2] * (end - start), rho.shape)
    return np.stack([rho * np.cos(angle), rho * np.sin(angle), along], axis=-1) @ bases[:, None]


def _find_window(frame: Frame, points: np.ndarray) -> tuple[int, int, int, int] | None:
    """Return left, top, right and bottom of the image region that contains (N, 3) camera-frame `points`."""
    if not len(pixels := frame.camera.project(points[points[:, 2] > 0.01])):
        return None
    low, high = pixels.min(axis=0), pixels.max(axis=0)
    margin, size = 0.1 * (high - low) + 4, frame.image.shape[1::-1]
    (left, top), (right, bottom) = np.clip([low - margin, high + margin], 0, size).astype(int).tolist()
    return (left, top, right, bottom) if min(right - left, bottom - top) >= 8 else None


def _segment_patch(
    patch: DepthPatch, frame: Frame, track: np.ndarray, local_centre: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two (h, w) masks: the target's surface, and the pixels whose depth the image contradicts.

    `offsets` are the (h, w, 3) points relative to the target's centre. A smooth or near fruit often has
    no depth, so a pixel with its colour, inside its outline, also counts as its surface.
    """
    distances = compute_surface_distances(offsets, track)
    rays = patch._replace(depth=np.ones_like(patch.depth)).compute_points()
    ray_offsets = (
        rays * (rays @ local_centre / np.einsum("hwi,hwi->hw", rays, rays))[..., None] - local_centre
    )
    outline_distances = compute_surface_distances(ray_offsets @ frame.pose[:3, :3].T, track)
    fruit_errors = _compute_chromaticity_distances(patch.image, track["colour"])
    has_colour = (outline_distances < SURFACE_MARGIN_M / 2) & (fruit_errors < MAX_CHROMATICITY_DISTANCE)
    is_target = (distances < SURFACE_MARGIN_M) | has_colour & np.isnan(distances)
    if not isinstance(frame.ranging, RightView):
        return is_target, np.zeros_like(is_target)

    tolerance = DISPARITY_TOLERANCE_PX * local_centre[2] ** 2 / (patch.camera.fx * frame.ranging.baseline)
    is_leaf = patch.find_leaves()
    # Block matching extends a leaf's disparity over the adjacent pixels.
    is_beside_leaf = cv2.dilate(is_leaf.astype(np.uint8), np.ones((7, 7), np.uint8)) > 0
    is_target |= has_colour & (is_beside_leaf | (distances < SURFACE_MARGIN_M + tolerance))
    # It also gives a thin or horizontal limb the disparity of its background. A limb that crosses the
    # target's outline is in front of it, so a measurement at the target's depth or beyond is wrong.
    is_bark = ~is_leaf & (_compute_chromaticity_distances(patch.image, BARK_RGB) < fruit_errors / 2)
    is_bark &= (fruit_errors > MAX_CHROMATICITY_DISTANCE) & (
        patch.image.max(axis=2) < MAX_BARK_BRIGHTNESS * 255 * track["colour"].max()
    )
    label_count, labels = cv2.connectedComponents(is_bark.astype(np.uint8))
    crossing_areas = np.bincount(labels[outline_distances < -SURFACE_MARGIN_M / 2], minlength=label_count)
    is_limb = (
        is_bark & (crossing_areas * (local_centre[2] / patch.camera.fx) ** 2 > MIN_OBSTACLE_AREA_M2)[labels]
    )
    is_unreliable = is_limb & ~(patch.depth < local_centre[2] - track["diameter"] / 2 - 2 * tolerance)
    return is_target & ~is_limb, is_unreliable


def _compute_chromaticity_distances(image: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """Return the (h, w) distances from the pixels of the BGR `image` to the colour `rgb`."""
    blue, green, red = cv2.split(image.astype(np.float32) + 1)
    total, expected = blue + green + red, ((rgb + 1e-6) / (rgb + 1e-6).sum()).tolist()
    return np.sqrt(
        sum((channel / total - each) ** 2 for channel, each in zip((red, green, blue), expected, strict=True))
    )


def _classify_samples(
    patch: DepthPatch, is_leaf: np.ndarray, is_limb: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return FREE, LEAF_HIDDEN, LIMB_HIDDEN or UNOBSERVED for each of (..., 3) camera-frame `points`."""
    depths = points[..., 2]
    pixels = np.rint(patch.camera.project(np.where(depths[..., None] > 0.01, points, 1.0))).astype(int)
    clipped = pixels.clip(0, np.array(patch.depth.shape[::-1]) - 1)
    index = clipped[..., 1], clipped[..., 0]
    is_free = patch.depth[index] > depths
    states = np.select(
        [is_free, is_leaf[index], is_limb[index]], [FREE, LEAF_HIDDEN, LIMB_HIDDEN], UNOBSERVED
    )
    return np.where((depths > 0.01) & (pixels == clipped).all(axis=-1), states, UNOBSERVED)
