"""Finds a camera's topics and its depth source among the topics of a bag or a robot."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from shlex import quote
from typing import Protocol

from fruit_perception.camera.image_topics import (
    CAMERA_INFO_TYPE,
    SAMPLE_COUNT,
    TRANSFORM_TYPE,
    ImageKind,
    ImageTopic,
    classify_image_topics,
    count_common_segments,
    get_namespace,
    list_camera_topics,
    remove_transport_suffix,
)
from fruit_perception.camera.messages import CameraTopics, Message, Stream, Topic
from fruit_perception.camera.settings import SECONDARY_STREAMS, DepthSource, DiscoverySettings
from fruit_perception.errors import InputError
from fruit_perception.util.records import describe_unknown_name

MAX_LISTED_TOPICS = 40

_SENSOR_SUFFIX = re.compile(r"/(left|rgb|colou?r)(_(raw|rect|color))*(/.*)?$")


class RecordedBag(Protocol):
    """The part of `bags.reader.Bag` that discovery reads."""

    path: Path
    topics: list[Topic]

    @property
    def warnings(self) -> list[str]: ...

    def read_first_messages(self, name: str, count: int, /) -> Iterable[Message]: ...


@dataclass(frozen=True)
class _CameraCandidate:
    """A colour topic and a right or depth topic that could form a camera."""

    colour: ImageTopic
    secondary: ImageTopic

    @property
    def is_stereo(self) -> bool:
        return self.secondary.kind is not ImageKind.DEPTH

    @property
    def depth_source(self) -> DepthSource:
        return "stereo" if self.is_stereo else "depth"

    @property
    def is_calibrated(self) -> bool:
        return self.colour.has_camera_info and (self.secondary.has_camera_info or not self.is_stereo)

    @property
    def device_id(self) -> tuple[str, str]:
        """Equal for all candidates from one physical camera."""
        return _SENSOR_SUFFIX.sub("", get_namespace(self.colour.name)), self.colour.frame_id

    @property
    def priority(self) -> tuple[bool, ...]:
        """The sort key within one device: calibrated, stereo, registered, rectified, then uncompressed."""
        return (
            self.is_calibrated,
            self.is_stereo,
            self.secondary.frame_id == self.colour.frame_id,
            "rect" in self.colour.name.replace("unrect", ""),
            "compressed" not in self.colour.name,
        )

    def format_option(self) -> str:
        """Return the command-line option that selects this candidate."""
        prefix = get_namespace(self.colour.name) or self.colour.name
        return f"--camera {quote(prefix)}  ({self.colour.name} with {self.secondary.name})"


def find_bag_camera(bag: RecordedBag, settings: DiscoverySettings) -> tuple[CameraTopics, DepthSource]:
    """Run `find_camera` on the first messages of `bag`. An `InputError` names the bag."""
    try:
        if not any(topic.message_count for topic in bag.topics):
            raise InputError(f"the bag has no messages. {_format_topics(bag.topics)}")
        samples = {
            name: bag.read_first_messages(name, SAMPLE_COUNT) for name in list_camera_topics(bag.topics)
        }
        return find_camera(bag.topics, samples, settings)
    except InputError as error:
        raise InputError("\n".join([f"{bag.path}: {error}", *bag.warnings])) from None


def find_camera(
    topics: Sequence[Topic], samples: Mapping[str, Iterable[Message]], settings: DiscoverySettings
) -> tuple[CameraTopics, DepthSource]:
    """Return the topics and the depth source of the one camera that matches `settings`.

    `samples` holds a few messages for each name in `list_camera_topics(topics)`. If no camera or several
    match, the `InputError` lists the alternatives.
    """
    image_topics = classify_image_topics(topics, samples)
    info_topics = [topic.name for topic in topics if topic.type == CAMERA_INFO_TYPE]
    depth_source = settings.depth_source if "depth_source" in settings.model_fields_set else None
    configured_images, configured_infos = {}, {}
    for stream in settings.streams if depth_source else Stream:
        alternatives = settings.get_stream_settings(stream).list_alternatives()
        image_name, info_name = next(
            (names for names in alternatives if _find_topic(names[0], image_topics, settings.camera)),
            alternatives[0],
        )
        if image_name:
            configured_images[stream] = image_topics[
                _resolve_topic(image_name, image_topics, settings.camera)
            ]
        if info_name:
            configured_infos[stream] = _resolve_topic(info_name, info_topics, settings.camera)
    if not image_topics:
        raise InputError(f"there are no camera images. {_format_topics(topics)}")
    candidates = _list_candidates(list(image_topics.values()), configured_images)
    candidates = [candidate for candidate in candidates if depth_source in (None, candidate.depth_source)]
    if not candidates:
        raise InputError(_describe_missing_camera(image_topics.values(), configured_images, depth_source))
    camera = _select_candidate(candidates, settings.camera)
    camera_topics = CameraTopics(
        camera.colour.name,
        configured_infos.get(Stream.COLOUR, camera.colour.camera_info_topic),
        camera.secondary.name,
        configured_infos.get(SECONDARY_STREAMS[camera.depth_source], camera.secondary.camera_info_topic),
    )
    return camera_topics, camera.depth_source


def find_transform_topics(camera_topics: CameraTopics, topics: Sequence[Topic]) -> list[str]:
    """Return the tf and tf_static topics above the camera's namespace, or else all of them."""
    names = [
        topic.name
        for topic in topics
        if topic.type == TRANSFORM_TYPE and topic.name.split("/")[-1] in ("tf", "tf_static")
    ]
    return [name for name in names if camera_topics.image.startswith(name.rpartition("/")[0] + "/")] or names


def _find_topic(name: str, available: Collection[str], namespace: str) -> str:
    """Return the available topic that a setting names, or a compressed transport of it, or else ""."""
    full_names = [name] if name.startswith("/") else [f"/{namespace.strip('/')}/{name}", name, f"/{name}"]
    for full_name in full_names:
        if matches := [topic for topic in available if full_name in (topic, remove_transport_suffix(topic))]:
            return min(matches, key=len)
    return ""


def _resolve_topic(name: str, available: Collection[str], namespace: str) -> str:
    if topic := _find_topic(name, available, namespace):
        return topic
    raise InputError(
        describe_unknown_name("topic", name, available) if available else f"no messages on {name}"
    )


def _list_candidates(
    topics: list[ImageTopic], configured: Mapping[Stream, ImageTopic]
) -> list[_CameraCandidate]:
    colour_topics = [topic for topic in topics if topic.kind is ImageKind.COLOUR]
    if Stream.COLOUR in configured:
        colour_topics = [configured[Stream.COLOUR]]
    if secondary_topics := [topic for stream, topic in configured.items() if stream is not Stream.COLOUR]:
        return [
            _CameraCandidate(colour, secondary)
            for colour in colour_topics
            for secondary in secondary_topics
            if colour is not secondary
        ]
    depth_cameras = _list_depth_cameras(colour_topics, topics)
    stereo_cameras = [
        camera
        for camera in _list_stereo_cameras(colour_topics, topics)
        # The depth cameras of a left and a right arm are not a stereo pair.
        if camera.colour.has_stereo_offset
        or camera.secondary.has_stereo_offset
        or not any(other.colour is camera.colour for other in depth_cameras)
    ]
    right_namespaces = {get_namespace(camera.secondary.name) for camera in stereo_cameras}
    right_namespaces -= {get_namespace(camera.colour.name) for camera in stereo_cameras}
    return stereo_cameras + [
        camera for camera in depth_cameras if get_namespace(camera.colour.name) not in right_namespaces
    ]


def _list_depth_cameras(colour_topics: list[ImageTopic], topics: list[ImageTopic]) -> list[_CameraCandidate]:
    cameras = []
    for depth in (topic for topic in topics if topic.kind is ImageKind.DEPTH):
        scores = {colour: _score_topic_pair(colour, depth) for colour in colour_topics}
        cameras += [
            _CameraCandidate(colour, depth) for colour in scores if scores[colour] == max(scores.values())
        ]
    return cameras


def _score_topic_pair(colour: ImageTopic, depth: ImageTopic) -> tuple[int, bool, bool]:
    """Rank colour topics for a depth topic. The last term demotes a ZED's side-by-side image."""
    return (
        count_common_segments(colour.name, depth.name),
        colour.frame_id == depth.frame_id,
        colour.has_camera_info,
    )


def _list_stereo_cameras(colour_topics: list[ImageTopic], topics: list[ImageTopic]) -> list[_CameraCandidate]:
    cameras = []
    for left in colour_topics:
        if right_topics := [topic for topic in topics if _is_stereo_pair(left, topic)]:
            right = max(right_topics, key=lambda topic: SequenceMatcher(None, left.name, topic.name).ratio())
            cameras.append(_CameraCandidate(left, right))
    return cameras


def _is_stereo_pair(left: ImageTopic, right: ImageTopic) -> bool:
    """Return whether the names form a pair: left and right, cam0 and cam1, or x and x/right."""
    if right is left or right.kind is ImageKind.DEPTH:
        return False
    namespace, right_namespace = get_namespace(left.name), get_namespace(right.name)
    if namespace == right_namespace:
        return right.name == "right".join(left.name.rsplit("left", 1))
    return right_namespace in (
        re.sub(r"(cam(era)?_?)0", r"\g<1>1", namespace).replace("left", "right").replace("Left", "Right"),
        "right".join(namespace.rsplit("left", 1)),
        f"{namespace}/right",
    )


def _select_candidate(candidates: list[_CameraCandidate], prefix: str) -> _CameraCandidate:
    """Return the best candidate of the one device whose colour topic starts with `prefix`."""
    relative_prefix = prefix.strip("/")
    matches = [
        each for each in candidates if f"{each.colour.name.strip('/')}/".startswith(f"{relative_prefix}/")
    ]
    matches = matches or [
        each for each in candidates if each.colour.name.lstrip("/").startswith(relative_prefix)
    ]
    if len({match.device_id for match in matches}) != 1:
        best_by_device = {each.device_id: each for each in sorted(candidates, key=lambda each: each.priority)}
        options = "".join(f"\n  {candidate.format_option()}" for candidate in best_by_device.values())
        problem = "there are several cameras" if matches else f"no camera topic starts with '{prefix}'"
        raise InputError(f"{problem}. Select one:{options}")
    min_count = max(match.colour.message_count for match in matches) / 2  # demotes throttled topics
    return max(
        matches, key=lambda each: (each.is_calibrated, each.colour.message_count >= min_count, each.priority)
    )


def _format_topics(topics: Sequence[Topic]) -> str:
    lines = [
        f"  {topic.name}  {topic.type}"
        + ("" if topic.message_count is None else f"  {topic.message_count} messages")
        for topic in topics[:MAX_LISTED_TOPICS]
    ]
    if len(topics) > MAX_LISTED_TOPICS:
        lines.append(f"  and {len(topics) - MAX_LISTED_TOPICS} more")
    return "\n".join(["The topics are:", *lines]) if lines else "There are no topics."


def _describe_missing_camera(
    topics: Collection[ImageTopic], configured: Collection[Stream], depth_source: DepthSource | None
) -> str:
    listing = "".join(
        f"\n  {topic.name}  {topic.kind.value}  {topic.description}".rstrip() for topic in topics
    )
    if Stream.COLOUR not in configured and not any(topic.kind is ImageKind.COLOUR for topic in topics):
        return f"there is no colour image, but detection needs colour. Record it.{listing}"
    required = {"stereo": "a right image", "depth": "a depth image", None: "a right image or a depth image"}
    return (
        f"no colour image topic has {required[depth_source]}, which a pose requires. Record it, "
        f"{'change --depth-source, ' if depth_source else ''}or set --image-topic with --right-image-topic "
        f"or --depth-image-topic. The image topics are:{listing}"
    )
