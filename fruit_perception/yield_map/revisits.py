"""Counts each fruit once, by aligning a revisit with earlier passes on the pattern of the fruit.

Tracklets that start at about the same time form a rigid constellation, whatever odometry's drift. Each
votes for its translations to earlier tracklets, and a peak that chance cannot explain aligns two passes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import pdtrc

from fruit_perception.yield_map.tracklets import MAX_GAP_S, Tracklet

WINDOW_SIZES, WINDOW_STRIDE = (10, 24), 6
"""In tracklets. The short window suits sparse fruit, and the long one a pass that sees only some of them."""
MAX_DRIFT_M = 1.2
"""Under half the distance between two rows."""
MATCH_DISTANCE_M = 0.035
"""It covers 2 degrees of heading error over a window of 2 m."""
MAX_DIAMETER_RATIO = 1.25
MIN_VOTE_COUNT = 4
MAX_FALSE_PEAK_PROBABILITY = 1e-3
"""In one window."""


def _find_peaks(translations: np.ndarray, sources: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of the (N, 3) `translations` in each significant cluster, one per source."""
    tree = KDTree(translations)
    counts = tree.query_ball_point(translations, MATCH_DISTANCE_M, return_length=True)
    # Chance votes are densest near the true translation, where the canopies overlap most.
    # The shell from 1 to 4 radii has 63 times the volume.
    chance_counts = (
        tree.query_ball_point(translations, 4 * MATCH_DISTANCE_M, return_length=True) - counts + 1
    ) / 63
    is_significant = len(counts) * pdtrc(counts - 2, 2 * chance_counts) < MAX_FALSE_PEAK_PROBABILITY
    is_unassigned = is_significant & (counts >= MIN_VOTE_COUNT)
    while is_unassigned.any():
        seed = translations[np.argmax(counts * is_unassigned)]
        is_unassigned &= np.linalg.norm(translations - seed, axis=1) > MATCH_DISTANCE_M
        centre = translations[tree.query_ball_point(seed, MATCH_DISTANCE_M)].mean(axis=0)
        distances = np.linalg.norm(translations - centre, axis=1)
        members = np.argsort(distances)[: np.count_nonzero(distances < MATCH_DISTANCE_M)]
        yield members[np.unique(sources[members], return_index=True)[1]]


def _match_tracklets(tracklets: Sequence[Tracklet]) -> tuple[np.ndarray, np.ndarray]:
    """Return (M, 2) indices of tracklets of the same fruit, and the (N, 3) translations to earlier passes."""
    positions = np.array([each.position for each in tracklets])
    start_s, end_s, diameters = np.array([(each.start_s, each.end_s, each.diameter) for each in tracklets]).T
    tree, drifts = KDTree(positions), np.zeros_like(positions)
    matches, coincident = [np.empty((0, 2), int)], [np.empty((0, 2), int)]
    for size, first in product(WINDOW_SIZES, range(0, len(tracklets), WINDOW_STRIDE)):
        window = np.arange(first, min(first + size, len(tracklets)))
        neighbours = tree.query_ball_point(positions[window], MAX_DRIFT_M)
        new, old = np.repeat(window, [len(each) for each in neighbours]), np.concatenate(neighbours)
        # Two tracklets that were in view together are two fruit.
        is_candidate_pair = (end_s[old] < start_s[new]) & (
            np.abs(np.log(diameters[new] / diameters[old])) < np.log(MAX_DIAMETER_RATIO)
        )
        pairs = np.column_stack([new, old])[is_candidate_pair]
        if not len(pairs):
            continue
        translations = positions[pairs[:, 1]] - positions[pairs[:, 0]]
        coincident.append(pairs[np.linalg.norm(translations, axis=1) < MATCH_DISTANCE_M])
        for rank, members in enumerate(_find_peaks(translations, pairs[:, 0])):
            matches.append(pairs[members])
            if not rank:
                drifts[pairs[members, 0].min() : window[-1] + 1] = translations[members].mean(axis=0)
    # Without evidence of drift, odometry is trusted.
    zero_drift_pairs = np.concatenate(coincident)
    is_trusted = np.linalg.norm(drifts[zero_drift_pairs[:, 0]], axis=1) < MATCH_DISTANCE_M
    return np.concatenate([*matches, zero_drift_pairs[is_trusted]]), drifts


def merge_revisits(tracklets: Sequence[Tracklet]) -> list[Tracklet]:
    """Return one tracklet for each fruit that still hangs. `tracklets` are in the order of their start times.

    A fruit has the position of its first pass, and the size and ripeness of the pass that saw most of it.
    """
    if not tracklets:
        return []
    pairs, drifts = _match_tracklets(tracklets)
    graph = coo_matrix((np.ones(len(pairs)), tuple(pairs.T)), (len(tracklets),) * 2)
    groups: dict[int, list[int]] = {}
    for index, label in enumerate(connected_components(graph, directed=False)[1].tolist()):
        groups.setdefault(label, []).append(index)
    start_s, fruits = np.array([each.start_s for each in tracklets]), []
    for indices in groups.values():
        first, last = tracklets[indices[0]], tracklets[indices[-1]]
        if last.deleted_s is not None:
            drift = drifts[np.searchsorted(start_s, last.deleted_s, "right") - 1]
            # On a drifted revisit the map probes the wrong place, and deletes fruit that are only occluded.
            if last.deleted_s - last.end_s < MAX_GAP_S or np.linalg.norm(drift) < MATCH_DISTANCE_M:
                continue
        best = max((tracklets[index] for index in indices), key=lambda each: each.weight)
        fruits.append(replace(best, start_s=first.start_s, position=first.position + drifts[indices[0]]))
    return fruits
