"""Fits the weights in fruit_perception/locate/uncertainty.py on degraded simulated frames.

    python -m recipes.uncertainty

Run it again after a change to the matcher, the depth fit, or the apple detector.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import click
import numpy as np
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.stats import chi2

from fruit_perception.camera.frame import RightView
from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import Detection
from fruit_perception.detectors.registry import create_detector
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.locate.cones import compute_cones, compute_surface_coefficients
from fruit_perception.locate.depth import estimate_depth_from_image
from fruit_perception.locate.geometry import compute_base_variance, compute_spheres
from fruit_perception.locate.locator import MIN_VISIBLE_FRACTION, Locator
from fruit_perception.locate.outline import compute_outline_cues
from fruit_perception.locate.patches import pack_patches
from fruit_perception.locate.rejection import Rejection
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.locate.stereo import estimate_depth_from_stereo
from fruit_perception.locate.uncertainty import DEPTH_IMAGE_WEIGHTS, STEREO_WEIGHTS
from fruit_perception.util.compiled import to_read_only
from recipes.degraded_scenes import DegradedFrame, iterate_degraded_frames

CROP = load_crop("apple")
MAX_LATERAL_ERROR_M = 0.045
"""A detection farther than this from every fruit is a false positive, which no covariance describes."""
DEGREES_OF_FREEDOM = 12
"""Of the Student's t likelihood. Near a normal distribution, so that the large errors shape the weights."""
COVERAGE = 0.95
COMPRESSED_COVERAGE = 0.98
"""Of the same regions. Compression has heavier tails than the other degradations, above all on real skin."""


class Errors(NamedTuple):
    """N located fruit: squared errors, the variances that no weight scales, and cues. All in metres."""

    squared_lateral: np.ndarray
    squared_range: np.ndarray
    lateral_floor: np.ndarray
    range_floor: np.ndarray
    outline_cues: np.ndarray
    stereo_cues: np.ndarray
    depth_image_cues: np.ndarray
    is_compressed: np.ndarray


def measure_errors(sample: DegradedFrame, detections: Sequence[Detection]) -> Errors:
    """Return the errors and cues of those `detections` that are fruit, whatever their predicted sigma."""
    frame, ellipses = sample.frame, np.array([detection.ellipse for detection in detections], float)
    cones = compute_cones(ellipses, frame.camera, is_spherical=True)
    patches = pack_patches(detections, ellipses, compute_surface_coefficients(cones, ellipses, frame.camera))
    stereo_cues, image_cues = (
        np.zeros((len(ellipses), len(w))) for w in (STEREO_WEIGHTS, DEPTH_IMAGE_WEIGHTS)
    )
    if isinstance(frame.ranging, RightView):
        bounds = Locator(CROP, LocateSettings()).compute_depth_bounds(cones)
        estimates, _ = estimate_depth_from_stereo(patches, frame, frame.ranging, bounds, is_elongated=False)
        stereo_cues, cue_variances = estimates.cues, estimates.cues**2 @ np.square(STEREO_WEIGHTS)
    else:
        estimates = estimate_depth_from_image(patches, frame.ranging, frame.camera.fx, is_elongated=False)
        image_cues, cue_variances = estimates.cues, estimates.cues**2 @ np.square(DEPTH_IMAGE_WEIGHTS)
    spheres, ray_z = compute_spheres(cones, estimates), cones.ray[:, 2]
    truth = (sample.centres - frame.pose[:3, 3]) @ frame.pose[:3, :3]
    offsets = spheres.centre - truth[np.nan_to_num(cdist(spheres.centre, truth)).argmin(axis=1)]
    squared_range = (offsets * cones.ray).sum(axis=1) ** 2
    squared_lateral = (offsets**2).sum(axis=1) - squared_range
    floor = np.vectorize(compute_base_variance)(spheres.diameter, estimates.depth, frame.camera.fx)
    errors = Errors(
        squared_lateral,
        squared_range,
        floor,
        floor + (estimates.sigma**2 - cue_variances) / ray_z**2,
        compute_outline_cues(patches, to_read_only(frame.image), spheres.diameter),
        stereo_cues / ray_z[:, None],
        image_cues / ray_z[:, None],
        np.full(len(ray_z), estimates.degradation is Rejection.COMPRESSION),
    )
    is_kept = (squared_lateral < MAX_LATERAL_ERROR_M**2) & np.isfinite(estimates.sigma)
    is_kept &= (spheres.diameter > CROP.diameter[0]) & (spheres.diameter < CROP.diameter[1])
    is_kept &= [not each.doubtful and each.visible >= MIN_VISIBLE_FRACTION for each in detections]
    return Errors(*(field[is_kept & ~estimates.is_contaminated] for field in errors))


def fit_weights(
    cues: np.ndarray, floor: np.ndarray, squared_errors: np.ndarray, dimension: int
) -> np.ndarray:
    """Return the weights of (N, K) `cues` by maximum likelihood, scaled to COVERAGE of the (N,) errors."""
    terms = cues**2
    squared_weights = np.median(squared_errors) / terms.mean(axis=0)
    for _ in range(500):  # multiplicative updates keep the weights positive
        variances = floor + terms @ squared_weights
        normalized = squared_errors / variances
        expected = normalized * (DEGREES_OF_FREEDOM + dimension) / (DEGREES_OF_FREEDOM + normalized)
        squared_weights *= (expected / variances @ terms) / (dimension / variances @ terms)
    return np.sqrt(squared_weights) * fit_scale(floor, terms @ squared_weights, squared_errors, dimension)


def fit_scale(
    floor: np.ndarray,
    variances: np.ndarray,
    squared_errors: np.ndarray,
    dimension: int,
    coverage: float = COVERAGE,
) -> float:
    """Return the smallest factor from 1 on the sigmas of `variances` that gives `coverage` with `floor`."""

    def compute_coverage_excess(factor: float) -> float:
        limits = chi2.ppf(COVERAGE, dimension) * (floor + factor**2 * variances)
        return float(np.mean(squared_errors < limits)) - coverage

    return 1.0 if compute_coverage_excess(1) > 0 else brentq(compute_coverage_excess, 1, 10)


def fit_model(samples: Iterable[Errors]) -> dict[str, np.ndarray]:
    """Return the fitted weights by the names of their constants."""
    errors = Errors(*map(np.concatenate, zip(*samples, strict=True)))
    range_cues = errors.outline_cues, errors.stereo_cues, errors.depth_image_cues
    range_weights = fit_weights(np.hstack(range_cues), errors.range_floor, errors.squared_range, 1)
    outline, stereo, depth_image = np.split(
        range_weights, np.cumsum([each.shape[1] for each in range_cues[:2]])
    )
    rows = errors.is_compressed
    total = errors.range_floor[rows] + np.hstack(range_cues)[rows] ** 2 @ range_weights**2
    compression = errors.stereo_cues[rows, -2:] ** 2 @ stereo[-2:] ** 2
    stereo[-2:] *= fit_scale(
        total - compression, compression, errors.squared_range[rows], 1, COMPRESSED_COVERAGE
    )
    return {
        "OUTLINE_WEIGHTS": fit_weights(errors.outline_cues, errors.lateral_floor, errors.squared_lateral, 2),
        "OUTLINE_RANGE_WEIGHTS": outline,
        "STEREO_WEIGHTS": stereo,
        "DEPTH_IMAGE_WEIGHTS": depth_image,
    }


@click.command()
@click.option("--scenes", default=32, help="The number of scenes to render.")
def main(scenes: int) -> None:
    """Print the fitted weights."""
    detector, locator = create_detector(CROP, DetectionSettings()), Locator(CROP, LocateSettings())
    samples = (sample for index in range(scenes) for sample in iterate_degraded_frames(index))
    errors = (
        measure_errors(sample, detections)
        for sample in samples
        if (
            detections := detector.detect(
                sample.frame.image, locator.compute_radius_range(sample.frame.camera)
            )
        )
    )
    for name, weights in fit_model(errors).items():
        print(f"{name} = {tuple(weights.round(2).tolist())}")


if __name__ == "__main__":
    main()
