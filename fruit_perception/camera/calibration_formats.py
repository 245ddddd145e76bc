"""Converts Kalibr camera chains and Videre INI files to the keys of camera_calibration's YAML."""

import re
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import ConfigDict, Field

from fruit_perception.camera.frame import Pinhole
from fruit_perception.errors import InputError
from fruit_perception.util.records import Record

_INI_ENTRY = re.compile(r"^[ \t]*([a-z][a-z ]*?)\s*\n([-+.,\deE\s]+)$", re.MULTILINE)
_Row = tuple[float, float, float, float]


class _KalibrCamera(Record):
    model_config = ConfigDict(extra="ignore")

    camera_model: Literal["pinhole"]
    intrinsics: _Row
    distortion_model: Literal["radtan", "equidistant", "none"]
    distortion_coeffs: tuple[float, ...] = Field((), max_length=4)
    resolution: tuple[int, int]
    T_cn_cnm1: tuple[_Row, _Row, _Row, _Row] | None = None
    """Maps points from the previous camera's frame to this one's."""

    @property
    def matrix(self) -> np.ndarray:
        return Pinhole(*self.intrinsics).matrix


def parse_ini(text: str, is_right: bool) -> dict[str, Any]:
    """Return the entries of one camera. The ost.txt of a stereo calibration has the left, then the right."""
    cameras = re.sub("#.*", "", "\n".join(text.splitlines())).split("[image]")[1:] or [""]
    values: dict[str, Any] = {}
    for name, numbers in _INI_ENTRY.findall(cameras[-1 if is_right else 0]):
        values[name.replace(" ", "_")] = numbers.strip() if name in ("width", "height") else numbers.split()
    return values


def convert_kalibr_chain(chain: dict[str, Any], is_right: bool, source: str) -> dict[str, Any]:
    """Return the calibration of cam0, or of cam1 if `is_right`. R and P rectify the two as a pair."""
    if "cam2" in chain or not all(isinstance(chain.get(name, {}), dict) for name in ("cam0", "cam1")):
        raise InputError(
            f"{source}: a Kalibr chain should have the camera cam0, or cam0 (left) and cam1 (right)"
        )
    cameras = [
        _KalibrCamera.checked(chain[name], f"{source}: {name}") for name in ("cam0", "cam1") if name in chain
    ]
    index = min(is_right, len(cameras) - 1)
    camera = cameras[index]
    values = {
        "image_width": camera.resolution[0],
        "image_height": camera.resolution[1],
        "camera_matrix": camera.matrix.tolist(),
        "distortion_model": camera.distortion_model,
        "distortion_coefficients": camera.distortion_coeffs,
    }
    if len(cameras) == 1:
        return values
    left, right = cameras
    transform = np.array(right.T_cn_cnm1 or np.eye(4))
    rotation, translation = transform[:3, :3].copy(), transform[:3, 3:].copy()
    if not translation.any():
        raise InputError(f"{source}: cam1 has no translation in T_cn_cnm1: calibrate the cameras as a pair")
    # Only the rotations are used: they do not depend on the distortion model, and P can keep the left K.
    rotations = cv2.stereoRectify(
        left.matrix, np.zeros(4), right.matrix, np.zeros(4), (2, 2), rotation, translation
    )[:2]
    offset = left.matrix @ rotations[1] @ translation * index
    projection = np.hstack([left.matrix, offset * [[1], [1], [0]]])
    return values | {
        "rectification_matrix": rotations[index].tolist(),
        "projection_matrix": projection.tolist(),
    }
