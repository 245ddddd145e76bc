"""Recovers the messages of a rosbag2 sqlite3 file that rosbags rejects or would read only in part."""

import sqlite3
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from fruit_perception.bags.storage import MAX_TIME_NS, SerializedMessage, has_best_effort_profile
from fruit_perception.camera.messages import Topic
from fruit_perception.errors import InputError


def has_write_ahead_log(path: Path) -> bool:
    """Return whether an interrupted recorder left its last messages in a -wal file beside `path`."""
    log_path = path.with_name(path.name + "-wal")
    return log_path.exists() and log_path.stat().st_size > 0


def is_truncated(path: Path) -> bool:
    """Return whether the database at `path` is shorter than its header states."""
    with path.open("rb") as file:
        page_size, page_count = struct.unpack(">16xH10xI", file.read(32).ljust(32, b"\0"))
    return page_size * page_count > path.stat().st_size


class RecoveredSqliteFile:
    """A `StorageReader` that tolerates truncation and invalid metadata, and applies the write-ahead log."""

    is_ros1 = False

    def __init__(self, path: Path, display_name: str) -> None:
        self._warning = f"{display_name} is truncated or corrupt: the messages after that point are lost"
        self.warnings = {self._warning} if is_truncated(path) else set()
        uri = f"{path.resolve().as_uri()}?{'mode=ro' if has_write_ahead_log(path) else 'immutable=1'}"
        try:
            self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
            self._database.text_factory = lambda text: text.decode(errors="replace")
            self._database.execute("PRAGMA writable_schema = ON")  # makes SQLite accept a truncated file
            rows = self._database.execute("SELECT * FROM topics").fetchall()  # id, name, type, format, QoS
        except (sqlite3.Error, UnicodeError) as error:
            raise InputError(f"{display_name} is not a readable rosbag2 database: {error}") from None
        counts: Counter[int] = Counter()
        first_ns, last_ns = MAX_TIME_NS, 0
        for topic_id, time_ns in self._query_rows("SELECT topic_id, CAST(timestamp AS INT) FROM messages"):
            counts[topic_id] += 1
            first_ns, last_ns = min(first_ns, time_ns or 0), max(last_ns, time_ns or 0)
        self.time_range_ns = (min(first_ns, last_ns), last_ns)
        self._names_by_id = {row[0]: str(row[1]) for row in rows}
        self.topics = [
            Topic(str(row[1]), str(row[2]), counts[row[0]], has_best_effort_profile(str(row[4:])))
            for row in rows
        ]

    def close(self) -> None:
        self._database.close()

    def read_messages(
        self, topic_names: Collection[str], start_ns: int, end_ns: int
    ) -> Iterator[SerializedMessage]:
        topic_ids = [topic_id for topic_id, name in self._names_by_id.items() if name in topic_names]
        # The timestamp index may be in the lost part of the file.
        index_clause, order_column = ("NOT INDEXED", "id") if self.warnings else ("", "timestamp")
        query = (
            f"SELECT topic_id, CAST(timestamp AS INT), data FROM messages {index_clause} "
            f"WHERE topic_id IN ({','.join('?' * len(topic_ids))}) AND timestamp >= ? AND timestamp < ? "
            f"ORDER BY {order_column}"
        )
        for topic_id, time_ns, data in self._query_rows(query, *topic_ids, start_ns, end_ns):
            yield self._names_by_id[topic_id], time_ns, data if isinstance(data, bytes) else b""

    def _query_rows(self, query: str, *parameters: int) -> Iterator[tuple[Any, ...]]:
        try:
            # `yield from` would close the cursor with the generator, possibly after the database.
            for row in self._database.execute(query, parameters):  # noqa: UP028
                yield row
        except sqlite3.DatabaseError:
            self.warnings.add(self._warning)
