"""Training samples for the recipes of fslic_crf and hough_forest."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.simulation import light
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.scenes import still
from fruit_perception.training.data.samples import (
    EXACT,
    FRUIT_DTYPE,
    Sample,
    load_sample,
    measure_box_tightness,
)

FIRST_SEED = 9000
"""Far from the seeds that tests and benchmarks use."""


def load_training_split(directory: Path, stride: int = 1, is_elongated: bool = False) -> list[Sample]:
    """Load every `stride`-th photo of the `train` split of the photo set `directory`."""
    photos = read_labels(directory / "train")[::stride]
    box_tightness = measure_box_tightness(photos)
    return [load_sample(photo, is_elongated, box_tightness) for photo in photos]


def ignore_fruit(sample: Sample) -> Sample:
    """Return `sample` with loss weights of 0 on its fruit, so that only its background is trained on."""
    fruit = sample.fruit.copy()
    fruit["outline_weight"] = fruit["mask_weight"] = 0
    return replace(sample, fruit=fruit)


def render_samples(crop: str, count: int, first_index: int = 0) -> Iterator[Sample]:
    """Render `count` VGA images of the simulated `crop`, with some fruit touching and some occluded."""
    rig = Rig(640, 480, depth_source="depth")
    for index in range(first_index, first_index + count):
        lighting = (light.NOON, light.OVERCAST, light.NOON, light.DUSK)[index % 4]
        shot = still(
            6 + 6 * (index % 3),
            rig,
            crop,
            seed=FIRST_SEED + index,
            light=lighting,
            occluded=0.4,
            touching=0.3,
        )
        instance_mask = np.zeros(shot.frame.image.shape[:2], np.uint16)
        for instance_id, detection in enumerate(shot.detections, 1):
            instance_mask[detection.window][detection.mask] = instance_id
        fruit = [(detection.ellipse, EXACT, EXACT, -1, -1) for detection in shot.detections]
        yield Sample(shot.frame.image, instance_mask, np.array(fruit, FRUIT_DTYPE))
