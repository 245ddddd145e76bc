"""Configures the allocator, and recognizes a failed allocation, for which each library has its own error."""

import ctypes
import os
import re
import sys

from fruit_perception.errors import InputError

MIN_ADDRESS_SPACE_MB = 450
"""At 460 MB a failed allocation still raises. At 360 MB llvmlite cannot load; at 205 MB OpenBLAS exits."""
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
OUT_OF_MEMORY_MESSAGE = (
    "out of memory: raise the memory limit (ulimit -v, or the container's), use smaller images, "
    "or lower --threads and --jobs"
)
_ALLOCATION_FAILURE = re.compile(
    r"bad.alloc|(failed to|cannot|can't|unable to|couldn't) allocate|(insufficient|out of|not enough) memory"
    r"|can't start new thread|pthread_create failed|failed to map segment|cannot map zero-fill",
    re.IGNORECASE,
)


def adapt_to_address_space_limit() -> None:
    """Under `ulimit -v`, stop reserving address space for each thread. Call it before numpy is imported."""
    if sys.platform != "linux":
        return
    import resource

    if (limit_bytes := resource.getrlimit(resource.RLIMIT_AS)[0]) == resource.RLIM_INFINITY:
        return
    if limit_bytes < MIN_ADDRESS_SPACE_MB * 10**6:
        raise InputError(
            f"out of memory: the address space limit (ulimit -v) is {limit_bytes // 10**6} MB; "
            f"raise it to at least {MIN_ADDRESS_SPACE_MB} MB"
        )
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # each arena reserves 64 MB


def retain_freed_memory() -> None:
    """Make this process reuse freed memory. By default each large array is mapped and page-faulted anew."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error`, or an exception that caused it, reports a failed allocation."""
    if error is None:
        return False
    is_allocation_failure = isinstance(error, MemoryError) or bool(_ALLOCATION_FAILURE.search(str(error)))
    return is_allocation_failure or is_out_of_memory(error.__cause__)
