"""Creates std_msgs and geometry_msgs messages, with the message classes of any library."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

MessageFactory = Callable[..., Any]
"""`factory("geometry_msgs/msg/Point", x=1.0)` returns a message. Omitted fields take their defaults."""


def create_time(factory: MessageFactory, stamp_ns: int) -> Any:
    """Return a builtin_interfaces/Time."""
    sec, nanosec = divmod(stamp_ns, 1_000_000_000)
    return factory("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)


def create_header(factory: MessageFactory, stamp_ns: int, frame_id: str) -> Any:
    """Return a std_msgs/Header."""
    return factory("std_msgs/msg/Header", stamp=create_time(factory, stamp_ns), frame_id=frame_id)


def create_point(factory: MessageFactory, xyz: Sequence[float] | np.ndarray) -> Any:
    """Return a geometry_msgs/Point."""
    return factory("geometry_msgs/msg/Point", x=float(xyz[0]), y=float(xyz[1]), z=float(xyz[2]))


def create_vector(factory: MessageFactory, x: float, y: float, z: float) -> Any:
    """Return a geometry_msgs/Vector3."""
    return factory("geometry_msgs/msg/Vector3", x=float(x), y=float(y), z=float(z))


def create_pose(factory: MessageFactory, position: np.ndarray, xyzw: Sequence[float] = (0, 0, 0, 1)) -> Any:
    """Return a geometry_msgs/Pose from a (3,) `position` and the quaternion `xyzw`."""
    x, y, z, w = map(float, xyzw)
    orientation = factory("geometry_msgs/msg/Quaternion", x=x, y=y, z=z, w=w)
    return factory(
        "geometry_msgs/msg/Pose", position=create_point(factory, position), orientation=orientation
    )


def create_pose_from_matrix(factory: MessageFactory, transform: np.ndarray) -> Any:
    """Return a geometry_msgs/Pose from a (4, 4) `transform`."""
    return create_pose(factory, transform[:3, 3], Rotation.from_matrix(transform[:3, :3]).as_quat())


def create_colour(factory: MessageFactory, rgb: Sequence[float], alpha: float = 1.0) -> Any:
    """Return a std_msgs/ColorRGBA from `rgb` and `alpha`, each from 0 to 1."""
    return factory("std_msgs/msg/ColorRGBA", r=float(rgb[0]), g=float(rgb[1]), b=float(rgb[2]), a=alpha)


def read_vector(message: Any) -> np.ndarray:
    """Return the (3,) x, y and z of a geometry_msgs/Point or Vector3."""
    return np.array([message.x, message.y, message.z])


def read_quaternion(message: Any) -> np.ndarray:
    """Return the (4,) x, y, z and w of a geometry_msgs/Quaternion."""
    return np.array([message.x, message.y, message.z, message.w])
