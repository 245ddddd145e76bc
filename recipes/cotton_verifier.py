"""Fits the classifier that rejects images without cotton: python -m recipes.cotton_verifier PHOTOS OUTPUT."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import click
import numpy as np

from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import load_crop
from fruit_perception.detectors.common.array_file import save_arrays
from fruit_perception.detectors.fruit_net.features import FeatureExtractor
from fruit_perception.detectors.fruit_net.scene_verifier import BOLL_MODEL_FORMAT, select_circles
from fruit_perception.detectors.otsu_elm.detector import OtsuElm
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.settings import DetectionSettings, NetworkSettings
from fruit_perception.evaluation.coco import read_coco
from recipes.cotton_scenes import draw_scene, render_boll
from recipes.linear_classifier import fit_linear_classifier
from recipes.samples import render_samples

NEGATIVE_STRIDES = {
    "no-fruit-everyday": 1,
    "no-fruit-field": 1,
    "no-fruit-foliage": 1,
    "no-fruit-balls": 2,
    "apple-green": 8,
    "apple-varied": 2,
}
"""Of every so many photos of each set, one is used."""
BACKGROUND_STRIDES = {
    "apple-green": 4,
    "apple-varied": 1,
    "pear": 2,
    "no-fruit-foliage": 1,
    "no-fruit-field": 3,
    "no-fruit-everyday": 8,
}
SCENES_PER_PHOTO, BOLLS_PER_SCENE, BARE_FRACTION = 2, 6, 0.3
"""A bare scene has stems and no bolls."""


def _iterate_photos(photos: Path, strides: dict[str, int]) -> Iterator[np.ndarray]:
    for name, stride in strides.items():
        yield from (
            read_photo(photo.path) for photo in read_coco(photos / name / "train/labels.json")[::stride]
        )


def generate_examples(
    photos: Path, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Yield images, (n, 3) circles in each, and whether those are bolls."""
    crop = load_crop("cotton").model_copy(update={"verify_scene": False})
    detector, bolls = OtsuElm(crop, DetectionSettings()), [render_boll(rng) for _ in range(600)]
    bare_scenes = []
    for photo in _iterate_photos(photos, BACKGROUND_STRIDES):
        for _ in range(SCENES_PER_PHOTO):
            image, circles = draw_scene(rng, photo, bolls)
            circles = circles[circles[:, 2] > 6][-BOLLS_PER_SCENE:]
            yield image, circles + circles[:, 2:] * rng.normal(0, 0.15, circles.shape), True
        if rng.random() < BARE_FRACTION:
            bare_scenes.append(draw_scene(rng, photo, [])[0])
    for sample in render_samples("cotton", 32):
        yield sample.image, sample.fruit["ellipse"][:, :3].astype(float), True
    for image in chain(bare_scenes, _iterate_photos(photos, NEGATIVE_STRIDES)):
        yield image, select_circles(detect_in_photo(detector, crop, image)), False


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(photos: Path, output: Path) -> None:
    """PHOTOS holds the sets of NEGATIVE_STRIDES and BACKGROUND_STRIDES."""
    extractor, features, labels = FeatureExtractor(NetworkSettings(threads=1)), [], []
    for image, circles, is_boll in generate_examples(photos, np.random.default_rng(0)):
        if len(circles):
            features.append(extractor.describe_circles(image, circles))
            labels += [is_boll] * len(circles)
    (weights,) = fit_linear_classifier(np.concatenate(features), np.array(labels))
    save_arrays(output, *BOLL_MODEL_FORMAT, {"weights": weights})


if __name__ == "__main__":
    main()
