"""Camera presets and namespaces: with plain executables, and through `ros2 launch` on a full ROS."""

import subprocess
from dataclasses import replace
from importlib.util import find_spec

import pytest
import yaml
from live import PERIOD_NS, LiveDetector, assert_accurate, render_scene
from moveit_msgs.msg import CollisionObject

from fruit_perception.camera.settings import DiscoverySettings
from fruit_perception.doctor.run import diagnose_live_source
from fruit_perception.msg import FruitArray
from fruit_perception.nodes.live_source import LiveTopics
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.rig import VGA

needs_launch = pytest.mark.skipif(
    not find_spec("launch_ros"), reason="needs a full ROS 2: the wheels lack launch_ros"
)

RGBD = replace(VGA, depth_source="depth")
STEREO_TOPICS = "image", "camera_info", "right/image", "right/camera_info"
DEPTH_TOPICS = "image", "camera_info", "depth/image", "depth/camera_info"

# What each driver publishes with its default names: the prefix, then the image and CameraInfo of each camera.
DRIVERS = {
    "stereo": "/ left/image_raw left/camera_info right/image_raw right/camera_info",
    "realsense": "/camera/camera/ color/image_raw color/camera_info "
    "aligned_depth_to_color/image_raw aligned_depth_to_color/camera_info",
    "realsense D405": "/camera/camera/ color/image_rect_raw color/camera_info "
    "depth/image_rect_raw depth/camera_info",
    "orbbec": "/camera/ color/image_raw color/camera_info depth/image_raw depth/camera_info",
    "zed": "/zed/zed_node/ rgb/color/rect/image rgb/color/rect/camera_info "
    "depth/depth_registered depth/camera_info",
    "zed_before_5.1": "/zed/zed_node/ rgb/image_rect_color rgb/camera_info "
    "depth/depth_registered depth/camera_info",
    "oak": "/oak/ rgb/image_raw rgb/camera_info stereo/image_raw stereo/camera_info",
}


def create_driver_camera(ros, name):
    prefix, *topics = DRIVERS[name].split()
    default_topics = STEREO_TOPICS if name == "stereo" else DEPTH_TOPICS
    live = LiveDetector(
        ros, names={key: prefix + topic for key, topic in zip(default_topics, topics, strict=True)}
    )
    live.shot = render_scene() if name == "stereo" else render_scene(RGBD)
    return live


def create_namespaced_camera(ros, namespace, fruit_count):
    names = {topic: f"/{namespace}/{topic}" for topic in STEREO_TOPICS}
    live = LiveDetector(ros, "-r", f"__ns:=/{namespace}", names=names, namespace=namespace)
    live.shot = render_scene(fruit_count=fruit_count)
    return live


def assert_cameras_are_independent(*cameras):
    for live in cameras:
        live.stamp_ns = max(camera.stamp_ns for camera in cameras)  # they share /tf, and so a clock
        result = live.wait_for_result()
        assert_accurate(result, live.shot)
        assert len(result.fruits) == len(live.shot.truth)
        live.ros.wait_until(live.find_status)


def run_launch_file(ros, file, **arguments):
    arguments = {"target_frame": "odom", **arguments}
    ros.start_process(
        "ros2", "launch", "fruit_perception", file, *(f"{name}:={value}" for name, value in arguments.items())
    )


def test_presets_name_driver_topics(ros, source_directory):
    LiveDetector(ros).start()
    for name in DRIVERS:
        live = create_driver_camera(ros, name)
        preset = yaml.safe_load((source_directory / f"config/cameras/{name.split()[0]}.yaml").read_text())
        assert live.set_parameters(**preset["/**"]["ros__parameters"]).successful
        assert_accurate(live.wait_for_result(), live.shot)
        live.camera.close()


def test_detector_reads_namespaced_tf_and_doctor_checks_its_subscriptions(ros):
    names = {topic: f"/robot{topic}" for topic in ("/tf", "/tf_static")}
    live = LiveDetector(ros, names=names, tf_namespace="/robot").start()
    assert_accurate(live.wait_for_result())
    assert live.set_parameters(image_topic="misspelt").successful
    ros.wait_until(lambda: ros.node.get_subscriptions_info_by_topic("/misspelt"))
    source = LiveTopics(ros.node, 0.01)
    findings = diagnose_live_source(source, DiscoverySettings())
    assert [each.level for each in findings if "subscribes to /misspelt" in each.message] == ["fault"]


def test_detectors_in_two_namespaces_are_independent(ros):
    assert_cameras_are_independent(
        create_namespaced_camera(ros, "left", 8).start(), create_namespaced_camera(ros, "right", 5).start()
    )


@needs_launch
@pytest.mark.parametrize("name", DRIVERS)
def test_perception_launch_loads_preset(ros, name):
    run_launch_file(ros, "perception.launch.py", camera=name.split()[0])
    live = create_driver_camera(ros, name)
    assert_accurate(live.wait_for_result(), live.shot)
    ros.wait_until(lambda: "Image backend: message_filters and cv_bridge" in ros.log)


@needs_launch
def test_perception_launch_takes_namespace_params_file_and_planning_scene(ros, tmp_path):
    file = tmp_path / "near.yaml"
    file.write_text("/**:\n  ros__parameters:\n    method: kmeans_hull\n")
    run_launch_file(ros, "perception.launch.py", namespace="left", planning_scene="true")
    run_launch_file(ros, "perception.launch.py", namespace="right", method="no_such_method", params_file=file)
    objects, left = (
        ros.collect_messages(CollisionObject, "/collision_object"),
        create_namespaced_camera(ros, "left", 8),
    )
    assert_cameras_are_independent(create_namespaced_camera(ros, "right", 5), left)
    assert left.send_frames_until(lambda: objects)[0].id.startswith("left/fruit_")


@needs_launch
def test_replay_launch_plays_bag(ros, tmp_path):
    if subprocess.run(["ros2", "bag", "play", "--help"], capture_output=True).returncode:
        pytest.skip("needs rosbag2")
    frame = render_scene().frame
    frames = (replace(frame, stamp_ns=frame.stamp_ns + n * 2 * PERIOD_NS) for n in range(15))
    results = ros.collect_messages(FruitArray, "camera/fruits")
    run_launch_file(ros, "replay.launch.py", bag=write_bag(tmp_path / "a bag", frames), namespace="camera")
    assert_accurate(ros.wait_until(lambda: results)[0])
