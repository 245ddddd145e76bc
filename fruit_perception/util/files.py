"""Atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def find_backup_path(path: Path) -> Path:
    """Return the first of `path`.1.bak, `path`.2.bak and so on that does not exist."""
    return next(each for number in count(1) if not (each := Path(f"{path}.{number}.bak")).exists())
