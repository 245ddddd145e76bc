"""The detector's output topics. Except for `fruits`, a message is built only if it has a subscriber."""

from collections.abc import Iterable
from time import monotonic

import numpy as np
from geometry_msgs.msg import PoseArray, PoseStamped
from rclpy.node import Node
from rclpy.publisher import Publisher
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import MarkerArray

from fruit_perception.camera.frame import Frame
from fruit_perception.lighting.monitor import measure_light
from fruit_perception.messages.fruits import (
    create_detection_2d_array,
    create_detection_array,
    create_fruit_array,
    create_pose_array,
)
from fruit_perception.messages.geometry import create_header, create_pose
from fruit_perception.messages.markers import create_fruit_markers
from fruit_perception.msg import FruitArray, Light
from fruit_perception.nodes.pick_services import PickServices
from fruit_perception.nodes.runtime import create_ros_message
from fruit_perception.overlay import draw_overlay
from fruit_perception.result import Result

MAP_PERIOD_S = 0.5


def create_image_message(stamp_ns: int, frame_id: str, pixels: np.ndarray) -> Image:
    """Return an Image message of (H, W, 3) uint8 BGR `pixels`."""
    height, width, _ = pixels.shape
    size = {"height": height, "width": width, "step": 3 * width}
    header = create_header(create_ros_message, stamp_ns, frame_id)
    return create_ros_message("sensor_msgs/msg/Image", header=header, encoding="bgr8", data=pixels, **size)


class ResultPublisher:
    """Called from the cameras' worker threads. Every message has the timestamp of its image."""

    def __init__(self, node: Node, pick_services: PickServices) -> None:
        self._node, self._pick_services = node, pick_services
        self._fruit_publisher = node.create_publisher(FruitArray, "fruits", 10)
        self._pose_publisher = node.create_publisher(PoseArray, "fruit_poses", 10)
        self._detection_publisher = node.create_publisher(Detection3DArray, "fruit_detections", 10)
        self._detection_2d_publisher = node.create_publisher(Detection2DArray, "fruit_detections_2d", 10)
        self._target_publisher = node.create_publisher(PoseStamped, "fruit_target", 1)
        self._map_publisher = node.create_publisher(FruitArray, "fruit_map", 1)
        self._marker_publisher = node.create_publisher(MarkerArray, "fruit_markers", 1)
        self._overlay_publishers: dict[str, Publisher] = {}
        self.advertise_overlays([""])
        self._light_publisher = node.create_publisher(Light, "light", 10)
        self._map_time_s = -np.inf

    def advertise_overlays(self, camera_names: Iterable[str]) -> None:
        """Create the publisher of NAME/fruit_overlay for each camera. The empty name is fruit_overlay."""
        for name in set(camera_names) - self._overlay_publishers.keys():
            topic = f"{name}/fruit_overlay" if name else "fruit_overlay"
            self._overlay_publishers[name] = self._node.create_publisher(Image, topic, 1)

    def publish_fruits(self, result: Result, camera_frame_id: str, crop_name: str) -> None:
        """Publish the fruit of one frame, and the map at most once in `MAP_PERIOD_S`."""
        header_arguments = create_ros_message, result.stamp_ns, result.frame_id
        fruit_array = create_fruit_array(*header_arguments, result.fruits)
        self._fruit_publisher.publish(fruit_array)
        if self._pose_publisher.get_subscription_count():
            self._pose_publisher.publish(create_pose_array(create_ros_message, fruit_array))
        if self._detection_publisher.get_subscription_count():
            self._detection_publisher.publish(
                create_detection_array(create_ros_message, fruit_array, crop_name)
            )
        if self._detection_2d_publisher.get_subscription_count():
            self._detection_2d_publisher.publish(
                create_detection_2d_array(create_ros_message, result, camera_frame_id, crop_name)
            )
        if self._target_publisher.get_subscription_count() and (target := self._pick_services.peek_target()):
            pose = create_pose(create_ros_message, target.position, target.orientation)
            self._target_publisher.publish(PoseStamped(header=fruit_array.header, pose=pose))
        if (
            monotonic() - self._map_time_s > MAP_PERIOD_S
            and self._pick_services.picker
            and self._map_publisher.get_subscription_count()
        ):
            self._map_time_s = monotonic()
            self._map_publisher.publish(
                create_fruit_array(*header_arguments, self._pick_services.get_obstacle_fruits())
            )

    def publish_light(self, frame: Frame) -> None:
        """Publish the light measurement of `frame`, for the lifecycle manager."""
        values = [float(value) for value in measure_light(frame.image)]
        self._light_publisher.publish(
            Light(header=create_header(create_ros_message, frame.stamp_ns, ""), values=values)
        )

    def publish_visualization(
        self, frame: Frame, camera_frame_id: str, result: Result, overlay_names: Iterable[str]
    ) -> None:
        """Publish the markers, and the overlay on the topic of each camera name in `overlay_names`."""
        if not result.withheld_reason and self._marker_publisher.get_subscription_count():
            fruits = self._pick_services.get_mapped_fruits() + [
                fruit for fruit in result.fruits if not fruit.id
            ]
            approach = self._pick_services.peek_approach()
            self._marker_publisher.publish(
                create_fruit_markers(create_ros_message, result.stamp_ns, result.frame_id, fruits, approach)
            )
        publishers = [self._overlay_publishers[name] for name in overlay_names]
        if subscribed := [publisher for publisher in publishers if publisher.get_subscription_count()]:
            overlay = create_image_message(frame.stamp_ns, camera_frame_id, draw_overlay(frame, result))
            for publisher in subscribed:
                publisher.publish(overlay)
