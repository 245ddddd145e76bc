"""Reads a ROS 1 or ROS 2 bag as one message stream, even if it is split, compressed or truncated."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from fruit_perception.bags.mcap_file import McapFile
from fruit_perception.bags.paths import is_ros1_bag, list_bag_files
from fruit_perception.bags.released_types import deserialize_cdr
from fruit_perception.bags.rosbags_file import RosbagsFile
from fruit_perception.bags.sqlite_recovery import RecoveredSqliteFile, has_write_ahead_log, is_truncated
from fruit_perception.bags.storage import MAX_RECORD_BYTES, MAX_TIME_NS, StorageReader, zstd
from fruit_perception.bags.typestore import get_ros1_typestore
from fruit_perception.camera.image_topics import COMPRESSED_IMAGE_TYPE, IMAGE_TYPE
from fruit_perception.camera.messages import NS_PER_SECOND, Message, Topic
from fruit_perception.errors import InputError

MIN_CLOCK_START_NS = 10 * NS_PER_SECOND
"""A gap this long after log time 0 shows that the recorder's clock had not started."""

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_RENAMED_TYPES = {"tf/msg/tfMessage": "tf2_msgs/msg/TFMessage"}


class Bag(ExitStack):
    """A context manager that reads the bag at `path`.

    Messages are deserialized with this package's typestore, never with the definitions in the bag.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.files, self._warnings = list_bag_files(path)
        try:
            readers = self._open_files()
        except BaseException:
            self.close()
            raise
        self._readers = sorted(readers.values(), key=lambda reader: reader.time_range_ns)
        self.topics = _merge_topics([topic for reader in self._readers for topic in reader.topics])
        selected = [readers[path]] if path in readers else self._readers
        ranges = [
            reader.time_range_ns for reader in selected if any(topic.message_count for topic in reader.topics)
        ]
        first_times_ns, last_times_ns = zip(*ranges or [(0, 0)], strict=True)
        self.time_range_ns: tuple[int, int] = (
            min(first_times_ns) or self._find_clock_start_ns(),
            max(last_times_ns),
        )
        """The first and the last log time in ns. If `path` is one file of a split bag, those of that file."""

    @property
    def warnings(self) -> list[str]:
        """Descriptions of the data that has been found missing or corrupt so far."""
        return self._warnings + sorted(warning for reader in self._readers for warning in reader.warnings)

    def read_messages(
        self, topic_names: Collection[str], start_ns: int = 0, end_ns: int = MAX_TIME_NS
    ) -> Iterator[tuple[str, int, Message | None]]:
        """Yield (topic name, log time in ns, message) for `topic_names` in a half-open range of log times.

        The message is None if it cannot be deserialized.
        """
        types = {topic.name: topic.type for topic in self.topics}
        for reader in self._readers:
            deserialize = get_ros1_typestore().deserialize_ros1 if reader.is_ros1 else deserialize_cdr
            for name, time_ns, data in reader.read_messages(
                topic_names, max(start_ns, 0), min(end_ns, MAX_TIME_NS)
            ):
                try:
                    if not reader.is_ros1 and data[:4] == _ZSTD_MAGIC:
                        data = zstd.ZstdDecompressor().decompress(data, MAX_RECORD_BYTES)
                    message = deserialize(memoryview(data), types[name])
                except MemoryError:
                    raise
                except Exception:  # the generated deserializers raise any type for corrupt data
                    message = None
                yield name, time_ns, message

    def read_first_messages(self, topic_name: str, count: int) -> Iterator[Message]:
        """Lazily read the first `count` valid messages on `topic_name`."""
        return islice((message for _, _, message in self.read_messages([topic_name]) if message), count)

    def _find_clock_start_ns(self) -> int:
        """Return the start of a bag with messages at log time 0, as latched ones are before /clock starts."""
        types = {topic.name: topic.type for topic in self.topics}
        for reader in self._readers:
            for name, time_ns, _ in reader.read_messages(types, 0, MAX_TIME_NS):
                if time_ns or types[name] in (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE):
                    return time_ns if time_ns >= MIN_CLOCK_START_NS else 0
        return 0

    def _open_files(self) -> dict[Path, StorageReader]:
        readers, errors = {}, []
        for file in self.files:
            try:
                readers[file] = self.enter_context(closing(self._open_file(file)))
            except InputError as error:
                if file == self.path:
                    raise
                errors.append(str(error))
        if not readers:
            raise InputError(f"{self.path}: {errors[0]}")
        self._warnings += [f"{error}; its messages are lost" for error in errors]
        return readers

    def _open_file(self, file: Path) -> StorageReader:
        display_name = file.name
        if file.suffix.lower() == ".zstd":
            file = self._decompress_file(file)
        if is_ros1_bag(file):
            return RosbagsFile(file, display_name)
        if file.suffix.lower() == ".mcap":
            return McapFile(file, display_name)
        if not (is_truncated(file) or has_write_ahead_log(file)):
            with suppress(InputError):
                return RosbagsFile(file, display_name)
        return RecoveredSqliteFile(file, display_name)

    def _decompress_file(self, file: Path) -> Path:
        temporary_path = Path(self.enter_context(TemporaryDirectory())) / file.stem
        with zstd.open(file) as source, temporary_path.open("wb") as target:
            try:
                shutil.copyfileobj(source, target, 1 << 16)
            except (EOFError, zstd.ZstdError):
                self._warnings.append(f"{file.name} is truncated or corrupt: only its start is read")
        return temporary_path


def _merge_topics(topics: list[Topic]) -> list[Topic]:
    """Sum the message counts of topics with the same name, and sort by name."""
    merged: dict[str, Topic] = {}
    for topic in topics:
        total = merged.get(
            topic.name, replace(topic, type=_RENAMED_TYPES.get(topic.type, topic.type), message_count=0)
        )
        merged[topic.name] = replace(
            total, message_count=(total.message_count or 0) + (topic.message_count or 0)
        )
    return sorted(merged.values(), key=lambda topic: topic.name)
