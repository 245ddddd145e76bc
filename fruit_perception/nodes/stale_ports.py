"""Keeps a respawned node off the Fast DDS shared memory ports of a process that crashed.

A new process replaces such a port's segment, but its peers keep writing to the old one until their watchdog
invalidates it. That never happens if the crash came while the listener was between two messages, and the
new node then receives nothing from them (eProsima/Fast-DDS#4737). Fast DDS skips a port whose file is locked.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SHM_DIRECTORY = Path("/dev/shm")
LOCK_FILE_PATTERN = "fast*_port*_el"  # the prefix is fastrtps until Jazzy, and fastdds from Kilted
MAX_RESERVED_PORTS = 32
"""Fast DDS tries 100 ports, so the oldest stale ones must be left for it to reclaim."""


@contextmanager
def reserve_stale_ports(directory: Path = SHM_DIRECTORY) -> Iterator[None]:
    """Lock the newest ports in `directory` that have a lock file but no owner, until the context ends."""
    with ExitStack() as reservations:
        lock_files = []
        for path in directory.glob(LOCK_FILE_PATTERN):
            with suppress(OSError), ExitStack() as attempt:  # a port in use, or one that was just closed
                lock_file = attempt.enter_context(path.open("rb"))
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock_files.append((path.stat().st_mtime_ns, lock_file))
                reservations.push(attempt.pop_all())
        for _, lock_file in sorted(lock_files, key=lambda entry: entry[0])[:-MAX_RESERVED_PORTS]:
            lock_file.close()
        yield
