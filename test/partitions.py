"""Comparison of label arrays."""

import numpy as np


def is_same_partition(a, b):
    """Return whether `a` and `b` group their elements alike, whatever the label values."""
    a, b = np.ravel(a), np.ravel(b)
    return np.array_equal(a[:, None] == a, b[:, None] == b)
