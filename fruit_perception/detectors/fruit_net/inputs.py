"""The inputs of the networks: the image pyramid, log brightness and candidate patches."""

import cv2
import numpy as np

from fruit_perception.util.compiled import kernel, to_read_only

INPUT_MULTIPLE = 32
"""Both sides of the proposal network's input are multiples of this."""
PATCH_SIZE = 48
"""Side of the refinement network's input and mask, in pixels."""
PATCH_EXTENT = 3.2
"""Side of a patch in candidate radii. The margin gives context, and covers the proposal's error."""
BORDER_VALUE = 64
"""Pixel value outside the image."""

# In logarithms a change of exposure or white balance is an offset, which a convolution can cancel.
LOG_BRIGHTNESS = (np.log(np.arange(256) + 16.0) - 4.5).astype(np.float32)


def to_log_brightness(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 pixels to the float32 network input of the same shape."""
    return cv2.LUT(pixels.reshape(len(pixels), -1), LOG_BRIGHTNESS).reshape(pixels.shape)


def build_pyramid(image: np.ndarray, max_level: int) -> list[np.ndarray]:
    """Return the image and its successive halves, down to `max_level` or a side of one pixel."""
    levels = [image]
    while len(levels) <= max_level and min(levels[-1].shape[:2]) >= 2:
        height, width = (side // 2 for side in levels[-1].shape[:2])
        even = levels[-1][: 2 * height, : 2 * width]
        levels.append(cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA))
    return levels


def build_patch_pyramid(image: np.ndarray, max_radius: float) -> list[np.ndarray]:
    """Return `image` and as many of its halves as the patch of a fruit of `max_radius` pixels needs."""
    return build_pyramid(image, int(np.log2(max(1, max_radius * PATCH_EXTENT / PATCH_SIZE))) + 1)


def resize_from_pyramid(levels: list[np.ndarray], scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the image at about `scale`, and the (2,) factors from its x and y to those of the full image.

    Halving and then interpolating linearly is five times as fast as one INTER_AREA resize.
    """
    # Up to 3% less saves padding a whole row of cells.
    fitting_scales = [side * scale // INPUT_MULTIPLE * INPUT_MULTIPLE / side for side in levels[0].shape[:2]]
    scale = min([scale, *(fitting for fitting in fitting_scales if fitting > 0.97 * scale)])
    index = min(int(-np.log2(scale)), len(levels) - 1)
    level_size = levels[index].shape[1::-1]
    size = [max(1, round(side * scale * 2**index)) for side in level_size]
    return cv2.resize(levels[index], size, interpolation=cv2.INTER_LINEAR), 2**index * np.divide(
        level_size, size
    )


def crop_and_pad(image: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a window that covers the box with (2, 2) `corners`, and the x and y of its first pixel.

    Its sides are multiples of INPUT_MULTIPLE, padded where the image ends.
    """
    start, end = corners.clip(0, image.shape[1::-1]).round().astype(int)
    size = np.maximum(1, -((start - end) // INPUT_MULTIPLE)) * INPUT_MULTIPLE
    left, top = start = np.minimum(start, np.subtract(image.shape[1::-1], size)).clip(0)
    window = image[top : top + size[1], left : left + size[0]]
    padding = 0, int(size[1]) - window.shape[0], 0, int(size[0]) - window.shape[1]
    return cv2.copyMakeBorder(window, *padding, cv2.BORDER_CONSTANT, value=[BORDER_VALUE] * 3), start


def scale_circles(circles: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    """Map (n, 3) x, y and radius into an image that is `factor` times as large."""
    center_to_corner = np.array([0.5, 0.5, 0])
    return (circles + center_to_corner) * factor - center_to_corner


def compute_patch_transforms(circles: np.ndarray, size: int) -> np.ndarray:
    """Return the (n, 2, 3) affine maps from the pixels of each circle's patch to those of the image."""
    step = circles[:, 2] * PATCH_EXTENT / size
    maps = np.zeros((len(circles), 2, 3))
    maps[:, 0, 0] = maps[:, 1, 1] = step
    maps[:, :, 2] = circles[:, :2] - step[:, None] * (size - 1) / 2
    return maps


def extract_patches(levels: list[np.ndarray], circles: np.ndarray, size: int) -> np.ndarray:
    """Sample (n, size, size, 3) log brightness around (n, 3) circles, from the levels nearest in scale."""
    level_indices = np.log2(circles[:, 2] * PATCH_EXTENT / size * 1.15).clip(0, len(levels) - 1).astype(int)
    maps = compute_patch_transforms(scale_circles(circles, 0.5 ** level_indices[:, None]), size)
    patches = np.empty((len(circles), size, size, 3), np.float32)
    for level in set(level_indices.tolist()):
        _sample_bilinear(to_read_only(levels[level]), maps, np.flatnonzero(level_indices == level), patches)
    return patches


def warm_up_sampling() -> None:
    """Compile or load the kernel of `extract_patches`."""
    extract_patches([np.zeros((2, 2, 3), np.uint8)], np.ones((1, 3)), 2)


@kernel
def _sample_bilinear(image: np.ndarray, maps: np.ndarray, indices: np.ndarray, patches: np.ndarray) -> None:
    """Fill `patches[indices]`. OpenCV needs one call for each patch, and takes twice as long."""
    side, (height, width), lines = patches.shape[1], image.shape[:2], image.reshape(len(image), -1)
    offsets, weights = np.empty(3 * side, np.uint64), np.empty(3 * side, np.uint16)
    for index in indices:
        step, left, top = maps[index, 0, 0], maps[index, 0, 2], maps[index, 1, 2]
        first = int(np.floor(left))
        span = int(left + step * (side - 1) - first) + 2
        start, end = 3 * min(span, max(0, -first)), 3 * max(0, min(span, width - first))
        for i in range(3 * side):
            x = left + step * (i // 3) - first
            offsets[i], weights[i] = 3 * int(x) + i % 3, round(256 * (x - int(x)))
        outside, blend = (
            np.full(3 * span, BORDER_VALUE, np.uint8),
            np.full(3 * span + 3, 256 * BORDER_VALUE, np.uint16),
        )
        inside, columns = blend[start:end], slice(3 * first + start, 3 * first + end)
        for row in range(side):
            y = top + step * row
            above = int(np.floor(y))
            down = np.uint16(round(256 * (y - above)))
            upper = lines[above, columns] if 0 <= above < height else outside
            lower = lines[above + 1, columns] if 0 <= above + 1 < height else outside
            for i in range(len(inside)):
                inside[i] = upper[i] * (256 - down) + lower[i] * down
            line = patches[index, row].reshape(-1)
            for i in range(3 * side):
                value = blend[offsets[i]] * (256 - weights[i]) + blend[offsets[i] + np.uint64(3)] * weights[i]
                line[i] = LOG_BRIGHTNESS[np.uint64((value + 32768) >> 16)]
