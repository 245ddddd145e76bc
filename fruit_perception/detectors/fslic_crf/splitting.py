"""Splits touching fruit along the superpixel boundaries that have a low pairwise affinity."""

from collections import defaultdict
from heapq import heapify, heappop, heappush

import cv2
import numpy as np

from fruit_perception.detectors.fslic_crf.crf import Labelling

MIN_AFFINITY = 0.5


def group_nodes(node_count: int, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Cluster nodes by greedy additive edge contraction, and return each node's representative node.

    The two groups with the highest sum of (m,) `weights` over the (m, 2) `pairs` between them are merged
    while that sum is positive, so one gap in a strong boundary does not merge two fruit.
    """
    adjacency: dict[int, dict[int, float]] = defaultdict(dict)
    queue = [(-weight, a, b) for (a, b), weight in zip(pairs.tolist(), weights.tolist(), strict=True)]
    for cost, a, b in queue:
        adjacency[a][b] = adjacency[b][a] = -cost
    heapify(queue)
    merges = []
    while queue and queue[0][0] < 0:
        cost, kept, removed = heappop(queue)
        if adjacency[kept].get(removed) != -cost:
            continue
        if len(adjacency[kept]) < len(adjacency[removed]):
            kept, removed = removed, kept
        merges.append((kept, removed))
        for other, weight in adjacency.pop(removed).items():
            del adjacency[other][removed]
            if other != kept:
                adjacency[kept][other] = adjacency[other][kept] = total = (
                    adjacency[kept].get(other, 0.0) + weight
                )
                heappush(queue, (-total, kept, other))
    groups = np.arange(node_count)
    for kept, removed in reversed(merges):
        groups[removed] = groups[kept]
    return groups


def compute_split_mask(labelling: Labelling) -> np.ndarray:
    """Return an (h, w) uint8 mask of both sides of each boundary between two groups of fruit superpixels."""
    graph, potentials, fruit = labelling.graph, labelling.potentials, labelling.fruit_mask
    is_internal = fruit[potentials.pairs].all(axis=1)
    groups = group_nodes(
        len(fruit),
        potentials.pairs[is_internal],
        (potentials.lengths * (potentials.affinities - MIN_AFFINITY))[is_internal],
    )
    group_ids = np.where(fruit, groups + 1, 0).astype(np.uint16)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    group_image = group_ids.take(graph.labels)
    # Background is 0 in the dilation and, by unsigned underflow, 65535 in the erosion.
    highest, lowest = cv2.dilate(group_image, cross), cv2.erode(group_image - 1, cross) + 1
    return (highest != lowest).view(np.uint8)
