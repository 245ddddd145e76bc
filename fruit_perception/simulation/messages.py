"""Converts frames to the messages that a camera driver and odometry publish."""

from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from fruit_perception.camera.frame import Frame, RightView
from fruit_perception.messages.geometry import MessageFactory, create_header, create_vector

BASE_FRAME, CAMERA_FRAME = "base_link", "camera_optical_frame"

CAMERA_TO_BASE = np.array([[1.0, 0, 0, 0.1], [0, 0, 1, 0], [0, -1, 0, 1.5], [0, 0, 0, 1]])
"""Transform from the optical frame to the base frame. The camera faces the robot's left."""


def create_static_transforms(create_message: MessageFactory, stamp_ns: int) -> Any:
    """Return the /tf_static message, which holds CAMERA_TO_BASE."""
    return _create_tf_message(create_message, stamp_ns, BASE_FRAME, CAMERA_FRAME, CAMERA_TO_BASE)


def create_frame_messages(create_message: MessageFactory, frame: Frame, jpeg: bool = False) -> dict[str, Any]:
    """Return the messages of `frame` by topic, in publication order.

    Topics other than /tf are relative to the camera's namespace. `jpeg` compresses the 8-bit images.
    """
    header = create_header(create_message, frame.stamp_ns, CAMERA_FRAME)
    base_pose = frame.pose @ np.linalg.inv(CAMERA_TO_BASE)
    messages = {
        "/tf": _create_tf_message(create_message, frame.stamp_ns, frame.frame_id, BASE_FRAME, base_pose)
    }

    def add_camera_messages(prefix: str, image: np.ndarray, cx: float, baseline: float = 0.0) -> None:
        messages[f"{prefix}camera_info"] = _create_camera_info(create_message, header, frame, cx, baseline)
        if jpeg and image.dtype == np.uint8:
            data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].ravel()
            fields = {"header": header, "format": "bgr8; jpeg compressed bgr8", "data": data}
            messages[f"{prefix}image/compressed"] = create_message(
                "sensor_msgs/msg/CompressedImage", **fields
            )
        else:
            messages[f"{prefix}image"] = _create_image_message(create_message, header, image)

    add_camera_messages("", frame.image, frame.camera.cx)
    if isinstance(frame.ranging, RightView):
        add_camera_messages("right/", frame.ranging.image, frame.ranging.cx, frame.ranging.baseline)
    else:
        add_camera_messages("depth/", frame.ranging.image, frame.camera.cx)
    return messages


def create_named_camera_messages(create_message: MessageFactory, name: str, frame: Frame) -> dict[str, Any]:
    """As `create_frame_messages`, for the camera `name` of `cameras`, which has its own optical frame."""
    frame_id, messages = f"{name}_optical_frame", create_frame_messages(create_message, frame)
    del messages["/tf"]
    for message in messages.values():
        message.header.frame_id = frame_id
    transform = _create_tf_message(create_message, frame.stamp_ns, frame.frame_id, frame_id, frame.pose)
    return {"/tf": transform} | {f"{name}/{topic}": message for topic, message in messages.items()}


def _create_tf_message(
    create_message: MessageFactory, stamp_ns: int, parent: str, child: str, matrix: np.ndarray
) -> Any:
    x, y, z, w = Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist()
    rotation = create_message("geometry_msgs/msg/Quaternion", x=x, y=y, z=z, w=w)
    transform = create_message(
        "geometry_msgs/msg/Transform",
        translation=create_vector(create_message, *matrix[:3, 3]),
        rotation=rotation,
    )
    fields = {
        "header": create_header(create_message, stamp_ns, parent),
        "child_frame_id": child,
        "transform": transform,
    }
    return create_message(
        "tf2_msgs/msg/TFMessage", transforms=[create_message("geometry_msgs/msg/TransformStamped", **fields)]
    )


def _create_camera_info(
    create_message: MessageFactory, header: Any, frame: Frame, cx: float, baseline: float
) -> Any:
    fx, fy, _, cy = frame.camera
    projection = np.array([[fx, 0, cx, -fx * baseline], [0, fy, cy, 0], [0, 0, 1, 0]])
    return create_message(
        "sensor_msgs/msg/CameraInfo",
        header=header,
        height=frame.image.shape[0],
        width=frame.image.shape[1],
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=projection[:, :3].ravel(),
        r=np.eye(3).ravel(),
        p=projection.ravel(),
        binning_x=0,
        binning_y=0,
        roi=create_message(
            "sensor_msgs/msg/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False
        ),
    )


def _create_image_message(create_message: MessageFactory, header: Any, image: np.ndarray) -> Any:
    encoding = "bgr8" if image.ndim == 3 else {1: "mono8", 2: "16UC1", 4: "32FC1"}[image.itemsize]
    return create_message(
        "sensor_msgs/msg/Image",
        header=header,
        height=image.shape[0],
        width=image.shape[1],
        encoding=encoding,
        is_bigendian=0,
        step=image[0].nbytes,
        data=image.ravel().view(np.uint8),
    )
