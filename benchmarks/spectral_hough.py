"""`spectral_hough` against OpenCV's mean-shift filter alone, and its outlines on simulated close-ups."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.data import get_data_directory
from benchmarks.timing import measure_median_ms, print_table
from fruit_perception.camera.codecs import read_photo
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import Detection
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.spectral_hough.detector import SpectralHough
from fruit_perception.detectors.spectral_hough.regions import COLOUR_BANDWIDTH, SPATIAL_BANDWIDTH
from fruit_perception.evaluation.labels import Label, LabelledPhoto
from fruit_perception.evaluation.scoring import score_detections
from fruit_perception.simulation import rig, scenes, shots

CROP = load_crop("green_apple")
RIG = rig.Rig(640, 480, depth_source="depth")
DETECTOR = SpectralHough(CROP, Settings(method="spectral_hough").detection)


def detect_fruit(image: np.ndarray) -> list[Detection]:
    return detect_in_photo(DETECTOR, CROP, image)


def create_labelled_photo(shot: shots.Shot) -> LabelledPhoto:
    labels = []
    for fruit in shot.truth:
        x, y, major, minor, _ = fruit.detection.ellipse
        x, y, radius = x + 0.5, y + 0.5, (major * minor) ** 0.5
        labels.append(
            Label((x - radius, y - radius, 2 * radius, 2 * radius), (), (x, y, radius), fruit.visible)
        )
    return LabelledPhoto(Path(), 640, 480, tuple(labels))


def score_outlines() -> Iterator[list[object]]:
    for fruit_count in 2, 3:
        close_ups = [scenes.overlapping_close_up(seed, RIG, fruit_count) for seed in range(30, 50)]
        score = score_detections(
            [create_labelled_photo(shot) for shot in close_ups],
            (detect_fruit(shot.frame.image) for shot in close_ups),
        )
        yield [fruit_count, score.precision, score.recall, f"{score.overlap:.3f}", f"{score.false_area:.3f}"]


def time_against_mean_shift(name: str, images: list[np.ndarray]) -> list[object]:
    mean_shift = partial(cv2.pyrMeanShiftFiltering, sp=SPATIAL_BANDWIDTH, sr=COLOUR_BANDWIDTH)
    times = [
        measure_median_ms(
            {"ours": partial(detect_fruit, image), "baseline": partial(mean_shift, image)}, 2, 1
        ).values()
        for image in images
    ]
    our_ms, baseline_ms = np.median([list(pair) for pair in times], axis=0).tolist()
    return [name, our_ms, baseline_ms, our_ms / baseline_ms]


def measure_speeds() -> Iterator[list[object]]:
    yield time_against_mean_shift(
        "Simulated close-ups", [scenes.overlapping_close_up(seed, RIG).frame.image for seed in range(5)]
    )
    paths = sorted((get_data_directory() / "photos/apple-green/val/images").iterdir())[::10]
    yield time_against_mean_shift(
        "Green apple photos", [read_photo(path)[:480, :640].copy() for path in paths]
    )


def main() -> None:
    print_table(
        ["Overlapping apples, 20 scenes", "Precision", "Recall", "Overlap", "False area"], score_outlines()
    )
    print_table(["VGA", "spectral_hough, ms", "pyrMeanShiftFiltering, ms", "Times as long"], measure_speeds())


if __name__ == "__main__":
    main()
