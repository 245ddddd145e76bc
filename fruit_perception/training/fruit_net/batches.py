"""Collates generated samples into tensors, in worker processes where there are cores for them."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from fruit_perception.training.data.generator import SampleGenerator
from fruit_perception.training.data.samples import FRUIT_DTYPE, Sample

MAX_FRUIT = 64
MIN_VISIBLE = 0.15
"""A fruit with a smaller visible fraction is neither a positive nor background."""


class Batch(NamedTuple):
    """B samples with MAX_FRUIT rows each. The fields from `ellipses` to `ripeness` are FRUIT_DTYPE's."""

    images: Tensor
    """(B, H, W, 3) uint8 BGR."""
    instance_masks: Tensor
    """(B, H, W) uint8."""
    ellipses: Tensor
    """(B, MAX_FRUIT, 5). Padding rows have zero size."""
    outline_weights: Tensor
    mask_weights: Tensor
    class_indices: Tensor
    ripeness: Tensor
    visible: Tensor
    unlabelled_radii: Tensor
    """(B,)"""
    background_weights: Tensor
    """(B,)"""


def collate_samples(samples: list[Sample]) -> Batch:
    """Stack samples of one size, keeping the MAX_FRUIT most visible fruit of each."""
    fruit = np.zeros((len(samples), MAX_FRUIT), FRUIT_DTYPE)
    visible = np.zeros(fruit.shape, np.float32)
    instance_masks = np.empty((len(samples), *samples[0].instance_mask.shape), np.uint8)
    for index, sample in enumerate(samples):
        visibility = sample.compute_visibility()
        ellipses, half_side = sample.fruit["ellipse"], len(sample.image) / 2
        is_in_view = np.abs(ellipses[:, :2] - half_side).max(axis=1) < half_side + ellipses[:, 2]
        order = np.argsort(-visibility)
        order = order[is_in_view[order]][:MAX_FRUIT]
        new_ids = np.zeros(len(sample.fruit) + 1, np.uint8)
        new_ids[order + 1] = 1 + np.arange(len(order))
        new_ids.take(sample.instance_mask, out=instance_masks[index], mode="clip")
        fruit[index, : len(order)], visible[index, : len(order)] = sample.fruit[order], visibility[order]
    fruit["outline_weight"] *= visible >= MIN_VISIBLE
    arrays = (
        np.stack([sample.image for sample in samples]),
        instance_masks,
        *(fruit[name].copy() for name in FRUIT_DTYPE.names or ()),
        visible,
        np.array([sample.unlabelled_radius for sample in samples], np.float32),
        np.array([sample.background_weight for sample in samples], np.float32),
    )
    return Batch(*map(torch.from_numpy, arrays))


class _BatchStream(IterableDataset):
    def __init__(self, generator: SampleGenerator, batch_size: int) -> None:
        self._generator, self._batch_size = generator, batch_size

    def __iter__(self) -> Iterator[Batch]:
        while True:
            yield collate_samples([self._generator.draw_sample() for _ in range(self._batch_size)])


def stream_batches(
    generator: SampleGenerator, batch_size: int, worker_count: int
) -> Generator[Batch, None, None]:
    """Yield batches without end. The workers are forked, so they share the photos with this process."""

    def seed_worker(_: int) -> None:
        generator.rng = np.random.default_rng(torch.initial_seed())

    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork
    try:
        yield from DataLoader(
            _BatchStream(generator, batch_size),
            batch_size=None,
            num_workers=worker_count,
            worker_init_fn=seed_worker,
            pin_memory=torch.cuda.is_available(),
            multiprocessing_context="fork" if worker_count else None,
        )
    finally:
        cv2.setNumThreads(thread_count)
