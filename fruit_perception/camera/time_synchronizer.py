"""Pairs the messages of a camera's two image topics by timestamp."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median_high

from fruit_perception.camera.faults import CameraFault, DropReason, FaultLog
from fruit_perception.camera.messages import NS_PER_SECOND, Message, Stream, get_stamp_ns

INITIAL_MAX_SKEW_NS = NS_PER_SECOND // 120  # half a frame period at 60 Hz, until the rate is known
MAX_AUTOMATIC_SKEW_NS = NS_PER_SECOND // 10  # at any frame rate: the robot moves 25 mm in this time
MIN_TIME_JUMP_NS = NS_PER_SECOND // 2  # a smaller step is jitter or an out-of-order message
MAX_UNCONFIRMED_PERIODS = 10  # after a longer interval, the next image must confirm the timestamp
INITIAL_PERIOD_NS = 6 * NS_PER_SECOND  # a slow triggered camera, until the rate is known
MAX_RAW_QUEUE_LENGTH = 16  # one topic may lead the other by 0.5 s at 30 Hz
MAX_COMPRESSED_QUEUE_LENGTH = 64  # these messages are small, and a PNG encoder can lag a JPEG one by 1 s

IMAGE_LOSS_HINT = (
    "Check the bandwidth and QoS. Fast DDS loses large images by default: start the driver with "
    "FASTDDS_DEFAULT_PROFILES_FILE (before Kilted: FASTRTPS_DEFAULT_PROFILES_FILE) set to this package's "
    "config/fastdds.xml."
)

ImagePair = tuple[Message, Message]
"""A colour image and its right or depth image."""


@dataclass(eq=False)
class ImageQueue:
    """The unpaired images of one topic in timestamp order, and the topic's timing statistics."""

    topic: str
    images: deque[Message] = field(default_factory=deque)
    received_count: int = 0
    newest_stamp_ns: int | None = None
    intervals_ns: deque[int] = field(default_factory=lambda: deque(maxlen=16))
    recent_stamps_ns: deque[int] = field(default_factory=lambda: deque(maxlen=128))
    out_of_order_image: Message | None = None
    """An outlier, or the first image after a time jump or a pause. The next timestamp decides which."""

    def is_in_sequence(self, stamp_ns: int) -> bool:
        """Return whether `stamp_ns` follows the newest timestamp by a plausible interval."""
        if self.newest_stamp_ns is None:
            return True
        period_ns = median_high(self.intervals_ns or [INITIAL_PERIOD_NS])
        return (
            0 < stamp_ns - self.newest_stamp_ns <= max(MIN_TIME_JUMP_NS, MAX_UNCONFIRMED_PERIODS * period_ns)
        )

    def get_stamp_ns(self, index: int = 0) -> int:
        """Return the timestamp of a queued image; by default, of the oldest."""
        return get_stamp_ns(self.images[index])


class TimeSynchronizer:
    """Pairs images by nearest timestamp, in any arrival order of the two topics.

    `topics` names the colour stream's topic, then the secondary stream's. A `max_skew_ns` of 0 allows half a
    frame period. Each colour image that is not paired is counted in `faults`.
    """

    def __init__(self, topics: Mapping[Stream, str], max_skew_ns: int, faults: FaultLog) -> None:
        self._max_skew_ns, self._faults = max_skew_ns, faults
        self.queues = {stream: ImageQueue(topic) for stream, topic in topics.items()}
        self._colour, self._secondary = self.queues.values()

    @property
    def tolerance_ns(self) -> int:
        """The current maximum skew of a pair. Beyond half a frame period, another image is nearer."""
        intervals_ns = [sorted(queue.intervals_ns) for queue in self.queues.values() if queue.intervals_ns]
        if not intervals_ns:
            return self._max_skew_ns or INITIAL_MAX_SKEW_NS
        # The lower quartile estimates the period, since dropped frames lengthen some intervals.
        period_ns = min(intervals[len(intervals) // 4] for intervals in intervals_ns)
        return min(period_ns // 2, self._max_skew_ns or MAX_AUTOMATIC_SKEW_NS)

    def add_image(self, stream: Stream, image: Message) -> list[ImagePair]:
        """Add an Image or CompressedImage of `stream`, and return the pairs that it completes."""
        queue, stamp_ns = self.queues[stream], get_stamp_ns(image)
        queue.received_count += 1
        previous, newest_ns = queue.out_of_order_image, queue.newest_stamp_ns or 0
        if previous is not None and (previous_ns := get_stamp_ns(previous)) < stamp_ns:
            if stamp_ns <= newest_ns:  # two increasing timestamps in the past are a time jump
                self._handle_time_jump(queue, previous_ns)
            if stamp_ns <= newest_ns or previous_ns > newest_ns:
                queue.out_of_order_image = None
                self._enqueue_image(queue, previous)
        self._drop_out_of_order_image(queue)
        if queue.is_in_sequence(stamp_ns):
            self._enqueue_image(queue, image)
        else:
            queue.out_of_order_image = image
        return self._pop_pairs()

    def flush(self) -> None:
        """Drop the queued images, at the end of the input."""
        for queue in self.queues.values():
            self._drop_out_of_order_image(queue)
            while queue.images:
                self._drop_oldest_image(queue)

    def _enqueue_image(self, queue: ImageQueue, image: Message) -> None:
        stamp_ns = get_stamp_ns(image)
        if queue.newest_stamp_ns is not None:
            queue.intervals_ns.append(stamp_ns - queue.newest_stamp_ns)
        queue.newest_stamp_ns = stamp_ns
        queue.images.append(image)
        queue.recent_stamps_ns.append(stamp_ns)
        max_length = MAX_COMPRESSED_QUEUE_LENGTH if hasattr(image, "format") else MAX_RAW_QUEUE_LENGTH
        if len(queue.images) > max_length:
            self._drop_oldest_image(queue)

    def _handle_time_jump(self, queue: ImageQueue, stamp_ns: int) -> None:
        """Drop the images from before the jump. The other topic may have jumped already."""
        assert queue.newest_stamp_ns is not None
        midpoint_ns = (stamp_ns + queue.newest_stamp_ns) // 2
        queue.newest_stamp_ns = None
        while queue.images:
            self._drop_oldest_image(queue)
        other = self._secondary if queue is self._colour else self._colour
        while other.images and other.get_stamp_ns() > midpoint_ns:
            self._drop_oldest_image(other)

    def _pop_pairs(self) -> list[ImagePair]:
        colour, secondary = self._colour, self._secondary
        pairs = []
        while colour.images and secondary.images:
            skew_ns = abs(colour.get_stamp_ns() - secondary.get_stamp_ns())
            older = min(colour, secondary, key=ImageQueue.get_stamp_ns)
            is_next_closer = (
                len(older.images) > 1 and older.get_stamp_ns(1) - older.get_stamp_ns() < 2 * skew_ns
            )
            if skew_ns <= self.tolerance_ns and not is_next_closer:
                pairs.append((colour.images.popleft(), secondary.images.popleft()))
            elif len(colour.images) > 1 or len(secondary.images) > 1:
                self._drop_oldest_image(older)
            else:
                break  # the next image may show a frame period at which these two are within tolerance
        return pairs

    def _drop_oldest_image(self, queue: ImageQueue) -> None:
        queue.images.popleft()
        if queue is self._colour:  # frames are counted by their colour images
            self._faults.add(CameraFault(self._describe_pairing_failure(), DropReason.UNPAIRED))

    def _drop_out_of_order_image(self, queue: ImageQueue) -> None:
        if queue.out_of_order_image is not None and queue is self._colour:
            step_s = (get_stamp_ns(queue.out_of_order_image) - (queue.newest_stamp_ns or 0)) / NS_PER_SECOND
            problem = f"of one image is {step_s:.1f} s ahead" if step_s > 0 else "does not increase"
            message = f"{queue.topic}: header.stamp {problem}. The driver must timestamp each exposure."
            self._faults.add(CameraFault(message, DropReason.OUT_OF_ORDER))
        queue.out_of_order_image = None

    def _describe_pairing_failure(self) -> str:
        counts = " and ".join(f"{queue.received_count} on {queue.topic}" for queue in self.queues.values())
        for queue in self.queues.values():
            if not queue.received_count:
                return f"{queue.topic} is silent (images: {counts}). Check the topic name and the driver."
        colour_ns, secondary_ns = self._colour.recent_stamps_ns, self._secondary.recent_stamps_ns
        # A colour image that is newer than every secondary image shows latency, not skew.
        comparable_ns = [stamp for stamp in colour_ns if stamp <= secondary_ns[-1]] or list(colour_ns)
        skew_ns = median_high(
            min(abs(stamp - other) for other in secondary_ns) for stamp in comparable_ns[-8:]
        )
        if skew_ns <= self.tolerance_ns:
            return f"The matching image was lost or late (images: {counts}). {IMAGE_LOSS_HINT}"
        return (
            f"Timestamps are {skew_ns / 1e6:.1f} ms apart, and max_skew is {self.tolerance_ns / 1e6:.1f} ms "
            f"(images: {counts}). Synchronize the cameras, or raise max_skew if they do not move."
        )
