"""Classifies image topics from sample messages, and finds the CameraInfo topic of each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import Enum
from itertools import chain, takewhile
from operator import eq

from fruit_perception.camera.calibration import parse_camera_info
from fruit_perception.camera.decoding import decode_colour, decode_depth, decode_grey, get_encoding
from fruit_perception.camera.faults import CameraFault, DropReason
from fruit_perception.camera.messages import Message, Topic, get_frame_id
from fruit_perception.errors import InputError

IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
TRANSFORM_TYPE = "tf2_msgs/msg/TFMessage"
SAMPLE_COUNT = 8  # messages of each topic, since the first ones may be corrupt

_TRANSPORT_SUFFIX = re.compile(r"/(compressed|compressedDepth|zstd|data)$")
_VISUALIZATION_NAME = re.compile(r"overlay|debug|annotated|sample|colorized")
_NON_DEPTH_NAME = re.compile(
    r"(\b|_)(ir|infra\w*|confidence|disparity|amplitude|intensity|thermal|mono)(\b|_)", re.I
)


class ImageKind(Enum):
    """The content of an image topic."""

    COLOUR = "colour"
    GREY = "grey"
    DEPTH = "depth"
    UNUSABLE = "unusable"


@dataclass(frozen=True)
class ImageTopic:
    """A classified image topic."""

    name: str
    message_count: int
    kind: ImageKind
    description: str
    """The encoding, or why the topic is unusable."""
    frame_id: str
    camera_info_topic: str
    """The conventional name, if no such topic was found."""
    has_camera_info: bool
    has_stereo_offset: bool
    """Whether the projection matrix of its calibration has a translation."""


def list_camera_topics(topics: Sequence[Topic]) -> list[str]:
    """Return the names of the image and CameraInfo topics, of which `classify_image_topics` needs samples."""
    camera_types = IMAGE_TYPE, COMPRESSED_IMAGE_TYPE, CAMERA_INFO_TYPE
    return [topic.name for topic in topics if topic.type in camera_types and topic.message_count != 0]


def remove_transport_suffix(topic: str) -> str:
    """Return the base topic of an image_transport topic such as /image/compressed."""
    return _TRANSPORT_SUFFIX.sub("", topic)


def get_namespace(topic: str) -> str:
    """Return the namespace that an image topic shares with its CameraInfo topic."""
    return remove_transport_suffix(topic).rpartition("/")[0].removesuffix("/info")


def count_common_segments(first_topic: str, second_topic: str) -> int:
    """Return the number of leading path segments that two topic names share."""
    return sum(takewhile(bool, map(eq, first_topic.split("/"), second_topic.split("/"))))


def classify_image_topics(
    topics: Sequence[Topic], samples: Mapping[str, Iterable[Message]]
) -> dict[str, ImageTopic]:
    """Classify each image topic that has a message in `samples`. Both mappings are keyed by topic name."""
    iterators = {name: iter(messages) for name, messages in samples.items()}
    first_messages = {name: next(iterator, None) for name, iterator in iterators.items()}
    sampled_topics = [topic for topic in topics if first_messages.get(topic.name) is not None]
    info_topics = [topic.name for topic in sampled_topics if topic.type == CAMERA_INFO_TYPE]
    image_topics = {}
    for topic in sampled_topics:
        if topic.type not in (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE):
            continue
        name = topic.name
        kind, description = _classify_images(name, chain([first_messages[name]], iterators[name]))
        info_topic = _find_camera_info_topic(name, kind, info_topics)
        image_topics[name] = ImageTopic(
            name=name,
            message_count=topic.message_count or 0,
            kind=kind,
            description=description,
            frame_id=get_frame_id(first_messages[name]),
            camera_info_topic=info_topic or f"{get_namespace(name)}/camera_info",
            has_camera_info=info_topic is not None,
            has_stereo_offset=info_topic is not None and _has_stereo_offset(first_messages[info_topic]),
        )
    return image_topics


def _get_base_name(topic: str) -> str:
    return remove_transport_suffix(topic).rpartition("/")[2]


def _has_stereo_offset(camera_info: Message) -> bool:
    try:
        return any(parse_camera_info(camera_info).rig_offset_m)
    except InputError:
        return False


def _find_camera_info_topic(image_topic: str, kind: ImageKind, info_topics: list[str]) -> str | None:
    candidates = [name for name in info_topics if get_namespace(name) == get_namespace(image_topic)]
    if not candidates and kind is ImageKind.COLOUR and len(info_topics) == 1 and "right" not in image_topic:
        candidates = [name for name in info_topics if image_topic.startswith(get_namespace(name))]
    return max(candidates, key=lambda name: _score_name_similarity(image_topic, name), default=None)


def _score_name_similarity(image_topic: str, info_topic: str) -> tuple[int, float]:
    """Rank the CameraInfo topics of one namespace, such as left_camera_info and right_camera_info."""
    image_name, info_name = _get_base_name(image_topic), _get_base_name(info_topic)
    image_words, info_words = set(image_name.split("_")), set(info_name.split("_")) - {"camera", "info"}
    word_score = len(image_words & info_words) - len(info_words - image_words)
    return word_score, SequenceMatcher(None, image_name, info_name).ratio()


def _classify_images(topic: str, messages: Iterable[Message]) -> tuple[ImageKind, str]:
    """Return the kind and the encoding of the first message that decodes, or else the last error."""
    if _VISUALIZATION_NAME.search(_get_base_name(topic)):
        return ImageKind.UNUSABLE, "a visualization"
    # 16 bits are intensity if the sensor is named left or right. A device may have such a name too.
    sensor_name = "/".join(remove_transport_suffix(topic).split("/")[-2:])
    is_stereo_name = "depth" not in topic.lower() and re.search("left|right", sensor_name)
    error_message = ""
    for message in messages:
        try:
            decode_colour(message)
            return ImageKind.COLOUR, get_encoding(message)
        except InputError as error:
            error_message = str(error)
            if not (isinstance(error, CameraFault) and error.reason is DropReason.ENCODING):
                continue
        is_depth_encoding = re.search("32FC1|compressedDepth", get_encoding(message))
        if (is_depth_encoding or not is_stereo_name) and not _NON_DEPTH_NAME.search(topic):
            with suppress(InputError):
                decode_depth(message)
                return ImageKind.DEPTH, get_encoding(message)
        with suppress(InputError):
            decode_grey(message)
            return ImageKind.GREY, get_encoding(message)
    return ImageKind.UNUSABLE, error_message
