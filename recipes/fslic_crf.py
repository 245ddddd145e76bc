"""Trains an apple model for fslic_crf: python -m recipes.fslic_crf PHOTOS OUTPUT.

The photos are of one orchard, mostly of deep red fruit in sun. Synthesized varieties represent others.
"""

from dataclasses import replace
from pathlib import Path

import click
import cv2
import numpy as np

from fruit_perception.crop import load_crop
from fruit_perception.training.data.generator import AugmentationAssets
from fruit_perception.training.data.samples import Sample
from fruit_perception.training.fslic_crf.trainer import fit_crf
from fruit_perception.training.sources import generate_samples
from recipes.samples import ignore_fruit, load_training_split, render_samples

MIN_RED_CHROMA = 152
"""The a channel of 8-bit Lab above which a pixel is clearly red."""


def ignore_unlabelled_red(sample: Sample) -> Sample:
    """Mark the red background pixels of `sample` as an ignored instance: fruit in far rows have no label."""
    if not len(sample.fruit):
        return sample
    is_red = cv2.cvtColor(sample.image, cv2.COLOR_BGR2Lab)[..., 1] > MIN_RED_CHROMA
    fruit, instance_mask = np.append(sample.fruit, sample.fruit[:1]), sample.instance_mask.copy()
    fruit["outline_weight"][-1] = fruit["mask_weight"][-1] = 0
    instance_mask[is_red & (instance_mask == 0)] = len(fruit)
    return replace(sample, instance_mask=instance_mask, fruit=fruit)


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(photos: Path, output: Path) -> None:
    """PHOTOS holds apple-red/train, apple-green/train and eggplant/train (for its soil and flowers)."""
    rng = np.random.default_rng(0)
    sources = [
        *map(ignore_unlabelled_red, load_training_split(photos / "apple-red")),
        *load_training_split(photos / "apple-green", stride=32),
        *map(ignore_fruit, load_training_split(photos / "eggplant", stride=4, is_elongated=True)),
        *render_samples("apple", 12),
    ]
    samples = generate_samples(sources, AugmentationAssets(synthesize_varieties=True), rng)
    fit_crf(samples, load_crop("apple"), rng, np.inf).save(output)


if __name__ == "__main__":
    main()
