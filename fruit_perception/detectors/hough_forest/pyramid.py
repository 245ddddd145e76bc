"""An image's feature pyramid, packed into one atlas so that one Hough space covers all scales."""

from dataclasses import dataclass

import cv2
import numpy as np

from fruit_perception.detectors.common.colour import apply_colour_table

PATCH_CELLS = 16
"""Side of a patch, in cells. A cell is 2x2 pixels of its level."""
CHANNEL_COUNT = 9
FRUIT_CELLS = 10.0
"""The equivalent diameter of a fruit, in cells of the level that detects it."""
LEVEL_RATIO = 2**0.5
MAX_OFFSET = 12
"""The maximum offset of a vote, in cells. It is also the margin around each level."""
LOGIT_ZERO, LOGIT_SCALE = 128, 16
"""A colour table holds LOGIT_ZERO + LOGIT_SCALE * the log odds that a colour is fruit."""

# The square root expands dark skin colours, and makes a change of exposure nearly an offset.
_SQRT_TABLE = np.round(255 * np.sqrt(np.arange(256) / 255)).astype(np.uint8)
_OPPONENT_TRANSFORM = np.array([[0.25, 0.45, 0.3, 0], [0, -1.5, 1.5, 128], [1, -1, 0, 128]], np.float32)
_DERIVATIVE_KERNELS = np.array(
    [
        [[0, 0, 0], [-1, 0, 1], [0, 0, 0]],
        [[0, -1, 0], [0, 0, 0], [0, 1, 0]],
        [[-1, 0, 0], [0, 0, 0], [0, 0, 1]],
        [[0, 0, -1], [0, 0, 0], [1, 0, 0]],
    ],
    np.float32,
)


@dataclass(frozen=True)
class PyramidLevel:
    """The position of one scale in the atlas."""

    top: int
    rows: int
    columns: int
    cell_size: tuple[float, float]
    """Width and height of a cell, in pixels of the image."""

    @property
    def window(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.rows), slice(MAX_OFFSET, MAX_OFFSET + self.columns)

    def map_to_image(self, cells: np.ndarray) -> np.ndarray:
        """Map (..., 2) x, y `cells` of the atlas to image pixels."""
        return (cells - (MAX_OFFSET, self.top) + 0.5) * self.cell_size - 0.5

    def map_to_atlas(self, pixels: np.ndarray) -> np.ndarray:
        """Map (..., 2) x, y `pixels` of the image to atlas cells."""
        return (pixels + 0.5) / self.cell_size - 0.5 + (MAX_OFFSET, self.top)


@dataclass(frozen=True, eq=False)
class Pyramid:
    """The levels, stacked vertically with the finest first."""

    atlas: np.ndarray
    """(rows, columns, CHANNEL_COUNT) uint8."""
    levels: list[PyramidLevel]

    def sample_cells(self) -> np.ndarray:
        """Return (n, 2) int32 x, y of the top left cell of each 2x2 block, margins excluded."""
        inside = np.zeros(self.atlas.shape[:2], np.uint8)
        for level in self.levels:
            inside[level.window][:-1:2, :-1:2] = 1
        return cv2.findNonZero(inside).reshape(-1, 2)

    def get_level_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of the level that contains each of the atlas `rows`, margins included."""
        return np.searchsorted([level.top - MAX_OFFSET for level in self.levels], rows, side="right") - 1


def compute_pixel_channels(image: np.ndarray, colour_table: np.ndarray) -> np.ndarray:
    """Convert a BGR `image` to (H, W, 4) uint8 lightness, R - G, B - G and `colour_table` value."""
    smooth = cv2.medianBlur(image, 3)
    return cv2.merge(
        [
            cv2.transform(cv2.LUT(smooth, _SQRT_TABLE), _OPPONENT_TRANSFORM),
            apply_colour_table(smooth, colour_table),
        ]
    )


def compute_cell_channels(colours: np.ndarray) -> np.ndarray:
    """Return (h, w, 9) cell means of (2h, 2w, 4) `colours`, of four directional edges, and their minimum.

    The minimum is low on an outline or a highlight, which has one direction, and high on foliage and soil.
    """
    lightness = cv2.extractChannel(colours, 0)
    edges = [
        cv2.convertScaleAbs(cv2.filter2D(lightness, cv2.CV_16S, derivative), alpha=3)
        for derivative in _DERIVATIVE_KERNELS
    ]
    means = [cv2.resize(c, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for c in (colours, *edges)]
    return cv2.merge([*means, np.minimum.reduce(means[1:])])


def build_pyramid(colours: np.ndarray, min_cell_size: float, max_cell_size: float) -> Pyramid:
    """Build the pyramid of (H, W, 4) `colours`, with cells from `min_cell_size` to `max_cell_size` pixels.

    Levels on which a patch would be larger than the image are omitted.
    """
    height, width = colours.shape[:2]
    max_cell_size = min(max_cell_size, min(height, width) / PATCH_CELLS)
    count = 1 + max(0, round(np.log(max_cell_size / min_cell_size) / np.log(LEVEL_RATIO)))
    levels, top = [], MAX_OFFSET
    for cell_size in min_cell_size * LEVEL_RATIO ** np.arange(count):
        rows, columns = max(2, round(height / cell_size)), max(2, round(width / cell_size))
        levels.append(PyramidLevel(top, rows, columns, (width / columns, height / rows)))
        top += rows + 2 * MAX_OFFSET
    atlas = np.zeros((top - MAX_OFFSET, levels[0].columns + 2 * MAX_OFFSET, CHANNEL_COUNT), np.uint8)
    for level in levels:
        colours = cv2.resize(colours, (2 * level.columns, 2 * level.rows), interpolation=cv2.INTER_LINEAR)
        padded = cv2.copyMakeBorder(
            compute_cell_channels(colours),
            MAX_OFFSET,
            MAX_OFFSET,
            MAX_OFFSET,
            MAX_OFFSET,
            cv2.BORDER_REPLICATE,
        )
        atlas[level.top - MAX_OFFSET : level.top + level.rows + MAX_OFFSET, : padded.shape[1]] = padded
    return Pyramid(atlas, levels)
