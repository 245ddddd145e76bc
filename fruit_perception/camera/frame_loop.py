"""Turns one camera's messages into frames, for the node, `replay` and `doctor`.

The steps are: route each message by topic, pair the images, wait for calibration and transforms, and decode.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from fruit_perception.camera.camera import Camera, SynchronizedMessages
from fruit_perception.camera.decoding import ImageUnpacker, unpack_image
from fruit_perception.camera.depth_camera import DepthCamera
from fruit_perception.camera.faults import CameraFault, DropReason, FaultLog
from fruit_perception.camera.frame import Frame
from fruit_perception.camera.frame_synchronizer import FrameSynchronizer
from fruit_perception.camera.messages import CameraTopics, Message, Stream
from fruit_perception.camera.settings import CameraSettings, DepthSource
from fruit_perception.camera.stereo_camera import StereoCamera
from fruit_perception.camera.time_synchronizer import MIN_TIME_JUMP_NS, TimeSynchronizer
from fruit_perception.camera.transforms import TransformBuffer

CAMERA_TYPES: dict[DepthSource, type[Camera]] = {"stereo": StereoCamera, "depth": DepthCamera}
MAX_LATE_FRAMES = 16
"""In a row. They last under MIN_TIME_JUMP_NS at 30 Hz; more mean that a very short bag is looping."""


class ImageBackend(NamedTuple):
    """The implementations that pair images and unpack their pixels."""

    name: str
    synchronizer_type: type[TimeSynchronizer]
    unpack: ImageUnpacker


BUILT_IN_BACKEND = ImageBackend("built-in pairing and decoding", TimeSynchronizer, unpack_image)


class FrameLoop:
    """Each colour image becomes a frame or is counted in `faults`. Each camera needs its own instance.

    Call `add_message` and `flush` from one thread. `decode_frame` is the expensive step: call it in order,
    from the same thread or from one other. It may skip frames.
    """

    def __init__(
        self,
        settings: CameraSettings,
        topics: CameraTopics,
        transform_topics: Sequence[str] = ("/tf_static", "/tf"),
        backend: ImageBackend = BUILT_IN_BACKEND,
    ) -> None:
        self.topics, self.transform_topics = topics, transform_topics
        self.faults = FaultLog()
        self.unreadable_counts: Counter[str] = Counter()
        """The number of messages that could not be deserialized, by topic."""
        self.transforms = TransformBuffer()
        self.camera = CAMERA_TYPES[settings.depth_source](settings, topics, backend.unpack)
        image_topics = dict(zip(settings.streams, (topics.image, topics.secondary_image), strict=True))
        self.time_synchronizer = backend.synchronizer_type(image_topics, self.camera.max_skew_ns, self.faults)
        self.frame_synchronizer = FrameSynchronizer(self.camera, self.transforms, self.faults)
        self._decoded_stamp_ns: int | None = None
        self._late_frame_count = 0
        self._handlers: dict[str, list[Callable[[Message], None]]] = defaultdict(list)
        for topic in transform_topics:
            self._handlers[topic].append(
                partial(self.transforms.add_message, is_static=is_static_topic(topic))
            )
        for history in (self.camera.colour_calibrations, self.camera.secondary_calibrations):
            self._handlers[history.topic].append(history.add_camera_info)
        for stream, topic in image_topics.items():
            self._handlers[topic].append(partial(self._add_image, stream))

    @property
    def input_topics(self) -> set[str]:
        """The names of the camera and TF topics that `add_message` uses."""
        return set(self._handlers)

    def add_message(self, topic: str, message: Message | None) -> list[SynchronizedMessages]:
        """Route a message, and return the frames that it completes. None denotes an unreadable message."""
        if message is None:
            self.unreadable_counts[topic] += 1
            if topic == self.topics.image:
                self.faults.add(CameraFault(f"{topic}: the message is truncated or corrupt."))
        else:
            for handler in self._handlers.get(topic, ()):
                handler(message)
        return self.frame_synchronizer.pop_ready()

    def flush(self) -> list[SynchronizedMessages]:
        """Return the remaining complete frames at the end of the input, and drop the others."""
        self.time_synchronizer.flush()
        return self.frame_synchronizer.pop_ready(is_final=True)

    def decode_frame(self, messages: SynchronizedMessages) -> Frame | None:
        """Decode and rectify a frame. If that fails, count it in `faults` and return None."""
        try:
            self._check_order(messages.stamp_ns)
            frame = self.camera.decode_frame(messages)
        except CameraFault as fault:
            self.faults.add(fault)
            return None
        self._decoded_stamp_ns, self._late_frame_count = messages.stamp_ns, 0
        return frame

    def _check_order(self, stamp_ns: int) -> None:
        """Raise if the frame is late. One that follows a backward time jump passes."""
        if self._decoded_stamp_ns is None or stamp_ns > self._decoded_stamp_ns:
            return
        self._late_frame_count += 1
        if self._decoded_stamp_ns - stamp_ns < MIN_TIME_JUMP_NS and self._late_frame_count <= MAX_LATE_FRAMES:
            message = f"{self.topics.image}: header.stamp does not increase. The driver must keep the order."
            raise CameraFault(message, DropReason.OUT_OF_ORDER)

    def _add_image(self, stream: Stream, image: Message) -> None:
        if stream is Stream.COLOUR:
            self.frame_synchronizer.measure_latency(image)
        for pair in self.time_synchronizer.add_image(stream, image):
            self.frame_synchronizer.add_pair(*pair)


def is_static_topic(transform_topic: str) -> bool:
    """Return whether `transform_topic` carries static transforms, as /tf_static does."""
    return transform_topic.endswith("static")
