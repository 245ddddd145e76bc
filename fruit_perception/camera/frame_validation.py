"""Validates a `Frame`, since the compiled kernels check no array bounds. It reads no pixels."""

from math import inf, isfinite

import numpy as np

from fruit_perception.camera.frame import DepthView, Frame, Pinhole, RightView
from fruit_perception.errors import InputError


def validate_frame(frame: Frame) -> None:
    """Raise an `InputError` that names the first invalid field of `frame`."""
    if not isinstance(frame, Frame):
        raise _create_error("frame", frame, "a Frame")
    image, camera, pose = frame.image, frame.camera, frame.pose
    if not (_is_uint8_array(image) and image.shape[2:] == (3,) and image.size):
        raise _create_error("frame.image", image, "an (H, W, 3) uint8 BGR array")
    if not (isinstance(camera, Pinhole) and all(map(isfinite, camera)) and min(camera.fx, camera.fy) > 0):
        raise _create_error("frame.camera", camera, "a Pinhole with finite values and positive focal lengths")
    if not (isinstance(pose, np.ndarray) and pose.shape == (4, 4) and np.isfinite(pose).all()):
        raise _create_error("frame.pose", pose, "a (4, 4) array without NaN or infinity")
    _validate_ranging(frame.ranging, image.shape[:2])


def _validate_ranging(ranging: RightView | DepthView, shape: tuple[int, ...]) -> None:
    if isinstance(ranging, RightView):
        if not (_is_uint8_array(ranging.image) and ranging.image.shape in (shape, (*shape, 3))):
            expected = f"a uint8 BGR or grey right image with the colour image's height and width {shape}"
            raise _create_error("frame.ranging.image", ranging.image, expected)
        if not 0 < ranging.baseline < inf:
            raise _create_error("frame.ranging.baseline", ranging.baseline, "a positive length in metres")
        if not isfinite(ranging.cx):
            raise _create_error("frame.ranging.cx", ranging.cx, "a finite coordinate in pixels")
    elif isinstance(ranging, DepthView):
        depth = ranging.image
        if not (isinstance(depth, np.ndarray) and depth.shape == shape and depth.itemsize > 1):
            expected = f"uint16 or float32 depth that is registered to the colour image, with shape {shape}"
            raise _create_error("frame.ranging.image", depth, expected)
        if not 0 < ranging.metres_per_unit < inf:
            raise _create_error("frame.ranging.metres_per_unit", ranging.metres_per_unit, "a positive number")
    else:
        raise _create_error("frame.ranging", ranging, "a RightView or a DepthView")


def _is_uint8_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8


def _create_error(name: str, value: object, expected: str) -> InputError:
    if isinstance(value, np.ndarray):
        text = str(value.tolist()) if value.size <= 16 else f"a {value.dtype} array with shape {value.shape}"
    else:
        text = f"{value!r:.100}"
    return InputError(f"{name} is {text}; expected {expected}")
