"""Writes frames to a ROS 2 bag."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from rosbags.interfaces import (
    Connection,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer

from fruit_perception.bags.typestore import create_bag_message, get_ros2_typestore
from fruit_perception.camera.frame import Frame
from fruit_perception.simulation.messages import create_frame_messages, create_static_transforms

_UNSET_DURATION = QosTime(0, 0)
_LATCHED_QOS = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _UNSET_DURATION,
    _UNSET_DURATION,
    QosLiveliness.AUTOMATIC,
    _UNSET_DURATION,
    False,
)


def write_bag(
    path: Path,
    frames: Iterable[Frame],
    *,
    jpeg: bool = False,
    storage: Literal["mcap", "sqlite3"] = "mcap",
    camera: str = "/camera",
) -> Path:
    """Write `frames` to a new bag in the directory `path`, and return `path`.

    The bag has /tf, /tf_static and the detector's input topics in the namespace `camera`. `jpeg` compresses
    the 8-bit images, and `storage` selects the rosbag2 storage plugin.
    """
    typestore = get_ros2_typestore()
    connections: dict[str, Connection] = {}

    with Writer(path, version=8, storage_plugin=StoragePlugin[storage.upper()]) as writer:
        for frame in frames:
            static_messages = (
                {}
                if connections
                else {"/tf_static": create_static_transforms(create_bag_message, frame.stamp_ns)}
            )
            for name, message in (
                static_messages | create_frame_messages(create_bag_message, frame, jpeg)
            ).items():
                message_type = message.__msgtype__
                if name not in connections:
                    topic = name if name.startswith("/") else f"{camera}/{name}"
                    qos = [_LATCHED_QOS] if name in static_messages else []
                    connections[name] = writer.add_connection(
                        topic, message_type, typestore=typestore, offered_qos_profiles=qos
                    )
                writer.write(
                    connections[name], frame.stamp_ns, typestore.serialize_cdr(message, message_type)
                )
    return path
