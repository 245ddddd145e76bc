"""Creates the RViz markers: each fruit with its id and confidence ellipsoid, and the next approach."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from fruit_perception.fruit import Fruit
from fruit_perception.messages.fruits import create_size_vector
from fruit_perception.messages.geometry import (
    MessageFactory,
    create_colour,
    create_header,
    create_point,
    create_pose,
    create_vector,
)

# Constants of visualization_msgs/Marker.
ARROW, SPHERE, TEXT_VIEW_FACING = 0, 2, 9
DELETEALL = 3

LIFETIME_S = 1
"""Markers expire this long after the last image, so RViz shows no fruit once the camera stops."""

IDS_PER_RUN = 1_000_000
"""The node's ids are its start time in seconds times this, plus a serial number, which labels show."""

# The 95% region of a 3D normal distribution reaches this many standard deviations.
CONFIDENCE_95_SIGMAS = 2.796


def create_fruit_markers(
    factory: MessageFactory,
    stamp_ns: int,
    frame_id: str,
    fruits: Sequence[Fruit],
    approach: tuple[np.ndarray, np.ndarray] | None = None,
) -> Any:
    """Return a visualization_msgs/MarkerArray that replaces the previous one.

    `approach` holds the (3,) start and end of an arrow, in metres in `frame_id`.
    """
    header = create_header(factory, stamp_ns, frame_id)
    lifetime = factory("builtin_interfaces/msg/Duration", sec=LIFETIME_S, nanosec=0)
    markers = [factory("visualization_msgs/msg/Marker", header=header, action=DELETEALL)]

    def add_marker(namespace: str, marker_type: int, **fields: Any) -> None:
        common = {
            "header": header,
            "ns": namespace,
            "id": len(markers),
            "type": marker_type,
            "lifetime": lifetime,
        }
        markers.append(factory("visualization_msgs/msg/Marker", **common, **fields))

    white, blue = create_colour(factory, (1, 1, 1)), create_colour(factory, (0.2, 0.6, 1), 0.9)
    for fruit, (xyzw, extent) in zip(fruits, _compute_confidence_ellipsoids(fruits), strict=True):
        # Translucent, since the 95% region usually lies inside the fruit.
        fruit_pose = create_pose(factory, fruit.position, fruit.orientation)
        fruit_colour = create_colour(factory, fruit.colour, 0.6)
        add_marker(
            "fruit", SPHERE, pose=fruit_pose, scale=create_size_vector(factory, fruit), color=fruit_colour
        )
        ellipsoid_pose = create_pose(factory, fruit.position, xyzw)
        add_marker(
            "uncertainty", SPHERE, pose=ellipsoid_pose, scale=create_vector(factory, *extent), color=blue
        )
        if fruit.id:
            label_pose = create_pose(factory, fruit.position + np.array((0, 0, 0.75 * fruit.length)))
            text = str(fruit.id % IDS_PER_RUN)
            add_marker(
                "id",
                TEXT_VIEW_FACING,
                pose=label_pose,
                scale=create_vector(factory, 0, 0, 0.03),
                color=white,
                text=text,
            )
    if approach:
        add_marker(
            "approach",
            ARROW,
            pose=create_pose(factory, np.zeros(3)),
            points=[create_point(factory, end) for end in approach],
            scale=create_vector(factory, 0.008, 0.02, 0.03),
            color=create_colour(factory, (1, 0.85, 0)),
        )
    return factory("visualization_msgs/msg/MarkerArray", markers=markers)


def _compute_confidence_ellipsoids(fruits: Sequence[Fruit]) -> list[tuple[Sequence[float], Sequence[float]]]:
    """Return the quaternion and the three full axis lengths of each fruit's 95% confidence ellipsoid."""
    if not fruits:
        return []
    variances, axes = np.linalg.eigh(np.stack([fruit.covariance for fruit in fruits]))
    axes[:, :, 0] *= np.sign(np.linalg.det(axes))[:, None]
    extents = 2 * CONFIDENCE_95_SIGMAS * np.sqrt(np.maximum(variances, 1e-12))
    return list(zip(Rotation.from_matrix(axes).as_quat().tolist(), extents.tolist(), strict=True))
