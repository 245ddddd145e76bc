"""Reads colour images from bags and videos. Unlike a replay, it needs no depth, calibration or transforms."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fruit_perception.bags.paths import find_bags, get_bag_name
from fruit_perception.bags.reader import Bag
from fruit_perception.camera.decoding import decode_colour
from fruit_perception.camera.image_topics import (
    SAMPLE_COUNT,
    ImageKind,
    classify_image_topics,
    list_camera_topics,
)
from fruit_perception.errors import InputError
from fruit_perception.evaluation.videos import count_video_frames, is_video, read_video
from fruit_perception.util.records import describe_unknown_name

_logger = logging.getLogger(__name__)


class Recording(NamedTuple):
    """A video, or one image topic of a bag."""

    name: str
    frame_count: int
    """0 if unknown."""
    read_images: Callable[[int], Iterator[tuple[int, np.ndarray]]]
    """Given a stride, yields frame indices and (H, W, 3) uint8 BGR images. Logs the frames that it loses."""


def list_recordings(inputs: Sequence[Path], image_topics: Sequence[str] = ()) -> list[Recording]:
    """Return the recordings in the videos, bags and directories `inputs`.

    Without `image_topics`, a bag gives every colour topic except the right camera of a stereo pair.
    """
    videos, bags = [], []
    for path in inputs:
        videos += (found := sorted(filter(is_video, path.rglob("[!.]*") if path.is_dir() else [path])))
        bags += [bag for bag in find_bags([path]) if not found or bag != path or _is_bag(path)]
    recordings = [
        Recording(path.stem, count_video_frames(path), partial(_read_video_images, path))
        for path in dict.fromkeys(videos)
    ]
    return recordings + [item for path in dict.fromkeys(bags) for item in _list_topics(path, image_topics)]


def _is_bag(path: Path) -> bool:
    try:
        Bag(path).close()
    except InputError:
        return False
    return True


def _list_topics(path: Path, requested_names: Sequence[str]) -> list[Recording]:
    with Bag(path) as bag:
        names = list_camera_topics(bag.topics)
        samples = {name: bag.read_first_messages(name, SAMPLE_COUNT) for name in names}
        topics = classify_image_topics(bag.topics, samples)
    colour_topics = {name: topic for name, topic in topics.items() if topic.kind is ImageKind.COLOUR}
    if not colour_topics:
        listing = "".join(f"\n  {name}  {topic.description}" for name, topic in topics.items())
        raise InputError(f"{path} has no colour image topic: record one{listing}")
    for name in requested_names:
        if name not in colour_topics:
            raise InputError(f"{path}: {describe_unknown_name('--image-topic', name, colour_topics)}")
    left_names = [name for name, topic in colour_topics.items() if not topic.has_stereo_offset]
    return [
        Recording(get_bag_name(path) + name, topics[name].message_count, partial(_read_topic, path, name))
        for name in requested_names or left_names or colour_topics
    ]


def _read_video_images(path: Path, stride: int) -> Iterator[tuple[int, np.ndarray]]:
    try:
        for frame in read_video(path, stride):
            yield frame.frame_index, frame.image
    except InputError as error:
        _logger.warning(error)


def _read_topic(path: Path, topic: str, stride: int) -> Iterator[tuple[int, np.ndarray]]:
    with Bag(path) as bag:
        errors = []
        for index, (_, _, message) in enumerate(bag.read_messages([topic])):
            if index % stride:
                continue
            try:
                if message is None:
                    raise InputError("the message cannot be deserialized")
                yield index, decode_colour(message)
            except InputError as error:
                errors.append(error)
        if errors:
            _logger.warning("%s: skipped %d images of %s: %s", path, len(errors), topic, errors[0])
        for warning in bag.warnings:
            _logger.warning("%s: %s", path, warning)
