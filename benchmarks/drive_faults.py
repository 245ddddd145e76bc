"""Camera and odometry faults for the soak test. Each edits the messages of a driving robot's frames."""

from collections.abc import Callable
from copy import copy, deepcopy

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.streaming import Messages
from fruit_perception.nodes.publishers import create_image_message
from fruit_perception.simulation.rig import VGA

MessageEdit = Callable[[Messages], Messages]
IMAGE_TOPICS = "image", "right/image"
YAW_DEGREES = 0.3


def _replace_header(message: object, header: object) -> object:
    message = copy(message)
    message.header = header  # type: ignore[attr-defined]
    return message


def create_frozen_camera() -> MessageEdit:
    """Repeat the first images with new stamps."""
    first: Messages = {}

    def edit(messages: Messages) -> Messages:
        header = messages["image"].header
        return messages | {
            topic: _replace_header(first.setdefault(topic, messages[topic]), header) for topic in IMAGE_TOPICS
        }

    return edit


def create_frozen_odometry() -> MessageEdit:
    """Repeat the first pose with new stamps."""
    first: Messages = {}

    def edit(messages: Messages) -> Messages:
        odometry = deepcopy(messages["/tf"])
        odometry.transforms[0].transform = first.setdefault("pose", odometry.transforms[0].transform)
        return messages | {"/tf": odometry}

    return edit


def create_yawed_camera() -> MessageEdit:
    """Rotate the right camera by YAW_DEGREES about its y axis."""
    intrinsics = VGA.camera.matrix
    rotation = Rotation.from_euler("y", YAW_DEGREES, degrees=True).as_matrix()
    homography = intrinsics @ rotation @ np.linalg.inv(intrinsics)

    def edit(messages: Messages) -> Messages:
        right = messages["right/image"]
        pixels = np.frombuffer(right.data, np.uint8).reshape(right.height, right.width, 3)
        warped = cv2.warpPerspective(pixels, homography, pixels.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
        return messages | {"right/image": _replace_header(create_image_message(0, "", warped), right.header)}

    return edit


def create_future_frame() -> MessageEdit:
    """Stamp the first frame an hour ahead, with its transform."""
    offsets_s = iter([3600])

    def edit(messages: Messages) -> Messages:
        if offset_s := next(offsets_s, 0):
            messages = deepcopy(messages)
            for message in (messages["camera_info"], *messages["/tf"].transforms):  # as in `CameraStream`
                message.header.stamp.sec += offset_s
        return messages

    return edit


DRIVE_FAULTS = {
    "the camera freezes": create_frozen_camera,
    "odometry freezes": create_frozen_odometry,
    "the right camera is yawed": create_yawed_camera,
    "a frame is an hour ahead": create_future_frame,
}
