"""Depth image formats and faults, on the running detector."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from geometry_msgs.msg import TransformStamped
from image_edits import compose_edits, compress_images, reencode_image, shift_stamps
from live import LiveDetector, assert_accurate, get_centres, render_scene
from tf2_msgs.msg import TFMessage

from fruit_perception.simulation.messages import CAMERA_FRAME
from fruit_perception.simulation.rig import VGA
from fruit_perception.simulation.scenes import in_view
from fruit_perception.simulation.shots import shoot
from fruit_perception.testing.simulated_camera import SimulatedCamera

RGBD = replace(VGA, depth_source="depth")
DEPTH = "depth/image"


@pytest.fixture(scope="module")
def live(shared_ros):
    live = LiveDetector(shared_ros, depth_source="depth").start()
    live.shot = render_scene(RGBD)
    live.reference_centres = get_centres(live.wait_for_result())
    return live


def convert_to_metres(millimetres):
    return np.where(millimetres > 0, millimetres / 1000, np.nan).astype(np.float32)


def clear_projection(messages):
    for topic in ("camera_info", "depth/camera_info"):
        messages[topic].p = np.zeros(12)


EQUIVALENT_EDITS = {
    "mono16": reencode_image(DEPTH, lambda pixels: pixels, "mono16"),
    "32FC1": reencode_image(DEPTH, convert_to_metres, "32FC1"),
    "big-endian": reencode_image(DEPTH, lambda pixels: pixels, big_endian=True, padding=6),
    "P is zero": clear_projection,
    "within half a frame": shift_stamps(DEPTH, 20_000_000),
}


def test_detector_locates_fruit_from_depth(live):
    assert_accurate(live.wait_for_result(), live.shot)


@pytest.mark.parametrize("name", EQUIVALENT_EDITS)
def test_detector_gives_same_poses_for_equivalent_depth_formats(live, name):
    np.testing.assert_allclose(
        get_centres(live.wait_for_result(EQUIVALENT_EDITS[name])), live.reference_centres, atol=1e-4
    )


@pytest.mark.parametrize("value", [0, np.nan, np.inf, -np.inf])
def test_detector_gives_no_pose_for_invalid_depth(live, value):
    fill_depth = reencode_image(DEPTH, lambda pixels: np.full(pixels.shape, value, np.float32), "32FC1")
    assert list(live.wait_for_result(fill_depth).fruits) == []
    assert live.ros.wait_until(lambda: live.read_counter("no pose: no trustworthy depth")) >= len(
        live.reference_centres
    )


def test_detector_refuses_unregistered_depth_until_transform_arrives(live):
    depth_pose = live.shot.pose.copy()
    depth_pose[:3, 3] += 0.05 * depth_pose[:3, 0]
    orchard = in_view(8, RGBD, occluded=0.0, touching=0.0, distance=0.8)
    depth = shoot(orchard, depth_pose, RGBD).frame.ranging.image
    unregister_depth = compose_edits(
        reencode_image(DEPTH, lambda _: depth), shift_stamps(DEPTH, frame_id="depth_frame")
    )
    assert "align_depth" in live.assert_frames_refused(unregister_depth, "not registered")

    link = TransformStamped(child_frame_id="depth_frame")
    link.header.frame_id, link.transform.translation.x = CAMERA_FRAME, 0.05
    SimulatedCamera(live.ros.node).publish_messages({"/tf_static": TFMessage(transforms=[link])})
    assert_accurate(live.wait_for_result(unregister_depth), live.shot)


def convert_to_inverse_depth(millimetres):
    return (
        np.where(millimetres > 0, 10_000 / np.maximum(millimetres / 1000, 0.2), 0).round().astype(np.uint16)
    )


@pytest.mark.parametrize("encoding", ["16UC1", "32FC1"])
def test_detector_reads_compressed_depth(live, encoding):
    live.camera.close()
    live.camera = SimulatedCamera(live.ros.node)
    compress = compress_images(
        DEPTH, f"{encoding}; compressedDepth", ".png", "compressedDepth", struct.pack("<iff", 0, 1e4, 0)
    )
    edit = (
        compose_edits(reencode_image(DEPTH, convert_to_inverse_depth), compress)
        if encoding == "32FC1"
        else compress
    )
    np.testing.assert_allclose(get_centres(live.wait_for_result(edit)), live.reference_centres, atol=5e-4)
