"""Writes results.mcap: the node's output topics, with the message definitions that viewers need."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Connection
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from fruit_perception.bags.typestore import create_bag_message, get_ros2_typestore
from fruit_perception.camera.messages import NS_PER_SECOND
from fruit_perception.lighting.retraining import RetrainingResult
from fruit_perception.messages.fruits import (
    create_detection_array,
    create_fruit_array,
    create_model_message,
    create_pose_array,
)
from fruit_perception.messages.geometry import create_header
from fruit_perception.messages.markers import create_fruit_markers
from fruit_perception.replay.settings import FORMAT_VERSION
from fruit_perception.result import Result

# Markers are only for display, and for 30 fruit they take longer to serialize than all other topics together.
MARKER_PERIOD_NS = NS_PER_SECOND // 4


class ResultsBag:
    """Each message has its image's header stamp. Its log time, `time_ns`, is that of the source bag."""

    def __init__(self, writer: Writer, crop_name: str) -> None:
        self._writer, self._crop_name = writer, crop_name
        self._connections: dict[str, Connection] = {}
        self._last_marker_time_ns = -MARKER_PERIOD_NS

    def write_result(self, time_ns: int, result: Result) -> None:
        """Write the fruit of one frame to each fruit topic."""
        arguments = (create_bag_message, result.stamp_ns, result.frame_id, result.fruits)
        fruit_array = create_fruit_array(*arguments)
        self._write_message("/fruits", time_ns, fruit_array)
        self._write_message("/fruit_poses", time_ns, create_pose_array(create_bag_message, fruit_array))
        self._write_message(
            "/fruit_detections",
            time_ns,
            create_detection_array(create_bag_message, fruit_array, self._crop_name),
        )
        if time_ns - self._last_marker_time_ns >= MARKER_PERIOD_NS:
            self._last_marker_time_ns = time_ns
            self._write_message("/fruit_markers", time_ns, create_fruit_markers(*arguments))

    def write_overlay(self, time_ns: int, result: Result, jpeg: np.ndarray, camera_name: str) -> None:
        """Write the overlay of one frame. `jpeg` is the encoded image as (N,) uint8."""
        header = create_header(create_bag_message, result.stamp_ns, result.frame_id)
        message = create_bag_message(
            "sensor_msgs/msg/CompressedImage", header=header, format="jpeg", data=jpeg
        )
        namespace = f"/{camera_name.strip('/')}" if camera_name else ""
        self._write_message(f"{namespace}/fruit_overlay/compressed", time_ns, message)

    def write_model(self, time_ns: int, retraining: RetrainingResult) -> None:
        """Write the model of `retraining`, if it was accepted."""
        if retraining.accepted and retraining.model is not None:
            data = retraining.model.to_bytes()
            self._write_message(
                "/elm_model",
                time_ns,
                create_model_message(
                    create_bag_message, retraining.stamp_ns, self._crop_name, retraining.cause, data
                ),
            )

    def _write_message(self, topic: str, time_ns: int, message: Any) -> None:
        typestore, type_name = get_ros2_typestore(), message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(topic, type_name, typestore=typestore)
        self._writer.write(self._connections[topic], time_ns, typestore.serialize_cdr(message, type_name))


@contextmanager
def open_results_bag(path: Path, crop_name: str) -> Iterator[ResultsBag]:
    """Yield a writer of a single MCAP file at `path`, with no bag directory or metadata.yaml."""
    bag_directory = path.with_suffix("")
    writer = Writer(bag_directory, version=8, storage_plugin=StoragePlugin.MCAP)
    writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
    writer.set_custom_data("fruit_perception_version", str(FORMAT_VERSION))
    with writer:
        yield ResultsBag(writer, crop_name)
    (bag_directory / path.name).replace(path)
    shutil.rmtree(bag_directory)
