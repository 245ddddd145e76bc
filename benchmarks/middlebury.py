"""Compares the stereo matcher with OpenCV's SGBM on fruit-sized patches of real pairs, leave-one-out."""

from pathlib import Path

import cv2
import numpy as np

from benchmarks.data import get_data_directory
from benchmarks.timing import print_table
from recipes.stereo_confidence import MatchedPair, compute_outlier_percentage, fit_weights, match_pair


def measure_sgbm(pair: MatchedPair) -> np.ndarray:
    """Return (2, N): the error of SGBM's median disparity in each patch, and its ambiguity.

    The ambiguity is the fraction of the patch that is invalid or over a pixel from the median.
    """
    matcher = cv2.StereoSGBM.create(0, pair.disparity_count, 5, 600, 2400, 1, 0, 10, 100, 2)
    disparity_image = matcher.compute(pair.left, pair.right) / 16
    rows = []
    for detection, true_disparity in zip(pair.detections, pair.true_disparities, strict=True):
        disparities = disparity_image[detection.window][detection.mask]
        median = np.median(disparities[disparities >= 0]) if (disparities >= 0).any() else np.nan
        rows.append((median - true_disparity, 1 - np.mean(np.abs(disparities - median) <= 1)))
    return np.transpose(rows)


def compare_matchers(stereo_directory: Path) -> dict[str, tuple[float, ...]]:
    """Return the patch count and three outlier percentages, for each pair and for "all".

    They are ours with ambiguity weights fitted on the other pairs, SGBM's, and ours with the shipped
    weights. The last is optimistic, since those weights were set on all the pairs.
    """
    pairs = {directory.name: match_pair(directory) for directory in sorted(stereo_directory.iterdir())}
    results = {}
    for name, pair in pairs.items():
        weights = fit_weights([other for other in pairs.values() if other is not pair])
        held_out = pair.errors, pair.matches.compute_ambiguity(weights)
        shipped = pair.errors, pair.matches.compute_ambiguity()
        results[name] = np.array([held_out, measure_sgbm(pair), shipped])
    results["all"] = np.concatenate(list(results.values()), axis=2)
    return {
        name: (result.shape[2], *(compute_outlier_percentage(*each) for each in result))
        for name, result in results.items()
    }


def main() -> None:
    """Print the table."""
    rows = ((name, *row) for name, row in compare_matchers(get_data_directory() / "stereo").items())
    print_table(("Pair", "Patches", "Leave-one-out, % outliers", "SGBM", "Shipped weights"), rows)


if __name__ == "__main__":
    main()
