"""The interface that the readers of all bag storage formats implement."""

import re
import sys
from collections.abc import Collection, Iterator
from typing import Protocol

from fruit_perception.camera.messages import Topic

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["zstd"]

MAX_TIME_NS = 2**63 - 1
MAX_RECORD_BYTES = 1 << 30  # twice a 64-megapixel image at 8 bytes per pixel

SerializedMessage = tuple[str, int, bytes | memoryview]
"""The topic name, the log time in nanoseconds (when the recorder received the message), and the data."""


class StorageReader(Protocol):
    """Reads one file of a bag. The constructor raises `InputError` for a file of another format."""

    topics: list[Topic]
    is_ros1: bool
    """Whether the messages have ROS 1's serialization, not CDR."""
    time_range_ns: tuple[int, int]
    """The log times of the first and the last message."""
    warnings: set[str]
    """Describes the data that could not be read. Reading may add to it."""

    def read_messages(
        self, topic_names: Collection[str], start_ns: int, end_ns: int
    ) -> Iterator[SerializedMessage]:
        """Yield the complete messages on `topic_names` with a log time in [start_ns, end_ns), in order."""

    def close(self) -> None:
        """Close the file."""


def has_best_effort_profile(qos_yaml: str) -> bool:
    """Return whether rosbag2's `offered_qos_profiles` YAML lists a best-effort publisher."""
    return bool(re.search(r"reliability: (2|best_effort)\b", qos_yaml))
