"""Compiles loops with numba, with one set of options."""

import logging
from functools import cache, partial
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numba import njit
from numba.extending import is_jitted

# These allow vectorized sums but keep NaN and infinity, which mean "no depth".
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Any = None, **options: Any) -> Any:
    """Decorate `function` with `numba.njit`: cached on disk, and without the GIL."""
    if function is None:
        return partial(kernel, **options)
    # numba invalidates a cache entry only when the kernel's own file changes. The checksum adds the imported
    # kernels and constants to the key. A directory for each version would miss a `git pull` within a version.
    module_values = function.__globals__.values()
    callees = [value.py_func for value in module_values if is_jitted(value)]
    dependencies = [
        (callee.__qualname__, _compute_checksum(callee.__code__.co_filename)) for callee in callees
    ]
    dependencies += [value for value in module_values if type(value) in (int, float)]
    function.__qualname__ += f"_{crc32(repr(dependencies).encode()):08x}"
    # Without forceinline, a callee rounds differently when freshly compiled and when loaded from the cache.
    defaults: dict[str, Any] = {
        "nogil": True,
        "forceinline": True,
        "error_model": "numpy",
        "fastmath": FAST_MATH,
    }
    try:
        return njit(cache=True, **defaults | options)(function)
    except RuntimeError:  # neither the package directory nor the user's cache directory is writable
        _warn_uncached()
        return njit(**defaults | options)(function)


@cache
def _warn_uncached() -> None:
    logging.getLogger(__name__).warning(
        "Kernels cannot be cached, so each start is slow: set NUMBA_CACHE_DIR to a writable directory."
    )


@cache
def _compute_checksum(path: str) -> int:
    return crc32(Path(path).read_bytes())


def to_read_only(array: np.ndarray) -> np.ndarray:
    """Return a contiguous read-only view, so that a kernel is compiled for only one array type."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
