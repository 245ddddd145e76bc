"""Compares each stage of fslic_crf with a reference implementation."""

from itertools import product

import cv2
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit

from fruit_perception.detectors.common.mlp import predict_logits
from fruit_perception.detectors.fslic_crf.assignment import FIXED_POINT_SCALE, SEARCH_ORDER, assign_pixels
from fruit_perception.detectors.fslic_crf.connectivity import enforce_connectivity
from fruit_perception.detectors.fslic_crf.crf import run_mean_field
from fruit_perception.detectors.fslic_crf.graph import (
    EDGE_FEATURE_COUNT,
    NODE_FEATURE_COUNT,
    build_graph,
    sum_neighbours,
)
from fruit_perception.detectors.fslic_crf.splitting import group_nodes
from fruit_perception.detectors.fslic_crf.statistics import sum_boundaries, sum_regions
from fruit_perception.detectors.fslic_crf.superpixels import (
    COMPACTNESS,
    ITERATION_COUNT,
    ROW_STRIDE,
    cluster_pixels,
    compute_superpixels,
    find_seeds,
)


@pytest.fixture
def fit_mlp():
    pytest.importorskip("sklearn", reason="the train extra is not installed")
    from fruit_perception.training.fslic_crf.mlp import fit_mlp

    return fit_mlp


def create_block_image(seed, height=47, width=61):
    rng = np.random.default_rng(seed)
    coarse = rng.integers(40, 200, (6, 7, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST) + rng.integers(
        30, size=(height, width, 3), dtype=np.uint8
    )


def run_reference_slic(lab, step):
    y, x = np.indices(lab.shape[:2])
    points = np.dstack(
        [
            FIXED_POINT_SCALE * lab.astype(float),
            *np.rint(np.multiply([x, y], FIXED_POINT_SCALE * COMPACTNESS) / step),
        ]
    )
    centres = points[find_seeds(lab, step)]
    rows, columns, _ = centres.shape
    centres = centres.reshape(-1, 5)
    candidates = np.array(
        [
            (y // step + i).clip(0, rows - 1) * columns + (x // step + j).clip(0, columns - 1)
            for i, j in SEARCH_ORDER
        ]
    )
    for iteration in range(ITERATION_COUNT + 1):
        labels = np.choose(((centres[candidates] - points) ** 2).sum(axis=-1).argmin(axis=0), candidates)
        sampled = y % ROW_STRIDE == iteration % ROW_STRIDE
        for label in np.unique(labels[sampled]):
            centres[label] = np.floor(points[sampled & (labels == label)].mean(axis=0) + 0.5)
    return labels


def test_find_seeds_selects_lowest_gradient():
    lab = create_block_image(0, 50, 60)
    values = lab.astype(int)
    gradient = sum(
        ((np.roll(values, 1, axis) - np.roll(values, -1, axis)) ** 2).sum(axis=2) for axis in (0, 1)
    )
    ys, xs = find_seeds(lab, 10)
    assert np.array_equal(gradient[ys, xs], ndimage.minimum_filter(gradient, 3)[5::10, 5::10])


@pytest.mark.parametrize("search", ["rows", "pixels", "pruned"])
@pytest.mark.parametrize(("seed", "step"), [(0, 10), (1, 7), (2, 17), (3, 60)])
def test_cluster_pixels_matches_reference_slic(search, seed, step):
    lab = create_block_image(seed)
    assert np.array_equal(cluster_pixels(lab, step, search)[0], run_reference_slic(lab, step))


@pytest.mark.parametrize(
    "lab", [create_block_image(4, 120, 150), np.zeros((40, 50, 3), np.uint8)], ids=["blocks", "ties"]
)
def test_assign_pixels_prunes_without_changing_labels(lab):
    centres = cluster_pixels(lab, 10)[1].reshape(len(lab) // 10, -1, 5)
    coordinates, rows = np.arange(150, dtype=np.float32) * FIXED_POINT_SCALE, np.arange(len(lab))
    unpruned, pruned = np.zeros((2, *lab.shape[:2]), np.int32)
    assert assign_pixels(lab, coordinates, centres, 10, rows, unpruned, False) == 0
    assert assign_pixels(lab, coordinates, centres, 10, rows, pruned, True) > unpruned.size
    assert np.array_equal(unpruned, pruned)


@pytest.mark.parametrize("seed", range(4))
def test_enforce_connectivity_labels_connected_components(seed):
    labels = np.random.default_rng(seed).integers(3, size=(23, 1 + 10 * seed), dtype=np.int32)
    relabelled = labels.copy()
    count = enforce_connectivity(relabelled, np.zeros((3, 5), np.float32), 0)
    components = [ndimage.label(labels == label) for label in range(3)]
    assert count == sum(actual for _, actual in components)
    for component_labels, actual in components:
        assert all(len(np.unique(relabelled[component_labels == n])) == 1 for n in range(1, actual + 1))
    assert np.array_equal(np.unique(relabelled), np.arange(count))


def test_compute_superpixels_gives_connected_regions_of_min_area():
    labels, count = compute_superpixels(create_block_image(5, 90, 110), 10)
    assert all(ndimage.label(labels == label)[1] == 1 for label in range(count))
    assert np.bincount(labels.ravel())[1:].min() >= 25


def test_sum_regions_and_sum_boundaries_match_reference():
    lab = create_block_image(6)
    (labels, count), edges = compute_superpixels(lab, 10), lab[..., 0].copy()
    colours, (y, x) = lab.astype(int) - 128, np.indices(labels.shape)
    values = np.dstack([np.ones_like(y), colours, colours**2, edges, y, x])
    assert np.array_equal(
        sum_regions(labels, count, lab, edges), [values[labels == i].sum(axis=0) for i in range(count)]
    )
    expected = {}
    for pixel in np.ndindex(labels.shape):
        for neighbour in ((pixel[0] + 1, pixel[1]), (pixel[0], pixel[1] + 1)):
            if np.all(np.less(neighbour, labels.shape)) and labels[pixel] != labels[neighbour]:
                pair = tuple(sorted((labels[pixel], labels[neighbour])))
                expected[pair] = expected.get(pair, 0) + np.array(
                    [1, max(edges[pixel], edges[neighbour])], int
                )
    assert sorted(sum_boundaries(labels, count, edges).tolist()) == sorted(
        [*pair, *sums] for pair, sums in expected.items()
    )


@pytest.mark.parametrize(
    "image", [create_block_image(7), np.zeros((30, 30, 3), np.uint8), create_block_image(8, 1, 1)]
)
def test_build_graph_gives_finite_features_and_correct_neighbour_sums(image):
    graph = build_graph(image)
    edges = graph.compute_edge_features(np.arange(len(graph.pairs)))
    assert (graph.features.shape[1], edges.shape[1]) == (NODE_FEATURE_COUNT, EDGE_FEATURE_COUNT)
    assert np.isfinite(graph.features).all() and np.isfinite(edges).all()
    matrix = np.zeros((len(graph.areas),) * 2)
    matrix[tuple(graph.pairs.T)] = graph.lengths
    assert sum_neighbours(graph.pairs, graph.lengths, graph.features) == pytest.approx(
        (matrix + matrix.T) @ graph.features, abs=1e-3
    )


@pytest.mark.parametrize("seed", range(5))
def test_run_mean_field_approximates_exact_marginals(seed):
    rng = np.random.default_rng(seed)
    pairs = np.array([(i, j) for i in range(9) for j in (i + 1, i + 3) if j < 9], np.int32)
    unary, weights = rng.normal(0, 1.5, 9), rng.uniform(0, 0.7, len(pairs))
    states = np.array(list(product((0, 1), repeat=9)))
    likelihoods = np.exp(states @ unary - (states[:, pairs[:, 0]] != states[:, pairs[:, 1]]) @ weights)
    exact = likelihoods @ states / likelihoods.sum()
    error = np.abs(run_mean_field(unary, pairs, weights) - exact).max()
    assert error < min(0.05, np.abs(run_mean_field(unary, pairs, 0 * weights) - exact).max() / 2)


@pytest.mark.parametrize("seed", range(5))
def test_group_nodes_matches_reference_edge_contraction(seed):
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.normal(size=(25, 25)) * (rng.random((25, 25)) < 0.2), 1)
    groups = [[node] for node in range(25)]
    while True:
        gain, a, b = max(
            ((weights + weights.T)[np.ix_(a, b)].sum(), a, b) for a in groups for b in groups if a != b
        )
        if gain <= 0:
            break
        groups = [other for other in groups if other not in (a, b)] + [sorted(a + b)]
    actual = group_nodes(25, np.argwhere(weights), weights[weights != 0])
    assert sorted(np.flatnonzero(actual == name).tolist() for name in set(actual)) == sorted(groups)


def test_fit_mlp_predicts_soft_targets(fit_mlp):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4000, 2)).astype(np.float32)
    targets = expit(features[:, 0] - 1)
    layers = fit_mlp(features, targets, (16, 8), 600, np.inf, rng)
    assert np.abs(expit(predict_logits(layers, features)) - targets).mean() < 0.02


def test_fit_mlp_learns_disc_from_unscaled_features(fit_mlp):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4000, 2)).astype(np.float32)
    inside = np.hypot(*points.T) < 1.2
    layers = fit_mlp(100 + 30 * points, inside.astype(np.float32), (16, 8), 600, np.inf, rng)
    assert np.mean((predict_logits(layers, 100 + 30 * points) > 0) == inside) > 0.96
