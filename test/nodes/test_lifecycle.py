"""The detector's states and parameters, without the lifecycle manager."""

import signal

import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from live import LiveDetector, assert_accurate, get_centres
from rcl_interfaces.srv import DescribeParameters, GetParameters

from fruit_perception.camera.messages import get_stamp_ns
from fruit_perception.config import Settings
from fruit_perception.simulation.messages import CAMERA_FRAME
from fruit_perception.srv import NextFruit


@pytest.fixture(scope="module")
def misconfigured(shared_ros):
    return LiveDetector(shared_ros, crop="aple", max_range=500, min_height=0, classes=47).start(manager=False)


@pytest.fixture
def live(misconfigured):
    if misconfigured.get_state() != "active":
        assert misconfigured.set_parameters(crop="apple", max_range=3, classes="").successful
        assert misconfigured.request_transition("configure") and misconfigured.request_transition("activate")
    return misconfigured


def test_detector_explains_failed_transitions_and_accepts_fixes_one_at_a_time(misconfigured):
    assert not misconfigured.request_transition("activate")
    misconfigured.ros.wait_until(lambda: misconfigured.find_status("refused transition 3"))
    unknown = Transition(label="no_such_label")
    assert not misconfigured.ros.call_service(
        ChangeState, "fruit_detector/change_state", transition=unknown
    ).success
    misconfigured.ros.wait_until(lambda: misconfigured.find_status("refused transition no_such_label"))
    assert not misconfigured.set_parameters(min_range="near").successful
    for cause, fix in (
        ("max_range: Input should be less than or equal to 30", {"max_range": 3}),
        ("did you mean 'apple'?", {"crop": "apple"}),
        ("classes is '47'", {"classes": ""}),
    ):
        assert not misconfigured.request_transition("configure")
        misconfigured.ros.wait_until(lambda cause=cause: misconfigured.find_status(cause))
        assert misconfigured.set_parameters(**fix).successful
    assert misconfigured.get_state() == "unconfigured"
    assert misconfigured.ros.call_service(NextFruit, "next_fruit").message == "the detector is not active"
    assert misconfigured.request_transition("configure") and misconfigured.request_transition("cleanup")


def test_detector_declares_every_setting(live):
    fields = Settings.get_fields()
    response = live.ros.call_service(
        DescribeParameters, "fruit_detector/describe_parameters", names=list(fields)
    )
    descriptors = dict(zip(fields, response.descriptors, strict=True))
    assert all(descriptors[name].description == field.description != "" for name, field in fields.items())
    (limits,) = descriptors["max_range"].floating_point_range
    assert (limits.from_value, limits.to_value) == (0.1, 30)
    assert descriptors["depth_source"].additional_constraints == "One of: stereo, depth"


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"method": "kmeans_hul"}, "did you mean 'kmeans_hull'?"),
        ({"min_range": 5.0}, "below max_range"),
        ({"max_range": 99.0}, "30"),
        ({"max_range": "far"}, "valid number"),
        ({"max_range": float("nan")}, "nan"),
        ({"depth_source": "lidar"}, "'stereo' or 'depth'"),
        ({"method": "otsu_elm", "model": "/no/such/file"}, "/no/such/file"),
        ({"calibration": "/no/such/file"}, "/no/such/file"),
        ({"image_topic": "two words"}, "topic name"),
    ],
)
def test_detector_refuses_invalid_parameter_without_side_effects(live, values, reason):
    def get_values():
        return live.ros.call_service(
            GetParameters, "fruit_detector/get_parameters", names=list(values)
        ).values

    before, result = get_values(), live.set_parameters(**values)
    assert not result.successful and reason in result.reason
    assert get_values() == before
    assert_accurate(live.wait_for_result())


def test_detector_keeps_ids_across_method_change(live):
    ids = {fruit.id for fruit in live.wait_for_tracks().fruits}
    assert live.set_parameters(method="otsu_elm").successful
    live.send_frames_until(lambda: live.find_status("no model yet"))
    withheld_stamp_ns = live.stamp_ns
    live.send_frame()
    assert live.set_parameters(method="kmeans_hull").successful
    assert not [result for result in live.results if get_stamp_ns(result) == withheld_stamp_ns]
    assert {fruit.id for fruit in live.wait_for_tracks().fruits} == ids


def test_detector_applies_range_change_while_active(live):
    assert live.set_parameters(max_range=0.4).successful
    assert list(live.wait_for_result().fruits) == []
    assert live.set_parameters(max_range=3.0).successful


def test_detector_without_target_frame_uses_camera_frame_and_offers_no_pick(live):
    ids = {fruit.id for fruit in live.wait_for_tracks().fruits}
    assert live.set_parameters(target_frame="").successful
    result = live.wait_for_result()
    assert result.header.frame_id == CAMERA_FRAME and not any(fruit.id for fruit in result.fruits)
    assert get_centres(result)[:, 2] == pytest.approx(0.8, abs=0.2)
    assert "target_frame" in live.ros.call_service(NextFruit, "next_fruit").message
    assert live.set_parameters(target_frame="odom").successful
    assert min(fruit.id for fruit in live.wait_for_tracks().fruits) > max(ids)


def test_detector_publishes_nothing_while_inactive(live):
    assert live.request_transition("deactivate")
    first_stamp_ns = live.stamp_ns + 1
    live.send_frames_until(lambda: live.find_status("Inactive"))
    live.send_frame()
    assert not [result for result in live.results if get_stamp_ns(result) >= first_stamp_ns]
    assert (
        live.request_transition("cleanup")
        and live.request_transition("configure")
        and live.request_transition("activate")
    )
    assert_accurate(live.wait_for_result())


def test_detector_exits_cleanly_on_sigint(live):
    live.detector.send_signal(signal.SIGINT)
    assert live.detector.wait(120) == 0


def test_detector_refuses_unknown_parameters_until_they_are_deleted(ros):
    live = LiveDetector(ros, max_rang=2.0, wheel_radius=0.3, autostart=True).start(manager=False)
    for name, cause in (("max_rang", "did you mean 'max_range'?"), ("wheel_radius", "key 'wheel_radius'")):
        assert not live.request_transition("configure")
        ros.wait_until(lambda cause=cause: live.find_status(cause))
        assert live.set_parameters(**{name: None}).successful
    assert live.set_parameters(method="kmeans_hull").successful and live.request_transition("configure")
