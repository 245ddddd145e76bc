"""Parses MCAP records (mcap.dev/spec) without copying them."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import lz4.frame

from fruit_perception.bags.storage import MAX_RECORD_BYTES, zstd

MAGIC = b"\x89MCAP0\r\n"
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, CHUNK_INDEX, STATISTICS, DATA_END = 2, 3, 4, 5, 6, 8, 11, 15

RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
MESSAGE_HEADER = struct.Struct("<H4xQ8x")  # channel_id, log_time

PARSE_ERRORS = (ValueError, struct.error, zstd.ZstdError, RuntimeError, EOFError)
"""What parsing a corrupt record raises. lz4 raises RuntimeError."""


class FieldReader:
    """Reads the fields of one record in order."""

    def __init__(self, body: memoryview) -> None:
        self.remaining = body

    def read_numbers(self, struct_format: str) -> tuple[Any, ...]:
        """Read the little-endian numbers that `struct_format` describes."""
        values = struct.unpack_from("<" + struct_format, self.remaining)
        self.remaining = self.remaining[struct.calcsize("<" + struct_format) :]
        return values

    def read_bytes(self) -> memoryview:
        """Read a length-prefixed string, map or array as bytes."""
        (size,) = self.read_numbers("I")
        value, self.remaining = self.remaining[:size], self.remaining[size:]
        return value

    def read_string(self) -> str:
        """Read a length-prefixed UTF-8 string."""
        return str(self.read_bytes(), "utf-8", "replace")

    def read_channel_map(self) -> dict[int, int]:
        """Read a map from channel id to a 64-bit count or offset."""
        return dict(struct.iter_unpack("<HQ", self.read_bytes()))


def parse_records(data: memoryview, in_chunk: bool = False) -> Iterator[tuple[int, memoryview]]:
    """Yield the opcode and body of each record in `data`, including the records inside chunks.

    Corrupt or truncated data raises one of `PARSE_ERRORS`, after the complete records before it.
    """
    position = 0
    while position < len(data):
        opcode, length = RECORD_HEADER.unpack_from(data, position)
        position += RECORD_HEADER.size
        body = data[position : position + length]
        position += length
        if opcode == CHUNK and not in_chunk:
            yield from parse_records(_decompress_chunk(body, len(body) == length), in_chunk=True)
        if opcode == 0 or len(body) < length:
            raise ValueError("truncated record")
        yield opcode, body


def _decompress_chunk(body: memoryview, is_complete: bool) -> memoryview:
    fields = FieldReader(body)
    uncompressed_size, crc = fields.read_numbers("16xQI")
    compression = fields.read_string()
    (compressed_size,) = fields.read_numbers("Q")
    content = fields.remaining[:compressed_size]
    if uncompressed_size > MAX_RECORD_BYTES:
        raise ValueError(f"chunk size {uncompressed_size} exceeds {MAX_RECORD_BYTES} bytes")
    if compression == "zstd":
        content = memoryview(zstd.ZstdDecompressor().decompress(content, uncompressed_size))
    elif compression == "lz4":
        content = memoryview(lz4.frame.LZ4FrameDecompressor().decompress(bytes(content), uncompressed_size))
    elif compression:
        raise ValueError(f"unknown chunk compression {compression!r:.20}")
    if is_complete and (len(content) != uncompressed_size or (crc and zlib.crc32(content) != crc)):
        raise ValueError("chunk size or CRC mismatch")
    return content
