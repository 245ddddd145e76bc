"""Trains a Hough forest in rounds. Each round mines the hard negatives of the trees so far."""

from collections.abc import Iterable, Iterator
from itertools import islice
from time import monotonic

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter

from fruit_perception.detectors.common.colour import COLOUR_LEVELS, quantize_colours
from fruit_perception.detectors.hough_forest.forest import PATCH_SHAPE, PATCH_VALUE_COUNT, Forest
from fruit_perception.detectors.hough_forest.model_file import Model, save_model
from fruit_perception.detectors.hough_forest.pyramid import (
    FRUIT_CELLS,
    LOGIT_SCALE,
    LOGIT_ZERO,
    MAX_OFFSET,
    PATCH_CELLS,
    Pyramid,
    build_pyramid,
    compute_pixel_channels,
)
from fruit_perception.training.contract import TrainingJob
from fruit_perception.training.data.samples import Sample
from fruit_perception.training.hough_forest.augmentation import (
    extract_upright_cutouts,
    generate_cluster_samples,
)
from fruit_perception.training.hough_forest.trees import ForestBuilder, TrainingPatches
from fruit_perception.training.sources import (
    IGNORE,
    create_target_mask,
    iterate_until_timeout,
    load_training_samples,
)

ROUNDS = ((900, 2), (1200, 3), (1500, 3), (1500, 12))
"""The maximum count of new samples, and the count of new trees, in each round."""
MAX_PATCHES_PER_TREE = 200_000
MAX_RETAINED_PATCHES = 250_000
"""From one round to the next."""
MAX_FRUIT_PATCHES = 50
MAX_BACKGROUND_PATCHES = 55
"""Both are per sample."""
MIN_VISIBLE_FRACTION = 0.3
"""A fruit that is less visible is ignored."""
MAX_POSITIVE_OCTAVES, MIN_NEGATIVE_OCTAVES = 0.36, 0.46
"""By its diameter's distance from FRUIT_CELLS, a fruit is a positive, ignored, or a negative on a level."""


def _fit_colour_table(samples: Iterable[Sample]) -> np.ndarray:
    """Return each colour's log odds of fruit, with equal class priors. Unseen colours count as background."""
    counts = np.zeros((2, COLOUR_LEVELS**3))
    for sample in samples:
        instance_ids, bins = create_target_mask(sample)[::3, ::3], quantize_colours(sample.image[::3, ::3])
        for row, is_in_class in zip(counts, (instance_ids == 0, instance_ids > 0), strict=True):
            row += np.bincount(bins[is_in_class], minlength=len(row))
    background, fruit = (
        gaussian_filter(row.reshape((COLOUR_LEVELS,) * 3) / (1 + row.sum()), 1.0) for row in counts
    )
    logits = np.log((fruit + 1e-8) / (background + 4e-7)).ravel()
    return (LOGIT_ZERO + np.rint(2 * np.clip(logits, -5, 5)) * LOGIT_SCALE / 2).astype(np.uint8)


def _compute_cell_targets(sample: Sample, pyramid: Pyramid) -> np.ndarray:
    """Return (rows, columns, 3) float32 `Patches.targets` for the atlas. The class may also be IGNORE."""
    targets = np.zeros((*pyramid.atlas.shape[:2], 3), np.float32)
    target_mask, ellipses = create_target_mask(sample), sample.fruit["ellipse"]
    diameters, visibility = 2 * np.sqrt(ellipses[:, 2] * ellipses[:, 3]), sample.compute_visibility()
    for level in pyramid.levels:
        instance_ids = cv2.resize(
            target_mask, (level.columns, level.rows), interpolation=cv2.INTER_NEAREST_EXACT
        )
        rows, columns = np.nonzero(instance_ids > 0)
        indices = instance_ids[rows, columns].astype(int) - 1
        offsets = level.map_to_atlas(ellipses[indices, :2]) - np.column_stack(
            [columns + MAX_OFFSET, rows + level.top]
        )
        octaves = np.abs(np.log2(diameters[indices] / level.cell_size[0] / FRUIT_CELLS))
        is_positive = (octaves < MAX_POSITIVE_OCTAVES) & (visibility[indices] > MIN_VISIBLE_FRACTION)
        is_positive &= np.abs(offsets).max(axis=1) < MAX_OFFSET - 1
        window = targets[level.window]
        window[rows, columns, 0] = np.select([is_positive, octaves < MIN_NEGATIVE_OCTAVES], [1, IGNORE])
        window[rows[is_positive], columns[is_positive], 1:] = offsets[is_positive]
        window[instance_ids == IGNORE, 0] = IGNORE
    return targets


def _sample_patches(
    sample: Sample, colour_table: np.ndarray, forest: Forest | None, rng: np.random.Generator
) -> TrainingPatches:
    """Draw patches of the sample's fruit, and of its background biased toward false positives of `forest`."""
    pyramid = build_pyramid(
        compute_pixel_channels(sample.image, colour_table), 2.0 * 2 ** rng.uniform(0, 0.5), np.inf
    )
    cells = pyramid.sample_cells()
    targets = _compute_cell_targets(sample, pyramid)[cells[:, 1], cells[:, 0]]
    positives = rng.permutation(np.flatnonzero(targets[:, 0] > 0))[:MAX_FRUIT_PATCHES]
    background = np.flatnonzero(targets[:, 0] == 0)
    # Coarse levels have few cells, but cause as many false positives as fine ones.
    weights = np.array([level.cell_size[0] for level in pyramid.levels])[
        pyramid.get_level_indices(cells[background, 1])
    ]
    if forest:
        leaves = forest.find_leaves(pyramid.atlas, cells[background], slice(-3, None))
        weights *= 0.001 + forest.compute_probability(leaves) ** 2
    negatives = background[np.argsort(rng.exponential(1 / weights))[:MAX_BACKGROUND_PATCHES]]
    selected = np.concatenate([positives, negatives])
    left, top = cells[selected].T - PATCH_CELLS // 2
    values = sliding_window_view(pyramid.atlas, PATCH_SHAPE)[top, left].reshape(-1, PATCH_VALUE_COUNT)
    return TrainingPatches(values, targets[selected])


def fit_forest(samples: Iterator[Sample], rng: np.random.Generator, budget_s: float) -> Forest:
    """Fit a forest to `samples`. Sampling takes up to half of `budget_s`, which may be infinite.

    The last round is skipped if the budget is spent.
    """
    deadline, colour_table = monotonic() + budget_s, _fit_colour_table(islice(samples, 450))
    builder, forest = ForestBuilder(colour_table, rng), None
    pool: list[TrainingPatches] = []
    for max_count, tree_count in ROUNDS:
        for sample in iterate_until_timeout(samples, max_count, budget_s / 2 / len(ROUNDS)):
            pool.append(_sample_patches(sample, colour_table, forest, rng))
        patches = TrainingPatches(
            np.concatenate([p.values for p in pool]), np.concatenate([p.targets for p in pool])
        )
        for _ in range(tree_count):
            builder.add_tree(patches, rng.permutation(len(patches.targets))[:MAX_PATCHES_PER_TREE])
        forest = builder.build_forest()
        retained = rng.permutation(len(patches.targets))[:MAX_RETAINED_PATCHES]
        pool = [TrainingPatches(patches.values[retained], patches.targets[retained])]
        if monotonic() > deadline and len(forest.roots) > 5:  # the detector's cascade needs 6 trees
            break
    return builder.build_forest()


def train_hough_forest(job: TrainingJob) -> None:
    """Fit a model to `job.photos`, and write it to `job.output`."""
    rng = np.random.default_rng(job.settings.run.seed)
    sources = load_training_samples(job, rng)
    samples = generate_cluster_samples(sources, extract_upright_cutouts(sources), rng)
    save_model(Model(fit_forest(samples, rng, 60 * job.settings.run.minutes)), job.output)
