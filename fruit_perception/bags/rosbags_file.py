"""Reads a ROS 1 bag or an intact rosbag2 sqlite3 file with the rosbags library."""

from collections.abc import Collection, Iterator
from pathlib import Path

from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection, QosReliability

from fruit_perception.bags.paths import is_ros1_bag
from fruit_perception.bags.storage import SerializedMessage
from fruit_perception.camera.messages import Topic
from fruit_perception.errors import InputError


class RosbagsFile:
    """A `StorageReader`. It catches every exception, since rosbags raises any type for corrupt data."""

    def __init__(self, path: Path, display_name: str) -> None:
        self._display_name = display_name
        self.warnings: set[str] = set()
        self.is_ros1 = is_ros1_bag(path)
        try:
            self._reader = rosbag1.Reader(path) if self.is_ros1 else rosbag2.Reader(path)
            self._reader.open()
            self.topics = [_create_topic(connection) for connection in self._reader.connections]
            self.time_range_ns = (int(self._reader.start_time), int(self._reader.end_time) - 1)
        except Exception as error:
            raise InputError(
                f"{display_name} is not a complete bag ({error}): "
                "if the recording was interrupted, run 'rosbag reindex' on it"
            ) from None

    def close(self) -> None:
        self._reader.close()

    def read_messages(
        self, topic_names: Collection[str], start_ns: int, end_ns: int
    ) -> Iterator[SerializedMessage]:
        connections = [each for each in self._reader.connections if each.topic in topic_names]
        if not connections:  # rosbags would read all topics
            return
        try:
            for connection, time_ns, data in self._reader.messages(connections, start_ns, end_ns):
                yield connection.topic, int(time_ns), data
        except Exception:
            self.warnings.add(f"{self._display_name} is corrupt: the messages after that point are lost")


def _create_topic(connection: Connection) -> Topic:
    profiles = getattr(connection.ext, "offered_qos_profiles", ())  # ROS 1 has no QoS
    best_effort = any(profile.reliability == QosReliability.BEST_EFFORT for profile in profiles)
    return Topic(str(connection.topic), str(connection.msgtype), connection.msgcount, best_effort)
