"""Fits the circle classifiers of spectral_hough: python -m recipes.spectral_hough PHOTOS OUTPUT.npz."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import numpy as np

from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import Crop, load_crop
from fruit_perception.detectors.common.classifier import compute_classifier_features
from fruit_perception.detectors.common.mlp import Layers
from fruit_perception.detectors.spectral_hough.classifier import save_classifiers, stack_features
from fruit_perception.detectors.spectral_hough.detector import fit_hough_circles
from fruit_perception.evaluation.coco import read_coco
from fruit_perception.simulation.light import DUSK, NOON, OVERCAST
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.scenes import still
from fruit_perception.training.fslic_crf.mlp import fit_mlp
from fruit_perception.util.compiled import to_read_only
from recipes.outline_classifiers import FIRST_SEED, Sample, label_outlines, load_photos, render_samples

NO_FRUIT_STRIDES = {"no-fruit-everyday": 4, "no-fruit-field": 3, "no-fruit-foliage": 1, "no-fruit-balls": 4}
CROP_DATA = {"green_apple": ("apple-green", 480, 100, 1), "apple": ("apple-red", 160, 24, 2)}
"""For each crop: its set, the numbers of photos and of rendered frames, and a factor on NO_FRUIT_STRIDES."""
FOLIAGE_COUNT, FOLIAGE_WEIGHT = 120, 4
HIDDEN_SIZES, STEP_COUNT = (32, 16), 3000

Examples = tuple[np.ndarray, np.ndarray]
"""The (n, k) features of the circles in one image, and their (n, 2) `label_outlines`."""


def generate_samples(photos: Path, crop: Crop) -> Iterator[Sample]:
    """Yield the labelled, rendered and fruitless images for `crop`."""
    set_name, photo_count, rendered_count, stride_factor = CROP_DATA[crop.name]
    yield from load_photos(photos / set_name, photo_count)
    yield from render_samples(crop, rendered_count)
    for name, stride in NO_FRUIT_STRIDES.items():
        for photo in read_coco(photos / name / "train/labels.json")[:: stride * stride_factor]:
            yield read_photo(photo.path), np.zeros((0, 3))


def render_foliage() -> Iterator[Sample]:
    """Yield rendered canopies without fruit. Their smooth, round leaves resemble green apples."""
    for index in range(FOLIAGE_COUNT):
        light = (NOON, OVERCAST, NOON, DUSK)[index % 4]
        shot = still(0, Rig(depth_source="depth"), "green_apple", seed=FIRST_SEED + 1000 + index, light=light)
        yield shot.frame.image, np.zeros((0, 3))


def generate_examples(samples: Iterable[Sample], crop: Crop) -> Iterator[Examples]:
    """Yield the examples of each image that has a circle."""
    for pixels, circles in samples:
        image = to_read_only(pixels)
        if fits := fit_hough_circles(image, crop.compute_radius_range(image.shape), crop.colour):
            features = stack_features(compute_classifier_features(image, fits, crop.colour))
            yield features, label_outlines(np.array([fit.ellipse for fit in fits]), circles)


def fit_classifiers(examples: Iterable[Examples]) -> list[Layers]:
    """Fit one classifier to each column of the labels."""
    features, labels = map(np.concatenate, zip(*examples, strict=True))
    rng = np.random.default_rng(0)
    return [fit_mlp(features, targets, HIDDEN_SIZES, STEP_COUNT, np.inf, rng) for targets in labels.T]


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(photos: Path, output: Path) -> None:
    """PHOTOS holds the apple and no-fruit sets. Only their train splits are read."""
    examples: list[Examples] = []
    for crop in map(load_crop, CROP_DATA):
        examples += generate_examples(generate_samples(photos, crop), crop)
    examples += FOLIAGE_WEIGHT * list(generate_examples(render_foliage(), load_crop("green_apple")))
    save_classifiers(fit_classifiers(examples), output)


if __name__ == "__main__":
    main()
