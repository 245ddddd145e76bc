"""Subscriptions that adapt their QoS and message type to the publishers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from fruit_perception.camera.frame_loop import is_static_topic
from fruit_perception.camera.image_topics import (
    CAMERA_INFO_TYPE,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    TRANSFORM_TYPE,
)
from fruit_perception.camera.messages import Message
from fruit_perception.nodes.runtime import get_message_class

# Image queues are short, so that an overloaded node reads recent images. Every transform is needed.
QUEUE_DEPTHS = {IMAGE_TYPE: 5, COMPRESSED_IMAGE_TYPE: 5, CAMERA_INFO_TYPE: 20, TRANSFORM_TYPE: 200}


class _SubscriptionOptions(NamedTuple):
    topic: str
    message_type: str
    is_best_effort: bool
    is_latched: bool


def has_best_effort_publisher(publishers: Sequence[Any]) -> bool:
    """Return whether a reliable subscription would be incompatible with one of these `TopicEndpointInfo`s."""
    return any(publisher.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for publisher in publishers)


class AdaptiveSubscription:
    """A subscription that is reliable if the publishers are, since best effort loses large images.

    An Image subscription falls back to CompressedImage, on `topic` or under it on `transport` or zstd.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        message_type: str,
        callback: Callable[[Message], None],
        transport: str = "compressed",
    ) -> None:
        self._node, self._topic, self._message_type = node, topic, message_type
        self._callback, self._transport = callback, transport
        self._subscription: Any = None
        self._is_static = message_type == TRANSFORM_TYPE and is_static_topic(topic)
        self._options = _SubscriptionOptions(topic, message_type, False, self._is_static)
        self.match_publishers()

    def set_topic(self, topic: str) -> None:
        """Subscribe to `topic` instead, from the next `match_publishers`."""
        if topic != self._topic:
            self.close()
            self._topic, self._options = topic, _SubscriptionOptions(topic, self._message_type, False, False)

    def has_publisher(self, topic: str) -> bool:
        """Return whether `topic`, or a transport of it, has a publisher of a suitable type."""
        return self._select_options(topic) is not None

    def match_publishers(self) -> None:
        """Query the ROS graph, and resubscribe if the publishers need other options."""
        options = self._select_options(self._topic) or self._options
        if self._subscription is not None and options == self._options:
            return
        self.close()
        self._options = options
        qos = QoSProfile(
            depth=QUEUE_DEPTHS[options.message_type],
            reliability=ReliabilityPolicy.BEST_EFFORT
            if options.is_best_effort
            else ReliabilityPolicy.RELIABLE,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if options.is_latched else DurabilityPolicy.VOLATILE,
        )
        message_class = get_message_class(options.message_type)
        self._subscription = self._node.create_subscription(message_class, options.topic, self._callback, qos)

    def close(self) -> None:
        """Unsubscribe."""
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _select_options(self, base_topic: str) -> _SubscriptionOptions | None:
        candidates = [(base_topic, self._message_type)]
        if self._message_type == IMAGE_TYPE:
            resolved_topic = self._node.resolve_topic_name(base_topic)
            names = base_topic, f"{resolved_topic}/{self._transport}", f"{resolved_topic}/zstd"
            candidates += [(name, COMPRESSED_IMAGE_TYPE) for name in names]
        for topic, message_type in candidates:
            endpoints = self._node.get_publishers_info_by_topic(topic)
            if publishers := [endpoint for endpoint in endpoints if endpoint.topic_type == message_type]:
                latched = [
                    each.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for each in publishers
                ]
                # CameraInfo may be published only once. Latched images would be stale.
                is_latched = (
                    any(latched) if self._is_static else message_type == CAMERA_INFO_TYPE and all(latched)
                )
                return _SubscriptionOptions(
                    topic, message_type, has_best_effort_publisher(publishers), is_latched
                )
        return None
