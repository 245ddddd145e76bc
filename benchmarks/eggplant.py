"""Compares the methods for eggplant with default settings, to choose the crop's default."""

from collections.abc import Iterator
from functools import partial

import click

from benchmarks.data import get_data_directory
from benchmarks.hough_forest import score_positions
from benchmarks.methods import NO_FRUIT_SETS, measure_fruitless_percentage
from benchmarks.peer import Peer
from benchmarks.real_frames import TIMING_HEADER, compare_with_peer
from benchmarks.real_scenes import load_photos
from benchmarks.timing import print_table
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.evaluation.coco import read_coco
from fruit_perception.evaluation.scoring import evaluate_detector
from fruit_perception.simulation.rig import VGA

LABELLED_SETS = ("eggplant", "eggplant-web")


def measure_method(settings: Settings, frame_count: int) -> Iterator[object]:
    """Yield the F1 scores, the percentages of fruitless photos with a detection, and the 3D results."""
    crop, directory = load_crop("eggplant"), get_data_directory() / "photos"
    detector = create_detector(crop, settings.detection)
    for name in LABELLED_SETS:
        yield evaluate_detector(detector, crop, read_coco(directory / name / "val/labels.json")).f1
    yield from (measure_fruitless_percentage(detector, crop, name) for name in NO_FRUIT_SETS)
    score, _ = score_positions(VGA, frame_count, settings)
    yield from (score.recall, f"{score.false_positives} of {score.pose_count}")


def time_forest(model: str) -> Iterator[tuple[object, ...]]:
    """Yield a row of TIMING_HEADER for hough_forest on each labelled set, beside the peer's network."""
    crop, peer = load_crop("eggplant"), Peer()
    detector = create_detector(crop, Settings(crop=crop.name, method="hough_forest", model=model).detection)
    for name in LABELLED_SETS:
        photos = load_photos(get_data_directory() / "photos" / name / "val")
        detect_in_photo(detector, crop, photos[0])  # loads the kernels
        yield compare_with_peer(
            f"hough_forest on {name}", partial(detect_in_photo, detector, crop), peer.segment_image, photos
        )


@click.command(help=__doc__)
@click.option("--forest", default="", help="A hough_forest model, instead of the shipped one.")
@click.option("--network", default="", help="A fruit_net model, instead of the shipped one.")
@click.option("--frames", default=60, show_default=True, help="The number of rendered stereo frames.")
def main(forest: str, network: str, frames: int) -> None:
    models = {"hough_forest": forest, "fruit_net": network or str(load_crop("apple").models["fruit_net"])}
    print_table(
        (
            "Method",
            *(f"F1 on {name}" for name in LABELLED_SETS),
            *(f"{name}, %" for name in NO_FRUIT_SETS),
            "3D recall",
            "Poses over 50 mm off",
        ),
        (
            (
                method,
                *measure_method(
                    Settings(crop="eggplant", method=method, model=model, target_frame="odom"), frames
                ),
            )
            for method, model in models.items()
        ),
    )
    print_table(TIMING_HEADER, list(time_forest(forest)))


if __name__ == "__main__":
    main()
