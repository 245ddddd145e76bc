"""StereoCamera and DepthCamera give accurate fruit positions for each camera variant, or a named fault."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import recordings as rec
from recordings import (
    DEPTH,
    DEPTH_INFO,
    IMAGE,
    INFO,
    RIGHT,
    RIGHT_INFO,
    create_recording,
    decode_recording,
    get_pixels,
    select_messages,
    set_pixels,
)
from scipy.spatial.transform import Rotation

from fruit_perception.camera.calibration_file import read_calibration
from fruit_perception.camera.faults import DropReason
from fruit_perception.camera.rectification import infer_camera_model, rectify_image
from fruit_perception.config import Settings
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation import scenes, shots
from fruit_perception.simulation.messages import CAMERA_FRAME
from fruit_perception.simulation.rig import Rig

RAW_TOPICS = {IMAGE: "/left/image_raw", RIGHT: "/right/image_raw", DEPTH: "/aligned_depth_to_color/image_raw"}
RECTIFIED_TOPICS = {IMAGE: "/left/image_rect_color", RIGHT: "/right/image_rect", DEPTH: "/depth/image_rect"}


def assert_accurate_fruit(entries, names=None, max_error_m=0.008, **values):
    frames, faults = decode_recording(entries, names, target_frame="odom", **values)
    assert not faults.get_entries()
    result = Pipeline(Settings.checked({"method": "kmeans_hull"})).process(frames[0])
    assert len(result.fruits) == rec.FRUIT_COUNT, (result.withheld, result.rejections)
    assert rec.compute_position_errors([fruit.position for fruit in result.fruits]).max() < max_error_m


def assert_refused(entries, reason, cause, names=None):
    frames, faults = decode_recording(entries, names)
    assert not frames
    assert cause in faults.messages[reason]


def add_distortion(entries, topic, info_topic, degrees=(0, 0, 0), model="plumb_bob", distort_pixels=True):
    """Add lens distortion to the calibration and, with `distort_pixels`, to the images."""
    info = select_messages(entries, info_topic)[0]
    rotation, is_fisheye = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), model == "equidistant"
    k = info.k.reshape(3, 3) * [[1.04], [1.04], [1]] - [[0, 0, 5], [0, 0, 8], [0, 0, 0]]
    d = np.array([0.05, 0.01, 0, 0] if is_fisheye else [-0.25, 0.06, 0.001, -0.002, 0])
    grid = (
        np.dstack(np.meshgrid(np.arange(info.width), np.arange(info.height))).reshape(-1, 1, 2).astype(float)
    )
    pixel_map = (cv2.fisheye if is_fisheye else cv2).undistortPoints(
        grid, k, d, R=rotation, P=info.p.reshape(3, 4)[:, :3]
    )
    pixel_map = pixel_map.reshape(info.height, info.width, 2).astype(np.float32)
    for message in select_messages(entries, topic) if distort_pixels else ():
        interpolation = cv2.INTER_NEAREST if topic == DEPTH else cv2.INTER_CUBIC
        set_pixels(
            message,
            cv2.remap(get_pixels(message), pixel_map, None, interpolation, borderMode=cv2.BORDER_REFLECT),
        )
    info.k, info.d, info.r, info.distortion_model = k.ravel(), d, rotation.ravel(), model
    return rotation


def create_distorted_recording(distort_pixels=True, model="plumb_bob"):
    entries = create_recording(frame_count=1)
    rotation = add_distortion(entries, IMAGE, INFO, (1, -2, 0.5), model, distort_pixels)
    add_distortion(entries, RIGHT, RIGHT_INFO, (-1, 1, -0.5), model, distort_pixels)
    if distort_pixels:  # the raw camera frame is the rotated one
        entries.insert(
            0,
            [
                "/tf_static",
                0,
                rec.create_transform_message(
                    CAMERA_FRAME, "raw", xyzw=Rotation.from_matrix(rotation).as_quat()
                ),
            ],
        )
        select_messages(entries, IMAGE)[0].header.frame_id = "raw"
    return entries


@pytest.mark.parametrize("source", ["stereo", "depth"])
@pytest.mark.parametrize("jpeg", [False, True])
def test_camera_decodes_clean_recording(source, jpeg):
    assert_accurate_fruit(create_recording(source, jpeg, frame_count=1))


@pytest.mark.parametrize("model", ["plumb_bob", "equidistant"])
@pytest.mark.parametrize("has_descriptive_names", [True, False])
@pytest.mark.parametrize("is_raw", [True, False])
def test_stereo_camera_rectifies_only_raw_images(is_raw, has_descriptive_names, model):
    assert_accurate_fruit(
        create_distorted_recording(is_raw, model),
        (RAW_TOPICS if is_raw else RECTIFIED_TOPICS) if has_descriptive_names else None,
    )


def test_stereo_camera_prefers_images_setting_to_topic_name():
    assert_accurate_fruit(create_distorted_recording(distort_pixels=False), RAW_TOPICS, images="rectified")


@pytest.mark.parametrize("is_raw", [True, False])
def test_stereo_camera_prefers_image_content_to_topic_name(is_raw):
    assert_accurate_fruit(create_distorted_recording(is_raw), RECTIFIED_TOPICS if is_raw else RAW_TOPICS)


def test_stereo_camera_refuses_fisheye_named_plumb_bob():
    entries = create_distorted_recording(model="equidistant")
    for info in select_messages(entries, INFO, RIGHT_INFO):
        info.distortion_model = "plumb_bob"
    assert_refused(entries, DropReason.CALIBRATION, "equidistant", RAW_TOPICS)


def test_stereo_camera_refuses_rectified_pair_with_different_projections():
    entries = create_recording(frame_count=1)
    select_messages(entries, INFO)[0].p[6] += 0.3
    assert_refused(entries, DropReason.CALIBRATION, "P differs", RECTIFIED_TOPICS)


def test_depth_camera_uses_p_when_k_is_identity():
    entries = create_recording("depth", frame_count=1)
    for info in select_messages(entries, INFO, DEPTH_INFO):
        info.k = np.eye(3).ravel()
    assert_accurate_fruit(entries, RECTIFIED_TOPICS)


def test_depth_camera_needs_depth_unit_for_float_millimetres():
    entries = create_recording("depth", frame_count=1)
    depth = select_messages(entries, DEPTH)[0]
    set_pixels(depth, get_pixels(depth).astype(np.float32), "32FC1")
    assert_refused(entries, DropReason.ENCODING, "depth_unit")
    assert_accurate_fruit(entries, depth_unit=0.001)


def test_depth_camera_moves_depth_to_colour_stamp():
    entries = create_recording("depth", frame_count=1)
    depth, stamp_ns = select_messages(entries, DEPTH)[0], entries[0][1]
    set_pixels(depth, np.full((300, 400), 1000, np.uint16))
    rec.shift_stamp(depth, -8_000_000)
    transforms = [  # the camera faces +y, and moves 16 mm that way
        ["/tf", 0, rec.create_transform_message("odom", "base_link", stamp_ns + offset_ns, (0, y, 0))]
        for offset_ns, y in ((-8_000_000, 0), (0, 0.016))
    ]
    (frame,), _ = decode_recording(transforms + rec.remove_topics(entries, "/tf"), target_frame="odom")
    assert frame.ranging.image[150, 200] * frame.ranging.metres_per_unit == pytest.approx(0.984)


def test_stereo_camera_refuses_ambiguous_rectification():
    entries = create_distorted_recording()
    for message in select_messages(entries, IMAGE, RIGHT):
        message.data[:] = 90
    assert_refused(entries, DropReason.CALIBRATION, "set images to raw or rectified")


@pytest.mark.parametrize("names", [RAW_TOPICS, RECTIFIED_TOPICS, None])
@pytest.mark.parametrize("has_depth_info", [True, False])
def test_depth_camera_rectifies_aligned_depth_like_colour(names, has_depth_info):
    entries = create_recording("depth", frame_count=1)
    for topics in ((IMAGE, INFO), (DEPTH, DEPTH_INFO)):
        add_distortion(entries, *topics, distort_pixels=names is not RECTIFIED_TOPICS)
    assert_accurate_fruit(entries if has_depth_info else rec.remove_topics(entries, DEPTH_INFO), names)


def test_rectify_matches_opencv_on_real_calibration(data):
    calibration = read_calibration(data / "calibrations/side-by-side-usb/right.yaml")
    assert infer_camera_model("/right/image_raw/compressed", calibration) is calibration.raw
    ray, raw = np.array([0.3, -0.25, 1.0]), calibration.raw
    k = np.array([[290.04109, 0, 168.87726], [0, 290.30102, 127.75079], [0, 0, 1]])
    d = np.array([0.121595, -0.169408, -0.000493, 0.000885])
    raw_pixel = cv2.projectPoints(
        (ray @ np.reshape(raw.rotation, (3, 3)))[None], np.zeros(3), np.zeros(3), k, d
    )[0].ravel()
    y, x = np.mgrid[:240, :320]
    image = rectify_image(
        np.exp(-((x - raw_pixel[0]) ** 2 + (y - raw_pixel[1]) ** 2) / 8), raw, calibration.rectified
    )
    centroid = np.array([(image * x).sum(), (image * y).sum()]) / image.sum()
    assert centroid == pytest.approx(calibration.rectified.pinhole.project(ray), abs=0.05)


def test_stereo_camera_accepts_mono_right_image_with_other_exposure():
    entries = create_recording(frame_count=1)
    right = select_messages(entries, RIGHT)[0]
    grey = (
        get_pixels(right)
        if right.encoding == "mono8"
        else cv2.cvtColor(get_pixels(right), cv2.COLOR_BGR2GRAY)
    )
    set_pixels(right, (grey * 0.55 + 10).astype(np.uint8), "mono8")
    assert_accurate_fruit(entries)


def test_stereo_camera_handles_different_principal_points():
    entries = create_recording(frame_count=1)
    right = select_messages(entries, RIGHT)[0]
    set_pixels(right, np.roll(get_pixels(right), 17, axis=1))
    select_messages(entries, RIGHT_INFO)[0].p[2] += 17
    select_messages(entries, RIGHT_INFO)[0].k[2] += 17
    assert_accurate_fruit(entries)


def test_stereo_camera_reads_baseline_from_left_projection():
    entries = create_recording(frame_count=1)
    left, right = select_messages(entries, INFO, RIGHT_INFO)
    left.p[3], right.p[3] = -right.p[3], 0
    assert_accurate_fruit(entries)


def test_depth_camera_uses_k_when_p_is_zero():
    entries = create_recording("depth", frame_count=1)
    for info in select_messages(entries, INFO, DEPTH_INFO):
        info.p[:], info.r[:] = 0, 0
    assert_accurate_fruit(entries)


def test_stereo_camera_applies_binning_and_roi():
    entries = create_recording(frame_count=1)
    for image, info, top in zip(
        select_messages(entries, IMAGE, RIGHT),
        select_messages(entries, INFO, RIGHT_INFO),
        (6, 2),
        strict=True,
    ):
        set_pixels(image, get_pixels(image)[top:, 4:])
        for matrix in (info.k.reshape(3, 3), info.p.reshape(3, 4)):  # twice the sensor resolution
            matrix[:2] *= 2
            matrix[:2, 2] += 0.5
        info.width, info.height, info.binning_x, info.binning_y = 800, 600, 2, 2
        info.roi = replace(info.roi, x_offset=8, y_offset=2 * top, width=792, height=600 - 2 * top)
    assert_accurate_fruit(entries)


@pytest.mark.parametrize(
    ("left", "right", "cause"),
    [(0, 0, "baseline is zero"), (0, -1, "wrong sign"), (1, 0, "swapped"), (0, 1000, "in metres")],
)
def test_stereo_camera_refuses_invalid_baseline(left, right, cause):
    entries = create_recording(frame_count=1)
    infos = select_messages(entries, INFO, RIGHT_INFO)
    infos[0].p[3], infos[1].p[3] = left * infos[1].p[3], right * infos[1].p[3]
    assert_refused(entries, DropReason.CALIBRATION, cause)


def test_camera_refuses_zero_intrinsics():
    entries = create_recording(frame_count=1)
    select_messages(entries, INFO)[0].k[:] = 0
    assert_refused(entries, DropReason.CALIBRATION, "uncalibrated")


def test_camera_refuses_new_size_until_calibration_matches():
    entries = create_recording("depth", frame_count=4)
    for image in select_messages(entries, IMAGE, DEPTH)[2:]:
        set_pixels(image, get_pixels(image)[:200, :300])
    for info in select_messages(entries, INFO, DEPTH_INFO)[4:]:
        info.width, info.height = 300, 200
    frames, faults = decode_recording(entries)
    assert [frame.image.shape[1] for frame in frames] == [400, 300, 300]
    assert "300x200 but its calibration describes 400x300" in faults.messages[DropReason.CALIBRATION]


def test_frame_loop_waits_for_late_camera_info():
    entries = sorted(create_recording(frame_count=4), key=lambda entry: (entry[1], "info" in entry[0]))
    for info in select_messages(entries, INFO, RIGHT_INFO)[6:]:
        info.p[2] = info.k[2] = 150
    assert [frame.camera.cx for frame in decode_recording(entries)[0]] == [199.5, 199.5, 199.5, 150]


def create_unregistered_recording():
    """Return a recording whose depth camera is wider, coarser and offset by 3 cm, and its transform."""
    entries, shot = create_recording("depth", frame_count=1), rec.simulate_drive("depth")[0]
    rig, depth_to_colour = Rig(320, 240, "depth", field_of_view=87), np.eye(4)
    depth_to_colour[:3, :3], depth_to_colour[:3, 3] = (
        Rotation.from_rotvec([0.01, 0.03, 0]).as_matrix(),
        (0.03, 0, 0.005),
    )
    orchard = scenes.in_view(rec.FRUIT_COUNT, Rig(400, 300), seed=3, occluded=0.0, touching=0.0, distance=0.7)
    depth, info = select_messages(entries, DEPTH)[0], select_messages(entries, DEPTH_INFO)[0]
    set_pixels(depth, shots.shoot(orchard, shot.pose @ depth_to_colour, rig).frame.ranging.image)
    fx, fy, cx, cy = rig.camera
    info.width, info.height, info.k, info.p = (
        320,
        240,
        np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1]),
        np.zeros(12),
    )
    depth.header.frame_id = "depth_frame"
    rotation = Rotation.from_matrix(depth_to_colour[:3, :3]).as_quat()
    return entries, [
        "/tf_static",
        0,
        rec.create_transform_message(CAMERA_FRAME, "depth_frame", 0, depth_to_colour[:3, 3], rotation),
    ]


def test_depth_camera_registers_depth_with_transform():
    entries, transform = create_unregistered_recording()
    assert_accurate_fruit([transform, *entries])
    registered, expected = (
        decode_recording([transform, *entries])[0][0].ranging.image,
        rec.simulate_drive("depth")[0].depth,
    )
    assert np.median(np.abs(registered - expected)[registered > 0]) < 0.005


def test_depth_camera_names_driver_option_when_registration_fails():
    entries, transform = create_unregistered_recording()
    assert_refused(entries, DropReason.REGISTRATION, "align_depth.enable")
    assert_refused(
        [transform, *rec.remove_topics(entries, DEPTH_INFO)], DropReason.REGISTRATION, "align_depth.enable"
    )


def test_depth_camera_keeps_invalid_depth_invalid():
    entries = create_recording("depth", frame_count=1)
    depth = select_messages(entries, DEPTH)[0]
    set_pixels(depth, np.resize(np.float32([0, np.nan, np.inf, -np.inf]), (300, 400)), "32FC1")
    result = Pipeline(Settings.checked({"method": "kmeans_hull"})).process(decode_recording(entries)[0][0])
    assert result.detections and not result.fruits
