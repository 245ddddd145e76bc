"""The reservation of the shared memory ports that crashed processes leave behind."""

import fcntl
import os

from fruit_perception.nodes.stale_ports import MAX_RESERVED_PORTS, reserve_stale_ports


def is_locked(path):
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_reserve_stale_ports_locks_only_unowned_ports(tmp_path):
    names = (
        "fastdds_port7411_el",
        "fastrtps_port7413_el",
        "fastdds_port7415_el",
        "fastdds_01796ea381c2a3b7_el",
    )
    paths = [tmp_path / name for name in names]
    for path in paths:
        path.touch()
    with paths[2].open("rb") as locked_file:
        fcntl.flock(locked_file, fcntl.LOCK_EX)
        with reserve_stale_ports(tmp_path):
            locked_file.close()
            assert list(map(is_locked, paths)) == [True, True, False, False]
    assert not any(map(is_locked, paths))


def test_reserve_stale_ports_leaves_oldest_ports_free(tmp_path):
    paths = [tmp_path / f"fastdds_port{7499 - index}_el" for index in range(MAX_RESERVED_PORTS + 3)]
    for index, path in enumerate(paths):
        path.touch()
        os.utime(path, (index, index))
    with reserve_stale_ports(tmp_path):
        assert list(map(is_locked, paths)) == [False] * 3 + [True] * MAX_RESERVED_PORTS
