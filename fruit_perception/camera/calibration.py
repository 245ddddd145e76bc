"""Validates a camera's calibration, and applies its binning and region of interest."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fruit_perception.camera.codecs import MAX_PIXELS
from fruit_perception.camera.faults import CameraFault, DropReason
from fruit_perception.camera.frame import Pinhole
from fruit_perception.camera.messages import Message

FloatTuple = tuple[float, ...]

IDENTITY_ROTATION: FloatTuple = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)
MAX_SIDE_PX = 32_000  # OpenCV's limit for remapping
MIN_BASELINE_M, MAX_BASELINE_M = 0.001, 2.0
MAX_TANGENTIAL_COEFFICIENT = 0.03  # a sensor tilted by 3 degrees; real lenses have a tenth of that

_COMMON_SIZES = (
    *((width, width * 3 // 4) for width in (320, 640, 800, 1024, 1280, 1440, 1600, 2048)),
    *((width, width * 9 // 16) for width in (640, 960, 1280, 1920, 2560, 3840)),
    *((424, 240), (640, 400), (848, 480), (1280, 800), (1280, 1024), (1920, 1200)),
)
_RADIAL_MODELS = ("", "plumb_bob", "rational_polynomial", "radtan", "brown conrady", "modified brown conrady")
_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala brandt4")
_RECALIBRATION_HINT = "calibrate the camera with camera_calibration"


@dataclass(frozen=True)
class CameraModel:
    """Projects rays in the rectified camera frame to the pixels of a raw or rectified image."""

    size: tuple[int, int]
    """Width and height in pixels."""
    pinhole: Pinhole
    distortion: FloatTuple = ()
    """OpenCV's coefficients; empty for none."""
    is_fisheye: bool = False
    rotation: FloatTuple = IDENTITY_ROTATION
    """Row-major 3x3, from this image's axes to the rectified camera's."""


@dataclass(frozen=True)
class Calibration:
    """The raw and the rectified camera model of one CameraInfo."""

    raw: CameraModel
    """From K, D and R."""
    rectified: CameraModel
    """From P."""
    rig_offset_m: tuple[float, float]
    """The camera's x and y in its stereo rig, in metres."""
    sensor_projection: tuple[tuple[int, int], Pinhole]
    """The size and P before binning and the region of interest."""


def parse_camera_info(info: Message) -> Calibration:
    """Return the validated calibration in `info`, a CameraInfo of ROS 1 or ROS 2."""
    field_names = "kdrp" if hasattr(info, "k") else "KDRP"  # upper case in ROS 1
    k, d, r, p = (tuple(np.asarray(getattr(info, name), float).tolist()) for name in field_names)
    roi = (info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height)
    size, binning = (info.width, info.height), (info.binning_x, info.binning_y)
    return create_calibration(size, k, info.distortion_model, d, r, p, binning, roi)


@lru_cache(maxsize=16)
def create_calibration(
    size: tuple[int, int],
    k: FloatTuple,
    distortion_model: str,
    d: FloatTuple,
    r: FloatTuple,
    p: FloatTuple,
    binning: tuple[int, int] = (0, 0),
    roi: tuple[int, int, int, int] = (0, 0, 0, 0),
) -> Calibration:
    """Validate the fields of a CameraInfo, and create a calibration from them.

    `size` is (width, height). `k` (3x3), `r` (3x3) and `p` (3x4) are row-major; `d` holds the coefficients
    of `distortion_model`. `roi` is (x, y, width, height), in pixels before `binning` (x, y).
    """
    if not all(abs(number) < 1e9 for number in (*k, *d, *r, *p)):
        raise _create_fault(f"K, D, R or P contains NaN or a value above 1e9: {_RECALIBRATION_HINT}")
    if not any(k):
        raise _create_fault(f"the camera is uncalibrated (K is all zeros): {_RECALIBRATION_HINT}")
    if not (0 < min(size) <= max(size) <= MAX_SIDE_PX and size[0] * size[1] <= MAX_PIXELS):
        raise _create_fault(
            f"invalid calibration size {size[0]}x{size[1]}; expected 1 pixel to 64 megapixels"
        )
    left, top, width, height = roi if any(roi[2:]) else (0, 0, *size)
    binning_x, binning_y = max(binning[0], 1), max(binning[1], 1)
    if left + width > size[0] or top + height > size[1] or width < binning_x or height < binning_y:
        raise _create_fault(
            f"roi {roi} and binning {binning} do not fit {size[0]}x{size[1]}: check the driver"
        )

    def create_pinhole(name: str, fx: float, fy: float, cx: float, cy: float) -> Pinhole:
        is_focal_length_valid = (
            all(0.05 < focal / max(size) < 200 for focal in (fx, fy)) and 0.2 < fx / fy < 5
        )
        is_centre_valid = abs(cx - size[0] / 2) < 2 * size[0] and abs(cy - size[1] / 2) < 2 * size[1]
        if not (is_focal_length_valid and is_centre_valid):
            raise _create_fault(
                f"{name} (fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g}) cannot describe a "
                f"{size[0]}x{size[1]} image: {_RECALIBRATION_HINT}"
            )
        if other_size := _infer_other_size(size, cx, cy):
            raise _create_fault(
                f"{name} (cx {cx:g}, cy {cy:g}) is that of a {other_size[0]}x{other_size[1]} image, but "
                f"the size is {size[0]}x{size[1]}: calibrate at this size, or set roi if the image is "
                "cropped; in Gazebo, set the sensor's lens intrinsics and projection"
            )
        return Pinhole(
            fx / binning_x,
            fy / binning_y,
            (cx - left + 0.5) / binning_x - 0.5,
            (cy - top + 0.5) / binning_y - 0.5,
        )

    if k == IDENTITY_ROTATION and any(p) and not any(d):  # a placeholder of drivers that only rectify
        k = (*p[0:3], *p[4:7], *p[8:11])
    if k[3] or k[6] or k[7]:
        raise _create_fault(f"K is {k}; expected [fx 0 cx, 0 fy cy, 0 0 1]: write it row by row")
    binned_size = (width // binning_x, height // binning_y)
    raw = CameraModel(
        binned_size,
        create_pinhole("K", k[0], k[4], k[2], k[5]),
        *_parse_distortion(distortion_model, d),
        _parse_rotation(r),
    )
    if not any(p):
        return Calibration(
            raw, CameraModel(binned_size, raw.pinhole), (0.0, 0.0), (size, Pinhole(k[0], k[4], k[2], k[5]))
        )
    rectified = CameraModel(binned_size, create_pinhole("P", p[0], p[5], p[2], p[6]))
    return Calibration(raw, rectified, (-p[3] / p[0], -p[7] / p[5]), (size, Pinhole(p[0], p[5], p[2], p[6])))


def compute_stereo_baseline(left: Calibration, right: Calibration) -> float:
    """Return the distance in metres from the `left` camera to the `right` one, and validate it."""
    # OAK cameras put the offset in the left camera's P, so only the difference is reliable.
    baseline, vertical_offset = (
        right.rig_offset_m[0] - left.rig_offset_m[0],
        right.rig_offset_m[1] - left.rig_offset_m[1],
    )
    if abs(vertical_offset) > max(MIN_BASELINE_M, 0.1 * abs(baseline)):
        raise _create_fault(
            f"the cameras are {vertical_offset:.4f} m apart vertically (Ty in P): mount them side by side"
        )
    if abs(baseline) < MIN_BASELINE_M:
        raise _create_fault(
            "the stereo baseline is zero: calibrate the cameras as a pair, so that the right one's "
            "P[3] is -fx * baseline"
        )
    if baseline < 0 and left.rig_offset_m[0] > 0:
        raise _create_fault(
            "left and right are swapped (the left calibration has the right camera's P[3]): "
            "swap the topics of the two cameras"
        )
    if baseline < 0:
        raise _create_fault(
            f"the stereo baseline has the wrong sign ({baseline:.4f} m): the right camera's P[3] should be "
            "-fx * baseline, which is negative; if the cameras were swapped when calibrated, calibrate again"
        )
    if baseline > MAX_BASELINE_M:
        raise _create_fault(
            f"the stereo baseline is {baseline:g} m: calibrate with the square size in metres"
        )
    return baseline


def check_rectified_pair(left: Calibration, right: Calibration) -> None:
    """Raise a `CameraFault` unless both P have the same fx, fy and cy, as those of a rectified pair do."""
    (left_size, a), (right_size, b) = left.sensor_projection, right.sensor_projection
    if left_size == right_size and max(abs(a.fx - b.fx), abs(a.fy - b.fy), abs(a.cy - b.cy)) > 0.1:
        raise _create_fault(
            f"the images are rectified, but P differs between left (fx {a.fx:g}, fy {a.fy:g}, cy {a.cy:g}) "
            f"and right (fx {b.fx:g}, fy {b.fy:g}, cy {b.cy:g}): publish the stereo calibration's P for "
            "both, not a sensor's own K; or set images to raw if they are not rectified"
        )


def check_tangential_distortion(model: CameraModel, topic: str) -> None:
    """Raise a `CameraFault` if the four coefficients of `model` are implausible as k1, k2, p1 and p2."""
    tangential = max(map(abs, model.distortion[2:4]), default=0.0)
    if not model.is_fisheye and not any(model.distortion[4:]) and tangential > MAX_TANGENTIAL_COEFFICIENT:
        raise create_fisheye_fault(topic, f"its tangential distortion of {tangential:g} is implausible")


def create_fisheye_fault(topic: str, evidence: str) -> CameraFault:
    """Return the fault for fisheye coefficients under the name plumb_bob."""
    return _create_fault(
        f"{topic}: D seems to hold fisheye coefficients under the name plumb_bob, since {evidence}: "
        f"set distortion_model to equidistant, or {_RECALIBRATION_HINT}"
    )


def _infer_other_size(size: tuple[int, int], cx: float, cy: float) -> tuple[int, int] | None:
    """Return the common image size whose centre is `cx`, `cy`, if that is far from the centre of `size`."""
    if max(abs(2 * cx / size[0] - 1), abs(2 * cy / size[1] - 1)) < 0.2:
        return None
    errors = {each: max(abs(2 * cx / each[0] - 1), abs(2 * cy / each[1] - 1)) for each in _COMMON_SIZES}
    return min((each for each in errors if errors[each] < 0.04), key=errors.__getitem__, default=None)


def _create_fault(message: str) -> CameraFault:
    return CameraFault(message, DropReason.CALIBRATION)


def _parse_distortion(model: str, d: FloatTuple) -> tuple[FloatTuple, bool]:
    """Return the coefficients, zero-padded for OpenCV, and whether they are of the fisheye model."""
    name = model.strip().lower()
    if name in _FISHEYE_MODELS and not any(d[4:]):
        return (*d, 0.0, 0.0, 0.0, 0.0)[:4], True
    if not any(d):
        return (), False
    if name in _RADIAL_MODELS and len(d) in (4, 5, 8, 12, 14):
        return (*d, *[0.0] * 14)[:14], False
    raise _create_fault(
        f"unsupported distortion model {model!r:.40} with {len(d)} coefficients: "
        "calibrate as plumb_bob, rational_polynomial or equidistant"
    )


def _parse_rotation(r: FloatTuple) -> FloatTuple:
    if not any(r):
        return IDENTITY_ROTATION
    matrix = np.reshape(r, (3, 3))
    if np.abs(matrix @ matrix.T - np.eye(3)).max() > 0.01 or np.linalg.det(matrix) < 0:
        raise _create_fault(f"R is not a rotation matrix: {_RECALIBRATION_HINT}")
    return r
