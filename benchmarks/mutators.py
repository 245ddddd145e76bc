"""Seeded mutators for bytes, YAML, model archives and messages."""

import dataclasses
import io
import re
import zipfile
from random import Random
from typing import Any

import numpy as np

INTEGERS = (0, 1, 2, 3, 7, 255, 65_535, 2**31 - 1)
FLOATS = (0.0, -1.0, 1e-300, 1e-6, 1e6, 1e300, float("nan"), float("inf"), float("-inf"))
STRINGS = (
    "",
    "/",
    "mono8",
    "32FC1",
    "yuv422",
    "bayer_rggb16",
    "rgba8",
    "equidistant",
    "odom",
    "é\0<b>",
    "x" * 5000,
)
YAML_VALUES = (
    *(
        "",
        "~",
        "[]",
        "{}",
        "[1, 2]",
        "[[1]]",
        "{a: 1}",
        "yes",
        "-1",
        "0",
        "1e-30",
        "1e30",
        ".nan",
        ".inf",
        "1,5",
    ),
    *(
        "9" * 400,
        "2001-02-30",
        "'\\0'",
        '"\\0"',
        "&a [*a]",
        "!!binary AA==",
        "!!set {a}",
        "~nobody/x",
        "x" * 5000,
    ),
)


def mutate_bytes(data: bytes, rng: Random) -> bytes:
    """Truncate `data`, or flip, overwrite, delete or repeat a span, most often near the ends (headers)."""
    end_distance = int(len(data) * rng.random() ** rng.choice((1, 6)))
    offset, span = rng.choice((end_distance, len(data) - 1 - end_distance)), rng.choice((1, 2, 4, 8, 200))
    head, middle, tail = data[:offset], data[offset : offset + span], data[offset + span :]
    flipped = bytes(byte ^ (1 << rng.randrange(8)) for byte in middle)
    replacements = (flipped, rng.randbytes(span), bytes(span), b"\xff" * span, b"", middle * 2)
    return head if rng.random() < 0.15 else head + rng.choice(replacements) + tail


def mutate_yaml(data: bytes, rng: Random) -> bytes:
    """Replace a value or a number, delete or repeat a line, or mutate the bytes."""
    lines = data.decode().splitlines()
    row, strategy = rng.randrange(len(lines)), rng.randrange(6)
    numbers = list(re.finditer(r"-?\d+\.?\d*", lines[row]))
    if strategy == 0:
        return mutate_bytes(data, rng)
    if strategy == 1:
        lines[row : row + 1] = rng.choice(([], [lines[row]] * 2, [" " + lines[row]], [lines[row][1:]]))
    elif strategy < 4 and numbers:
        start, end = rng.choice(numbers).span()
        lines[row] = (
            lines[row][:start] + str(rng.choice((*INTEGERS, *FLOATS, *YAML_VALUES))) + lines[row][end:]
        )
    else:
        lines[row] = f"{lines[row].partition(':')[0]}: {rng.choice(YAML_VALUES)}"
    return "\n".join(lines).encode()


def mutate_model(data: bytes, rng: Random) -> bytes:
    """Mutate the bytes of a model, or one member of its archive while keeping the checksum valid."""
    if not zipfile.is_zipfile(io.BytesIO(data)) or rng.random() < 0.3:
        return mutate_bytes(data, rng)
    mutated = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(mutated, "w") as target:
        target_name = rng.choice(source.namelist())
        for name in source.namelist():
            member = source.read(name)
            if name == target_name and name.endswith(".npy") and rng.random() < 0.6:
                array, file = np.load(io.BytesIO(member)), io.BytesIO()
                malformed_arrays = (
                    array.ravel(),
                    array[None],
                    np.atleast_1d(array)[1:],
                    array.astype(object),
                    np.array("x"),
                )
                np.save(
                    file, rng.choice(malformed_arrays) if rng.random() < 0.4 else _mutate_array(array, rng)
                )
                member = file.getvalue()
            elif name == target_name:
                member = mutate_bytes(member, rng)
            target.writestr(name, member)
    return mutated.getvalue()


def mutate_message(message: Any, rng: Random) -> None:
    """Set one field of `message`, at any depth, to an extreme value of its type."""
    name = rng.choice([field.name for field in dataclasses.fields(message) if not field.name.startswith("_")])
    value = getattr(message, name)
    if isinstance(value, list):
        mutate_message(rng.choice(value), rng)
    elif dataclasses.is_dataclass(value):
        mutate_message(value, rng)
    elif name in ("data", "d") and rng.random() < 0.7:
        data = mutate_bytes(value.tobytes(), rng)
        setattr(message, name, np.frombuffer(data, value.dtype, len(data) // value.itemsize))
    elif isinstance(value, np.ndarray):
        setattr(message, name, _mutate_array(value, rng))
    else:
        setattr(message, name, rng.choice({str: STRINGS, float: FLOATS}.get(type(value), INTEGERS)))


def _mutate_array(array: np.ndarray, rng: Random) -> np.ndarray:
    flat = array.flatten()
    if len(flat) and flat.dtype.kind in "iuf":
        index = slice(None) if rng.random() < 0.3 else rng.randrange(len(flat))
        with np.errstate(all="ignore"):
            flat[index] = np.array(rng.choice((*INTEGERS, -1, *FLOATS))).astype(flat.dtype)
    return flat.reshape(array.shape)
