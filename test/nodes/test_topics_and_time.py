"""QoS, transports, clocks and transforms, on the running detector, whose simulated clock never starts."""

import numpy as np
import pytest
from geometry_msgs.msg import PoseArray
from image_edits import compose_edits, compress_images, shift_stamps
from live import PERIOD_NS, LiveDetector, assert_accurate, get_centres
from rclpy.qos import ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import Marker, MarkerArray

from fruit_perception.camera.messages import NS_PER_SECOND, get_stamp_ns
from fruit_perception.camera.settings import CameraSettings
from fruit_perception.messages.fruits import read_fruit
from fruit_perception.nodes.camera_subscriber import CameraSubscriber
from fruit_perception.nodes.runtime import create_latched_qos
from fruit_perception.simulation.messages import CAMERA_FRAME
from fruit_perception.srv import NextFruit
from fruit_perception.testing.simulated_camera import SimulatedCamera


@pytest.fixture(scope="module")
def live(shared_ros):
    # Some tests move the fruit or odometry alone, which the consistency monitor would report.
    # Others compare results exactly, so no outline may be reused from an earlier frame.
    return LiveDetector(shared_ros, use_sim_time=True, check_consistency=False, keyframe_interval=0.0).start()


@pytest.fixture
def restart_camera(live):
    def replace_camera(**options):
        live.camera.close()
        live.camera = SimulatedCamera(live.ros.node, **options)

    yield replace_camera
    replace_camera()


def get_subscription_reliability(live):
    return [info.qos_profile.reliability for info in live.ros.node.get_subscriptions_info_by_topic("image")]


def test_detector_reports_silent_topic(live):
    def remove_right_image(messages):
        del messages["right/image"]

    status = live.send_frames_until(
        lambda: live.find_status("/right/image has been silent"), remove_right_image
    )
    assert "after 0 images" in status.message and status.level == status.ERROR
    assert not live.results


def test_detector_outputs_have_image_stamp(live):
    message_types = PoseArray, Detection3DArray, Detection2DArray, MarkerArray, Image
    topics = "fruit_poses", "fruit_detections", "fruit_detections_2d", "fruit_markers", "fruit_overlay"
    received = [*map(live.ros.collect_messages, message_types, topics)]
    tracked = get_stamp_ns(live.wait_for_tracks())

    def find_messages_of_one_frame():
        by_stamp = [
            {get_stamp_ns(m.markers[0] if isinstance(m, MarkerArray) else m): m for m in messages}
            for messages in (live.results, *received)
        ]
        common_stamp_ns = max(set.intersection(*map(set, by_stamp)), default=0)
        return common_stamp_ns >= tracked and [messages[common_stamp_ns] for messages in by_stamp]

    result, poses, detections, detections_2d, markers, overlay = live.send_frames_until(
        find_messages_of_one_frame
    )

    assert_accurate(result)
    assert result.header.frame_id == "odom" and overlay.header.frame_id == CAMERA_FRAME
    assert poses.header == detections.header == markers.markers[0].header == result.header
    assert list(poses.poses) == [fruit.pose.pose for fruit in result.fruits]
    for detection, fruit in zip(detections.detections, result.fruits, strict=True):
        assert (detection.id, detection.bbox.size) == (str(fruit.id), fruit.size)
        assert detection.results[0].pose == fruit.pose and detection.results[0].hypothesis.class_id == "apple"
    assert detections_2d.header == overlay.header
    boxes = {detection.id: detection.bbox for detection in detections_2d.detections}
    for fruit in result.fruits:
        box = boxes[str(fruit.id)]
        corner = box.center.position.x - box.size_x / 2, box.center.position.y - box.size_y / 2
        assert (*corner, box.size_x, box.size_y) == read_fruit(fruit).box
    assert (overlay.width, overlay.height, overlay.encoding) == (640, 480, "bgr8")

    delete_all, *visible_markers = markers.markers
    assert delete_all.action == Marker.DELETEALL and all(
        marker.lifetime.sec == 1 for marker in visible_markers
    )
    assert {marker.ns for marker in visible_markers} == {"fruit", "uncertainty", "id", "approach"}
    assert {m.text for m in visible_markers if m.ns == "id"} == {
        str(fruit.id % 10**6) for fruit in result.fruits
    }


def test_detector_adapts_to_publisher_reliability(live, restart_camera):
    assert_accurate(live.wait_for_result())
    assert get_subscription_reliability(live) == [ReliabilityPolicy.RELIABLE]
    restart_camera(qos=qos_profile_sensor_data)
    assert_accurate(live.wait_for_result())
    restart_camera()
    live.send_frames_until(lambda: get_subscription_reliability(live) == [ReliabilityPolicy.RELIABLE])
    assert_accurate(live.wait_for_result())


def test_detector_subscribes_to_compressed_transport(live, restart_camera):
    reference_centres = get_centres(live.wait_for_result())
    restart_camera()
    for label in ("png", "rgb8; png compressed bgr8"):
        edit = compose_edits(*(compress_images(topic, label, ".png") for topic in ("image", "right/image")))
        np.testing.assert_allclose(get_centres(live.wait_for_result(edit)), reference_centres, atol=1e-9)
    assert_accurate(live.wait_for_result(jpeg=True), max_error_mm=20)

    def truncate_image(messages):
        messages["image/compressed"].data = messages["image/compressed"].data[:20_000]

    first_stamp_ns = live.stamp_ns + PERIOD_NS
    live.send_frames_until(
        lambda: live.read_counter("frames lost: corrupt message"), truncate_image, jpeg=True
    )
    assert not [result for result in live.results if get_stamp_ns(result) >= first_stamp_ns]


def test_detector_uses_latched_camera_info(live, restart_camera):
    def offset_principal_point(messages):
        for topic in ("camera_info", "right/camera_info"):
            messages[topic].k[5] = messages[topic].p[6] = 100.0

    reference_centres = get_centres(live.wait_for_result())
    assert (
        np.abs(
            get_centres(live.wait_for_result(offset_principal_point))[:, 2].mean()
            - reference_centres[:, 2].mean()
        )
        > 0.1
    )
    restart_camera()
    infos = {topic: message for topic, message in live.create_messages().items() if topic.endswith("info")}
    latched_camera = SimulatedCamera(live.ros.node, qos=create_latched_qos())
    latched_camera.publish_messages(infos)

    def is_reference_restored():
        found = get_centres(live.wait_for_result(lambda messages: [messages.pop(topic) for topic in infos]))
        return found.shape == reference_centres.shape and np.allclose(found, reference_centres)

    live.ros.wait_until(is_reference_restored)
    latched_camera.close()


def test_detector_waits_for_late_transform(live):
    reference_centres = get_centres(live.wait_for_result())
    messages = live.create_messages()
    del messages["/tf"]
    stamp_ns = live.stamp_ns
    before, after = live.create_messages()["/tf"], live.create_messages()["/tf"]
    for transform, offset, x in ((before, -PERIOD_NS // 2, -0.1), (after, PERIOD_NS // 2, 0.3)):
        (link,) = transform.transforms
        link.header.stamp.sec, link.header.stamp.nanosec = divmod(stamp_ns + offset, NS_PER_SECOND)
        link.transform.translation.x += x
    live.camera.publish_messages({"/tf": before, **messages})
    live.ros.spin(0.3)
    assert not live.find_result(stamp_ns)
    live.camera.publish_messages({"/tf": after})
    result = live.ros.wait_until(lambda: live.find_result(stamp_ns))
    np.testing.assert_allclose(
        get_centres(result) - reference_centres, [[0.1, 0, 0]] * len(reference_centres), atol=1e-6
    )


def test_detector_reports_missing_transform(live):
    message = live.assert_frames_refused(
        shift_stamps("image", frame_id="loose_camera"), "no transform from 'loose_camera'"
    )
    assert "to 'odom'" in message


def test_detector_resets_tracks_and_keeps_static_transforms_on_time_jump(live):
    before = {fruit.id for fruit in live.wait_for_tracks().fruits}
    live.stamp_ns -= 60 * NS_PER_SECOND
    result = live.wait_for_tracks()
    assert_accurate(result)
    assert min(fruit.id for fruit in result.fruits) > max(before)
    assert live.ros.wait_until(lambda: live.read_counter("jumps back in time")) == 1


def test_detector_refuses_picks_while_camera_is_silent(live):
    live.wait_for_tracks()
    live.ros.wait_until(lambda: live.find_status("/image has been silent"))
    live.ros.wait_until(lambda: "stale" in live.ros.call_service(NextFruit, "next_fruit", arm="a").message)
    live.send_frames_until(lambda: live.ros.call_service(NextFruit, "next_fruit", arm="a").success)
    live.send_frames_until(lambda: live.find_status("Detecting apple"))


def test_detector_processes_newest_frame_under_overload(live):
    def send_burst():
        for messages in [live.create_messages() for _ in range(5)]:
            live.camera.publish_messages(messages)
        live.ros.spin(2.0, lambda: live.find_result(live.stamp_ns))
        return live.find_result(live.stamp_ns) and live.read_counter("frames dropped") > drop_count

    drop_count = live.read_counter("frames dropped")
    live.ros.wait_until(send_burst)
    assert_accurate(live.find_result(live.stamp_ns))


def test_camera_subscriber_names_the_alternative_topic_in_use(ros):
    subscriber = CameraSubscriber(ros.node, CameraSettings(image_topic="image_rect, image_raw"))
    subscriber.subscribe(lambda frames: None)
    ros.node.create_publisher(Image, "image_raw", 1)
    ros.wait_until(lambda: ros.node.count_publishers("image_raw"))
    subscriber.match_publishers()
    assert subscriber.frame_loop.camera.topics.image == "/image_raw"
