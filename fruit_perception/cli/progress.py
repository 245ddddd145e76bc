"""Progress bars, on standard error and only for a terminal."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track_progress(items: Iterable[T], description: str, total: float | None = None) -> Iterable[T]:
    """Yield `items` while a progress bar counts them."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, escape(description), total, console=console, disable=not console.is_terminal)
