"""Makes each superpixel one connected component, by union-find over horizontal runs of pixels."""

import numpy as np

from fruit_perception.util.compiled import kernel


@kernel
def _find_root(parent: np.ndarray, run: int) -> int:
    while parent[run] != run:
        parent[run] = parent[parent[run]]
        run = parent[run]
    return run


@kernel
def enforce_connectivity(labels: np.ndarray, colours: np.ndarray, min_area: int) -> int:
    """Relabel the 4-connected components of (H, W) int32 `labels` from 0, in place, and return their count.

    A component below `min_area` pixels merges into the one above or left of its first pixel, whichever is
    nearer in (labels, 3+) `colours`.
    """
    height, width = labels.shape
    flat = labels.reshape(-1)
    starts, run_count = np.empty(len(flat) + 1, np.int32), 0
    for y in range(height):
        previous = -1
        for index in range(y * width, (y + 1) * width):
            starts[np.uint32(run_count)] = index
            run_count += flat[np.uint32(index)] != previous
            previous = flat[np.uint32(index)]
    starts[run_count] = len(flat)

    parent, above, areas = (
        np.empty(run_count, np.int32),
        np.empty(run_count, np.int32),
        np.zeros(run_count, np.int32),
    )
    run_labels = np.empty(run_count, np.int32)
    upper = 0
    for run in range(run_count):
        parent[run], above[run], run_labels[run] = run, -1, flat[starts[run]]
        areas[run] = starts[run + 1] - starts[run]
        if starts[run] < width:
            continue
        upper += starts[upper + 1] <= starts[run] - width
        above[run], root = upper, run
        while True:
            if run_labels[upper] == run_labels[run]:
                other_root = _find_root(parent, upper)
                if other_root != root:
                    root, other_root = min(root, other_root), max(root, other_root)
                    parent[other_root] = root
                    areas[root] += areas[other_root]
            if starts[upper + 1] >= starts[run + 1] - width:
                break
            upper += 1

    components, component_count = np.empty(run_count, np.int32), 0
    for run in range(run_count):
        target = parent[run]
        if target == run and areas[run] < min_area and run > 0:
            target = above[run] if above[run] >= 0 else run - 1
            if starts[run] % width:
                distance_difference = 0.0
                for axis in range(3):
                    value = colours[run_labels[run], axis]
                    distance_difference += (colours[run_labels[target], axis] - value) ** 2 - (
                        colours[run_labels[run - 1], axis] - value
                    ) ** 2
                target = run - 1 if distance_difference > 0 else target
        components[run], run_labels[run] = (
            component_count if target == run else components[target],
            run_labels[target],
        )
        component_count += target == run
    run = -1
    for index in range(len(flat)):
        run += starts[np.uint32(run + 1)] == index
        flat[index] = components[np.uint32(run)]
    return component_count
