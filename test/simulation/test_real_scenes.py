"""The geometry of the real-frame benchmark's scenes, checked on synthetic sources."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks import real_scenes
from benchmarks.peak_memory import measure_peak_memory
from fruit_perception.camera.frame import DepthView, Frame, Pinhole
from fruit_perception.config import Settings
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.rig import HD

MARKER_PIXEL = np.array([1500, 300])
WALL_DEPTH_M = 1.5


@pytest.fixture(scope="module")
def source_frame():
    """A grey wall with one white marker, through an Azure Kinect's field of view."""
    image = np.full((1080, 1920, 3), 60, np.uint8)
    cv2.circle(image, MARKER_PIXEL.tolist(), 12, (255, 255, 255), -1)
    depth = DepthView(np.full((1080, 1920), 1000 * WALL_DEPTH_M, np.uint16), 0.001)
    return Frame(0, "camera", image, Pinhole(915.0, 915.0, 959.5, 539.5), depth)


def locate_marker(frame):
    rows, columns = np.nonzero(frame.image[..., 0] > 157)
    depth = frame.ranging.image[rows, columns].mean() * frame.ranging.metres_per_unit
    return frame.pose[:3] @ [*frame.camera.back_project(np.array([columns.mean(), rows.mean()])) * depth, 1]


def test_generate_rotation_stream_preserves_world_positions(source_frame):
    expected = in_lane()[:3] @ [*source_frame.camera.back_project(MARKER_PIXEL) * WALL_DEPTH_M, 1]
    frames = list(real_scenes.generate_rotation_stream(source_frame, 16))
    for frame in frames:
        assert locate_marker(frame) == pytest.approx(expected, abs=0.002)
        assert frame.ranging.image.min() > 0, "the view left the source frame"
    assert np.degrees(np.arccos(frames[0].pose[:3, 2] @ frames[15].pose[:3, 2])) == pytest.approx(
        4.6, abs=0.1
    )
    noise = frames[1].image[400:].astype(float) - frames[0].image[400:]
    assert noise.std() == pytest.approx(HD.noise * 2**0.5, rel=0.05)


def test_resize_frame_preserves_geometry(source_frame):
    resized = real_scenes.resize_frame(source_frame, real_scenes.SIZE_720P)
    assert resized.image.shape == (720, 1280, 3)
    assert locate_marker(resized) == pytest.approx(locate_marker(source_frame), abs=0.001)


def test_backdrop_has_disparity_and_parallax_of_its_distance():
    photos = list(np.random.default_rng(0).integers(40, 200, (40, 100, 100, 3), np.uint8))
    _, shots = real_scenes.build_stereo_stream(photos, 4)
    first, *_, last = shots
    assert np.isinf(first.depth).mean() > 0.6 and 20 <= len(first.truth) <= 40
    travel_m = 3 * real_scenes.SPEED_M_S / real_scenes.RATE_HZ
    for image, offset_m in ((first.frame.ranging.image, HD.baseline), (last.frame.image, travel_m)):
        top_rows = first.frame.image[:60, 100:-100]
        disparity_px = 100 - cv2.matchTemplate(image[:60], top_rows, cv2.TM_SQDIFF).argmin()
        assert disparity_px == pytest.approx(
            HD.camera.fx * offset_m / real_scenes.BACKDROP_DISTANCE_M, abs=0.6
        )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_measure_peak_memory_excludes_parent_process(source_frame, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    allocation = np.ones(2**30, np.uint8)
    assert (
        50 < measure_peak_memory(Settings(depth_source="depth"), [source_frame]) < allocation.nbytes / 2**20
    )
