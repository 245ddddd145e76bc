"""The simulated camera's parameters."""

from dataclasses import dataclass
from math import radians, tan
from typing import Literal

from fruit_perception.camera.frame import Pinhole


@dataclass(frozen=True)
class Rig:
    """A rectified stereo pair, or a colour camera with registered depth."""

    width: int = 640
    height: int = 480
    depth_source: Literal["stereo", "depth"] = "stereo"
    baseline: float = 0.06
    """In metres."""
    field_of_view: float = 69.0
    """Horizontal, in degrees."""
    right_cx_offset: float = 0.0
    """The right camera's cx minus the left camera's, in pixels."""
    noise: float = 2.0
    """Standard deviation of the image noise, in grey levels."""
    depth_noise: float = 0.002
    """Standard deviation of the depth noise at 1 m, in metres. It grows with the square of depth."""

    @property
    def camera(self) -> Pinhole:
        """Intrinsics of the left or colour camera."""
        focal_length_px = self.width / 2 / tan(radians(self.field_of_view) / 2)
        return Pinhole(focal_length_px, focal_length_px, (self.width - 1) / 2, (self.height - 1) / 2)


VGA = Rig()
HD = Rig(1280, 720)
FULL_HD = Rig(1920, 1080)
