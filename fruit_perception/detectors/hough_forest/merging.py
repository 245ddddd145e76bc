"""Corrects the count of fruit: merges the segments of a long fruit, and splits a cluster with one centre."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fruit_perception.detectors.common.cleanup import fill_contours, find_contours
from fruit_perception.detectors.common.splitting import split_touching_regions
from fruit_perception.detectors.contract import Detection
from fruit_perception.detectors.hough_forest.long_axis import (
    compute_ellipse_area,
    create_hull_detection,
    find_contour_points,
    fit_rim_ellipse,
)

MAX_AREA_GROWTH = 1.3
"""Area that a merge adds to an outline, over the segment's area. The hull of two fruit adds more."""
MAX_WIDTH_RATIO = 1.3
"""A fruit's width over that of its largest segment. Two side by side are nearly twice as wide."""
MIN_SEGMENT_FRACTION = 0.12
"""A segment beside a fruit and below this fraction of its area is a highlight or a sepal."""
MIN_SOLIDITY = 0.88
"""A mask that fills this fraction of its hull is one fruit."""
MAX_ASPECT_RATIO = 3.8
"""A longer outline with a neck in it is two fruit, end to end."""
MIN_FRAGMENT_VISIBILITY, MIN_FRAGMENT_SCORE = 0.8, 0.75
"""Of 17 simulated outlines with an error over 25 mm, 7 were below both and had no rim fit."""
NECK_RATIO = 0.6
"""Narrower than most necks that an occluding leaf causes; better than 0.7 on composited clusters."""
MAX_OCCLUDED_GAP = 3.0
"""Between two parts of one fruit, in semi-minor axes: about the width of a leaf."""
MIN_OCCLUDED_VISIBILITY = 0.45
"""Without this limit, 3% of rendered poses are lost to merges of separate fruit."""
OCCLUDED_ASPECT_RATIOS, OCCLUDED_WIDTH_RATIOS = (1.8, 3.5), (0.85, 1.15)
"""Of the outline through both parts. A width ratio of 1.3 already joins separate fruit in photos."""


def _measure_gap(a: Detection, b: Detection) -> int:
    """Return the distance between the bounding boxes in pixels, which is negative if they overlap."""
    return max(max(p.start, q.start) - min(p.stop, q.stop) for p, q in zip(a.window, b.window, strict=True))


def _is_adjacent(a: Detection, b: Detection) -> bool:
    return _measure_gap(a, b) < 0.3 * min(a.ellipse.semi_minor, b.ellipse.semi_minor)


def _merge_pair(a: Detection, b: Detection) -> Detection:
    (top, bottom), (left, right) = (
        (min(p.start, q.start), max(p.stop, q.stop)) for p, q in zip(a.window, b.window, strict=True)
    )
    mask = np.zeros((bottom - top, right - left), bool)
    for part in (a, b):
        mask[part.top - top :, part.left - left :][: part.mask.shape[0], : part.mask.shape[1]] |= part.mask
    return create_hull_detection(mask, left, top, max(a.score, b.score)) or a


def merge_segments(segments: Sequence[Detection]) -> list[Detection]:
    """Merge into each of `segments`, largest first, those that form one convex shape of its width."""
    remaining, fruit = (
        sorted(segments, key=lambda segment: compute_ellipse_area(segment.ellipse), reverse=True),
        [],
    )
    while remaining:
        cluster = remaining.pop(0)
        max_semi_minor, has_grown = MAX_WIDTH_RATIO * cluster.ellipse.semi_minor, True
        while has_grown:
            has_grown = False
            for segment in [segment for segment in remaining if _is_adjacent(cluster, segment)]:
                merged = _merge_pair(cluster, segment)
                added_area = compute_ellipse_area(merged.ellipse) - compute_ellipse_area(cluster.ellipse)
                max_added_area = MAX_AREA_GROWTH * compute_ellipse_area(segment.ellipse)
                if merged.ellipse.semi_minor <= max_semi_minor and added_area <= max_added_area:
                    cluster, has_grown = merged, True
                    remaining.remove(segment)
        fruit.append(cluster)
        remaining = [
            segment
            for segment in remaining
            if compute_ellipse_area(segment.ellipse)
            > MIN_SEGMENT_FRACTION * compute_ellipse_area(cluster.ellipse)
            or not _is_adjacent(cluster, segment)
        ]
    return fruit


def _refine_outline(segment: Detection) -> list[Detection]:
    """Return `segment` with its rim fit, or nothing if it is a fragment whose centre is unreliable."""
    if rim := fit_rim_ellipse(find_contour_points(segment.mask, segment.left, segment.top)):
        return [replace(segment, ellipse=rim)]
    is_reliable = segment.visible >= MIN_FRAGMENT_VISIBILITY or segment.score >= MIN_FRAGMENT_SCORE
    return [segment] if is_reliable else []


def split_cluster(cluster: Detection) -> list[Detection]:
    """Return `cluster` with its amodal outline, or its lobes if it is concave and has no rim fit."""
    if (
        cluster.visible > MIN_SOLIDITY
        and cluster.ellipse.semi_major < MAX_ASPECT_RATIO * cluster.ellipse.semi_minor
    ):
        return _refine_outline(cluster)
    rim = fit_rim_ellipse(find_contour_points(cluster.mask, cluster.left, cluster.top))
    if rim and rim.semi_major < MAX_ASPECT_RATIO * rim.semi_minor:
        return [replace(cluster, ellipse=rim)]
    split_mask = split_touching_regions(cluster.mask.astype(np.uint8), NECK_RATIO)
    masks = (
        cluster.mask & (fill_contours([border], split_mask.shape) > 0)
        for border in find_contours(split_mask, MIN_SEGMENT_FRACTION * cluster.mask.sum())
    )
    lobes = (create_hull_detection(mask, cluster.left, cluster.top, cluster.score) for mask in masks)
    return [fruit for lobe in lobes if lobe for fruit in _refine_outline(lobe)]


def _merge_across_occluder(a: Detection, b: Detection) -> Detection | None:
    """Return the elongated fruit whose rim passes through both `a` and `b`, or None if there is none."""
    semi_minor = max(a.ellipse.semi_minor, b.ellipse.semi_minor)
    if _measure_gap(a, b) >= MAX_OCCLUDED_GAP * semi_minor:
        return None
    merged = _merge_pair(a, b)
    rim = fit_rim_ellipse(find_contour_points(merged.mask, merged.left, merged.top))
    if (
        rim
        and merged.visible > MIN_OCCLUDED_VISIBILITY
        and OCCLUDED_ASPECT_RATIOS[0] < rim.semi_major / rim.semi_minor < OCCLUDED_ASPECT_RATIOS[1]
        and OCCLUDED_WIDTH_RATIOS[0] < rim.semi_minor / semi_minor < OCCLUDED_WIDTH_RATIOS[1]
    ):
        return replace(merged, ellipse=rim)
    return None


def extract_fruit(segments: Sequence[Detection]) -> list[Detection]:
    """Return one detection for each fruit in `segments`, with the parts that a leaf separates merged."""
    remaining, fruit = merge_segments(segments), []
    while remaining:
        cluster, whole = remaining.pop(0), None
        for part in list(remaining):
            if merged := _merge_across_occluder(whole or cluster, part):
                whole = merged
                remaining.remove(part)
        fruit += [whole] if whole else split_cluster(cluster)
    return fruit
