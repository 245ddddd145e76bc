"""Spectral clustering of a sparse graph that has one node for each image region."""

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from fruit_perception.detectors.common.kmeans import fit_kmeans

CLUSTER_COUNT = 6
NEIGHBOUR_COUNT = 12
"""Each region is connected to this many nearest neighbours in feature space."""
ADJACENCY_WEIGHT = 0.01
"""The paper's lambda."""
KMEANS_TOLERANCE = 0.06


def count_adjacent_pixels(labels: np.ndarray) -> np.ndarray:
    """Return (n, n): how many 8-neighbours of region i's pixels are in region j. Label -1 is ignored."""
    size = labels.max() + 2
    nodes = labels + 1
    neighbour_pairs = [
        (nodes[:, :-1], nodes[:, 1:]),
        (nodes[:-1], nodes[1:]),
        (nodes[:-1, :-1], nodes[1:, 1:]),
        (nodes[:-1, 1:], nodes[1:, :-1]),
    ]
    bins = np.concatenate([(a * size + b).ravel() for a, b in neighbour_pairs])
    counts = np.bincount(bins, minlength=size * size).reshape(size, size)[1:, 1:]
    return counts + counts.T


def compute_affinity(features: np.ndarray, adjacency: np.ndarray) -> np.ndarray:
    """Return the symmetric (n, n) nearest-neighbour affinity of (n, d) `features`, raised by `adjacency`."""
    distances = cdist(features, features, "sqeuclidean")
    bandwidths = np.sort(distances, axis=1)[:, min(NEIGHBOUR_COUNT, len(features) - 1), None] + 1e-12
    affinity = (
        np.exp(-distances / bandwidths) * (distances <= bandwidths) * (1 + ADJACENCY_WEIGHT * adjacency)
    )
    np.fill_diagonal(affinity, 1)
    return np.maximum(affinity, affinity.T)


def compute_embedding(affinity: np.ndarray, dimension: int) -> np.ndarray:
    """Return (n, `dimension`) unit rows of the leading eigenvectors of the degree-normalised `affinity`."""
    scale, node_count = affinity.sum(axis=1) ** -0.5, len(affinity)
    _, vectors = eigh(
        affinity * scale * scale[:, None], subset_by_index=(node_count - dimension, node_count - 1)
    )
    return np.ascontiguousarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12))


def cluster_graph(affinity: np.ndarray, cluster_count: int = CLUSTER_COUNT) -> np.ndarray:
    """Return the (n,) cluster of each node, by k-means on the embedding from near-orthogonal seeds."""
    embedding = compute_embedding(affinity, min(cluster_count, len(affinity)))
    seeds = [0]
    while len(seeds) < embedding.shape[1]:
        seeds.append(int(np.abs(embedding @ embedding[seeds].T).max(axis=1).argmin()))
    return fit_kmeans(embedding, np.ones(len(embedding)), embedding[seeds], KMEANS_TOLERANCE)
