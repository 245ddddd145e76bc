"""Sums over the pixels of each superpixel, and along each boundary between two."""

import numpy as np

from fruit_perception.util.compiled import kernel

MAX_NEIGHBOURS = 16
"""Counts only neighbours with a higher label. On photos there are typically 3, and seldom 10."""


@kernel
def sum_regions(labels: np.ndarray, count: int, lab: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Return (count, 10) int32 sums over each label of 1, L, a, b, their squares, `gradient`, y and x."""
    sums = np.zeros((count, 10), np.int32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = np.uint32(labels[y, x])
            sums[label, 0] += 1
            for axis in range(3):
                value = np.int32(lab[y, x, axis]) - 128
                sums[label, 1 + axis] += value
                sums[label, 4 + axis] += value * value
            sums[label, 7] += gradient[y, x]
            sums[label, 8] += y
            sums[label, 9] += x
    return sums


@kernel
def sum_boundaries(labels: np.ndarray, count: int, gradient: np.ndarray) -> np.ndarray:
    """Return (m, 4) int32 rows: the lower label, the higher, their boundary's length and `gradient` sum."""
    height, width = labels.shape
    flat, gradients = labels.reshape(-1), gradient.reshape(-1)
    table, neighbour_counts = np.zeros((count, MAX_NEIGHBOURS + 1, 3), np.int32), np.zeros(count, np.int32)
    crossings = np.empty(width, np.uint32)
    for y in range(height):
        for stride, end in ((1, width - 1), (width, width if y + 1 < height else 0)):
            output_count = 0
            for index in range(y * width, y * width + end):
                crossings[np.uint32(output_count)] = index
                output_count += flat[np.uint32(index)] != flat[np.uint32(index + stride)]
            for pixel in crossings[:output_count]:
                neighbour = np.uint32(pixel + stride)
                low, high = np.uint32(min(flat[pixel], flat[neighbour])), max(flat[pixel], flat[neighbour])
                slot = 0
                while slot < neighbour_counts[low] and table[low, slot, 0] != high:
                    slot += 1
                neighbour_counts[low] = min(max(neighbour_counts[low], slot + 1), MAX_NEIGHBOURS)
                table[low, slot, 0] = high
                table[low, slot, 1] += 1
                table[low, slot, 2] += max(gradients[pixel], gradients[neighbour])
    pairs, output_count = np.empty((count * MAX_NEIGHBOURS, 4), np.int32), 0
    for node in range(count):
        for slot in range(neighbour_counts[node]):
            pairs[output_count, 0] = node
            for column in range(3):
                pairs[output_count, 1 + column] = table[node, slot, column]
            output_count += 1
    return pairs[:output_count]
