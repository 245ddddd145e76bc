"""Distinguishes a backward jump of the robot's time from one of a single camera's stamps."""

from enum import Enum, auto
from threading import Lock

from fruit_perception.harvest.tracking import CAMERA_TIMEOUT_NS

CONFIRMATION_TIMEOUT_NS = 2_000_000_000
"""A camera's jump is taken as the robot's once it has run this long with no frame from another camera."""


class StampStatus(Enum):
    """How a frame's stamp relates to the earlier ones."""

    IN_ORDER = auto()
    TIME_JUMP = auto()
    """Every active camera has jumped back, as in a looped bag or a restarted simulation."""
    CAMERA_BEHIND = auto()
    """Only this camera has jumped back so far. That lasts until it passes its newest stamp."""


class TimeJumpDetector:
    """Follows the stamps of all cameras of one map. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._newest_stamps_ns: dict[str, int] = {}
        self._deadlines_ns: dict[str, int | None] = {}
        """Of the cameras that are behind, on their own clocks. A frame that is in order cancels them."""

    def check_stamp(self, camera_name: str, stamp_ns: int) -> StampStatus:
        """Record the stamp of a camera's next frame, and classify it."""
        with self._lock:
            newest_ns = self._newest_stamps_ns.get(camera_name, stamp_ns)
            if stamp_ns >= newest_ns:
                self._newest_stamps_ns[camera_name] = stamp_ns
                self._deadlines_ns = {name: None for name in self._deadlines_ns if name != camera_name}
                return StampStatus.IN_ORDER
            deadline_ns = self._deadlines_ns.get(camera_name) or stamp_ns + CONFIRMATION_TIMEOUT_NS
            self._deadlines_ns[camera_name] = deadline_ns
            if stamp_ns < deadline_ns and any(
                name not in self._deadlines_ns and other_ns > newest_ns - CAMERA_TIMEOUT_NS
                for name, other_ns in self._newest_stamps_ns.items()
            ):
                return StampStatus.CAMERA_BEHIND
            self._newest_stamps_ns, self._deadlines_ns = {camera_name: stamp_ns}, {}
            return StampStatus.TIME_JUMP
