"""Thread counts, and a parallel map for the work within one frame."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

MAX_DEFAULT_THREADS = 4
"""Leaves a robot's other cores to its other processes."""


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def resolve_thread_count(threads: int) -> int:
    """Return the `threads` setting, or for 0 the usable cores, up to MAX_DEFAULT_THREADS."""
    return threads or min(count_usable_cores(), MAX_DEFAULT_THREADS)


@cache
def _get_thread_pool(process_id: int, worker_count: int) -> ThreadPoolExecutor:
    """Return the pool of this process. `process_id` keys the cache, since threads do not survive a fork."""
    return ThreadPoolExecutor(worker_count, "parallel_map")


def parallel_map(
    function: Callable[[InputT], OutputT], items: Sequence[InputT], thread_count: int
) -> list[OutputT]:
    """Return `function(item)` for each item, in order.

    The caller is one of the `thread_count` threads. `function` should release the GIL.
    """
    pool = _get_thread_pool(os.getpid(), max(1, thread_count - 1))
    futures = {index: pool.submit(function, item) for index, item in enumerate(items) if index % thread_count}
    results = {index: function(item) for index, item in enumerate(items) if index not in futures}
    return [results[index] if index in results else futures[index].result() for index in range(len(items))]
