"""Subscribes to one camera's topics, and feeds its `FrameLoop` on the executor thread."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain
from time import monotonic

from rclpy.exceptions import NameValidationException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from fruit_perception.camera.camera import SynchronizedMessages
from fruit_perception.camera.faults import DropReason
from fruit_perception.camera.frame_loop import FrameLoop
from fruit_perception.camera.image_topics import CAMERA_INFO_TYPE, IMAGE_TYPE, TRANSFORM_TYPE
from fruit_perception.camera.messages import CameraTopics, Message, Stream
from fruit_perception.camera.settings import CameraSettings
from fruit_perception.errors import InputError
from fruit_perception.nodes.diagnostics import ERROR, WARN, DiagnosticsPublisher
from fruit_perception.nodes.image_backend import IMPORT_WARNING, select_image_backend
from fruit_perception.nodes.subscriptions import AdaptiveSubscription

TOPIC_TIMEOUT_S = 2.0  # DDS takes up to 1 s to connect a new publisher
STARTUP_IMAGE_COUNT = 20  # one topic connects before the other, so the first images are unpaired
PERSISTENT_DROP_REASONS = (
    DropReason.ENCODING,
    DropReason.CALIBRATION,
    DropReason.REGISTRATION,
    DropReason.TRANSFORM_CONFLICT,
    DropReason.CLOCK,
)


class CameraSubscriber:
    """The constructor validates the topic names and the calibration files. Call `subscribe` only once."""

    def __init__(self, node: Node, settings: CameraSettings) -> None:
        self._node, self._settings = node, settings
        self._alternatives = [settings.list_node_alternatives(stream) for stream in settings.streams]
        namespace = settings.tf_namespace.rstrip("/")
        transform_topics = f"{namespace}/tf_static", f"{namespace}/tf"
        try:
            for topic in chain(transform_topics, *chain(*self._alternatives)):
                validate_topic_name(topic)
            topics = CameraTopics(*map(node.resolve_topic_name, settings.get_node_topics()))
        except (NameValidationException, RuntimeError) as error:
            raise InputError(" ".join(str(error).split())) from None
        self.frame_loop = FrameLoop(settings, topics, transform_topics, select_image_backend())
        self._stream_subscriptions: list[tuple[AdaptiveSubscription, AdaptiveSubscription]] = []
        """The image and the CameraInfo subscription of each stream."""
        self._subscriptions: list[AdaptiveSubscription] = []
        self._target_frame_fault, self._has_reported_import = "", False
        self._reported_counts: Counter[DropReason] = Counter()

    @property
    def image_count(self) -> int:
        """The number of colour images received."""
        return self.frame_loop.time_synchronizer.queues[Stream.COLOUR].received_count

    def subscribe(self, on_frames: Callable[[list[SynchronizedMessages]], None]) -> None:
        """Create the subscriptions, and call `on_frames` with the frames that each message completes."""
        loop = self.frame_loop
        self._on_frames = on_frames
        self._last_frame_time_s = monotonic()
        self._last_message_times_s = dict.fromkeys(loop.input_topics, monotonic())
        if self._settings.target_frame or loop.camera.NEEDS_TRANSFORMS:
            for topic in loop.transform_topics:
                self._add_subscription(topic, topic, TRANSFORM_TYPE)
        transports = "compressed", loop.camera.SECONDARY_TRANSPORT
        for alternatives, (image_topic, info_topic), transport in zip(
            self._alternatives, (loop.topics[:2], loop.topics[2:]), transports, strict=True
        ):
            info = self._add_subscription(alternatives[0][1], info_topic, CAMERA_INFO_TYPE)
            image = self._add_subscription(alternatives[0][0], image_topic, IMAGE_TYPE, transport)
            self._stream_subscriptions.append((image, info))
        self.match_publishers()

    def close(self) -> None:
        """Unsubscribe."""
        self._stream_subscriptions.clear()
        while self._subscriptions:
            self._subscriptions.pop().close()

    def match_publishers(self) -> None:
        """Adapt each subscription to its current publishers, on the first alternative topic that has any."""
        if self._stream_subscriptions and any(len(each) > 1 for each in self._alternatives):
            selected_topics: list[str] = []
            for (image, info), alternatives in zip(
                self._stream_subscriptions, self._alternatives, strict=True
            ):
                image_topic, info_topic = next(
                    (names for names in alternatives if image.has_publisher(names[0])), alternatives[0]
                )
                image.set_topic(image_topic)
                info.set_topic(info_topic)
                selected_topics += image_topic, info_topic
            # The camera infers from these names whether its images are rectified.
            self.frame_loop.camera.topics = CameraTopics(*map(self._node.resolve_topic_name, selected_topics))
        for subscription in self._subscriptions:
            subscription.match_publishers()

    def report_faults(self, diagnostics: DiagnosticsPublisher) -> None:
        """Report silent topics, and the frames that were dropped since the last call."""
        now_s, synchronizer = monotonic(), self.frame_loop.frame_synchronizer
        if IMPORT_WARNING and not self._has_reported_import:
            self._has_reported_import = True
            diagnostics.report_fault("image backend", IMPORT_WARNING, WARN)
        is_stalled = now_s - self._last_frame_time_s > TOPIC_TIMEOUT_S
        for reason, count, message in self.frame_loop.faults.get_entries():
            if count > self._reported_counts[reason]:
                self._reported_counts[reason] = count
                if (
                    reason is DropReason.UNPAIRED
                    and self.image_count < STARTUP_IMAGE_COUNT
                    and not is_stalled
                ):
                    continue
                level = ERROR if is_stalled or reason in PERSISTENT_DROP_REASONS else WARN
                diagnostics.report_fault(reason.name, message, level)
        if self._target_frame_fault:
            diagnostics.report_fault("target_frame", self._target_frame_fault, WARN)
        if is_stalled and synchronizer.pending_message:
            diagnostics.report_fault("pending", synchronizer.pending_message)
        for queue in self.frame_loop.time_synchronizer.queues.values():
            if (silence_s := now_s - self._last_message_times_s[queue.topic]) > TOPIC_TIMEOUT_S:
                fix = "Check the driver." if queue.received_count else "Check the topic name and the driver."
                diagnostics.report_fault(
                    queue.topic,
                    f"{queue.topic} has been silent for {silence_s:.0f} s, "
                    f"after {queue.received_count} images. {fix}",
                )

    def _add_subscription(
        self, name: str, resolved_name: str, message_type: str, transport: str = "compressed"
    ) -> AdaptiveSubscription:
        """Subscribe by the unresolved `name`, since rclpy applies the remapping rules itself."""
        callback = partial(self._on_message, resolved_name)
        self._subscriptions.append(AdaptiveSubscription(self._node, name, message_type, callback, transport))
        return self._subscriptions[-1]

    def _on_message(self, topic: str, message: Message) -> None:
        self._last_message_times_s[topic] = monotonic()
        if frames := self.frame_loop.add_message(topic, message):
            self._last_frame_time_s = monotonic()
            self._target_frame_fault = frames[-1].target_frame_fault
            self._on_frames(frames)
