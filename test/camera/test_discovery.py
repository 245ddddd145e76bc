"""Discovery finds the camera among the topics that real drivers publish."""

from pathlib import Path

import numpy as np
import pytest
import recordings as rec
import yaml

from fruit_perception.bags.typestore import create_bag_message
from fruit_perception.camera.discovery import find_camera
from fruit_perception.camera.messages import Topic
from fruit_perception.errors import InputError
from fruit_perception.messages.geometry import create_header
from fruit_perception.replay.settings import ReplaySettings

PIXELS = {"bgr8": np.zeros((4, 4, 3), "u1"), "mono8": np.zeros((4, 4), "u1"), "32FC1": np.zeros((4, 4), "f4")}

REALSENSE = """color/image_raw bgr8 c; color/camera_info info; depth/image_rect_raw 16UC1 d;
    depth/camera_info info; aligned_depth_to_color/image_raw 16UC1 c;
    aligned_depth_to_color/camera_info info; infra1/image_rect_raw mono8 d"""
ZED = """left/image_rect_color bgr8 l; left/camera_info info; right/image_rect_color bgr8 r;
    right/camera_info rig; left_raw/image_raw_color bgr8 l; left_raw/camera_info info;
    right_raw/image_raw_color bgr8 r; right_raw/camera_info rig; rgb/image_rect_color bgr8 l;
    rgb/camera_info info; right/image_rect_gray mono8 r; depth/depth_registered 32FC1 l;
    depth/camera_info info; confidence/confidence_map 32FC1 l;
    stereo/image_rect_color bgr8 l"""
OAK = """rgb/image_raw bgr8 c; rgb/image_rect bgr8 c; rgb/camera_info info;
    stereo/image_raw 16UC1 c; left/image_raw mono8 l"""
KINECT = """rgb/image_raw bgr8 c; rgb/camera_info info; ir/image_raw mono16 d;
    depth/image_raw 32FC1 d; depth_to_rgb/image_raw 32FC1 c"""
STEREO_PAIR = """left/image_raw bgr8 l; left/camera_info info; right/image_raw mono8 r;
    right/camera_info rig; fruit_overlay bgr8 l"""
SINGLE_NAMESPACE = "left_image bgr8 l; left_camera_info info; right_image bgr8 r; right_camera_info rig"


def discover_camera(systems, **settings):
    """Run discovery on `systems`, which maps a namespace to its "topic encoding frame" entries."""
    samples = {}
    for prefix, text in systems.items():
        for name, kind, *frame in map(str.split, text.split(";")):
            if frame:
                image = create_bag_message(
                    "sensor_msgs/msg/Image", header=create_header(create_bag_message, 0, prefix + frame[0])
                )
                samples[f"{prefix}/{name}"] = [
                    rec.set_pixels(image, PIXELS.get(kind, np.zeros((4, 4), "u2")), kind)
                ]
            else:
                samples[f"{prefix}/{name}"] = rec.select_messages(
                    rec.create_recording(frame_count=1), rec.RIGHT_INFO if kind == "rig" else rec.INFO
                )
    topics = [Topic(name, messages[0].__msgtype__, 9) for name, messages in samples.items()]
    return find_camera(topics, samples, ReplaySettings.checked(settings).camera)


@pytest.mark.parametrize(
    ("driver", "settings", "image", "secondary_image", "source"),
    [
        (REALSENSE, {}, "color/image_raw", "aligned_depth_to_color/image_raw", "depth"),
        (ZED, {}, "left/image_rect_color", "right/image_rect_color", "stereo"),
        (ZED, {"depth_source": "depth"}, "left/image_rect_color", "depth/depth_registered", "depth"),
        (OAK, {}, "rgb/image_rect", "stereo/image_raw", "depth"),
        (KINECT, {}, "rgb/image_raw", "depth_to_rgb/image_raw", "depth"),
        (STEREO_PAIR, {}, "left/image_raw", "right/image_raw", "stereo"),
    ],
    ids=["realsense", "zed", "zed depth", "oak", "kinect", "pair"],
)
def test_find_camera_selects_driver_topics(driver, settings, image, secondary_image, source):
    names = [
        f"/cam/{name}"
        for topic in (image, secondary_image)
        for name in (topic, topic.split("/")[0] + "/camera_info")
    ]
    assert discover_camera({"/cam": driver}, **settings) == (tuple(names), source)


def test_find_camera_pairs_topics_in_one_namespace():
    assert discover_camera({"": SINGLE_NAMESPACE})[0] == (
        "/left_image",
        "/left_camera_info",
        "/right_image",
        "/right_camera_info",
    )


def test_find_camera_does_not_pair_cameras_of_two_arms():
    arms = {"/left_arm": REALSENSE, "/right_arm": REALSENSE}
    with pytest.raises(InputError, match="several cameras"):
        discover_camera(arms)
    assert discover_camera(arms, camera="right_arm")[0][2] == "/right_arm/aligned_depth_to_color/image_raw"


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        (STEREO_PAIR.replace("bgr8", "mono8"), {}, "needs colour"),
        ("image bgr8 c", {}, "a right image or a depth image"),
        (STEREO_PAIR, {"depth_source": "depth"}, "has a depth image"),
        (STEREO_PAIR, {"image_topic": "/left/image"}, "did you mean '/left/image_raw'"),
        (STEREO_PAIR, {"camera": "/rear"}, "--camera /left"),
    ],
)
def test_find_camera_names_what_is_missing(text, settings, cause):
    with pytest.raises(InputError, match=cause):
        discover_camera({"": text}, **settings)


@pytest.mark.parametrize(("namespace", "settings"), [("", {}), ("/arm", {"camera": "/arm"})])
def test_find_camera_resolves_relative_preset_topics(namespace, settings):
    preset = yaml.safe_load((Path(__file__).parents[2] / "config/cameras/zed_before_5.1.yaml").read_text())
    values = preset["/**"]["ros__parameters"]
    topics, depth_source = discover_camera(
        {f"{namespace}/zed/zed_node": ZED, "/rear": OAK}, **values, **settings
    )
    assert depth_source == "depth"
    assert list(topics) == [f"{namespace}/{topic}" for key, topic in values.items() if key.endswith("_topic")]


@pytest.mark.parametrize(
    ("topic", "depth_source"), [("/right/image_rect_gray", "stereo"), ("/depth/depth_registered", "depth")]
)
def test_find_camera_accepts_legacy_topic_settings(topic, depth_source):
    topics = "/rgb/image_rect_color", "/left/camera_info", topic, "/right_raw/camera_info"
    names = "image_topic", "info_topic", "partner_topic", "partner_info_topic"
    assert discover_camera({"": ZED}, **dict(zip(names, topics, strict=True))) == (topics, depth_source)


def test_replay_settings_refuse_conflicting_legacy_topic():
    with pytest.raises(InputError, match="remove info_topic"):
        ReplaySettings(info_topic="/a", camera_info_topic="/b")


def test_find_camera_takes_depth_of_device_named_left():
    topics, depth_source = discover_camera({"/oak_left": OAK})
    assert (topics.secondary_image, depth_source) == ("/oak_left/stereo/image_raw", "depth")


def test_find_camera_takes_first_alternative_topic_with_its_camera_info():
    preset = yaml.safe_load((Path(__file__).parents[2] / "config/cameras/realsense.yaml").read_text())
    unaligned = "color/image_rect_raw bgr8 c; color/camera_info info; "
    unaligned += "depth/image_rect_raw 16UC1 d; depth/camera_info info"
    topics, _ = discover_camera({"/camera/camera": unaligned}, **preset["/**"]["ros__parameters"])
    expected = ["color/image_rect_raw", "color/camera_info", "depth/image_rect_raw", "depth/camera_info"]
    assert [topic.removeprefix("/camera/camera/") for topic in topics] == expected
