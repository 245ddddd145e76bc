"""ROS topics and message headers. The field names are the same in rclpy and rosbags."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

Message = Any

NS_PER_SECOND = 1_000_000_000


@dataclass(frozen=True)
class Topic:
    """A topic of a bag or of a live system."""

    name: str
    type: str
    """The message type, such as sensor_msgs/msg/Image."""
    message_count: int | None = None
    """The number of recorded messages. None for a live topic."""
    is_best_effort: bool = False
    """Whether a publisher has best-effort QoS reliability."""


class Stream(Enum):
    """An image stream of a camera. The value is the namespace of the node's default topics for it."""

    COLOUR = ""
    """The left image of a stereo camera, or the colour image of a depth camera."""
    RIGHT = "right/"
    DEPTH = "depth/"


class CameraTopics(NamedTuple):
    """The topic names of a camera's colour stream, then those of its secondary (right or depth) stream."""

    image: str
    camera_info: str
    secondary_image: str
    secondary_camera_info: str


def get_stamp_ns(message: Message) -> int:
    """Return `header.stamp` in nanoseconds."""
    return message.header.stamp.sec * NS_PER_SECOND + message.header.stamp.nanosec


def get_frame_id(message: Message) -> str:
    """Return `header.frame_id`, without the leading slash that ROS 1 allowed."""
    return message.header.frame_id.lstrip("/")
