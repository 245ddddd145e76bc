"""Stereo image formats and calibration faults, on the running detector."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from image_edits import (
    LOSSLESS_EDITS,
    LOSSY_EDITS,
    compose_edits,
    convert_encoding,
    reencode_image,
    shift_stamps,
)
from live import LiveDetector, assert_accurate, get_centres, render_scene

from fruit_perception.simulation.rig import VGA

CAMERA_INFO_TOPICS = "camera_info", "right/camera_info"


@pytest.fixture(scope="module")
def live(shared_ros):
    live = LiveDetector(shared_ros).start()
    live.reference_centres = get_centres(live.wait_for_result())
    return live


@pytest.mark.parametrize("name", LOSSLESS_EDITS)
def test_detector_gives_same_poses_for_lossless_encodings(live, name):
    np.testing.assert_allclose(
        get_centres(live.wait_for_result(LOSSLESS_EDITS[name])), live.reference_centres, atol=1e-9
    )


@pytest.mark.parametrize("name", LOSSY_EDITS)
def test_detector_is_accurate_for_lossy_encodings(live, name):
    assert_accurate(live.wait_for_result(LOSSY_EDITS[name]), max_error_mm=20)


def test_detector_handles_different_principal_points(live):
    shot = render_scene(replace(VGA, right_cx_offset=9.0))
    assert_accurate(live.wait_for_result(shot=shot), shot)


def test_detector_applies_binning(live):
    def apply_binning(messages):
        for info in map(messages.get, CAMERA_INFO_TOPICS):
            info.width, info.height, info.binning_x, info.binning_y = 1280, 960, 2, 2
            doubling = np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]])
            info.k, info.p = (
                (doubling @ info.k.reshape(3, 3)).ravel(),
                (doubling @ info.p.reshape(3, 4)).ravel(),
            )

    np.testing.assert_allclose(
        get_centres(live.wait_for_result(apply_binning)), live.reference_centres, atol=0.002
    )


def test_detector_handles_resolution_change(live):
    shot = render_scene(replace(VGA, width=800, height=600))
    assert_accurate(live.wait_for_result(shot=shot), shot)
    assert_accurate(live.wait_for_result())


def test_detector_rectifies_raw_images(live):
    k, d = live.create_messages()["camera_info"].k.reshape(3, 3), np.array([-0.25, 0.06, 0, 0, 0])
    tilt = cv2.Rodrigues(np.array([0.01, 0, 0]))[0]
    grid = np.mgrid[:480, :640][::-1].transpose(1, 2, 0).astype(np.float32).reshape(-1, 1, 2)
    maps = [cv2.undistortPoints(grid, k, d, R=r, P=k).reshape(480, 640, 2) for r in (np.eye(3), tilt)]

    def apply_distortion(messages):
        for prefix, pixel_map, r in zip(("", "right/"), maps, (np.eye(3), tilt), strict=True):
            reencode_image(
                f"{prefix}image",
                lambda pixels, pixel_map=pixel_map: cv2.remap(pixels, pixel_map, None, cv2.INTER_CUBIC),
            )(messages)
            messages[f"{prefix}camera_info"].d, messages[f"{prefix}camera_info"].r = d.tolist(), r.ravel()

    assert_accurate(live.wait_for_result(apply_distortion), max_error_mm=15)


@pytest.mark.parametrize(
    "colour", [(0, 0, 0), (255, 255, 255), (40, 110, 50)], ids=["black", "white", "leaf"]
)
def test_detector_finds_no_fruit_in_blank_image(live, colour):
    blank = [
        reencode_image(topic, lambda pixels: np.full_like(pixels, colour))
        for topic in ("image", "right/image")
    ]
    assert list(live.wait_for_result(compose_edits(*blank)).fruits) == []


def clear_calibration(messages):
    messages["camera_info"].k, messages["camera_info"].p = np.zeros(9), np.zeros(12)


def scale_baseline(factor):
    def edit(messages):
        messages["right/camera_info"].p[3] *= factor

    return edit


def swap_topics(first, second):
    def edit(messages):
        messages[first], messages[second] = messages[second], messages[first]

    return edit


def truncate_image(messages):
    messages["image"].data = messages["image"].data[:1000]


INVALID_EDITS = {
    "mono left": (convert_encoding(cv2.COLOR_BGR2GRAY, "mono8"), "needs colour"),
    "K is zero": (clear_calibration, "calibrated"),
    "zero baseline": (scale_baseline(0), "baseline is zero"),
    "baseline's sign": (scale_baseline(-1), "wrong sign"),
    "images swapped": (swap_topics("image", "right/image"), "images are swapped"),
    "vertical offset": (
        reencode_image("right/image", lambda pixels: np.roll(pixels, 8, axis=0)),
        "calibrate the stereo",
    ),
    "cropped": (reencode_image("image", lambda pixels: pixels[:400, :600]), "600x400"),
    "truncated": (truncate_image, "1000 bytes"),
}


@pytest.mark.parametrize("name", INVALID_EDITS)
def test_detector_refuses_invalid_frame_with_reason(live, name):
    edit, reason = INVALID_EDITS[name]
    live.wait_for_result()
    assert reason in live.assert_frames_refused(edit, reason)


def test_detector_counts_dropped_frames_and_throttles_log(live):
    previous_count, log_line_count = (
        live.read_counter("frames lost: corrupt message"),
        live.ros.log.count("1000 bytes"),
    )
    for _ in range(3):
        live.send_frame(truncate_image)
    live.wait_for_result()
    live.ros.wait_until(lambda: live.read_counter("frames lost: corrupt message") == previous_count + 3)
    assert 1 <= live.ros.log.count("1000 bytes") < log_line_count + 3


def test_detector_refuses_unsynchronized_stereo_pair(live):
    message = live.assert_frames_refused(shift_stamps("right/image", 10_000_000), "10.0 ms apart")
    assert "on /image" in message and "on /right/image" in message
