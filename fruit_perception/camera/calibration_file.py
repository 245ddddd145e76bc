"""Reads calibrations: camera_calibration's YAML and INI, OpenCV's, Kalibr's, and CameraInfo as YAML."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from fruit_perception.camera.calibration import Calibration, create_calibration
from fruit_perception.camera.calibration_formats import convert_kalibr_chain, parse_ini
from fruit_perception.errors import InputError
from fruit_perception.util.records import Record, describe_unknown_name, parse_yaml, read_small_file

# OpenCV's nonstandard directive and tag, which PyYAML rejects.
_OPENCV_SYNTAX = re.compile(rb"%YAML:1\.\d|!!opencv-matrix")
_DOCUMENT_END = re.compile(rb"^---\s*$", re.MULTILINE)
_DECIMAL_COMMA = re.compile(rb"\[\s*[-+]?\d+,\d+(e[-+]?\d+)?[,;]\s|[,;]\s+[-+]?\d+,\d+(e[-+]?\d+)?\s*[,;\]]")
_KEY_ALIASES = {
    **dict.fromkeys(("k", "intrinsic_matrix", "cameramatrix"), "camera_matrix"),
    **dict.fromkeys(("d", "distortion", "dist_coeffs", "distcoeffs"), "distortion_coefficients"),
    **dict.fromkeys(("r", "rectification"), "rectification_matrix"),
    **dict.fromkeys(("p", "projection"), "projection_matrix"),
    "width": "image_width",
    "height": "image_height",
}


def _flatten_matrix(matrix: Any) -> Any:
    """Return the elements of `{rows, cols, data}`, of a list of rows, or of a flat list."""
    data = matrix.get("data") if isinstance(matrix, dict) else matrix
    if isinstance(data, list) and len(data) <= 14 and all(isinstance(row, list) for row in data):
        return [number for row in data for number in row]
    return data


Matrix = Annotated[tuple[float, ...], BeforeValidator(_flatten_matrix)]


class _RegionOfInterest(Record):
    x_offset: int = Field(0, ge=0)
    y_offset: int = Field(0, ge=0)
    width: int = Field(0, ge=0)
    height: int = Field(0, ge=0)
    do_rectify: bool = False


class _CalibrationFile(Record):
    model_config = ConfigDict(extra="ignore")  # calibration tools add their own keys

    image_width: int
    image_height: int
    camera_matrix: Matrix = Field(min_length=9, max_length=9)
    distortion_model: str = "plumb_bob"
    distortion_coefficients: Matrix = Field(max_length=14)
    rectification_matrix: Matrix = Field((0.0,) * 9, min_length=9, max_length=9)
    projection_matrix: Matrix = Field((0.0,) * 12, min_length=12, max_length=12)
    binning_x: int = Field(0, ge=0)
    binning_y: int = Field(0, ge=0)
    roi: _RegionOfInterest = Field(default_factory=lambda: _RegionOfInterest.checked({}))


def _read_values(path: Path, is_right: bool) -> dict[str, Any]:
    """Return the keys of any supported format, under the names of camera_calibration's YAML."""
    data = _OPENCV_SYNTAX.sub(b"", read_small_file(path))
    if match := _DECIMAL_COMMA.search(re.sub(rb"#.*", b"", data)):
        number = match[0].decode().strip("[],; \r\n")
        raise InputError(f"{path}: '{number}' seems to have a decimal comma: write decimal points")
    if re.search(rb"^\[image\]", data.removeprefix(b"\xef\xbb\xbf"), re.MULTILINE):
        content = parse_ini(data.decode("utf-8-sig", "replace"), is_right)
    else:
        if re.match(rb"\s*header:", data):  # `ros2 topic echo` prints a document for each message
            data = _DOCUMENT_END.split(data)[0]
        content = parse_yaml(data, str(path))
    if "cam0" in content:
        return convert_kalibr_chain(content, is_right, str(path))
    values: dict[str, Any] = {}
    for key, value in content.items():
        name = _KEY_ALIASES.get(str(key).lower(), key)
        if name in values and _flatten_matrix(values[name]) != _flatten_matrix(value):
            raise InputError(
                f"{path}: {name} is given twice with different values, once as '{key}': keep one"
            )
        values[name] = value
    return values


def read_calibration(path: Path, is_right: bool = False) -> Calibration:
    """Read and validate the calibration at `path`. `is_right` selects a camera in a file that has two."""
    values = _read_values(path, is_right)
    for key in map(str, values):
        # A misspelt optional key would silently be replaced by its default.
        for similar_key in get_close_matches(key.lower(), _CalibrationFile.model_fields, n=1, cutoff=0.85):
            if similar_key not in values:
                raise InputError(f"{path}: {describe_unknown_name('key', key, [similar_key])}")
    file = _CalibrationFile.checked(values, str(path))
    try:
        return create_calibration(
            (file.image_width, file.image_height),
            file.camera_matrix,
            file.distortion_model,
            file.distortion_coefficients,
            file.rectification_matrix,
            file.projection_matrix,
            (file.binning_x, file.binning_y),
            (file.roi.x_offset, file.roi.y_offset, file.roi.width, file.roi.height),
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def has_stereo_pair(path: str) -> bool:
    """Return whether `path`, which may be empty, names a file with both cameras of a stereo pair."""
    return bool(path) and len({read_calibration(Path(path).expanduser(), side) for side in (False, True)}) > 1
