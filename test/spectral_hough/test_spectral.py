from itertools import product

import numpy as np
import pytest
from partitions import is_same_partition

from fruit_perception.detectors.spectral_hough.spectral import (
    NEIGHBOUR_COUNT,
    cluster_graph,
    compute_affinity,
    compute_embedding,
    count_adjacent_pixels,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_count_adjacent_pixels_uses_eight_neighbours(rng):
    labels, expected = rng.integers(-1, 4, (7, 8)), np.zeros((4, 4), int)
    for y, x, dy, dx in product(range(7), range(8), (-1, 0, 1), (-1, 0, 1)):
        if (
            (dy or dx)
            and 0 <= y + dy < 7
            and 0 <= x + dx < 8
            and min(labels[y, x], labels[y + dy, x + dx]) >= 0
        ):
            expected[labels[y, x], labels[y + dy, x + dx]] += 1
    assert np.array_equal(count_adjacent_pixels(labels), expected)


def test_affinity_is_sparse_symmetric_and_raised_by_adjacency(rng):
    features = rng.random((100, 3))
    affinity = compute_affinity(features, np.zeros((100, 100)))
    assert np.array_equal(affinity, affinity.T)
    assert np.count_nonzero(affinity) <= 100 * (2 * NEIGHBOUR_COUNT + 1)
    off_diagonal = ~np.eye(100, dtype=bool)
    assert compute_affinity(features, np.full((100, 100), 50))[off_diagonal] == pytest.approx(
        1.5 * affinity[off_diagonal]
    )


def test_embedding_spans_leading_eigenvectors(rng):
    affinity = compute_affinity(rng.random((40, 2)), np.zeros((40, 40)))
    normalization = np.diag(affinity.sum(axis=1) ** -0.5)
    leading = np.linalg.eigh(normalization @ affinity @ normalization)[1][:, -4:]
    leading /= np.linalg.norm(leading, axis=1, keepdims=True)
    embedding = compute_embedding(affinity, 4)
    assert embedding @ embedding.T == pytest.approx(leading @ leading.T, abs=1e-6)


def test_cluster_graph_separates_concentric_rings():
    ring = np.exp(np.linspace(0, 2j * np.pi, 80, endpoint=False))
    points = np.concatenate([ring, 3 * ring])
    affinity = compute_affinity(np.column_stack([points.real, points.imag]), np.zeros((160, 160)))
    assert is_same_partition(cluster_graph(affinity, 2), np.repeat([0, 1], 80))
