import numpy as np
import pytest
import yaml
from recordings import INFO, create_recording, select_messages
from scipy.spatial.transform import Rotation

from fruit_perception.bags.reader import Bag
from fruit_perception.camera.calibration import compute_stereo_baseline, parse_camera_info
from fruit_perception.camera.calibration_file import has_stereo_pair, read_calibration
from fruit_perception.errors import InputError

CALIBRATION_YAML = """image_width: 640
image_height: 480
camera_name: left
camera_matrix:
  rows: 3
  cols: 3
  data: [500, 0, 320, 0, 501, 240, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.1, 0.02, 1.0e-03, 0, 0]
projection_matrix:
  rows: 3
  cols: 4
  data: [480, 0, 322, -24, 0, 480, 238, 0, 0, 0, 1, 0]
"""
ECHOED_CAMERA_INFO = """header: {frame_id: left}
height: 480
width: 640
distortion_model: plumb_bob
d: [-0.1, 0.02, 0.001, 0, 0]
k: [500, 0, 320, 0, 501, 240, 0, 0, 1]
r: [1, 0, 0, 0, 1, 0, 0, 0, 1]
p: [480, 0, 322, -24, 0, 480, 238, 0, 0, 0, 1, 0]
---
"""
CALIBRATION_INI = (
    "# oST version 5.0 parameters\n\n[image]\n\nwidth\n640\n\nheight\n480\n\n[narrow_stereo]\n\n"
    "camera matrix\n500 0 320\n0 501 240\n0 0 1\n\ndistortion\n-0.1 0.02 1e-3 0 0\n\n"
    "rectification\n1 0 0\n0 1 0\n0 0 1\n\nprojection\n480 0 322 -24\n0 480 238 0\n0 0 1 0\n"
)


def read_calibration_text(directory, text):
    (directory / "c.yaml").write_bytes(text.encode())
    return read_calibration(directory / "c.yaml")


@pytest.mark.parametrize(
    "text",
    [
        CALIBRATION_YAML,
        "\ufeff" + CALIBRATION_YAML.replace("\n", "\r\n"),
        "%YAML:1.0\n---\n"
        + CALIBRATION_YAML.replace("_matrix:", "_matrix: !!opencv-matrix").replace(
            "  data", "  dt: d\n  data"
        ),
        "%YAML:1.0\n" + CALIBRATION_YAML,
        CALIBRATION_YAML + "---\n",
        CALIBRATION_YAML.replace("projection_matrix", "P").replace("camera_matrix", "K"),
        CALIBRATION_YAML.replace(", ", ","),
        2 * ECHOED_CAMERA_INFO,
        CALIBRATION_INI,
        CALIBRATION_YAML.replace("1.0e-03", "1e-3"),
        CALIBRATION_YAML.replace(
            "[500, 0, 320, 0, 501, 240, 0, 0, 1]", "[[500, 0, 320], [0, 501, 240], [0, 0, 1]]"
        ),
    ],
)
def test_read_calibration_accepts_yaml_variants(tmp_path, text):
    calibration = read_calibration_text(tmp_path, text)
    assert calibration.raw.pinhole == (500, 501, 320, 240)
    assert calibration.raw.distortion[:3] == (-0.1, 0.02, 0.001)
    assert calibration.rectified.pinhole == (480, 480, 322, 238)
    assert calibration.rig_offset_m == (0.05, 0)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("projection_matrix", "projection_matirx", "did you mean 'projection_matrix'"),
        ("image_width: 640\n", "", "image_width is missing"),
        ("0, 0, 1]", "0, 1]", "camera_matrix"),
        ("500, 0, 320, 0, 501, 240, 0, 0, 1", "500, 0, 0, 0, 501, 0, 320, 240, 1", "row by row"),
        ("500,", ".nan,", "finite"),
        ("500,", "0.5,", "cannot describe"),
        ("-0.1, 0.02", "-0,1, 0,02", "decimal comma"),
        ("-0.1, 0.02, 1.0e-03, 0, 0", "-0,1, 0,02, 0,001, 0,002", "decimal comma"),
        ("320, 0, 501, 240", "160, 0, 501, 120", "that of a 320x240 image"),
        ("plumb_bob", "omni", "unsupported distortion model"),
        ("camera_name", "#" * 1_000_000 + "\ncamera_name", "1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_read_calibration_rejects_invalid_file(tmp_path, old, new, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_calibration_text(tmp_path, CALIBRATION_YAML.replace(old, new))


@pytest.mark.parametrize("seed", range(5))
def test_read_calibration_rectifies_kalibr_stereo_chain(tmp_path, seed):
    rng, transform = np.random.default_rng(seed), np.eye(4)
    transform[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.02, 3)).as_matrix()
    transform[:3, 3] = rng.normal((-0.1, 0, 0), 0.003)
    camera = {
        "camera_model": "pinhole",
        "intrinsics": [500, 501, 320, 240],
        "distortion_model": "equidistant",
        "distortion_coeffs": [0.01, 0, 0, 0],
        "resolution": [640, 480],
    }
    path = tmp_path / "camchain.yaml"
    path.write_text(yaml.safe_dump({"cam0": camera, "cam1": {**camera, "T_cn_cnm1": transform.tolist()}}))
    left, right = read_calibration(path), read_calibration(path, is_right=True)
    point = np.array([0.2, -0.1, 1.0, 1.0])
    in_left = np.reshape(left.raw.rotation, (3, 3)) @ point[:3]
    in_right = np.reshape(right.raw.rotation, (3, 3)) @ (transform @ point)[:3]
    assert in_left - in_right == pytest.approx([compute_stereo_baseline(left, right), 0, 0], abs=1e-9)
    assert left.raw.is_fisheye and has_stereo_pair(str(path))


@pytest.mark.parametrize("seed", range(10))
def test_calibration_keeps_pixel_rays_under_binning_and_roi(seed):
    rng, info = np.random.default_rng(seed), select_messages(create_recording(frame_count=1), INFO)[0]
    full_pinhole = parse_camera_info(info).rectified.pinhole
    binning, roi_offset = rng.integers(1, 4, 2), rng.integers(0, 100, 2)
    (info.binning_x, info.binning_y), (info.roi.x_offset, info.roi.y_offset) = (
        binning.tolist(),
        roi_offset.tolist(),
    )
    info.roi.width, info.roi.height = 240, 180
    model, pixel = parse_camera_info(info).rectified, rng.uniform(0, 60, 2)
    assert model.size == tuple((240, 180) // binning)
    assert model.pinhole.back_project(pixel) == pytest.approx(
        full_pinhole.back_project(roi_offset + pixel * binning + (binning - 1) / 2)
    )


@pytest.mark.parametrize(
    ("path_pattern", "baseline", "fx"),
    [("side-by-side-usb/{}.yaml", 0.060832, 305.805), ("opencv-style/stereo_{}.yaml", 0.119692, 487.609)],
)
def test_stereo_baseline_of_real_calibrations(data, path_pattern, baseline, fx):
    left, right = (
        read_calibration(data / "calibrations" / path_pattern.format(side)) for side in ("left", "right")
    )
    assert compute_stereo_baseline(left, right) == pytest.approx(baseline, abs=1e-6)
    assert left.rectified.pinhole.fx == pytest.approx(fx, abs=1e-3)
    with pytest.raises(InputError, match="swapped"):
        compute_stereo_baseline(right, left)


def test_calibration_uses_k_when_p_is_zero(data):
    with Bag(data / "bags/foreign/ros1-realsense-sdk/single_depth_color_640x480.bag") as bag:
        info = next(bag.read_first_messages("/device_0/sensor_1/Color_0/info/camera_info", 1))
    assert parse_camera_info(info).rectified.pinhole == pytest.approx(
        (613.204, 613.419, 319.939, 239.183), abs=1e-3
    )
