"""Converts `next_fruit` requests to target_frame, and errors to the codes of ErrorCode."""

from contextlib import suppress

import numpy as np
from scipy.spatial.transform import Rotation

from fruit_perception.camera.faults import CameraFault
from fruit_perception.camera.messages import NS_PER_SECOND, Message, get_frame_id, get_stamp_ns
from fruit_perception.camera.transforms import TransformBuffer
from fruit_perception.errors import InputError
from fruit_perception.harvest.approach import Box
from fruit_perception.harvest.map_file import MapFileError
from fruit_perception.harvest.picking import Request, UnknownFruitError
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.messages.geometry import read_quaternion, read_vector
from fruit_perception.msg import ErrorCode
from fruit_perception.srv import NextFruit

# A request is often newer than the newest joint state, so a lookup falls back to these earlier times.
TRANSFORM_DELAYS_NS = tuple(delay_ms * NS_PER_SECOND // 1000 for delay_ms in (0, 10, 20, 50, 100, 250))


class NotReadyError(InputError):
    """The detector's state or settings do not allow the request."""


_ERROR_CODES = {
    NotReadyError: ErrorCode.NOT_READY,
    CameraFault: ErrorCode.NO_TRANSFORM,
    MapFileError: ErrorCode.FILE_ERROR,
    UnknownFruitError: ErrorCode.UNKNOWN_ID,
}


def get_error_code(error: InputError) -> int:
    """Return the constant of ErrorCode for `error`."""
    return _ERROR_CODES.get(type(error), ErrorCode.INVALID_REQUEST)


def convert_request(message: NextFruit.Request, tracker: Tracker, transforms: TransformBuffer) -> Request:
    """Validate `message` and transform it to target_frame."""
    point, origin = read_vector(message.origin.point), None
    if not np.isfinite(point).all():
        raise InputError(f"origin.point is {point}; expected finite coordinates")
    if get_frame_id(message.origin):
        origin = (_lookup_target_transform(message.origin, tracker, transforms) @ np.append(point, 1))[:3]
    elif point.any():
        raise InputError(f"origin.point is {point} but has no frame_id: set origin.header.frame_id")
    boxes = []
    for index, box in enumerate(message.keep_out):
        quaternion, pose = read_quaternion(box.centre.pose.orientation), np.eye(4)
        pose[:3, 3] = read_vector(box.centre.pose.position)
        if not (np.isfinite(pose).all() and abs(np.linalg.norm(quaternion) - 1) < 0.05):
            raise InputError(
                f"keep_out[{index}].centre has position {pose[:3, 3]} and orientation {quaternion}; "
                "expected finite coordinates and a unit quaternion"
            )
        pose[:3, :3] = Rotation.from_quat(quaternion).as_matrix()
        boxes.append(
            Box(_lookup_target_transform(box.centre, tracker, transforms) @ pose, read_vector(box.size))
        )
    return Request(message.arm, origin, message.reach, boxes)


def _lookup_target_transform(stamped: Message, tracker: Tracker, transforms: TransformBuffer) -> np.ndarray:
    """Return the (4, 4) transform from the frame of `stamped` to target_frame.

    It is looked up at the stamp of `stamped`, or at the newest image's if that is zero.
    """
    target = tracker.frame_id
    source, stamp_ns = get_frame_id(stamped) or target, get_stamp_ns(stamped) or tracker.stamp_ns or 0
    for delay_ns in TRANSFORM_DELAYS_NS[:-1]:
        with suppress(CameraFault):
            return transforms.lookup_transform(target, source, stamp_ns - delay_ns)
    return transforms.lookup_transform(target, source, stamp_ns - TRANSFORM_DELAYS_NS[-1])
