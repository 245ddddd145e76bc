"""Computes the ground truth of a rendering: exact detections and 3D poses."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import find_objects

from fruit_perception.camera.frame import Pinhole
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.simulation.primitives import EGGPLANT, Primitives
from fruit_perception.simulation.rendering import Rendering


@dataclass(frozen=True, eq=False)
class TrueFruit:
    """The ground truth of a fruit with at least one visible pixel in the left image. Lengths are metres."""

    index: int
    """Its row in `Orchard.fruit`."""
    position: np.ndarray
    """(3,) centre in the world frame, at the frame's time."""
    in_camera: np.ndarray
    """(3,) centre in the left camera's frame."""
    diameter: float
    length: float
    axis: np.ndarray | None
    """(3,) unit long axis in the world frame, pointing up; None for a round fruit."""
    detection: Detection
    whole_in_frame: bool
    """Whether its outline lies inside the image."""

    @property
    def visible(self) -> float:
        """Fraction of its ellipse that is neither occluded nor outside the image."""
        return self.detection.visible


def project_ellipsoid(centre: np.ndarray, axes: np.ndarray, camera: Pinhole) -> Ellipse | None:
    """Project an ellipsoid in the camera frame through its dual conic; None if it crosses z = 0."""
    conic = np.outer(centre, centre) - axes @ axes.T
    if conic[2, 2] <= 0:
        return None
    conic /= conic[2, 2]
    eigenvalues, eigenvectors = np.linalg.eigh(np.outer(conic[:2, 2], conic[:2, 2]) - conic[:2, :2])
    minor, major = (camera.fx * np.sqrt(eigenvalues)).tolist()
    x, y = camera.project(conic[2]).tolist()
    return Ellipse(x, y, major, minor, float(np.arctan2(eigenvectors[1, 1], eigenvectors[0, 1]) % np.pi))


def compute_ground_truth(
    primitives: Primitives, fruit_indices: np.ndarray, rendering: Rendering, pose: np.ndarray, camera: Pinhole
) -> list[TrueFruit]:
    """Return the truth of the visible fruit. The first rows of `primitives` are the `fruit_indices`."""
    truth = []
    height, width = rendering.primitive_index.shape
    for row, window in enumerate(
        find_objects(rendering.primitive_index + 1, len(fruit_indices)) if len(fruit_indices) else []
    ):
        if window is None:
            continue
        centre, axes = (
            (primitives.centre[row] - pose[:3, 3]) @ pose[:3, :3],
            pose[:3, :3].T @ primitives.axes[row],
        )
        if (ellipse := project_ellipsoid(centre, axes, camera)) is None:
            continue
        cos, sin = np.cos(ellipse.angle), np.sin(ellipse.angle)
        half_width = np.hypot(ellipse.semi_major * cos, ellipse.semi_minor * sin)
        half_height = np.hypot(ellipse.semi_major * sin, ellipse.semi_minor * cos)
        is_inside = (
            half_width <= ellipse.x <= width - 1 - half_width
            and half_height <= ellipse.y <= height - 1 - half_height
        )
        diameter, _, length = (2 * np.linalg.norm(axes, axis=0)).tolist()
        axis = primitives.axes[row, :, 2] * 2 / length if primitives.kind[row] == EGGPLANT else None
        detection = Detection(
            rendering.primitive_index[window] == row, window[1].start, window[0].start, ellipse, 1.0
        )
        truth.append(
            TrueFruit(
                int(fruit_indices[row]),
                primitives.centre[row],
                centre,
                diameter,
                length,
                axis,
                detection,
                bool(is_inside),
            )
        )
    return truth
