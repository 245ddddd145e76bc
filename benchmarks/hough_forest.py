"""Measures hough_forest under image noise, and in 3D on simulated eggplants."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from benchmarks.data import get_data_directory
from benchmarks.timing import print_table
from fruit_perception.camera.codecs import read_photo
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import Detector
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.evaluation.labels import LabelledPhoto
from fruit_perception.evaluation.positions import MIN_VISIBLE_FRACTION, PositionScore
from fruit_perception.evaluation.scoring import Score, score_detections
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation import scenes
from fruit_perception.simulation.rig import FULL_HD, HD, VGA, Rig

SETTINGS = Settings(crop="eggplant", method="hough_forest", target_frame="odom")

Noise = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def add_gaussian_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.clip(np.rint(image + rng.normal(0, 25, image.shape)), 0, 255).astype(np.uint8)


def add_salt_and_pepper_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    uniform = rng.random((*image.shape[:2], 1))
    return np.select([uniform < 0.075, uniform < 0.15], [np.uint8(0), np.uint8(255)], image)


NOISES: dict[str, Noise] = {
    "none": lambda image, _: image,
    "Gaussian, sigma 25": add_gaussian_noise,
    "salt and pepper, 15%": add_salt_and_pepper_noise,
}


def score_with_noise(detector: Detector, photos: Sequence[LabelledPhoto], noise: Noise) -> Score:
    crop, rng = load_crop("eggplant"), np.random.default_rng(0)
    images = (noise(read_photo(photo.path), rng) for photo in photos)
    return score_detections(photos, (detect_in_photo(detector, crop, image) for image in images))


def score_positions(
    rig: Rig, frame_count: int, settings: Settings = SETTINGS
) -> tuple[PositionScore, list[float]]:
    """Return the position score and the long-axis errors in degrees, on `frame_count` frames."""
    pipeline, score, axis_errors_deg = Pipeline(settings), PositionScore(), []
    for seed in range(frame_count):
        shot = scenes.still(8, rig, "eggplant", seed=seed)
        pipeline.reset()
        fruits = pipeline.process(shot.frame).fruits
        truth = (
            np.array([getattr(fruit, key) for fruit in shot.truth])
            for key in ("position", "diameter", "visible")
        )
        for fruit_index, truth_index in score.add(fruits, *truth):
            if shot.truth[truth_index].visible >= MIN_VISIBLE_FRACTION:
                axis_errors_deg.append(
                    np.degrees(
                        np.arccos(
                            min(1.0, abs(np.asarray(fruits[fruit_index].axis) @ shot.truth[truth_index].axis))
                        )
                    )
                )
    return score, axis_errors_deg


def measure_position_rows() -> Iterator[tuple[object, ...]]:
    for rig in (VGA, HD, FULL_HD):
        score, axis_errors_deg = score_positions(rig, frame_count=8)
        yield (
            f"{rig.width}x{rig.height}",
            score.recall,
            score.false_positive_rate,
            score.compute_error_mm(),
            float(np.median(axis_errors_deg)),
        )


def measure_noise_rows() -> Iterator[tuple[object, ...]]:
    detector = create_detector(load_crop("eggplant"), SETTINGS.detection)
    for name in ("eggplant", "eggplant-web"):
        photos = read_labels(get_data_directory() / "photos" / name / "val")
        for label, noise in NOISES.items():
            result = score_with_noise(detector, photos, noise)
            yield name, label, result.recall, result.f1


def main() -> None:
    print_table(
        ("Rendered stereo", "Recall", "Poses over 50 mm off", "Centre, median mm", "Axis, median degrees"),
        measure_position_rows(),
    )
    print_table(("Photos", "Noise", "Recall", "F1"), measure_noise_rows())


if __name__ == "__main__":
    main()
