"""The superpixel graph of an image, with the features of its nodes and edges."""

from dataclasses import dataclass

import cv2
import numpy as np

from fruit_perception.detectors.common.features import OUTLINE_FEATURE_NAMES
from fruit_perception.detectors.fslic_crf.statistics import sum_boundaries, sum_regions
from fruit_perception.detectors.fslic_crf.superpixels import compute_superpixels
from fruit_perception.util.compiled import kernel

GRID_STEP_PX = 10
LOCAL_FEATURE_COUNT = 12
COLOUR_FEATURE_COUNT = 5
"""The colour features are the first of a superpixel's local features."""
NODE_FEATURE_COUNT = 5 * LOCAL_FEATURE_COUNT + 6
EDGE_FEATURE_COUNT = 4 * LOCAL_FEATURE_COUNT + 5
OUTLINE_FEATURE_COUNT = 2 * LOCAL_FEATURE_COUNT + 29 + len(OUTLINE_FEATURE_NAMES)
MEMBERSHIP_FEATURE_COUNT = 2 * LOCAL_FEATURE_COUNT + 22

# Half the lightness and twice the chroma of 8-bit Lab: the best mask that the superpixels can form rose
# from IoU 0.86 to 0.89 on training photos, since shade splits fewer of them than colour does.
_LAB_WEIGHTS = np.array([[0.5, 0, 0, 64], [0, 2, 0, -128], [0, 0, 2, -128]], np.float32)


@dataclass(frozen=True, eq=False)
class Graph:
    """Superpixels and their boundaries."""

    labels: np.ndarray
    """(H, W) int32."""
    areas: np.ndarray
    """(n,) in pixels."""
    centres: np.ndarray
    """(n, 2) x and y."""
    features: np.ndarray
    """(n, NODE_FEATURE_COUNT) float32: local features, then those of similar and nearby superpixels."""
    pairs: np.ndarray
    """(m, 2) int32 adjacent superpixels."""
    lengths: np.ndarray
    """(m,) float32 length of each boundary, in steps of the grid."""
    gradients: np.ndarray
    """(m,) float32 log of the mean gradient along each boundary."""

    def compute_edge_features(self, edges: np.ndarray) -> np.ndarray:
        """Return (k, EDGE_FEATURE_COUNT) features of the (k,) indices `edges`, symmetric in each pair."""
        first, second = (self.features[nodes, : 2 * LOCAL_FEATURE_COUNT] for nodes in self.pairs[edges].T)
        sizes = np.log(self.areas[self.pairs[edges]] / GRID_STEP_PX**2)
        gradients = self.gradients[edges]
        mean = (first + second) / 2
        local = [self.lengths[edges], gradients, gradients - mean[:, 8], sizes.min(axis=1), sizes.max(axis=1)]
        return np.column_stack([np.sqrt(np.abs(first - second)), mean, *local])


@kernel
def sum_neighbours(pairs: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return (n, k) float32 sums of each node's neighbours' `values`, weighted by the (m,) edge `weights`."""
    sums = np.zeros_like(values)
    for edge in range(len(pairs)):
        a, b = np.uint32(pairs[edge, 0]), np.uint32(pairs[edge, 1])
        for column in range(values.shape[1]):
            sums[a, column] += weights[edge] * values[b, column]
            sums[b, column] += weights[edge] * values[a, column]
    return sums


def convert_to_weighted_lab(image: np.ndarray) -> np.ndarray:
    """Convert a BGR `image` to the (H, W, 3) uint8 colours that SLIC clusters. Mid grey is 128."""
    return cv2.transform(cv2.cvtColor(cv2.GaussianBlur(image, (3, 3), 0), cv2.COLOR_BGR2Lab), _LAB_WEIGHTS)


def compute_gradient(lab: np.ndarray) -> np.ndarray:
    """Return the (H, W) uint8 gradient magnitude of a weighted `lab` image."""
    padded = cv2.copyMakeBorder(lab, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    dx, dy = (
        cv2.absdiff(padded[1:-1, 2:], padded[1:-1, :-2]),
        cv2.absdiff(padded[2:, 1:-1], padded[:-2, 1:-1]),
    )
    lightness, red, yellow = cv2.split(cv2.add(dx, dy))
    return cv2.addWeighted(lightness, 2, cv2.add(red, yellow), 1, 0)


def _compute_local_features(means: np.ndarray) -> list[np.ndarray]:
    """Return colour, chromaticity, deviation and texture, from (n, 7) means of Lab, Lab^2 and gradient."""
    colours = means[:, :3]
    lightness = colours[:, :1] + 74  # black is -64
    chromaticity = colours[:, 1:] / lightness  # shade scales a and b with L
    deviations = np.log1p(np.sqrt(np.maximum(means[:, 3:6] - colours**2, 0)))
    return [
        np.log(lightness),
        np.arcsinh(colours[:, 1:] / 20),
        chromaticity,
        deviations,
        np.log1p(means[:, 6]),
    ]


def _diffuse_values(
    values: np.ndarray, pairs: np.ndarray, weights: np.ndarray, step_count: int
) -> np.ndarray:
    """Average (n, k) `values` with their weighted neighbours `step_count` times."""
    self_weight = np.float32(0.3)
    totals = sum_neighbours(pairs, weights, np.ones((len(values), 1), np.float32)) + self_weight
    for _ in range(step_count):
        values = (sum_neighbours(pairs, weights, values) + self_weight * values) / totals
    return values


def build_graph(image: np.ndarray) -> Graph:
    """Build the superpixel graph of an (H, W, 3) BGR `image`."""
    lab = convert_to_weighted_lab(image)
    (labels, count), edges = compute_superpixels(lab, GRID_STEP_PX), compute_gradient(lab)
    sums = sum_regions(labels, count, lab, edges).astype(np.float32)
    areas, means = sums[:, 0], sums[:, 1:] / sums[:, :1]
    boundaries = sum_boundaries(labels, count, edges)
    pairs, lengths = (
        np.ascontiguousarray(boundaries[:, :2]),
        boundaries[:, 2].astype(np.float32) / GRID_STEP_PX,
    )
    gradients = np.log1p(boundaries[:, 3] / boundaries[:, 2], dtype=np.float32)

    contrast = np.abs(means[pairs[:, 0], :3] - means[pairs[:, 1], :3]) @ np.array([0.8, 0.5, 0.5], np.float32)
    similarity = lengths * np.exp(-contrast / 12 - np.exp(gradients) / 25)
    ones = np.ones((count, 1), np.float32)
    perimeter, similarity_sum, gradient_sum = (
        sum_neighbours(pairs, w, ones) for w in (lengths, similarity, lengths * gradients)
    )
    perimeter += 0.01
    irregularity = 6 * perimeter**2 / areas[:, None]
    local = np.column_stack(
        [
            *_compute_local_features(means[:, :7]),
            gradient_sum / perimeter,
            similarity_sum / perimeter,
            irregularity,
        ]
    )

    similar, ring = _diffuse_values(local, pairs, similarity, 2), _diffuse_values(local, pairs, lengths, 1)
    far_similar, far = (
        _diffuse_values(similar, pairs, similarity, 5),
        _diffuse_values(ring, pairs, lengths, 6),
    )
    # The median superpixel is foliage in nearly every frame, so it gives the colour of the illumination.
    relative_colour = local[:, :COLOUR_FEATURE_COUNT] - np.median(local[::4, :COLOUR_FEATURE_COUNT], axis=0)
    features = np.column_stack(
        [local, similar, far_similar - similar, ring - local, far - similar, relative_colour, np.log(areas)]
    )
    return Graph(labels, areas, means[:, :6:-1], features, pairs, lengths, gradients)
