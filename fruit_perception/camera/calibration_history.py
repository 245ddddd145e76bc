"""The calibration of one image stream over time."""

from collections import deque
from pathlib import Path

from fruit_perception.camera.calibration import Calibration, parse_camera_info
from fruit_perception.camera.calibration_file import read_calibration
from fruit_perception.camera.faults import CameraFault, DropReason
from fruit_perception.camera.messages import Message, get_stamp_ns

MAX_HISTORY_LENGTH = 128  # 2 s at 60 Hz


class CalibrationHistory:
    """The recent CameraInfo messages of `topic`, or the calibration file at `path`, which overrides them.

    `path_setting` is the name of the setting that gives `path`, for error messages.
    """

    def __init__(self, topic: str, path: str, path_setting: str) -> None:
        self.topic, self._path_setting = topic, path_setting
        self._file_calibration = (
            read_calibration(Path(path).expanduser(), is_right=path_setting == "right_calibration")
            if path
            else None
        )
        self._entries: deque[tuple[int, Calibration | str]] = deque(maxlen=MAX_HISTORY_LENGTH)
        """Each timestamp with its calibration, or with the error message if that is invalid."""

    @property
    def is_empty(self) -> bool:
        """Whether there is neither a file nor a message."""
        return not (self._file_calibration or self._entries)

    def add_camera_info(self, camera_info: Message) -> None:
        """Add a CameraInfo message. It replaces the entries that are not older than it."""
        stamp_ns = get_stamp_ns(camera_info)
        while self._entries and self._entries[-1][0] >= stamp_ns:
            self._entries.pop()
        try:
            self._entries.append((stamp_ns, parse_camera_info(camera_info)))
        except CameraFault as fault:
            self._entries.append((stamp_ns, f"{self.topic}: {fault}"))

    def is_update_expected(self, previous_stamp_ns: int | None) -> bool:
        """Return whether CameraInfo comes with every image, and the newest belongs to the previous image."""
        is_periodic = not self._file_calibration and len(self._entries) > 1
        return is_periodic and self._entries[-1][0] == previous_stamp_ns

    def get_calibration(self, stamp_ns: int) -> Calibration:
        """Return the calibration at `stamp_ns`, or raise a `CameraFault` if it is missing or invalid."""
        if self._file_calibration:
            return self._file_calibration
        if not self._entries:
            raise CameraFault(
                f"There is no CameraInfo on {self.topic}. Publish or record it, or set {self._path_setting} "
                f"(--{self._path_setting.replace('_', '-')}) to a calibration file.",
                DropReason.CALIBRATION,
            )
        earlier = (entry for entry in reversed(self._entries) if entry[0] <= stamp_ns)
        _, calibration = next(earlier, self._entries[0])
        if isinstance(calibration, str):
            raise CameraFault(calibration, DropReason.CALIBRATION)
        return calibration
