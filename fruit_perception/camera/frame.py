"""A rectified colour image with its right or depth image, intrinsics and pose.

Lengths are in metres. The camera axes are those of the REP 103 optical frame: x right, y down, z forward.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Pinhole(NamedTuple):
    """Intrinsics of a distortion-free image, in pixels."""

    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def matrix(self) -> np.ndarray:
        """The (3, 3) camera matrix K."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def project(self, points: np.ndarray) -> np.ndarray:
        """Project (..., 3) points in front of the camera to (..., 2) pixel coordinates."""
        return points[..., :2] / points[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy)

    def back_project(self, pixels: np.ndarray) -> np.ndarray:
        """Back-project (..., 2) pixel coordinates to (..., 3) points at z = 1."""
        normalized = (pixels - np.array((self.cx, self.cy))) / (self.fx, self.fy)
        return np.concatenate([normalized, np.ones_like(normalized[..., :1])], axis=-1)


class Misalignment(NamedTuple):
    """The rotation of the right camera since its calibration, in radians."""

    pitch: float = 0.0
    """Positive moves its image down."""
    roll: float = 0.0
    yaw: float = 0.0
    """Positive moves its image to the right, which lowers the disparity."""

    def compute_offsets(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how far right and down the image moves at `x`, `y`. All four are in focal lengths."""
        # A pitch moves the corners sideways by pitch * x * y, and a shifted principal point does not.
        # Row offsets cannot distinguish the two, so half is applied.
        dx = self.yaw * (1 + x * x) - self.roll * y + self.pitch * x * y / 2
        return dx, self.pitch + self.roll * x + self.yaw * x * y


ALIGNED = Misalignment()


@dataclass(frozen=True, eq=False)
class RightView:
    """The right image of a rectified pair. Its size, fx, fy and cy are those of the left image."""

    image: np.ndarray
    """(H, W, 3) BGR or (H, W) grey, uint8."""
    baseline: float
    """In metres; positive."""
    cx: float
    """The x coordinate of its principal point, in pixels."""
    misalignment: Misalignment = ALIGNED
    """Matching corrects for it. The pipeline estimates it."""


@dataclass(frozen=True, eq=False)
class DepthView:
    """Depth along z, registered to the colour image. Zero, negative and non-finite values are invalid."""

    image: np.ndarray
    """(H, W) uint16 or float32, in the driver's units: only fruit pixels are converted to metres."""
    metres_per_unit: float


@dataclass(frozen=True, eq=False)
class Frame:
    """The pipeline's input."""

    stamp_ns: int
    frame_id: str
    """The TF frame of the output poses: `target_frame` if it is set, or else the camera frame."""
    image: np.ndarray
    """(H, W, 3) uint8 BGR, rectified."""
    camera: Pinhole
    ranging: RightView | DepthView
    pose: np.ndarray = field(default_factory=lambda: np.eye(4))
    """(4, 4) transform from the rectified camera frame to `frame_id`, at `stamp_ns`."""
    is_pose_static: bool = False
    """Whether `pose` consists of static transforms only, and so cannot show that the camera moves."""
    target_frame_fault: str = ""
    """The message if TF shows that `frame_id` moves. The poses are then valid at `stamp_ns` only."""
