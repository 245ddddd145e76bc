"""Model files of named arrays, with a method name and a format version. Loading one executes no code."""

from collections.abc import Callable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, TypeVar
from zipfile import ZipFile

import numpy as np
from numpy.lib.format import read_array

from fruit_perception.errors import InputError
from fruit_perception.util.files import write_atomically
from fruit_perception.util.format_version import check_format_version

MAX_UNPACKED_BYTES = 200_000_000

ModelT = TypeVar("ModelT")


def save_arrays(path: Path, method: str, version: int, arrays: Mapping[str, Any]) -> None:
    """Write `arrays` to `path` atomically, as a model of `method` in format `version`."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, method=method, version=version, **arrays)


def load_arrays(path: Path, method: str, version: int, build: Callable[..., ModelT]) -> ModelT:
    """Read a model of `method` whose format is `version` or older.

    `build` takes the arrays as keyword arguments, and raises an exception if they are invalid.
    """
    fix = f"use a file that 'fruit-perception train --method {method}' wrote"
    try:
        with ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to more than the 200 MB limit for a model: {fix}")
            arrays = {
                name.removesuffix(".npy"): read_array(BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
            }
        stored_method, stored_version = str(arrays.pop("method")), int(arrays.pop("version"))
        if stored_method != method:
            raise InputError(f"{path} is a model for {stored_method:.40}, not for {method}: {fix}")
        check_format_version(stored_version, version, path)
        return build(**arrays)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read the {method} model {path}: {error.strerror or error}") from None
    except Exception:  # zipfile, zlib and numpy raise a dozen exception types for a corrupt file
        raise InputError(f"{path} is not a {method} model, or is damaged: {fix}") from None
