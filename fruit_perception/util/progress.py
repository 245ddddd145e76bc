"""The callback with which a long loop reports its progress."""

from collections.abc import Callable, Iterable
from typing import Any

Progress = Callable[[Iterable[Any], str, float], Iterable[Any]]
"""Wraps items in a progress bar, given its title and the item count."""
