"""Publishes simulated frames as a camera driver and odometry do."""

from collections.abc import Mapping
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

from fruit_perception.camera.frame import Frame
from fruit_perception.nodes.runtime import create_latched_qos, create_ros_message
from fruit_perception.simulation.messages import create_frame_messages, create_static_transforms


class SimulatedCamera:
    """Advertises each topic on first use. `remappings` renames topics; `qos` applies to camera topics."""

    def __init__(
        self, node: Node, remappings: Mapping[str, str] | None = None, qos: QoSProfile | int = 10
    ) -> None:
        self._node, self._remappings, self._qos = node, remappings or {}, qos
        self._publishers: dict[str, Any] = {}
        self.publish_messages({"/tf_static": create_static_transforms(create_ros_message, 0)})

    @property
    def has_subscribers(self) -> bool:
        """Whether every advertised topic has a subscriber."""
        return all(publisher.get_subscription_count() for publisher in self._publishers.values())

    def publish_frame(self, frame: Frame, jpeg: bool = False) -> None:
        """Publish `frame` with its CameraInfo and transform. `jpeg` compresses the 8-bit images."""
        self.publish_messages(create_frame_messages(create_ros_message, frame, jpeg))

    def publish_messages(self, messages: Mapping[str, Any]) -> None:
        """Publish `messages`, which are keyed by topic, in order."""
        self.advertise_topics(messages)
        for topic, message in messages.items():
            self._publishers[topic].publish(message)

    def advertise_topics(self, messages: Mapping[str, Any]) -> None:
        """Create the publishers for `messages`, without publishing."""
        for topic, message in messages.items():
            if topic not in self._publishers:
                qos = create_latched_qos() if topic == "/tf_static" else 100 if topic == "/tf" else self._qos
                name = self._remappings.get(topic, topic)
                self._publishers[topic] = self._node.create_publisher(type(message), name, qos)

    def close(self) -> None:
        """Destroy all publishers."""
        while self._publishers:
            self._node.destroy_publisher(self._publishers.popitem()[1])
