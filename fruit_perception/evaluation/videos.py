"""Reads the frames of a video file."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.errors import InputError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mts", ".mpg", ".mpeg", ".wmv")
MIN_DECODED_FRACTION = 0.95
"""Of the declared frame count, which some containers only estimate from the duration."""


class VideoFrame(NamedTuple):
    """A decoded frame."""

    frame_index: int
    time_s: float
    image: np.ndarray
    """(H, W, 3) uint8 BGR, with the container's rotation applied."""


def is_video(path: Path) -> bool:
    """Return whether `path` has the suffix of a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def _open_capture(path: Path) -> cv2.VideoCapture:
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    if not capture.isOpened():
        raise InputError(f"cannot read {path}: the video is corrupt, or OpenCV has no decoder for it")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture


def count_video_frames(path: Path) -> int:
    """Return the frame count that the video at `path` declares, or 0 if it declares none."""
    return max(0, int(_open_capture(path).get(cv2.CAP_PROP_FRAME_COUNT)))


def read_video(path: Path, stride: int = 1) -> Iterator[VideoFrame]:
    """Yield every `stride`-th frame. If the video ends early, raise an `InputError` after its last frame."""
    capture = _open_capture(path)
    declared_count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    for index in count():
        if not capture.grab():
            break
        if index % stride == 0 and (image := capture.retrieve()[1]) is not None:
            yield VideoFrame(index, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, image)
    if index < max(1, MIN_DECODED_FRACTION * declared_count):
        raise InputError(f"{path} is truncated or corrupt: decoded {index} of {declared_count} frames")
