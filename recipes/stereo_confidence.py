"""Fits `AMBIGUITY_WEIGHTS` of the stereo matcher by grid search on stereo pairs with ground truth.

    python -m recipes.stereo_confidence STEREO_DIRECTORY

Each subdirectory is one Middlebury pair: left.png, right.png and disparity_x256.png (0 where unknown).
"""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np

from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.locate.matching.match import AMBIGUITY_WEIGHTS, Matches, match_patches
from fruit_perception.locate.patches import pack_planar_patches

PATCH_RADIUS_PX = 14
ACCEPTED_FRACTION = 0.9
MAX_ERROR_PX = 1.0
WEIGHT_GRID = list(product((np.arange(21) / 10).tolist(), (np.arange(21) / 20).tolist()))


class MatchedPair(NamedTuple):
    """A stereo pair with N patches, their true disparities and their matches."""

    left: np.ndarray
    right: np.ndarray
    disparity_count: int
    detections: Sequence[Detection]
    true_disparities: np.ndarray
    matches: Matches

    @property
    def errors(self) -> np.ndarray:
        """(N,) disparity errors in pixels."""
        return self.matches.disparity - self.true_disparities


def _iterate_patches(truth: np.ndarray, min_x: int) -> Iterator[tuple[Detection, float]]:
    """Yield discs on a grid, each masked to the surface at its centre, with their true disparities."""
    radius, size = PATCH_RADIUS_PX, 2 * PATCH_RADIUS_PX + 1
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    disc = x * x + y * y <= radius**2
    for top in range(4, truth.shape[0] - 2 * radius - 4, radius):
        for left in range(min_x, truth.shape[1] - 2 * radius - 4, radius):
            window = truth[top : top + size, left : left + size]
            mask = disc & (window > 0) & (np.abs(window - window[radius, radius]) <= 1.5)
            if mask.sum() >= disc.sum() / 2:
                ellipse = Ellipse(left + radius, top + radius, radius, radius, 0)
                yield Detection(mask, left, top, ellipse, 1), float(np.median(window[mask]))


def _read_image(path: Path, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    image = cv2.imread(str(path), flags)
    if image is None:
        raise click.FileError(str(path), "expected a PNG image")
    return image


def match_pair(directory: Path) -> MatchedPair:
    """Load the pair in `directory` and match fruit-sized patches of it."""
    left, right = _read_image(directory / "left.png"), _read_image(directory / "right.png")
    truth = _read_image(directory / "disparity_x256.png", cv2.IMREAD_UNCHANGED) / 256
    disparity_count = 16 * int(truth.max() // 16 + 1)
    # SGBM, the benchmark's baseline, has no output in the first `disparity_count` columns.
    detections, true_disparities = zip(*_iterate_patches(truth, disparity_count), strict=True)
    bounds = np.tile([0.0, disparity_count, disparity_count], (len(detections), 1))
    matches = match_patches(pack_planar_patches(detections), left, right, bounds)
    return MatchedPair(left, right, disparity_count, detections, np.array(true_disparities), matches)


def compute_outlier_percentage(errors: np.ndarray, ambiguities: np.ndarray) -> float:
    """Return the percentage of (N,) `errors` above MAX_ERROR_PX among the least ambiguous 90%."""
    accepted = errors[np.argsort(ambiguities, kind="stable")[: round(ACCEPTED_FRACTION * len(errors))]]
    return float(100 * np.mean(~(np.abs(accepted) <= MAX_ERROR_PX)))


def score_weights(pairs: Sequence[MatchedPair], weights: tuple[float, float]) -> float:
    """Return the outlier percentage with `weights`, ranking the patches of all `pairs` together."""
    ambiguities = np.concatenate([pair.matches.compute_ambiguity(weights) for pair in pairs])
    return compute_outlier_percentage(np.concatenate([pair.errors for pair in pairs]), ambiguities)


def fit_weights(pairs: Sequence[MatchedPair]) -> tuple[float, float]:
    """Return the weights in WEIGHT_GRID with the lowest outlier percentage on `pairs`."""
    return min(WEIGHT_GRID, key=lambda weights: score_weights(pairs, weights))


@click.command()
@click.argument("stereo_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(stereo_directory: Path) -> None:
    """Print the fitted and the shipped weights, with their outlier percentages on the training pairs."""
    pairs = [match_pair(directory) for directory in sorted(stereo_directory.iterdir())]
    for name, weights in (("fitted", fit_weights(pairs)), ("shipped", AMBIGUITY_WEIGHTS)):
        print(f"{name} weights {weights}: {score_weights(pairs, weights):.2f}% outliers")


if __name__ == "__main__":
    main()
