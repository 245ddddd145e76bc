"""The pick and map services, on the real nodes."""

import numpy as np
import pytest
from geometry_msgs.msg import Point, PointStamped, Pose, PoseStamped, Quaternion, Vector3
from live import LiveDetector, render_scene
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from fruit_perception.camera.messages import get_stamp_ns
from fruit_perception.messages.fruits import read_fruit
from fruit_perception.messages.geometry import create_header, read_quaternion, read_vector
from fruit_perception.msg import Box, ErrorCode, FruitArray, FruitStatus
from fruit_perception.nodes.runtime import create_ros_message
from fruit_perception.simulation.messages import CAMERA_FRAME
from fruit_perception.srv import ClearMap, ListFruit, MapFile, NextFruit, ReportPick

PICKED, FAILED = ReportPick.Request.PICKED, ReportPick.Request.FAILED


@pytest.fixture(scope="module")
def live(shared_ros, tmp_path_factory):
    map_file = str(tmp_path_factory.mktemp("map") / "map.npz")
    live = LiveDetector(shared_ros, max_age=600.0, map_file=map_file).start()
    live.wait_for_tracks()
    return live


def call_next_fruit(live, **fields):
    return live.ros.call_service(NextFruit, "next_fruit", **fields)


def call_report_pick(live, fruit_id, outcome):
    return live.ros.call_service(ReportPick, "report_pick", id=fruit_id, outcome=outcome)


def create_box(frame_id, centre, side_length_m, **pose):
    centre = PoseStamped(header=Header(frame_id=frame_id), pose=Pose(position=centre, **pose))
    return Box(centre=centre, size=Vector3(x=side_length_m, y=side_length_m, z=side_length_m))


def test_next_fruit_returns_grasp_at_centre_along_approach(live):
    offer = call_next_fruit(live, arm="left")
    grasp = read_vector(offer.grasp.pose.position)
    assert offer.success and offer.grasp.header.frame_id == offer.pre_grasp.header.frame_id == "odom"
    assert min(np.linalg.norm(fruit.position - grasp) for fruit in render_scene().truth) < 0.01
    np.testing.assert_allclose(grasp, read_fruit(offer.fruit).position)
    forward = Rotation.from_quat(read_quaternion(offer.grasp.pose.orientation)).as_matrix()[:, 2]
    standoff = 0.12 + offer.fruit.size.x / 2
    np.testing.assert_allclose(
        read_vector(offer.pre_grasp.pose.position), grasp - standoff * forward, atol=1e-6
    )


def test_next_fruit_describes_fruit_and_clearance(live):
    offer = call_next_fruit(live, arm="left")
    fruit = read_fruit(offer.fruit)
    assert (offer.error_code, fruit.class_name) == (ErrorCode.NONE, "apple")
    assert offer.clearance > 0.0199 and fruit.ripeness > 0.9
    assert 0 <= live.stamp_ns - fruit.stamp_ns < 10**9
    true_fruit = min(render_scene().truth, key=lambda each: np.linalg.norm(each.position - fruit.position))
    assert fruit.box == pytest.approx(true_fruit.detection.box, abs=6)


def test_next_fruit_accepts_origin_newer_than_newest_transform(live):
    origin = PointStamped(header=create_header(create_ros_message, live.stamp_ns + 10**7, CAMERA_FRAME))
    assert call_next_fruit(live, arm="left", origin=origin).success


def test_obstacles_contain_no_fruit(live):
    clouds = live.ros.collect_messages(PointCloud2, "obstacles")
    cloud = live.send_frames_until(lambda: clouds)[0]
    live.ros.node.destroy_subscription(
        next(each for each in live.ros.node.subscriptions if each.msg_type is PointCloud2)
    )
    points = np.frombuffer(cloud.data, "<f4").reshape(cloud.width, 3)
    assert cloud.header.frame_id == CAMERA_FRAME and len(points) > 100
    assert min(np.linalg.norm(points - each.in_camera, axis=1).min() for each in render_scene().truth) > 0.04


def test_next_fruit_gives_two_arms_different_fruit(live):
    assert 0 != call_next_fruit(live, arm="left").fruit.id != call_next_fruit(live, arm="right").fruit.id != 0


def test_next_fruit_transforms_origin_and_boxes_from_their_frames(live):
    true_fruit = render_scene().truth[0]
    point = Point(**dict(zip(("x", "y", "z"), true_fruit.in_camera.tolist(), strict=True)))
    for arm in ("left", "right"):
        call_report_pick(live, call_next_fruit(live, arm=arm).fruit.id, FAILED)
    request_fields = {
        "arm": "left",
        "origin": PointStamped(header=Header(frame_id=CAMERA_FRAME), point=point),
        "reach": 0.03,
    }
    assert (
        np.linalg.norm(
            read_fruit(call_next_fruit(live, **request_fields).fruit).position - true_fruit.position
        )
        < 0.01
    )
    keep_out_response = call_next_fruit(
        live, **request_fields, keep_out=[create_box(CAMERA_FRAME, point, 0.05)]
    )
    assert not keep_out_response.success and "1 in a keep_out box" in keep_out_response.message


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"reach": float("nan")}, "finite"),
        ({"origin": PointStamped(header=Header(frame_id="odom"), point=Point(x=float("inf")))}, "finite"),
        ({"origin": PointStamped(header=Header(frame_id="elbow"))}, "no transform from 'elbow'"),
        ({"origin": PointStamped(point=Point(x=1.0))}, "no frame_id"),
        ({"keep_out": [create_box("odom", Point(y=float("nan")), 0.1)]}, "finite"),
        ({"keep_out": [create_box("odom", Point(), 0.1, orientation=Quaternion(w=0.0))]}, "unit quaternion"),
        ({"keep_out": [create_box("bin", Point(), 0.1)]}, "no transform from 'bin'"),
    ],
)
def test_next_fruit_rejects_invalid_request_and_keeps_reservation(live, fields, reason):
    reserved_id = call_next_fruit(live, arm="left").fruit.id
    refusal = call_next_fruit(live, arm="left", **fields)
    assert not refusal.success and reason in refusal.message
    expected_code = ErrorCode.NO_TRANSFORM if "no transform" in reason else ErrorCode.INVALID_REQUEST
    assert refusal.error_code == expected_code
    assert call_next_fruit(live, arm="left").fruit.id == reserved_id


def test_report_pick_rejects_invalid_report(live):
    assert "unknown fruit id 7" in call_report_pick(live, 7, PICKED).message
    assert call_report_pick(live, 2**64 - 1, PICKED).error_code == ErrorCode.UNKNOWN_ID
    assert "unknown outcome" in call_report_pick(live, call_next_fruit(live, arm="left").fruit.id, 0).message


def test_fruit_map_excludes_reserved_fruit(live):
    map_messages = live.ros.collect_messages(FruitArray, "fruit_map")
    reserved_id = call_next_fruit(live, arm="left").fruit.id
    tracked_ids = {fruit.id for fruit in live.wait_for_tracks().fruits}
    map_messages.clear()
    assert {fruit.id for fruit in live.send_frames_until(lambda: map_messages)[-1].fruits} == tracked_ids - {
        reserved_id
    }


def test_next_fruit_excludes_picked_fruit_and_limits_attempts(live):
    picked_id = call_next_fruit(live, arm="left").fruit.id
    assert call_report_pick(live, picked_id, PICKED).success
    offered_ids = []
    while (offer := call_next_fruit(live, arm="left")).success:
        offered_ids.append(offer.fruit.id)
        assert (
            call_report_pick(live, offer.fruit.id, FAILED).success and offered_ids.count(offer.fruit.id) <= 2
        )
    assert offered_ids and picked_id not in offered_ids and "failed max_attempts times" in offer.message


def list_states(live):
    response = live.ros.call_service(ListFruit, "list_fruit")
    return {each.fruit.id: (each.state, each.arm, each.failure_count) for each in response.fruits}


def test_map_services_save_clear_and_load(live, tmp_path):
    states, path = list_states(live), str(tmp_path / "saved map")
    assert live.ros.call_service(MapFile, "load_map", path=path).error_code == ErrorCode.FILE_ERROR
    assert live.ros.call_service(MapFile, "save_map", path=path).success
    assert live.ros.call_service(ClearMap, "clear_map").success
    assert states and not list_states(live)
    assert live.ros.call_service(MapFile, "load_map", path=path).success
    assert live.send_frames_until(lambda: list_states(live)) == states


def test_fruit_target_follows_the_only_reservation(live):
    def assert_silent():
        first_stamp_ns = get_stamp_ns(live.wait_for_result())
        live.wait_for_result()
        assert all(get_stamp_ns(target) < first_stamp_ns for target in targets)

    assert live.ros.call_service(ClearMap, "clear_map").success
    targets = live.ros.collect_messages(PoseStamped, "fruit_target")
    live.wait_for_tracks()
    left = call_next_fruit(live, arm="left").fruit
    target = live.send_frames_until(lambda: targets)[-1]
    assert target.header.frame_id == "odom"
    assert read_vector(target.pose.position) == pytest.approx(read_fruit(left).position, abs=0.002)
    right = call_next_fruit(live, arm="right").fruit
    assert_silent()
    for fruit in (left, right):
        assert call_report_pick(live, fruit.id, FAILED).success
    assert_silent()


def test_map_file_restores_pick_state_after_sigkill(live):
    assert live.ros.call_service(ClearMap, "clear_map").success
    live.wait_for_tracks()
    for outcome in (PICKED, FAILED):
        call_report_pick(live, call_next_fruit(live, arm="left").fruit.id, outcome)
    reserved_id = call_next_fruit(live, arm="left").fruit.id
    states = list_states(live)
    assert {FruitStatus.PICKED, FruitStatus.RESERVED} <= {value[0] for value in states.values()}
    assert any(failure_count for _, _, failure_count in states.values())
    live.detector.kill()
    live.start(manager=False).wait_for_result()
    assert live.send_frames_until(lambda: list_states(live)) == states
    assert call_next_fruit(live, arm="left").fruit.id == reserved_id


def test_save_map_keeps_a_map_file_that_cannot_be_loaded(ros, tmp_path):
    (path := tmp_path / "map.npz").write_text("not a map")
    LiveDetector(ros, map_file=str(path)).start().wait_for_tracks()
    assert ros.call_service(MapFile, "save_map").error_code == ErrorCode.FILE_ERROR
    assert path.read_text() == "not a map"
    assert ros.call_service(ClearMap, "clear_map").success and ros.call_service(MapFile, "save_map").success
