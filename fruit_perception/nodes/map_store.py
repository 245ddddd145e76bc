"""Keeps `map_file` equal to the detector's map and pick state."""

from pathlib import Path
from threading import Lock
from time import monotonic

from fruit_perception.harvest.map_file import MapFileError, load_map, save_map
from fruit_perception.harvest.picking import Picker

SAVE_PERIOD_S = 5.0
"""For the tracks. Reservations and reports are saved before their response is sent."""


class MapStore:
    """Loads `path` if it exists. A file that cannot be loaded is never overwritten. It is thread-safe."""

    def __init__(self, picker: Picker, path: Path) -> None:
        self.path = path
        self.load_error = ""
        self.save_error = ""
        self._picker, self._lock, self._saved_s = picker, Lock(), monotonic()
        self._rejected_map_count = picker.tracker.rejected_map_count
        if path.exists():
            try:
                load_map(picker, path)
            except MapFileError as error:
                self.load_error = f"map_file: {error}. To overwrite it, call clear_map"

    def save(self) -> None:
        """Write the file, or set `save_error`. A map that the frames contradicted is kept as `*.rejected`."""
        with self._lock:
            if self.load_error:
                return
            self._saved_s, rejected_map_count = monotonic(), self._picker.tracker.rejected_map_count
            try:
                if rejected_map_count > self._rejected_map_count and self.path.is_file():
                    self.path.replace(self.path.with_name(f"{self.path.name}.rejected"))
                self._rejected_map_count = rejected_map_count
                save_map(self._picker, self.path)
                self.save_error = ""
            except (MapFileError, OSError) as error:
                self.save_error = f"map_file: {error}"

    def save_if_due(self) -> None:
        """Call `save` at most once in SAVE_PERIOD_S."""
        if monotonic() - self._saved_s > SAVE_PERIOD_S:
            self.save()
