"""The built-in backend, and message_filters with cv_bridge, pair and unpack images alike."""

from dataclasses import replace

import numpy as np
import pytest
from image_edits import set_image_pixels
from live import render_scene
from sensor_msgs.msg import Image

from fruit_perception.camera.faults import DropReason
from fruit_perception.camera.frame_loop import BUILT_IN_BACKEND, FrameLoop
from fruit_perception.camera.messages import CameraTopics, get_stamp_ns
from fruit_perception.camera.settings import CameraSettings
from fruit_perception.messages.geometry import create_header
from fruit_perception.nodes.image_backend import select_image_backend
from fruit_perception.nodes.runtime import create_ros_message
from fruit_perception.simulation.messages import create_frame_messages

NS_PER_MS = 1_000_000
LEFT, RIGHT = "image", "right/image"
TOPICS = CameraTopics(LEFT, "camera_info", RIGHT, "right/camera_info")
PIXEL_FORMATS = {
    "rgb8": ("u1", (3,)),
    "bgra8": ("u1", (4,)),
    "bgr16": ("u2", (3,)),
    "mono8": ("u1", ()),
    "bayer_rggb8": ("u1", ()),
    "yuv422": ("u1", (2,)),
    "uyvy": ("u1", (2,)),
    "16UC1": ("u2", ()),
    "32FC1": ("f4", ()),
}


@pytest.fixture(params=[BUILT_IN_BACKEND.name, "message_filters and cv_bridge"])
def backend(request):
    if request.param == BUILT_IN_BACKEND.name:
        return BUILT_IN_BACKEND
    if select_image_backend().name != request.param:
        pytest.skip("needs a full ROS 2: the wheels lack message_filters and cv_bridge")
    return select_image_backend()


def pair_images(backend, arrivals, depth_source="stereo"):
    """Feed (topic, stamp in ms) arrivals. Return (left ms, right ms) tuples and the faults."""
    loop, frames = FrameLoop(CameraSettings(depth_source=depth_source), TOPICS, backend=backend), []
    messages = create_frame_messages(create_ros_message, replace(render_scene().frame, stamp_ns=0))
    for topic in ("camera_info", "right/camera_info"):
        loop.add_message(topic, messages[topic])
    for topic, stamp_ms in arrivals:
        header = create_header(create_ros_message, round(stamp_ms * NS_PER_MS), "camera")
        frames += loop.add_message(topic, Image(header=header))
    pairs = [
        (frame.stamp_ns / NS_PER_MS, get_stamp_ns(frame.secondary_image) / NS_PER_MS)
        for frame in frames + loop.flush()
    ]
    return pairs, loop.faults


def interleave_arrivals(stamps_ms, skew_ms=0):
    return [arrival for stamp_ms in stamps_ms for arrival in ((LEFT, stamp_ms), (RIGHT, stamp_ms + skew_ms))]


@pytest.mark.parametrize("layout", [{}, {"padding": 5}, {"big_endian": True}], ids=str)
@pytest.mark.parametrize("encoding", PIXEL_FORMATS)
def test_unpack_restores_published_pixels(backend, encoding, layout):
    dtype, channel_shape = PIXEL_FORMATS[encoding]
    expected, image = np.random.default_rng(0).uniform(0, 255, (6, 8, *channel_shape)).astype(dtype), Image()
    set_image_pixels(image, expected, encoding, **layout)
    pixels = backend.unpack(image)
    assert pixels.dtype == expected.dtype and np.array_equal(pixels, expected)


@pytest.mark.parametrize("seed", range(5))
def test_synchronizer_pairs_common_stamps_and_counts_the_rest(backend, seed):
    rng = np.random.default_rng(seed)
    is_received = rng.random((2, 60)) > 0.15
    arrivals = [
        (topic, 33 * index)
        for topic, mask in zip((LEFT, RIGHT), is_received, strict=True)
        for index in np.flatnonzero(mask).tolist()
    ]
    lag_ms = rng.uniform(-150, 150)
    pairs, faults = pair_images(
        backend, sorted(arrivals, key=lambda each: each[1] + lag_ms * (each[0] == RIGHT))
    )
    assert pairs == [(33 * index, 33 * index) for index in np.flatnonzero(is_received.all(axis=0))]
    assert faults.counts.total() == is_received[0].sum() - len(pairs)


def test_synchronizer_pairs_stereo_within_one_millisecond(backend):
    assert len(pair_images(backend, interleave_arrivals(range(0, 330, 33), skew_ms=1))[0]) == 10
    pairs, faults = pair_images(backend, interleave_arrivals(range(0, 330, 33), skew_ms=10))
    assert pairs == [] and "10.0 ms apart" in faults.messages[DropReason.UNPAIRED]


def test_synchronizer_pairs_depth_within_half_a_period(backend):
    pairs, _ = pair_images(backend, interleave_arrivals(range(0, 1000, 100), skew_ms=40), "depth")
    assert pairs[-8:] == [(stamp_ms, stamp_ms + 40) for stamp_ms in range(200, 1000, 100)]


def test_synchronizer_drops_repeated_and_late_images(backend):
    pairs, faults = pair_images(backend, interleave_arrivals([10, 20, 20, 40, 30, 50]))
    assert pairs == [(stamp_ms, stamp_ms) for stamp_ms in (10, 20, 40, 50)]
    assert faults.counts == {DropReason.OUT_OF_ORDER: 2}


def test_synchronizer_restarts_after_time_jump(backend):
    unpaired = [(LEFT, 9000 + 33 * index) for index in range(40)]
    pairs, _ = pair_images(
        backend, interleave_arrivals([8000]) + unpaired + interleave_arrivals([100, 133, 166])
    )
    assert pairs == [(8000, 8000), (100, 100), (133, 133), (166, 166)]
