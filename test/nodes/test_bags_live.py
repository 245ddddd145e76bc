"""A bag played into the live detector gives the same poses as its replay."""

import csv
from collections import defaultdict

import numpy as np
import pytest
from live import get_centres, render_scene
from rclpy.serialization import deserialize_message

from fruit_perception.bags.reader import Bag
from fruit_perception.bags.typestore import get_ros2_typestore
from fruit_perception.camera.discovery import find_bag_camera
from fruit_perception.camera.messages import get_stamp_ns
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.lighting.retraining import Retrainer
from fruit_perception.messages.markers import IDS_PER_RUN
from fruit_perception.msg import FruitArray
from fruit_perception.nodes.runtime import get_message_class
from fruit_perception.replay.run import replay_bag
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.paths import along_row
from fruit_perception.simulation.planting import plant
from fruit_perception.simulation.shots import film
from fruit_perception.testing.simulated_camera import SimulatedCamera


def play_bag(ros, path, values):
    """Publish a bag and return the results. Each image waits for the previous result, so none is dropped."""
    with Bag(path) as bag:
        topics, depth_source = find_bag_camera(bag, ReplaySettings().camera)
        types = {topic.name: topic.type for topic in bag.topics}
        messages = [
            (
                name,
                deserialize_message(
                    bytes(get_ros2_typestore().serialize_cdr(message, types[name])),
                    get_message_class(types[name]),
                ),
            )
            for name, _, message in bag.read_messages([*topics, "/tf", "/tf_static"])
        ]
    stream_name = "right" if depth_source == "stereo" else "depth"
    names = [
        f"{prefix}{kind}_topic" for prefix in ("", f"{stream_name}_") for kind in ("image", "camera_info")
    ]
    ros.start_node("detector", depth_source=depth_source, **dict(zip(names, topics, strict=True)), **values)
    ros.start_node("manager")
    camera, results, image_count = SimulatedCamera(ros.node), ros.collect_messages(FruitArray, "fruits"), 0
    camera.advertise_topics(dict(messages))
    ros.wait_until(lambda: camera.has_subscribers and ros.node.count_publishers("fruits"))
    ros.spin(1.0)
    for name, message in messages:
        if name == topics.image:
            ros.wait_until(lambda expected_count=image_count: len(results) == expected_count)
            image_count += 1
        camera.publish_messages({name: message})
        ros.spin(0.002)
    ros.wait_until(lambda: len(results) == image_count)
    return results


def assert_live_equals_replay(ros, bag, output_directory, **values):
    replay_bag(bag, output_directory, ReplaySettings.checked(values))
    replayed_rows = defaultdict(list)
    with (output_directory / "observations.csv").open() as file:
        for row in csv.DictReader(file):
            replayed_rows[int(row["stamp_ns"])].append(row)
    results = play_bag(ros, bag, values)
    assert len(replayed_rows) >= 3 and [get_stamp_ns(result) for result in results if result.fruits] == list(
        replayed_rows
    )
    for result in results:
        rows = replayed_rows[get_stamp_ns(result)]
        positions = np.reshape(sorted([float(row[axis]) for axis in "xyz"] for row in rows), (-1, 3))
        np.testing.assert_allclose(get_centres(result), positions, atol=1e-6)
        assert [fruit.id % IDS_PER_RUN for fruit in result.fruits] == [int(row["fruit_id"]) for row in rows]


def test_detector_matches_replay_with_saved_model(ros, tmp_path):
    model = tmp_path / "apple.elm"
    Retrainer(load_crop("apple"), Settings().lighting).offer(0, render_scene().frame.image).model.save(model)
    shots = film(plant("apple", 30), along_row(6, rate=10), rate=10)
    bag = write_bag(tmp_path / "bag", (shot.frame for shot in shots))
    values = {"method": "otsu_elm", "model": str(model), "target_frame": "odom"}
    assert_live_equals_replay(ros, bag, tmp_path / "out", **values)


@pytest.mark.parametrize(
    ("name", "values"), [("orchard-stereo", {"target_frame": "odom"}), ("orchard-rgbd", {})]
)
def test_detector_matches_replay_on_recorded_orchards(ros, data, tmp_path, name, values):
    assert_live_equals_replay(ros, data / "bags" / name / "bag", tmp_path / "out", **values)
