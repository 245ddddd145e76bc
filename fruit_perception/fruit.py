"""The 3D fruit that the pipeline outputs."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation


@dataclass(frozen=True, eq=False)
class Fruit:
    """One observation of a fruit, or the fused state of its track. Lengths are metres."""

    position: np.ndarray
    """(3,) the centre, not the surface."""
    covariance: np.ndarray
    """(3, 3) of `position`."""
    diameter: float
    """Perpendicular to the long axis, for an elongated fruit."""
    length: float
    """Along `axis`; equal to `diameter` for a round fruit."""
    axis: np.ndarray | None
    """(3,) unit long axis, or None for a round fruit. Its sign is such that it points up in the image."""
    visible: float
    """The fraction of the whole outline that is not occluded, from 0 to 1."""
    score: float
    """The detector's confidence, from 0 to 1."""
    colour: tuple[float, float, float]
    """Mean red, green and blue of the visible surface, from 0 to 1."""
    id: int = 0
    """0 until the fruit is tracked."""
    class_name: str = ""
    """The detector's class; empty if the method predicts none."""
    ripeness: float | None = None
    """From 0 for unripe to 1 for ripe; None if it is unknown."""
    box: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Left, top, width and height of the visible part in the image that showed it last, in pixels."""
    stamp_ns: int = 0
    """Of that image."""
    camera_name: str = ""
    """Of the camera that took that image, once the fruit has passed through a tracker."""

    @property
    def orientation(self) -> tuple[float, float, float, float]:
        """Quaternion (x, y, z, w) of the shortest rotation from the z axis to the long axis."""
        if self.axis is None:
            return 0.0, 0.0, 0.0, 1.0
        x, y, z = self.axis
        sine = np.hypot(x, y)
        rotation_axis = np.array([-y / sine, x / sine, 0.0] if sine else [1.0, 0.0, 0.0])
        return tuple(Rotation.from_rotvec(np.arctan2(sine, z) * rotation_axis).as_quat().tolist())
