"""Saves and loads the map with its pick state. The file is an .npz archive; loading it executes no code."""

import os
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from fruit_perception.errors import InputError
from fruit_perception.harvest.camera_views import VIEW_DTYPE
from fruit_perception.harvest.pick_state import Attempt
from fruit_perception.harvest.picking import Picker
from fruit_perception.harvest.tracking import MapSnapshot
from fruit_perception.harvest.tracks import TRACK_DTYPE
from fruit_perception.util.files import write_atomically
from fruit_perception.util.format_version import check_format_version
from fruit_perception.util.records import Record

FORMAT_VERSION = 1
"""A change of TRACK_DTYPE or VIEW_DTYPE needs a new version and a migration."""
MAX_UNPACKED_BYTES = 1_000_000_000


class MapFileError(InputError):
    """A map file cannot be read or written, or does not fit the settings."""


class _Metadata(Record):
    crop: str
    frame_id: str
    next_id: int
    camera_names: list[str]
    attempts: dict[int, Attempt]


def save_map(picker: Picker, path: Path) -> None:
    """Write the tracks, reservations and reports of `picker` to `path`, atomically and durably."""
    snapshot, attempts = picker.create_snapshot()
    metadata = _Metadata(
        crop=picker.tracker.crop.name,
        frame_id=picker.tracker.frame_id,
        next_id=snapshot.next_id,
        camera_names=snapshot.camera_names,
        attempts=attempts,
    )
    try:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(
                file,
                version=FORMAT_VERSION,
                metadata=metadata.model_dump_json().encode(),
                tracks=snapshot.tracks,
                views=snapshot.views,
            )
            file.flush()
            os.fsync(file.fileno())
    except (OSError, ValueError) as error:
        raise MapFileError(
            f"cannot write the map to '{path}': {error}; choose a writable file path"
        ) from None


def load_map(picker: Picker, path: Path) -> None:
    """Replace the state of `picker` with the file `path`, or raise `MapFileError` and change nothing.

    No fruit is offered until a frame matches the loaded map.
    """
    try:
        with ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise MapFileError(f"'{path}' unpacks to more than the 1 GB limit for a map")
        with np.load(path, allow_pickle=False) as arrays:
            check_format_version(arrays["version"].item(), FORMAT_VERSION, path)
            metadata = _Metadata.model_validate_json(arrays["metadata"].item())
            tracks, views = arrays["tracks"].astype(TRACK_DTYPE, casting="equiv"), arrays["views"]
        _validate_arrays(tracks, views, metadata)
    except InputError as error:
        raise MapFileError(str(error)) from None
    except OSError as error:
        raise MapFileError(f"cannot read the map '{path}': {error.strerror or error}") from None
    except Exception:  # zipfile, numpy and pydantic raise a dozen exception types for a corrupt file
        raise MapFileError(f"'{path}' is not a map or is damaged: use a file that save_map wrote") from None
    for name, stored, current in (
        ("crop", metadata.crop, picker.tracker.crop.name),
        ("target_frame", metadata.frame_id, picker.tracker.frame_id),
    ):
        if stored != current:
            raise MapFileError(
                f"the map '{path}' has {name} '{stored}', but {name} is '{current}': use another file"
            )
    picker.restore_snapshot(
        MapSnapshot(tracks, views, metadata.camera_names, metadata.next_id), metadata.attempts
    )


def _validate_arrays(tracks: np.ndarray, views: np.ndarray, metadata: _Metadata) -> None:
    """Raise `ValueError` unless the arrays are consistent with each other and with `metadata`."""
    camera_count = len(metadata.camera_names)
    conditions = [
        views.dtype == VIEW_DTYPE and views.shape == (camera_count, len(tracks)) and tracks.ndim == 1,
        len(set(metadata.camera_names)) == camera_count and len(np.unique(tracks["id"])) == len(tracks),
        ((tracks["id"] > 0) & (tracks["id"] < metadata.next_id) & (tracks["diameter"] > 0)).all(),
        ((tracks["camera_index"] >= 0) & (tracks["camera_index"] < camera_count)).all(),
        np.isfinite(tracks["position"]).all() and np.isfinite(tracks["covariance"]).all(),
    ]
    if not all(conditions):
        raise ValueError("inconsistent arrays")
