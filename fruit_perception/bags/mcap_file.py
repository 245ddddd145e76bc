"""Reads an intact, truncated or partly corrupt MCAP file.

Each message is a view of the buffer that its chunk was read into, whereas the libraries copy it. Reading
40 raw 720p images takes 14 ms of CPU time and 5.5 MB here, 31 ms and 11 MB with rosbags 0.11, and 101 ms
and 11 MB with mcap 1.7. rosbags also rejects a file that has no footer.
"""

import heapq
import os
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from fruit_perception.bags import mcap_records as mcap
from fruit_perception.bags.storage import MAX_RECORD_BYTES, SerializedMessage, has_best_effort_profile
from fruit_perception.camera.messages import Topic
from fruit_perception.errors import InputError

_FOOTER = struct.Struct("<BQQ12x8s")  # opcode, length, summary_start, magic
_UNCHUNKED_BLOCK_BYTES = 1 << 20


class _Block(NamedTuple):
    """A byte range that is read at once: a chunk, or consecutive records outside chunks."""

    first_time_ns: int
    last_time_ns: int
    offset: int
    length: int
    channel_ids: frozenset[int]
    """Empty if unknown."""


class McapFile:
    """A `StorageReader`. It takes its index from the summary section, or else scans the whole file."""

    def __init__(self, path: Path, display_name: str) -> None:
        self._display_name = display_name
        self._file = path.open("rb", buffering=0)
        self._file_size = os.fstat(self._file.fileno()).st_size
        self.warnings: set[str] = set()
        self.is_ros1 = False
        self._schema_names: dict[int, str] = {}
        self._channels: dict[int, tuple[str, int, bool]] = {}  # topic name, schema id, is best effort
        self._message_counts: Counter[int] = Counter()
        self._blocks: list[_Block] = []
        if self._read_bytes(0, len(mcap.MAGIC)) != mcap.MAGIC:
            self.close()
            raise InputError(f"{display_name} is empty or not an MCAP file")
        if not self._read_summary():
            self._scan_file()
        self._blocks.sort(key=lambda block: (block.first_time_ns, block.offset))
        self.time_range_ns = (
            min((block.first_time_ns for block in self._blocks), default=0),
            max((block.last_time_ns for block in self._blocks), default=0),
        )
        self.topics = [
            Topic(name, self._schema_names.get(schema_id, ""), self._message_counts[channel_id], best_effort)
            for channel_id, (name, schema_id, best_effort) in self._channels.items()
        ]

    def close(self) -> None:
        self._file.close()

    def read_messages(
        self, topic_names: Collection[str], start_ns: int, end_ns: int
    ) -> Iterator[SerializedMessage]:
        names_by_id = {key: name for key, (name, _, _) in self._channels.items() if name in topic_names}
        if not any(self._message_counts[channel_id] for channel_id in names_by_id):
            return
        heap: list[tuple[int, int, str, memoryview]] = []  # sorts the messages of chunks that overlap in time
        sequence = count()
        for block in self._blocks:
            is_in_range = block.last_time_ns >= start_ns and block.first_time_ns < end_ns
            if not is_in_range or (block.channel_ids and block.channel_ids.isdisjoint(names_by_id)):
                continue
            while heap and heap[0][0] <= block.first_time_ns:
                time_ns, _, name, data = heapq.heappop(heap)
                yield name, time_ns, data
            for channel_id, time_ns, data in self._read_block(block.offset, block.length):
                if channel_id in names_by_id and start_ns <= time_ns < end_ns:
                    heapq.heappush(heap, (time_ns, next(sequence), names_by_id[channel_id], data))
        yield from ((name, time_ns, data) for time_ns, _, name, data in sorted(heap))

    def _read_bytes(self, offset: int, length: int) -> memoryview:
        length = min(length, self._file_size - offset, MAX_RECORD_BYTES)
        return memoryview(os.pread(self._file.fileno(), length, offset) if length > 0 else b"")

    def _read_block(
        self, offset: int, length: int, with_definitions: bool = False
    ) -> Iterator[tuple[int, int, memoryview]]:
        """Yield the channel id, log time and data of each message in a byte range."""
        try:
            for opcode, body in mcap.parse_records(self._read_bytes(offset, length)):
                if opcode == mcap.MESSAGE:
                    channel_id, time_ns = mcap.MESSAGE_HEADER.unpack_from(body)
                    yield channel_id, time_ns, body[mcap.MESSAGE_HEADER.size :]
                elif with_definitions:
                    self._add_definition(opcode, mcap.FieldReader(body))
        except mcap.PARSE_ERRORS:
            if offset + length <= self._file_size:  # _scan_file reports truncation
                self.warnings.add(f"{self._display_name} has corrupt chunks, whose messages are lost")

    def _add_definition(self, opcode: int, fields: mcap.FieldReader) -> None:
        """Store a Schema or Channel record, and ignore any other."""
        if opcode == mcap.SCHEMA:
            (schema_id,) = fields.read_numbers("H")
            name = fields.read_string()  # ROS 1 names have no /msg/
            self._schema_names[schema_id] = name.replace("/", "/msg/") if name.count("/") == 1 else name
        elif opcode == mcap.CHANNEL:
            channel_id, schema_id = fields.read_numbers("HH")
            name, encoding, metadata = (fields.read_string() for _ in range(3))
            self.is_ros1 |= encoding == "ros1"
            schema_id = schema_id if encoding in ("cdr", "ros1") else 0  # 0 means no schema
            self._channels[channel_id] = name, schema_id, has_best_effort_profile(metadata)

    def _read_summary(self) -> bool:
        """Build the index from the summary section. Return False if that is missing or incomplete."""
        footer_offset = max(self._file_size - _FOOTER.size, 0)
        try:
            opcode, _, summary_offset, magic = _FOOTER.unpack(self._read_bytes(footer_offset, _FOOTER.size))
            if (opcode, magic) != (mcap.FOOTER, mcap.MAGIC) or not summary_offset:
                return False
            summary = self._read_bytes(summary_offset, footer_offset - summary_offset)
            for opcode, body in mcap.parse_records(summary):
                fields = mcap.FieldReader(body)
                if opcode == mcap.CHUNK_INDEX:
                    first_ns, last_ns, offset, length = fields.read_numbers("QQQQ")
                    channel_ids = frozenset(fields.read_channel_map())
                    if first_ns or last_ns or channel_ids:  # otherwise the chunk has no messages
                        self._blocks.append(_Block(first_ns, last_ns, offset, length, channel_ids))
                elif opcode == mcap.STATISTICS:
                    fields.read_numbers("42x")  # skip to channel_message_counts
                    self._message_counts.update(fields.read_channel_map())
                else:
                    self._add_definition(opcode, fields)
        except mcap.PARSE_ERRORS:
            return False
        has_index = bool(self._blocks and self._schema_names and self._message_counts)
        return has_index and self._message_counts.keys() <= self._channels.keys()

    def _scan_file(self) -> None:
        """Build the index by reading every record."""
        self._blocks.clear()
        self._message_counts.clear()
        block_offset = position = len(mcap.MAGIC)
        opcode = 0
        while position + mcap.RECORD_HEADER.size <= self._file_size:
            opcode, length = mcap.RECORD_HEADER.unpack(self._read_bytes(position, mcap.RECORD_HEADER.size))
            if opcode in (0, mcap.DATA_END, mcap.FOOTER):  # a power loss can leave zeros at the end
                break
            position += mcap.RECORD_HEADER.size + length
            if opcode == mcap.CHUNK or position - block_offset > _UNCHUNKED_BLOCK_BYTES:
                self._index_block(block_offset, position - block_offset)
                block_offset = position
        self._index_block(block_offset, position - block_offset)
        if opcode not in (mcap.DATA_END, mcap.FOOTER):
            self.warnings.add(
                f"{self._display_name} is truncated, as after a power loss: its first "
                f"{self._message_counts.total()} messages are complete, and any later ones are lost"
            )

    def _index_block(self, offset: int, length: int) -> None:
        if headers := [message[:2] for message in self._read_block(offset, length, with_definitions=True)]:
            channel_ids, times_ns = zip(*headers, strict=True)
            self._message_counts.update(channel_ids)
            self._blocks.append(_Block(min(times_ns), max(times_ns), offset, length, frozenset(channel_ids)))
