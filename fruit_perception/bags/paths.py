"""Finds the bags in a directory, and the storage files of a bag."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fruit_perception.errors import InputError
from fruit_perception.util.records import read_yaml

METADATA_FILE = "metadata.yaml"

_ROS2_FILE_PATTERN = re.compile(r"(?P<bag>.*?)(_(?P<split_index>\d+))?\.(mcap|db3)(\.zstd)?", re.IGNORECASE)
_TIMESTAMPED_FILE_PATTERN = re.compile(  # from Lyrical on
    r"(?P<split_index>\d+)_(?P<bag>.*)_\d{4}(_\d\d){2}-\d\d(_\d\d){2}\.(mcap|db3)(\.zstd)?", re.IGNORECASE
)
_ROS1_FILE_PATTERN = re.compile(r".*\.bag(\.active)?", re.IGNORECASE)


def is_ros1_bag(path: Path) -> bool:
    """Return whether `path` has the suffix of a ROS 1 bag."""
    return bool(_ROS1_FILE_PATTERN.fullmatch(path.name))


def get_bag_name(path: Path) -> str:
    """Return the name of the bag at `path`, without storage and compression suffixes."""
    return path.name if path.is_dir() else re.sub(r"(?i)\.(bag|mcap|db3)(\.zstd|\.active)?$", "", path.name)


def find_bags(paths: Iterable[Path]) -> list[Path]:
    """Return the bags at or under `paths`, without duplicates.

    A path that contains no bag is returned too, so that opening it reports the error.
    """
    roots = (path.parent if path.name == METADATA_FILE else path for path in paths)
    bags = [bag for root in roots for bag in (_search_directory(root) if root.is_dir() else []) or [root]]
    return list({bag.resolve(): bag for bag in bags}.values())


def list_bag_files(path: Path) -> tuple[list[Path], list[str]]:
    """Return the storage files of the bag at `path`, and warnings about missing files.

    For one file of a split bag, return all its files: the others may hold CameraInfo and static transforms.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file():
        if not (is_ros1_bag(path) or _ROS2_FILE_PATTERN.fullmatch(path.name)):
            raise InputError(
                f"{path} is not a bag: expected a rosbag2 directory or a .mcap, .db3 or .bag file"
            )
        is_listed = path.name in _read_listed_file_names(path.parent)
        return (_list_ros2_files(path.parent) if is_listed else [path]), []
    files, listed_names = _list_ros2_files(path), _read_listed_file_names(path)
    if not files:
        raise InputError(f"{path} contains no bag: it has no .mcap, .db3 or .bag file")
    if not listed_names:
        return files, [
            f"{METADATA_FILE} is missing or unreadable, as after a power loss: the end may be lost"
        ]
    present_names = {file.name.removesuffix(".zstd") for file in files}
    return files, [
        f"{name} is listed in {METADATA_FILE} but does not exist: its messages are lost"
        for name in listed_names
        if name.removesuffix(".zstd") not in present_names
    ]


def _read_listed_file_names(directory: Path) -> list[str]:
    with suppress(InputError, KeyError, TypeError):
        metadata = read_yaml(directory / METADATA_FILE)["rosbag2_bagfile_information"]
        return [Path(name).name for name in metadata["relative_file_paths"]]
    return []


def _list_ros2_files(directory: Path) -> list[Path]:
    files = {
        file for file in directory.iterdir() if _ROS2_FILE_PATTERN.fullmatch(file.name) and file.is_file()
    }
    if (directory / "observations.csv").exists():
        files.discard(directory / "results.mcap")  # the output of a replay
    # A recorder that is killed during compression leaves both files; only the uncompressed one is complete.
    files = {file for file in files if file.with_suffix("") not in files and not file.name.startswith(".")}
    listed_bags = {_parse_bag_name(name) for name in _read_listed_file_names(directory)}
    return sorted([file for file in files if _parse_bag_name(file.name) in listed_bags] or files)


def _match_file_name(file_name: str) -> re.Match[str] | None:
    return _TIMESTAMPED_FILE_PATTERN.fullmatch(file_name) or _ROS2_FILE_PATTERN.fullmatch(file_name)


def _parse_bag_name(file_name: str) -> str:
    match = _match_file_name(file_name)
    return match["bag"] if match else file_name


def _search_directory(directory: Path) -> list[Path]:
    """Return the bags in `directory` and its subdirectories."""
    files = _list_ros2_files(directory)
    matches = [match for file in files if (match := _match_file_name(file.name))]
    split_indices = sorted(match["split_index"] or "" for match in matches)
    is_one_recording = len({match["bag"] for match in matches}) == 1 and (
        len(matches) == 1 or (split_indices[0] == "0" and split_indices[1] != "0")
    )
    entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    other_bags = [entry for entry in entries if entry.is_file() and is_ros1_bag(entry)]
    for entry in entries:
        if entry.is_dir() and not directory.resolve().is_relative_to(entry.resolve()):  # no symlink cycles
            other_bags += _search_directory(entry)
    is_bag_directory = (directory / METADATA_FILE).exists() or (is_one_recording and not other_bags)
    return [directory, *other_bags] if is_bag_directory else files + other_bags
