"""Reads and decodes a bag's frames on a background thread."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fruit_perception.bags.reader import Bag
from fruit_perception.camera.camera import SynchronizedMessages
from fruit_perception.camera.discovery import find_transform_topics
from fruit_perception.camera.frame import Frame
from fruit_perception.camera.frame_loop import FrameLoop, is_static_topic
from fruit_perception.camera.image_topics import count_common_segments
from fruit_perception.camera.messages import NS_PER_SECOND, CameraTopics, Message
from fruit_perception.errors import InputError
from fruit_perception.replay.settings import ReplaySettings

MODEL_TYPE = "fruit_perception/msg/ElmModel"
READ_MARGIN_NS = 2 * NS_PER_SECOND  # before the start and after the end, for transforms and secondary images
PREFETCH_FRAME_COUNT = 2  # more only costs memory


@dataclass(frozen=True, eq=False)
class BagFrame:
    """A frame and its context in the bag."""

    frame: Frame
    time_ns: int
    """The recording time of the message that completed it."""
    model_message: Message | None
    """The latest online model that was recorded by `time_ns`."""
    camera_name: str = ""


class BagFrameSource:
    """Each colour image between the settings `start` and `end` becomes a frame or is counted in `faults`."""

    def __init__(
        self, bag: Bag, topics: CameraTopics, settings: ReplaySettings, camera_name: str = ""
    ) -> None:
        self._bag, self.topics, self.camera_name = bag, topics, camera_name
        self._loop = FrameLoop(settings.camera, topics, find_transform_topics(topics, bag.topics))
        self._margin_ns = READ_MARGIN_NS + round(settings.camera.transform_wait * NS_PER_SECOND)
        self.frame_synchronizer = self._loop.frame_synchronizer
        self.faults, self.unreadable_counts = self._loop.faults, self._loop.unreadable_counts
        self.image_count = 0
        """The number of colour images read so far."""
        playback, (first_ns, last_ns) = settings.playback, bag.time_range_ns
        self.start_ns = first_ns + round(playback.start * NS_PER_SECOND)
        self.end_ns = min(first_ns + round(playback.end * NS_PER_SECOND or 2**63), last_ns + 1)
        if self.start_ns >= self.end_ns:
            duration_s = (last_ns - first_ns) / NS_PER_SECOND
            raise InputError(
                f"start is {playback.start} s, but {bag.path} is {duration_s:.1f} s long: lower start"
            )
        image_count = next(topic.message_count or 0 for topic in bag.topics if topic.name == topics.image)
        self.estimated_frame_count = round(
            image_count * (self.end_ns - self.start_ns) / (last_ns + 1 - first_ns)
        )
        self._model_message: Message | None = None
        self._model_topic = ""
        if playback.recorded_models:
            model_topics = [
                topic.name for topic in bag.topics if topic.type == MODEL_TYPE and topic.message_count
            ]
            if not model_topics:
                raise InputError(f"{bag.path} has no elm_model topic: remove --recorded-models")
            self._model_topic = max(model_topics, key=lambda name: count_common_segments(name, topics.image))

    def read_frames(self, *other_sources: "BagFrameSource") -> Generator[BagFrame, None, None]:
        """Yield the frames in recording order. Close the generator before the bag.

        `other_sources` are further cameras in the same time range of the bag, which is read only once.
        """
        frames = self._generate_frames([self, *other_sources])
        executor = ThreadPoolExecutor(1, "reader")
        try:
            futures = deque(executor.submit(next, frames, None) for _ in range(PREFETCH_FRAME_COUNT))
            while bag_frame := futures.popleft().result():
                futures.append(executor.submit(next, frames, None))
                yield bag_frame
        finally:
            executor.shutdown(cancel_futures=True)

    def _generate_frames(self, sources: Sequence["BagFrameSource"]) -> Iterator[BagFrame]:
        margin_ns = max(source._margin_ns for source in sources)
        sources_by_topic: dict[str, list[BagFrameSource]] = {}
        for source in sources:
            source._restore_state(self.start_ns - margin_ns)
            for topic in {*source._loop.input_topics, source._model_topic}:
                sources_by_topic.setdefault(topic, []).append(source)
        time_ns = self.start_ns
        for topic, time_ns, message in self._bag.read_messages(
            set(sources_by_topic), self.start_ns - margin_ns, self.end_ns + margin_ns
        ):
            for source in sources_by_topic[topic]:
                if topic == source.topics.image:
                    if not self.start_ns <= time_ns < self.end_ns:
                        continue
                    source.image_count += 1
                yield from source._decode_frames(source._add_message(topic, message), time_ns)
        for source in sources:
            yield from source._decode_frames(source._loop.flush(), time_ns)

    def _restore_state(self, read_start_ns: int) -> None:
        """Add the calibration, the model and the static transforms from before `read_start_ns`."""
        static_topics = list(filter(is_static_topic, self._loop.transform_topics))
        for topic in (
            self.topics.camera_info,
            self.topics.secondary_camera_info,
            self._model_topic,
            *static_topics,
        ):
            self._restore_latched_message(topic, read_start_ns)
        for topic, _, message in self._bag.read_messages(static_topics, end_ns=read_start_ns):
            self._add_message(topic, message)

    def _restore_latched_message(self, topic: str, time_ns: int) -> None:
        """Add the last message before `time_ns`, or else the first: `topic` may be published only once."""
        recent_ns = time_ns - self._margin_ns
        if next(self._bag.read_messages([topic], recent_ns, time_ns), None):
            earlier = self._bag.read_messages(
                [topic], recent_ns, time_ns
            )  # avoids reading from the bag's start
        else:
            earlier = self._bag.read_messages([topic], end_ns=time_ns)
        latest = deque((message for _, _, message in earlier if message), maxlen=1)
        for message in latest or self._bag.read_first_messages(topic, 1):
            self._add_message(topic, message)

    def _add_message(self, topic: str, message: Message | None) -> list[SynchronizedMessages]:
        if topic == self._model_topic and message is not None:
            self._model_message = message
        return self._loop.add_message(topic, message)

    def _decode_frames(self, frames: list[SynchronizedMessages], time_ns: int) -> Iterator[BagFrame]:
        for messages in frames:
            if frame := self._loop.decode_frame(messages):
                yield BagFrame(frame, time_ns, self._model_message, self.camera_name)
