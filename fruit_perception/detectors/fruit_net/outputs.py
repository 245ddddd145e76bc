"""Decodes the outputs of the networks into image coordinates."""

import numpy as np

STRIDE = 8
"""The proposal network has one output cell for each square of this many input pixels."""
PROPOSAL_RADII = (4.0, 56.0)
"""The semi-major axes that the proposal network is trained on, in pixels of its input."""

# Columns of the refinement network's head.
SCORE, OUTLINE, RIPENESS, CLASSES = 0, slice(1, 6), 6, slice(7, None)


def decode_proposals(cells: np.ndarray, min_logit: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 3) circles, in input pixels, and (n,) logits of the cells above `min_logit`.

    `cells` is (4, rows, columns): the logit, the center's x and y offsets in radii, and the log radius.
    """
    rows, columns = np.nonzero(cells[0] > min_logit)
    logits, dx, dy, log_radius = cells[:, rows, columns].astype(float)
    radius = STRIDE * np.exp(log_radius.clip(-2, 3))
    x, y = (columns + 0.5) * STRIDE - 0.5 + dx * radius, (rows + 0.5) * STRIDE - 0.5 + dy * radius
    return np.stack([x, y, radius], axis=1), logits


def decode_outlines(codes: np.ndarray, circles: np.ndarray) -> np.ndarray:
    """Return (n, 5) ellipses from (n, 5) codes that are relative to their patches' (n, 3) circles.

    A code is the center's offset in radii, the log size, and the elongation as a vector. Unlike an angle,
    that vector is continuous, and zero for a round fruit.
    """
    dx, dy, log_size, along, across = codes.clip(-2, 2).T
    x, y, radius = circles.T
    elongation = np.hypot(along, across)
    axes = radius * np.exp(log_size + elongation), radius * np.exp(log_size - elongation)
    return np.stack([x + dx * radius, y + dy * radius, *axes, np.arctan2(across, along) / 2], axis=1)
