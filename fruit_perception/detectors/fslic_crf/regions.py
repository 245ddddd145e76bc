"""Features of each outline's interior and surrounding ring, and of the superpixels near it."""

import numpy as np

from fruit_perception.detectors.fslic_crf.crf import Labelling
from fruit_perception.detectors.fslic_crf.graph import (
    COLOUR_FEATURE_COUNT,
    GRID_STEP_PX,
    LOCAL_FEATURE_COUNT,
    sum_neighbours,
)

RING_SCALE = 1.5
"""The outer edge of the surrounding ring, as a multiple of the outline's radius."""


class OutlineRegions:
    """The superpixels in and around k outlines from `propose_outlines`, in an image `width` pixels wide."""

    def __init__(self, labelling: Labelling, outlines: np.ndarray, width: int) -> None:
        self.labelling, self._rim_features = labelling, outlines[:, 5:].astype(np.float32)
        graph, scale = labelling.graph, labelling.graph.labels.shape[1] / width
        x, y, self._major, self._minor = np.float32(scale) * outlines.T[:4, :, None].astype(np.float32)
        cos, sin = (function(outlines[:, 4:5]).astype(np.float32) for function in (np.cos, np.sin))
        dx, dy = graph.centres[:, 0] - x, graph.centres[:, 1] - y
        self._along, self._across = (dx * cos + dy * sin) / self._major, (dy * cos - dx * sin) / self._minor
        self._distances = np.sqrt(self._along**2 + self._across**2)
        self.inside = self._compute_coverage(1)
        """(k, n) approximate fraction of each superpixel that is inside each outline."""
        self._ring = self._compute_coverage(RING_SCALE) - self.inside
        self._local = graph.features[:, :LOCAL_FEATURE_COUNT]
        self._fruit_areas = graph.areas * labelling.probability
        self._predictions = np.column_stack([labelling.probability, labelling.potentials.unary.clip(-8, 8)])
        self._inner = _compute_region_means(self.inside, self._fruit_areas, self._local)
        self._outer = _compute_region_means(self._ring, graph.areas, self._local)

    def _compute_coverage(self, scale: float) -> np.ndarray:
        return np.clip(0.5 + (scale - self._distances) * (self._minor / GRID_STEP_PX), 0, 1)

    def compute_outline_features(self) -> np.ndarray:
        """Return the (k, OUTLINE_FEATURE_COUNT) float32 inputs of the outline classifier."""
        graph, potentials, inside = self.labelling.graph, self.labelling.potentials, self.inside
        predictions = [
            _compute_region_means(region, graph.areas, self._predictions)
            for region in (self._compute_coverage(0.6), inside, self._ring)
        ]
        squares = _compute_region_means(inside, self._fruit_areas, self._local[:, :COLOUR_FEATURE_COUNT] ** 2)
        deviations = np.sqrt(np.abs(squares - self._inner[:, :COLOUR_FEATURE_COUNT] ** 2))
        relative_colour = _compute_region_means(
            inside, self._fruit_areas, graph.features[:, -COLOUR_FEATURE_COUNT - 1 :]
        )
        confidence = _compute_region_means(inside, self._fruit_areas, self._predictions)

        weights, along, across = inside * self._fruit_areas, self._along, self._across
        area = weights.sum(axis=1) + 1
        u, v, uu, uv, vv = (
            np.einsum("kn,kn->k", weights, moment) / area
            for moment in (along, across, along * along, along * across, across * across)
        )
        radius = np.log(self._major * self._minor)[:, 0] / 2
        shape = [
            radius,
            self._minor / self._major,
            np.log(area),
            np.hypot(u, v),
            np.hypot(uu - u * u - vv + v * v, 2 * (uv - u * v)),
        ]

        # High-affinity edges cross an outline on a trunk or on part of a fruit.
        # An outline around two fruit has low-affinity edges inside.
        first, second = inside[:, potentials.pairs[:, 0]], inside[:, potentials.pairs[:, 1]]
        edge_weights = potentials.lengths * self.labelling.probability[potentials.pairs].prod(axis=1)
        crossings = np.column_stack(
            [
                np.abs(first - second) @ (edge_weights * potentials.affinities),
                first * second @ (edge_weights * (1 - potentials.affinities)),
            ]
        )

        # The most confident outlines give the reference size and log odds of the image's fruit.
        reference_weights = (predictions[1][:, 0] * confidence[:, 0]) ** 4 * area + 1e-9
        attributes = np.column_stack([radius, confidence[:, 1]])
        attribute_offsets = attributes - np.average(attributes, axis=0, weights=reference_weights)
        colours = [self._inner, deviations, relative_colour, self._outer]
        return np.column_stack(
            [
                *predictions,
                confidence,
                *colours,
                *shape,
                np.sqrt(crossings * GRID_STEP_PX / self._minor),
                attribute_offsets,
                self._rim_features,
            ]
        )

    def compute_membership_features(self, selected: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the inputs of the membership classifier for the outlines with the indices `selected`.

        There is one row for each superpixel near an outline: the (m,) index into `selected`, the (m,)
        superpixel, and the (m, MEMBERSHIP_FEATURE_COUNT) features.
        """
        graph, potentials = self.labelling.graph, self.labelling.potentials
        outline_indices, nodes = np.nonzero(
            self._distances[selected] < RING_SCALE + GRID_STEP_PX / 2 / self._minor[selected]
        )
        rows = selected[outline_indices]
        distances, minor = self._distances[rows, nodes], self._minor[rows, 0]
        inside_probability = np.ascontiguousarray((self.inside[selected] * self.labelling.probability).T)
        affinity_sum, contrast_sum = (
            sum_neighbours(potentials.pairs, potentials.lengths * affinities, inside_probability)[
                nodes, outline_indices
            ]
            for affinities in (potentials.affinities, 1 - potentials.affinities)
        )
        local, similar = (
            self._local[nodes],
            graph.features[nodes, LOCAL_FEATURE_COUNT : LOCAL_FEATURE_COUNT + COLOUR_FEATURE_COUNT],
        )
        geometry = [
            distances,
            (distances - 1) * minor / GRID_STEP_PX,
            np.log(minor),
            np.log(graph.areas[nodes]),
            affinity_sum,
            contrast_sum,
            self._rim_features[rows, :2],
        ]
        contrasts = [
            np.abs(local - self._inner[rows]),
            np.abs(local - self._outer[rows])[:, :COLOUR_FEATURE_COUNT],
            similar - self._inner[rows, :COLOUR_FEATURE_COUNT],
        ]
        region_means = _compute_region_means(self.inside[selected], graph.areas, self._predictions)
        features = [*geometry, self._predictions[nodes], region_means[outline_indices], local, *contrasts]
        return outline_indices, nodes, np.column_stack(features)


def _compute_region_means(regions: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the (k, m) weighted means of (n, m) `values` over (k, n) `regions`."""
    return regions @ (weights[:, None] * values) / (regions @ weights + 1)[:, None]
