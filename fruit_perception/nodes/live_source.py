"""The live topics, as a source of messages for `doctor`."""

from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic, sleep, time_ns

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from fruit_perception.camera.messages import Message, Topic
from fruit_perception.nodes.subscriptions import QUEUE_DEPTHS, AdaptiveSubscription, has_best_effort_publisher

# DDS does not signal the end of discovery, so wait until the topic list is stable.
STABLE_DURATION_S = 1.5
EMPTY_STABLE_DURATION_S = 6.0  # a busy peer may respond only at its next announcement, after 3 s
DISCOVERY_TIMEOUT_S = 10.0


class LiveTopics:
    """The topics that other nodes publish. Each `read_messages` call subscribes for `duration_s` seconds."""

    def __init__(self, node: Node, duration_s: float) -> None:
        self._node, self._duration_s = node, duration_s
        self.topics: list[Topic] = []
        start_s = last_change_s = monotonic()
        while monotonic() < start_s + DISCOVERY_TIMEOUT_S:
            if monotonic() - last_change_s >= (STABLE_DURATION_S if self.topics else EMPTY_STABLE_DURATION_S):
                break
            sleep(0.25)
            if (topics := self._list_published_topics()) != self.topics:
                self.topics, last_change_s = topics, monotonic()
        self.detector_topics = self._list_detector_topics()

    def read_messages(self, names: Collection[str]) -> Iterator[tuple[str, int, Message]]:
        """Yield (topic, arrival time in ns, message) for the camera and TF topics in `names`."""
        queue: deque[tuple[str, int, Message]] = deque()

        def on_message(name: str, message: Message) -> None:
            queue.append((name, time_ns(), message))

        topics = [topic for topic in self.topics if topic.name in names and topic.type in QUEUE_DEPTHS]
        subscriptions = [
            AdaptiveSubscription(self._node, topic.name, topic.type, partial(on_message, topic.name))
            for topic in topics
        ]
        executor = SingleThreadedExecutor(context=self._node.context)
        executor.add_node(self._node)
        deadline_s = monotonic() + self._duration_s
        while (remaining_s := deadline_s - monotonic()) > 0:
            executor.spin_once(min(remaining_s, 0.1))
            while queue:
                yield queue.popleft()
        for subscription in subscriptions:
            subscription.close()

    def _list_detector_topics(self) -> list[Topic]:
        """Return the camera and TF topics that a running detector subscribes to."""
        return [
            Topic(name, endpoint.topic_type)
            for name, _ in sorted(self._node.get_topic_names_and_types())
            for endpoint in self._node.get_subscriptions_info_by_topic(name)
            if endpoint.node_name.startswith("fruit_detector") and endpoint.topic_type in QUEUE_DEPTHS
        ]

    def _list_published_topics(self) -> list[Topic]:
        topics = []
        for name, _ in sorted(self._node.get_topic_names_and_types()):
            endpoints = self._node.get_publishers_info_by_topic(name)
            if publishers := [
                endpoint for endpoint in endpoints if endpoint.node_name != self._node.get_name()
            ]:
                topics.append(
                    Topic(
                        name, publishers[0].topic_type, is_best_effort=has_best_effort_publisher(publishers)
                    )
                )
        return topics


@contextmanager
def open_live_topics(duration_s: float) -> Iterator[LiveTopics]:
    """Join the ROS domain of the environment with a node that only subscribes."""
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = Node("fruit_perception_doctor", context=context, start_parameter_services=False)
    try:
        yield LiveTopics(node, duration_s)
    finally:
        node.destroy_node()
        context.shutdown()
