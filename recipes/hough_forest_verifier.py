"""Fits the verifier of an eggplant forest: python -m recipes.hough_forest_verifier PHOTOS FOREST OUTPUT.

Its examples are the forest's detections in labelled, synthesized, rendered and fruitless images.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import click
import numpy as np

from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import Detection, get_circles
from fruit_perception.detectors.fruit_net.features import FeatureExtractor
from fruit_perception.detectors.hough_forest.detector import HoughForest
from fruit_perception.detectors.hough_forest.model_file import Model, save_model
from fruit_perception.detectors.hough_forest.verifier import Verifier, compute_features
from fruit_perception.detectors.settings import DetectionSettings, NetworkSettings
from fruit_perception.evaluation.coco import read_coco
from fruit_perception.training.data.samples import Sample, load_sample
from fruit_perception.training.fslic_crf.mlp import fit_mlp
from fruit_perception.training.hough_forest.augmentation import generate_cluster_samples
from fruit_perception.training.sources import IGNORE, create_target_mask
from recipes.hough_forest import load_material
from recipes.linear_classifier import fit_linear_classifier
from recipes.samples import render_samples

NO_FRUIT_SETS = ("no-fruit-everyday", "no-fruit-field", "no-fruit-foliage", "no-fruit-balls")
MAX_CENTRE_ERROR = 0.3
"""In semi-major axes of the fruit: 34 mm on the longest rendered eggplant."""
HIDDEN_SIZES, STEP_COUNT = (128, 32), 150
NOISE_COPIES, NOISE_SIGMA = 4, 0.5
"""In standard deviations of each feature. Without noise, or with 600 steps, F1 is up to 0.03 lower."""


def generate_images(photos: Path, rng: np.random.Generator) -> Iterator[Sample]:
    """Yield the training images. Fruit are also pasted on fruitless photos, so that context is not enough."""
    sources, cutouts = load_material(photos, rng)
    yield from sources
    yield from islice(generate_cluster_samples(sources, cutouts, rng), 2200)
    yield from render_samples("eggplant", 70, first_index=24)
    backgrounds = []
    for name in NO_FRUIT_SETS:
        for index, photo in enumerate(read_coco(photos / name / "train/labels.json")):
            yield (sample := load_sample(photo, True, None))
            if index % 8 == 0:
                backgrounds.append(sample)
    yield from islice(generate_cluster_samples(backgrounds, cutouts, rng), 600)


def label_detection(detection: Detection, target_mask: np.ndarray, ellipses: np.ndarray) -> tuple[int, int]:
    """Return whether `detection` is on a fruit, and whether its centre is accurate. Each may be IGNORE."""
    instance_ids = target_mask[detection.window][detection.mask]
    if np.mean(instance_ids > 0) < 0.5:
        return 0 if np.mean(instance_ids == 0) > 0.9 else IGNORE, IGNORE
    x, y, semi_major, *_ = ellipses[np.bincount(instance_ids[instance_ids > 0]).argmax() - 1]
    return 1, int(np.hypot(detection.ellipse.x - x, detection.ellipse.y - y) < MAX_CENTRE_ERROR * semi_major)


def collect_examples(detector: HoughForest, samples: Iterable[Sample]) -> list[np.ndarray]:
    """Return the features, the ImageNet features and the (n, 2) labels of the detections in `samples`."""
    crop, extractor, parts = load_crop("eggplant"), FeatureExtractor(NetworkSettings()), []
    for sample in samples:
        pyramid, detections = detector.propose_detections(
            sample.image, crop.compute_radius_range(sample.image.shape)
        )
        if pyramid and detections:
            target_mask = create_target_mask(sample)
            labels = [label_detection(each, target_mask, sample.fruit["ellipse"]) for each in detections]
            imagenet_features = extractor.describe_circles(sample.image, get_circles(detections))
            parts.append((compute_features(pyramid, detections), imagenet_features, labels))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def fit_verifier(
    features: np.ndarray, imagenet_features: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> Verifier:
    """Fit the three classifiers to the output of `collect_examples`."""
    is_labelled = labels[:, 0] != IGNORE
    appearance_classifier = fit_linear_classifier(imagenet_features[is_labelled], labels[is_labelled, 0])
    features, labels = np.tile(features, (NOISE_COPIES, 1)), np.tile(labels, (NOISE_COPIES, 1))
    features += NOISE_SIGMA * features.std(axis=0) * rng.standard_normal(features.shape, np.float32)
    fruit_classifier, centre_classifier = (
        fit_mlp(
            features[targets != IGNORE], targets[targets != IGNORE], HIDDEN_SIZES, STEP_COUNT, np.inf, rng
        )
        for targets in labels.T
    )
    return Verifier(fruit_classifier, centre_classifier, appearance_classifier)


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("forest", type=click.Path(exists=True, dir_okay=False))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(photos: Path, forest: str, output: Path) -> None:
    """PHOTOS holds the sets of recipes.hough_forest and the no-fruit sets. FOREST is a model file."""
    detector = HoughForest(load_crop("eggplant"), DetectionSettings(model=forest))
    features, imagenet_features, labels = collect_examples(
        detector, generate_images(photos, np.random.default_rng(0))
    )
    verifier = fit_verifier(features, imagenet_features, labels, np.random.default_rng(0))
    save_model(Model(detector.forest, verifier), output)


if __name__ == "__main__":
    main()
