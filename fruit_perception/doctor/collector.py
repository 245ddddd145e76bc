"""Runs a camera's messages through the detector's frame loop, and collects statistics for the checks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.camera.camera import SynchronizedMessages
from fruit_perception.camera.decoding import get_encoding
from fruit_perception.camera.discovery import find_transform_topics
from fruit_perception.camera.frame import Frame, RightView
from fruit_perception.camera.frame_loop import FrameLoop
from fruit_perception.camera.messages import (
    NS_PER_SECOND,
    CameraTopics,
    Message,
    Topic,
    get_frame_id,
    get_stamp_ns,
)
from fruit_perception.camera.settings import CameraSettings
from fruit_perception.consistency.rejection_check import is_grey_image
from fruit_perception.locate.rectification_monitor import measure_rectification
from fruit_perception.util.decimating_buffer import DecimatingBuffer

IMAGE_STATS_PERIOD_NS = NS_PER_SECOND // 2
MAX_SAMPLE_COUNT = 2000
MAX_ENCODING_COUNT = 8
MIN_CLIPPED_LEVEL = 250  # of 255, in every channel


@dataclass
class TopicRateStats:
    """The timing and the encodings of one image topic."""

    image_count: int = 0
    latest_image: Message | None = None
    intervals_ns: DecimatingBuffer[int] = field(default_factory=lambda: DecimatingBuffer(MAX_SAMPLE_COUNT))
    max_interval_ns: int = 0
    time_jump_count: int = 0
    encodings: set[str] = field(default_factory=set)

    def add_image(self, image: Message) -> None:
        """Add the topic's next message."""
        interval_ns = get_stamp_ns(image) - get_stamp_ns(self.latest_image or image)
        if interval_ns > 0:
            self.intervals_ns.add(interval_ns)
            self.max_interval_ns = max(self.max_interval_ns, interval_ns)
        self.time_jump_count += interval_ns < 0
        self.image_count, self.latest_image = self.image_count + 1, image
        if len(self.encodings) < MAX_ENCODING_COUNT:
            self.encodings.add(get_encoding(image))


class ImageStats(NamedTuple):
    """Pixel statistics of one frame. Fractions are of the image area."""

    brightness: float
    clipped_fraction: float
    is_grey: bool
    valid_depth_fraction: float | None
    """None for a stereo camera."""
    rectification_fault: str | None
    """Empty if the stereo rows are aligned, and None if they were not measured."""


class DiagnosticsCollector:
    """Call `add_message` for each message, then `flush`.

    A live source is decoded only once in `IMAGE_STATS_PERIOD_NS`, so that the subscriptions keep up.
    """

    def __init__(
        self, settings: CameraSettings, camera_topics: CameraTopics, topics: Sequence[Topic], is_live: bool
    ) -> None:
        self.settings, self.topics, self.is_live = settings, topics, is_live
        transform_topics = find_transform_topics(camera_topics, topics)
        self.frame_loop = FrameLoop(
            settings.model_copy(update={"target_frame": ""}), camera_topics, transform_topics
        )
        """Ignores `target_frame`, so that a missing transform hides no other fault."""
        self.target_frame_loop = FrameLoop(settings, camera_topics, transform_topics)
        """Only checks the transforms to `target_frame`, and decodes nothing."""
        self.rate_stats = {
            camera_topics.image: TopicRateStats(),
            camera_topics.secondary_image: TopicRateStats(),
        }
        self.image_stats: DecimatingBuffer[ImageStats] = DecimatingBuffer(MAX_SAMPLE_COUNT)
        self.max_skew_ns: int | None = None
        """None until a pair is complete."""
        self.latest_frame: Frame | None = None
        self.camera_frame_id = ""
        self.transformed_frame_count = 0
        self._image_stats_stamp_ns: int | None = None

    def add_message(self, topic: str, message: Message | None) -> None:
        """Add a message of one of `frame_loop.input_topics`. None denotes an unreadable message."""
        if message is not None and topic in self.rate_stats:
            self.rate_stats[topic].add_image(message)
            if topic == self.frame_loop.topics.image:
                self.camera_frame_id = get_frame_id(message)
        self.transformed_frame_count += len(self.target_frame_loop.add_message(topic, message))
        self._add_frames(self.frame_loop.add_message(topic, message))

    def flush(self) -> None:
        """Process the remaining frames at the end of the input."""
        self.transformed_frame_count += len(self.target_frame_loop.flush())
        self._add_frames(self.frame_loop.flush())
        latest_images = [stats.latest_image for stats in self.rate_stats.values()]
        if self.max_skew_ns is None and all(latest_images):
            # No pair was complete, but any two images still show the calibration faults.
            self.frame_loop.frame_synchronizer.add_pair(*latest_images)
            for messages in self.frame_loop.flush():
                self._measure_frame(messages, is_synchronized=False)

    def _add_frames(self, frames: list[SynchronizedMessages]) -> None:
        for messages in frames:
            skew_ns = abs(messages.stamp_ns - get_stamp_ns(messages.secondary_image))
            self.max_skew_ns = max(self.max_skew_ns or 0, skew_ns)
            self._measure_frame(messages, is_synchronized=True)

    def _measure_frame(self, messages: SynchronizedMessages, is_synchronized: bool) -> None:
        previous_ns = self._image_stats_stamp_ns
        is_due = previous_ns is None or abs(messages.stamp_ns - previous_ns) >= IMAGE_STATS_PERIOD_NS
        if (is_due or not self.is_live) and (frame := self.frame_loop.decode_frame(messages)):
            self.latest_frame = frame
            if is_due:
                self._image_stats_stamp_ns = messages.stamp_ns
                self.image_stats.add(_compute_image_stats(frame, is_synchronized))


def _compute_image_stats(frame: Frame, is_synchronized: bool) -> ImageStats:
    thumbnail = cv2.resize(frame.image, (160, 120), interpolation=cv2.INTER_NEAREST)
    min_channel, max_channel = thumbnail.min(axis=2), thumbnail.max(axis=2)
    rectification_fault = valid_depth_fraction = None
    if isinstance(frame.ranging, RightView):
        status = measure_rectification(frame, frame.ranging) if is_synchronized else None
        rectification_fault = status.message if status else None
    else:
        depth = frame.ranging.image[::4, ::4]
        valid_depth_fraction = float(np.mean(np.isfinite(depth) & (depth > 0)))
    is_grey = is_grey_image(frame.image)
    clipped_fraction = float(np.mean(min_channel >= MIN_CLIPPED_LEVEL))
    return ImageStats(
        float(max_channel.mean()), clipped_fraction, is_grey, valid_depth_fraction, rectification_fault
    )
