"""Measures every method's accuracy on the same photos.

With --train, a learned method that ships no model for a crop is first trained on that crop's `train` split.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import click

from benchmarks.data import get_data_directory
from benchmarks.real_scenes import load_photos
from benchmarks.timing import print_table
from fruit_perception.crop import Crop, load_crop
from fruit_perception.detectors.contract import Detector
from fruit_perception.detectors.method import resolve_reference
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector, load_method
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.evaluation.labels import LabelledPhoto
from fruit_perception.evaluation.scoring import evaluate_detector
from fruit_perception.training.contract import TrainingJob
from fruit_perception.training.settings import TrainingSettings

PHOTO_SETS = {
    "apple": ("apple-red", "apple-outlines", "apple-circles"),
    "green_apple": ("apple-green",),
    "cotton": ("cotton",),
    "eggplant": ("eggplant", "eggplant-web"),
}
"""Each crop's photos. The first set has a `train` split."""
UNSUPERVISED_METHODS = ("otsu_elm", "kmeans_hull", "spectral_hough")
TRAINED_METHODS = ("fslic_crf", "hough_forest")
"""Those for which a minute of training is enough."""
METHODS = (*UNSUPERVISED_METHODS, *TRAINED_METHODS, "fruit_net")
MAIN_CROPS = {
    "otsu_elm": ["apple", "cotton"],
    "spectral_hough": ["green_apple"],
    "hough_forest": ["eggplant"],
}
"""The other methods' is apple."""
NO_FRUIT_SETS = ("no-fruit-everyday", "no-fruit-field", "no-fruit-balls")


def measure_detector(detector: Detector, crop: Crop, photos: Sequence[LabelledPhoto]) -> tuple[object, ...]:
    """Return F1, recall, mask IoU, overlap and false area of `detector` on `photos`."""
    result = evaluate_detector(detector, crop, photos)
    outline_metrics = (
        "" if value is None else value for value in (result.mask_iou, result.overlap, result.false_area)
    )
    return result.f1, result.recall, *outline_metrics


def measure_fruitless_percentage(detector: Detector, crop: Crop, set_name: str) -> float:
    """Return the percentage of a fruitless set's `val` photos that have a detection."""
    images = load_photos(get_data_directory() / "photos" / set_name / "val")
    return 100 * fmean(bool(detect_in_photo(detector, crop, image)) for image in images)


def train_for_one_minute(method: str, crop: Crop, photos: Sequence[LabelledPhoto], output: Path) -> None:
    """Train `method` on all of `photos`, and write the model to `output`."""
    settings = TrainingSettings(crop=crop.name, method=method, minutes=1)
    job = TrainingJob(photos, crop, settings, output, output.with_suffix(".checkpoint"))
    resolve_reference(load_method(method).trainer)(job)


def measure_rows(methods: Sequence[str], model_directory: Path | None) -> Iterator[tuple[object, ...]]:
    photo_directory = get_data_directory() / "photos"
    for crop, names in zip(map(load_crop, PHOTO_SETS), PHOTO_SETS.values(), strict=True):
        for method in methods:
            model = ""
            if method not in UNSUPERVISED_METHODS and method not in crop.models:
                if not (model_directory and method in TRAINED_METHODS):
                    continue
                model = str(model_directory / "model.npz")
                train_for_one_minute(
                    method, crop, read_labels(photo_directory / names[0] / "train"), Path(model)
                )
            detector = create_detector(crop, DetectionSettings(method=method, model=model))
            for name in names:
                yield (
                    name,
                    method + " (trained)" * bool(model),
                    *measure_detector(detector, crop, read_labels(photo_directory / name / "val")),
                )


def measure_fruitless_rows(methods: Sequence[str]) -> Iterator[tuple[object, ...]]:
    """Yield the percentage of each of NO_FRUIT_SETS in which a method with its main crops reports a fruit."""
    for method in methods:
        for crop in map(load_crop, MAIN_CROPS.get(method, ["apple"])):
            detector = create_detector(crop, DetectionSettings(method=method))
            percentages = (measure_fruitless_percentage(detector, crop, name) for name in NO_FRUIT_SETS)
            yield method, crop.name, *percentages


@click.command(help=__doc__)
@click.argument("methods", nargs=-1, type=click.Choice(METHODS))
@click.option(
    "--train", is_flag=True, help="Also train, for about a minute each, the models that are not shipped."
)
def main(methods: tuple[str, ...], train: bool) -> None:
    with TemporaryDirectory() as model_directory:
        header = ("Photos", "Method", "F1", "Recall", "Mask IoU", "Overlap", "False area")
        print_table(header, measure_rows(methods or METHODS, Path(model_directory) if train else None))
    header = ("Photos with a detection, %", "Crop", *NO_FRUIT_SETS)
    print_table(header, measure_fruitless_rows(methods or METHODS))


if __name__ == "__main__":
    main()
