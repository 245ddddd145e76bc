"""Loads a job's photos as training samples, and derives per-pixel targets from a sample."""

from collections.abc import Iterator
from itertools import islice
from time import monotonic

import cv2
import numpy as np

from fruit_perception.errors import InputError
from fruit_perception.training.contract import TrainingJob
from fruit_perception.training.data.generator import AugmentationAssets, SampleGenerator
from fruit_perception.training.data.samples import EXACT, Sample, load_sample, measure_box_tightness

IGNORE = -1
"""In a target mask, a pixel that counts as neither fruit nor background."""
MAX_PIXELS = 600_000_000
"""3 GB of photos and their masks."""
MIN_SAMPLE_COUNT = 40


def load_training_samples(job: TrainingJob, rng: np.random.Generator) -> list[Sample]:
    """Load the job's photos in random order, within MAX_PIXELS and a quarter of the time budget.

    If either limit excludes photos, the log states it.
    """
    photos = [job.photos[index] for index in rng.permutation(len(job.photos))]
    box_tightness = measure_box_tightness(photos)
    deadline = monotonic() + max(10, 60 * job.settings.run.minutes / 4)
    sources, pixel_count = [], 0
    for photo in job.reporter.track_progress(photos, "Reading photos", len(photos)):
        sources.append(load_sample(photo, job.crop.shape == "elongated", box_tightness))
        pixel_count += sources[-1].instance_mask.size
        if (pixel_count > MAX_PIXELS or monotonic() > deadline) and len(sources) < len(photos):
            limit = "the memory limit" if pixel_count > MAX_PIXELS else "the time limit set by --minutes"
            job.reporter.log(
                f"Using {len(sources)} of {len(photos)} photos, chosen at random: reached {limit}."
            )
            break
    if not any(len(source.fruit) for source in sources):
        raise InputError("no fruit is labelled in the training photos: label some with boxes or outlines")
    return sources


def generate_samples(
    sources: list[Sample], assets: AugmentationAssets, rng: np.random.Generator
) -> Iterator[Sample]:
    """Yield augmented samples of `sources` indefinitely."""
    generator = SampleGenerator(sources, assets, rng)
    while True:
        yield generator.draw_sample()


def iterate_until_timeout(samples: Iterator[Sample], max_count: int, timeout_s: float) -> Iterator[Sample]:
    """Yield up to `max_count` samples within `timeout_s`, but at least MIN_SAMPLE_COUNT."""
    deadline = monotonic() + timeout_s
    for count, sample in enumerate(islice(samples, max_count), 1):
        yield sample
        if count >= MIN_SAMPLE_COUNT and monotonic() > deadline:
            return


def create_target_mask(sample: Sample) -> np.ndarray:
    """Return the sample's (H, W) instance mask as int16, with IGNORE where the label is unreliable.

    That is on fruit whose `mask_weight` is 0, and on the background inside the outline of a fruit whose
    mask was estimated from its box.
    """
    mask_weights = sample.fruit["mask_weight"]
    instance_ids = np.where(mask_weights > 0, np.arange(1, len(mask_weights) + 1), IGNORE)
    targets = np.append(0, instance_ids).astype(np.int16)[sample.instance_mask]
    is_estimated = np.zeros(targets.shape, np.uint8)
    for x, y, major, minor, angle in sample.fruit["ellipse"][mask_weights < EXACT].tolist():
        cv2.ellipse(is_estimated, ((x, y), (2 * major, 2 * minor), np.degrees(angle)), (1,), cv2.FILLED)
    targets[(is_estimated > 0) & (targets == 0)] = IGNORE
    return targets
