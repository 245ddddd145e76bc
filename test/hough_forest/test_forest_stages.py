"""Compares each stage of hough_forest with a reference implementation."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import convolve

from fruit_perception.detectors.common.colour import COLOUR_LEVELS
from fruit_perception.detectors.hough_forest.forest import PATCH_VALUE_COUNT
from fruit_perception.detectors.hough_forest.inference import infer_centres
from fruit_perception.detectors.hough_forest.long_axis import create_hull_detection
from fruit_perception.detectors.hough_forest.merging import extract_fruit
from fruit_perception.detectors.hough_forest.pyramid import (
    MAX_OFFSET,
    PATCH_CELLS,
    Pyramid,
    PyramidLevel,
    build_pyramid,
    compute_cell_channels,
)
from fruit_perception.detectors.hough_forest.votes import BACKGROUND_DENSITY, VOTE_SIDE, cast_votes
from fruit_perception.training.hough_forest.trees import ForestBuilder, TrainingPatches, find_best_split


def train_forest(values, targets, tree_count=3):
    rng = np.random.default_rng(0)
    builder = ForestBuilder(np.zeros(COLOUR_LEVELS**3, np.uint8), rng)
    for _ in range(tree_count):
        builder.add_tree(TrainingPatches(values, targets.astype(np.float32)), rng.permutation(len(values)))
    return builder.build_forest()


@pytest.fixture(scope="module")
def forest():
    """A forest of deep trees, since it is trained on noise."""
    rng = np.random.default_rng(1)
    targets = (rng.random((1500, 1)) < 0.5) * np.column_stack(
        [np.ones(1500), rng.uniform(-11, 11, (1500, 2))]
    )
    return train_forest(rng.integers(256, size=(1500, PATCH_VALUE_COUNT), dtype=np.uint8), targets)


def test_compute_cell_channels_averages_colours_and_edges():
    colours = np.random.default_rng(0).integers(100, 180, (20, 24, 4), dtype=np.uint8)
    lightness = np.pad(colours[..., 0].astype(int), 1, "reflect")
    edges = [
        3
        * np.abs(np.roll(lightness, step, (0, 1)) - np.roll(lightness, np.negative(step), (0, 1)))[1:-1, 1:-1]
        for step in ((0, 1), (1, 0), (1, 1), (1, -1))
    ]
    means = np.dstack([colours, *edges]).reshape(10, 2, 12, 2, 8).mean(axis=(1, 3))
    assert compute_cell_channels(colours) == pytest.approx(
        np.dstack([means, means[..., 4:].min(axis=2)]), abs=1
    )


def test_level_maps_between_atlas_and_image():
    colours = cv2.circle(np.zeros((300, 420, 4), np.uint8), (260, 110), 30, (255,) * 4, -1)
    pyramid = build_pyramid(colours, 2.5, 10)
    assert len(pyramid.levels) == 5
    for index, level in enumerate(pyramid.levels):
        moments = cv2.moments(pyramid.atlas[level.window][..., 0].copy())
        spot = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + (MAX_OFFSET, level.top)
        assert level.map_to_image(spot) == pytest.approx((260, 110), abs=0.5)
        assert level.map_to_atlas(level.map_to_image(spot)) == pytest.approx(spot)
        assert pyramid.get_level_indices(spot[1]) == index


def test_find_leaves_matches_reference_traversal(forest):
    pyramid = build_pyramid(np.random.default_rng(2).integers(256, size=(90, 70, 4), dtype=np.uint8), 2, 3)
    cells = pyramid.sample_cells()[::7]
    for (x, y), leaves in zip(
        cells - PATCH_CELLS // 2, forest.find_leaves(pyramid.atlas, cells), strict=True
    ):
        patch = pyramid.atlas[y : y + PATCH_CELLS, x : x + PATCH_CELLS].astype(int).ravel()
        for link, leaf in zip(forest.roots, leaves, strict=True):
            while link >= 0:
                a, b, threshold = forest.tests[link]
                link = forest.children[link, int((patch[a] if a == b else patch[a] - patch[b]) > threshold)]
            assert ~link == leaf


def test_cast_votes_gives_log_ratio_of_parzen_estimate_to_background(forest):
    leaves = np.random.default_rng(3).integers(len(forest.leaf_probabilities), size=(20, 3), dtype=np.int32)
    for patch_leaves, votes in zip(
        leaves, cast_votes(leaves, forest.leaf_probabilities, forest.offsets), strict=True
    ):
        fruit, density = forest.leaf_probabilities[patch_leaves] / 255, np.zeros((VOTE_SIDE, VOTE_SIDE))
        for probability, offsets in zip(fruit, forest.offsets[patch_leaves], strict=True):
            np.add.at(
                density, tuple(MAX_OFFSET + offsets[:, ::-1].T), probability / len(offsets) / len(fruit)
            )
        density = convolve(density, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="constant")
        ratio = density / ((1.02 - fruit.mean()) * BACKGROUND_DENSITY)
        assert votes == pytest.approx(np.log(np.maximum(ratio, 1)), abs=1e-4)


def run_reference_inference(shape, cells, votes, min_gain, max_count):
    """Evaluate the paper's equation 7 over every patch and centre at each step."""
    table = np.zeros((len(cells), *shape))
    for patch_table, (x, y), patch_votes in zip(table, cells - MAX_OFFSET, votes, strict=True):
        patch_table[y : y + VOTE_SIDE, x : x + VOTE_SIDE] = patch_votes
    current_votes, assignments, centres = np.zeros(len(cells)), np.full(len(cells), -1), []
    while len(centres) < max_count:
        accumulator = np.maximum(table - current_votes[:, None, None], 0).sum(axis=0)
        y, x = np.unravel_index(accumulator.argmax(), shape)
        if accumulator[y, x] <= min_gain:
            break
        assignments[table[:, y, x] > current_votes] = len(centres)
        current_votes = np.maximum(current_votes, table[:, y, x])
        centres.append(((x, y), accumulator[y, x]))
    return centres, assignments


@pytest.mark.parametrize(("seed", "min_gain", "max_count"), [(0, 6.0, 50), (1, 8.0, 50), (2, 1.0, 4)])
def test_infer_centres_matches_reference_inference(seed, min_gain, max_count):
    rng = np.random.default_rng(seed)
    pyramid = Pyramid(np.zeros((64, 74, 9), np.uint8), [PyramidLevel(MAX_OFFSET, 40, 50, (2.0, 2.0))])
    cells = (MAX_OFFSET + rng.integers((50, 40), size=(120, 2))).astype(np.int32)
    votes = np.maximum(rng.normal(-1, 1.5, (120, VOTE_SIDE, VOTE_SIDE)), 0).astype(np.float32)
    centres, assignments = run_reference_inference((64, 74), cells, votes, min_gain, max_count)
    actual = infer_centres(pyramid, cells, votes, min_gain, max_count)
    assert len(centres) >= 4
    assert [h.centre for h in actual] == [centre for centre, _ in centres]
    assert [h.gain for h in actual] == pytest.approx([gain for _, gain in centres], abs=1e-3)
    assert [list(h.patches) for h in actual] == [
        list(np.flatnonzero(assignments == i)) for i in range(len(actual))
    ]


def test_infer_centres_accepts_fruit_on_two_levels_once():
    pyramid = build_pyramid(np.zeros((120, 120, 4), np.uint8), 2, 3)
    cells, votes = [], []
    for level, half, weight in zip(pyramid.levels, (3, 3), (1, 2), strict=True):
        for offset in np.indices((2 * half + 1,) * 2).reshape(2, -1).T - half:
            cells.append(np.rint(level.map_to_atlas(np.array([60, 60]))) - offset)
            votes.append(np.zeros((VOTE_SIDE, VOTE_SIDE), np.float32))
            votes[-1][MAX_OFFSET + offset[1], MAX_OFFSET + offset[0]] = weight
    (actual,) = infer_centres(pyramid, np.array(cells, np.int32), np.array(votes), 10, 9)
    assert (pyramid.get_level_indices(actual.centre[1]), actual.gain) == (1, 98)


@pytest.mark.parametrize("by_offset", [False, True])
def test_find_best_split_minimises_sum_of_squares(by_offset):
    rng = np.random.default_rng(4)
    values = rng.integers(8, size=(200, 12), dtype=np.uint8)  # so few levels that every threshold is tried
    targets = np.column_stack(
        [values[:, 3] > values[:, 7], values[:, 1:3] + rng.normal(size=(200, 2))]
    ).astype(np.float32)
    tests, node_targets = (
        np.indices((12, 12)).reshape(2, -1).T.copy(),
        targets[:, 1:] if by_offset else targets[:, :1],
    )

    def compute_sum_of_squares(test, threshold):
        a, b = tests[test]
        above = values[:, a].astype(int) - values[:, b] * (a != b) > threshold
        return sum(
            len(s) * s.var(axis=0).sum() if len(s) >= 6 else np.inf
            for s in (node_targets[above], node_targets[~above])
        )

    minimum = min(
        compute_sum_of_squares(test, threshold) for test in range(len(tests)) for threshold in range(-7, 7)
    )
    assert compute_sum_of_squares(
        *find_best_split(values, targets, np.arange(200), tests, by_offset)
    ) == pytest.approx(minimum, abs=1e-3)


def draw_ellipse_mask(centre, axes=(70, 24), degrees=70):
    return cv2.ellipse(np.zeros((400, 400), np.uint8), centre, axes, degrees, 0, 360, (1,), -1) > 0


def extract_from_masks(*masks):
    return extract_fruit([create_hull_detection(mask, 0, 0, 1.0) for mask in masks])


@pytest.mark.parametrize("degrees", range(0, 180, 25))
def test_split_cluster_recovers_occluded_outline(degrees):
    leaf_centre = tuple(
        np.rint(200 + 28 * np.array([np.cos(np.radians(degrees + 50)), np.sin(np.radians(degrees + 50))]))
        .astype(int)
        .tolist()
    )
    (fruit,) = extract_from_masks(
        draw_ellipse_mask((200, 200), degrees=degrees) & ~draw_ellipse_mask(leaf_centre, (24, 24))
    )
    assert fruit.ellipse[:4] == pytest.approx((200, 200, 70.5, 24.5), abs=1.5)
    assert abs(np.sin(fruit.ellipse.angle - np.radians(degrees))) < 0.02


def test_merge_segments_merges_one_fruit_but_not_neighbours():
    whole, upper = draw_ellipse_mask((200, 200), degrees=90), np.arange(400)[:, None] < 190
    (fruit,) = extract_from_masks(whole & upper, whole & ~upper)
    assert fruit.mask.sum() == whole.sum()
    assert len(extract_from_masks(whole, draw_ellipse_mask((247, 200), degrees=90) & ~whole)) == 2


def test_split_cluster_splits_two_fruit_end_to_end():
    actual = extract_from_masks(
        draw_ellipse_mask((200, 130), degrees=90) | draw_ellipse_mask((200, 268), degrees=90)
    )
    assert sorted(fruit.ellipse.y for fruit in actual) == pytest.approx([130, 268], abs=2)


@pytest.mark.parametrize("degrees", range(0, 180, 25))
def test_extract_fruit_merges_ends_that_a_leaf_separates(degrees):
    whole, (y, x) = draw_ellipse_mask((200, 200), degrees=degrees), np.indices((400, 400)) - 200
    axial_offsets = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    (fruit,) = extract_from_masks(whole & (axial_offsets < -5), whole & (axial_offsets > 35))
    assert fruit.ellipse[:4] == pytest.approx((200, 200, 70.5, 24.5), abs=2)


@pytest.mark.parametrize("axes", [(70, 24), (50, 25), (30, 25)])
@pytest.mark.parametrize("gap", [10, 30, 60])
def test_extract_fruit_keeps_collinear_fruit_separate(axes, gap):
    rows = [200 - axes[0] - gap // 2, 200 + axes[0] + gap // 2]
    actual = extract_from_masks(*(draw_ellipse_mask((200, row), axes, 90) for row in rows))
    assert sorted(fruit.ellipse.y for fruit in actual) == pytest.approx(rows, abs=1)
