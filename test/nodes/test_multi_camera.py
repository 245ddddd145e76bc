"""One detector with a stereo camera and a depth camera, which runs at half the rate and a frame late."""

from dataclasses import replace

import numpy as np
import pytest
from live import PERIOD_NS, LiveDetector, assert_accurate, render_scene
from sensor_msgs.msg import Image

from fruit_perception.camera.messages import get_stamp_ns
from fruit_perception.nodes.runtime import create_ros_message
from fruit_perception.simulation.messages import create_frame_messages
from fruit_perception.simulation.rig import Rig
from fruit_perception.srv import NextFruit

MAST_OFFSET_NS = -PERIOD_NS * 3 // 2
"""Of the mast camera's stamps from the wrist camera's, which tells their results apart."""


class TwoCameraDetector(LiveDetector):
    def __init__(self, ros):
        parameters = {"cameras": ["wrist", "mast"], "mast.depth_source": "depth", "method": "kmeans_hull"}
        super().__init__(ros, **parameters)
        self.mast_shot = render_scene(Rig(depth_source="depth"))

    def create_messages(self, shot=None, jpeg=False):
        messages = {
            topic if topic == "/tf" else f"wrist/{topic}": message
            for topic, message in super().create_messages(shot).items()
        }
        if self.stamp_ns // PERIOD_NS % 2:
            frame = replace(self.mast_shot.frame, stamp_ns=self.stamp_ns + MAST_OFFSET_NS)
            mast_messages = create_frame_messages(create_ros_message, frame)
            messages |= {f"mast/{topic}": each for topic, each in mast_messages.items() if topic != "/tf"}
        return messages

    def wait_for_mast_result(self, edit=None):
        first_stamp_ns = self.stamp_ns

        def get_results():
            stamps_ns = map(get_stamp_ns, self.results)
            pairs = zip(self.results, stamps_ns, strict=True)
            return [
                result for result, stamp_ns in pairs if stamp_ns > first_stamp_ns and stamp_ns % PERIOD_NS
            ]

        return self.send_frames_until(get_results, edit)[-1]

    def wait_for_wrist_result(self, edit=None):
        return self.send_frames_until(lambda: self.send_frame(edit) or self.find_result(self.stamp_ns), edit)


@pytest.fixture(scope="module")
def live(shared_ros):
    return TwoCameraDetector(shared_ros).start()


def remove_wrist_messages(messages):
    for topic in [topic for topic in messages if topic.startswith("wrist/")]:
        del messages[topic]


def test_detector_gives_a_fruit_the_same_id_in_both_cameras(live):
    overlays = live.ros.collect_messages(Image, "mast/fruit_overlay", 1)
    live.wait_for_tracks()
    results = live.wait_for_mast_result(), live.wait_for_wrist_result()
    for result in results:
        assert_accurate(result)
    mast_ids, wrist_ids = ({fruit.id for fruit in result.fruits} for result in results)
    assert mast_ids == wrist_ids and 0 not in mast_ids
    assert live.read_counter("mast: frames answered") > 0
    assert get_stamp_ns(live.send_frames_until(lambda: overlays)[0]) % PERIOD_NS


def test_detector_applies_parameter_to_one_camera(live):
    assert live.set_parameters(**{"mast.max_range": 0.4}).successful
    assert not live.wait_for_mast_result().fruits
    assert_accurate(live.wait_for_wrist_result())
    assert live.set_parameters(**{"mast.max_range": None}).successful
    assert_accurate(live.wait_for_mast_result())


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"mast.max_rang": 2.0}, "did you mean 'mast.max_range'"),
        ({"boom.max_range": 2.0}, "'boom' is not in cameras"),
        ({"mast.image_topic": "wrist/image"}, "both read /wrist/image"),
        ({"cameras": ["wrist", "/mast"]}, "relative ROS name"),
        ({"wheel_radius": 0.3}, "unknown key 'wheel_radius'"),
    ],
)
def test_detector_refuses_invalid_camera_parameter(live, values, reason):
    result = live.set_parameters(**values)
    assert not result.successful and reason in result.reason


def test_detector_reports_corrected_rig_and_its_calibration(live):
    right = live.shot.frame.ranging
    shifted = replace(right, image=np.roll(right.image, 1, axis=0))
    shot = replace(live.shot, frame=replace(live.shot.frame, ranging=shifted))

    def read_vertical_offset_px():
        status = live.find_status("wrist: the stereo rig is out of calibration")
        values = {entry.key: entry.value for entry in status.values} if status else {}
        return float(values.get("wrist: vertical_offset_px", 0))

    live.send_frames_until(lambda: abs(read_vertical_offset_px() - 1) < 0.3, shot=shot)


def test_detector_names_dead_camera_and_dead_manager_and_keeps_offering(live):
    live.manager.kill()
    live.send_frames_until(
        lambda: live.find_status("wrist: /wrist/image has been silent"), remove_wrist_messages
    )
    live.send_frames_until(
        lambda: live.find_status("lifecycle_manager has sent no heartbeat"), remove_wrist_messages
    )
    assert_accurate(live.wait_for_mast_result(remove_wrist_messages))
    response = live.ros.call_service(NextFruit, "next_fruit")
    assert response.success, response.message


def test_detector_removes_camera_that_has_parameters(live):
    ids = {fruit.id for fruit in live.wait_for_mast_result().fruits}
    assert live.set_parameters(cameras=["wrist"]).successful
    live.send_frames_until(lambda: not live.read_counter("mast: images received"))
    assert {fruit.id for fruit in live.wait_for_wrist_result().fruits} & ids
