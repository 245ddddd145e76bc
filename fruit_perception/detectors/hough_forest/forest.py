"""Decision trees whose leaves hold the probability of fruit and offsets to its centre."""

from dataclasses import dataclass

import numpy as np

from fruit_perception.detectors.common.colour import COLOUR_LEVELS
from fruit_perception.detectors.hough_forest.pyramid import CHANNEL_COUNT, MAX_OFFSET, PATCH_CELLS
from fruit_perception.util.compiled import kernel

PATCH_SHAPE = (PATCH_CELLS, PATCH_CELLS, CHANNEL_COUNT)
PATCH_VALUE_COUNT = PATCH_CELLS * PATCH_CELLS * CHANNEL_COUNT


@dataclass(frozen=True, eq=False)
class Forest:
    """All trees in shared arrays. A link is a node's index, or the complement (~) of a leaf's."""

    roots: np.ndarray
    """(trees,) int32 links."""
    tests: np.ndarray
    """(nodes, 3) int16 a, b, threshold, for patch[a] - patch[b] > threshold. patch[b] is 0 if a = b."""
    children: np.ndarray
    """(nodes, 2) int32 links, for a false and for a true test."""
    leaf_probabilities: np.ndarray
    """(leaves,) uint8: the probability of fruit, times 255."""
    offsets: np.ndarray
    """(leaves, votes, 2) int8: x, y from the patch to the fruit's centre, in cells."""
    colour_table: np.ndarray
    """uint8 log odds of fruit for each quantised colour. It gives the patches one of their channels."""

    def __post_init__(self) -> None:
        """Validate the arrays, since the kernels do not check bounds."""
        node_count, (leaves, votes, _) = len(self.tests), self.offsets.shape
        layout = [(array.dtype.name, array.shape) for array in vars(self).values()]
        links = np.append(self.children, self.roots)
        if not (
            layout
            == [
                ("int32", (max(1, len(self.roots)),)),
                ("int16", (node_count, 3)),
                ("int32", (node_count, 2)),
                ("uint8", (leaves,)),
                ("int8", (leaves, max(1, votes), 2)),
                ("uint8", (COLOUR_LEVELS**3,)),
            ]
            and np.all((links >= -leaves) & (links < node_count))
            and np.all((self.children < 0) | (self.children > np.arange(node_count)[:, None]))
            and np.all((self.tests[:, :2] >= 0) & (self.tests[:, :2] < PATCH_VALUE_COUNT))
            and np.all((self.offsets > -MAX_OFFSET) & (self.offsets < MAX_OFFSET))
        ):
            raise ValueError("the arrays have invalid types, shapes or indices")

    def find_leaves(self, atlas: np.ndarray, cells: np.ndarray, trees: slice = slice(None)) -> np.ndarray:
        """Return the (n, trees) int32 leaf indices of the patches at (n, 2) x, y `cells` of `atlas`."""
        rows, columns, channels = np.indices(PATCH_SHAPE).reshape(3, -1)
        value_offsets = ((rows * atlas.shape[1] + columns) * CHANNEL_COUNT + channels).astype(np.int32)
        corners = (
            (cells[:, 1] - PATCH_CELLS // 2) * atlas.shape[1] + cells[:, 0] - PATCH_CELLS // 2
        ) * CHANNEL_COUNT
        return _traverse_trees(
            atlas.ravel(),
            corners.astype(np.int32),
            value_offsets,
            self.roots[trees],
            self.tests,
            self.children,
        ).T

    def compute_probability(self, leaves: np.ndarray) -> np.ndarray:
        """Return the (n,) probability of fruit: the mean over each patch's (n, trees) `leaves`."""
        return self.leaf_probabilities[leaves].mean(axis=1, dtype=np.float32) / 255


@kernel
def _traverse_trees(
    values: np.ndarray,
    corners: np.ndarray,
    value_offsets: np.ndarray,
    roots: np.ndarray,
    tests: np.ndarray,
    children: np.ndarray,
) -> np.ndarray:
    links = np.empty((len(roots), len(corners)), np.int32)
    active = np.empty(len(corners), np.uint32)
    for tree in range(len(roots)):
        link = links[tree]
        for patch in range(len(corners)):
            link[patch], active[patch] = roots[tree], patch
        count = len(corners) if roots[tree] >= 0 else 0
        # All patches descend one level together, to avoid data dependencies and mispredicted branches.
        while count:
            remaining = 0
            for position in range(count):
                patch = active[position]
                node = np.uint32(link[patch])
                a, b = np.uint16(tests[node, 0]), np.uint16(tests[node, 1])
                first = np.int32(values[np.uint32(corners[patch] + value_offsets[a])])
                second = np.int32(values[np.uint32(corners[patch] + value_offsets[b])])
                child = children[node, np.uint8(first - second * (a != b) > tests[node, 2])]
                link[patch], active[np.uint32(remaining)] = child, patch
                remaining += child >= 0
            count = remaining
        for patch in range(len(corners)):
            link[patch] = ~link[patch]
    return links
