"""The reasons for dropping a frame, and their counts."""

from collections import Counter
from enum import Enum

from fruit_perception.errors import InputError


class DropReason(Enum):
    """Why a frame was dropped. The values are the labels in summary.json and /diagnostics."""

    UNPAIRED = "no partner image"
    OUT_OF_ORDER = "stamp out of order"
    CORRUPT = "corrupt message"
    ENCODING = "unusable encoding"
    CALIBRATION = "unusable calibration"
    REGISTRATION = "depth not registered"
    TRANSFORM = "no transform"
    TRANSFORM_CONFLICT = "conflicting transforms"
    CLOCK = "stamp behind the clock"


class CameraFault(InputError):
    """A frame cannot be built. The message names the cause and the fix."""

    def __init__(self, message: str, reason: DropReason = DropReason.CORRUPT) -> None:
        super().__init__(message)
        self.reason = reason


class FaultLog:
    """The count and the latest message of each `DropReason`. Its size is bounded, and any thread may add."""

    def __init__(self) -> None:
        self.counts: Counter[DropReason] = Counter()
        self.messages: dict[DropReason, str] = {}

    def add(self, fault: CameraFault) -> None:
        """Count one dropped frame."""
        self.messages[fault.reason] = str(fault)
        self.counts[fault.reason] += 1

    def get_entries(self) -> list[tuple[DropReason, int, str]]:
        """Return (reason, count, latest message) for each reason that occurred, the most frequent first."""
        return [(reason, count, self.messages[reason]) for reason, count in self.counts.copy().most_common()]
