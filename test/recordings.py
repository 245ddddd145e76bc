"""Small recordings of the simulated orchard, as lists of messages that a test can modify."""

import copy
import csv
import json
from dataclasses import replace
from functools import cache

import numpy as np
from click.testing import CliRunner
from rosbags.rosbag2 import StoragePlugin, Writer

from fruit_perception.bags.typestore import create_bag_message, get_ros2_typestore
from fruit_perception.camera.frame_loop import FrameLoop
from fruit_perception.camera.messages import CameraTopics
from fruit_perception.camera.settings import CameraSettings
from fruit_perception.cli.main import main
from fruit_perception.messages.geometry import create_header, create_vector
from fruit_perception.simulation import paths, scenes, shots
from fruit_perception.simulation.messages import create_frame_messages, create_static_transforms
from fruit_perception.simulation.rig import Rig

FRAME_COUNT, FRUIT_COUNT, PERIOD_NS = 6, 4, 100_000_000
IMAGE, INFO = "/camera/image", "/camera/camera_info"
RIGHT, RIGHT_INFO = "/camera/right/image", "/camera/right/camera_info"
DEPTH, DEPTH_INFO = "/camera/depth/image", "/camera/depth/camera_info"


@cache
def simulate_drive(depth_source="stereo"):
    """Return the simulated frames of a short drive past a few unoccluded fruit."""
    rig = Rig(400, 300, depth_source)
    orchard = scenes.in_view(FRUIT_COUNT, rig, seed=3, occluded=0.0, touching=0.0, distance=0.7)
    return list(shots.film(orchard, paths.along_row(FRAME_COUNT, speed=0.1, rate=10), rig, rate=10))


def create_recording(depth_source="stereo", jpeg=False, frame_count=FRAME_COUNT):
    """Return [topic, time_ns, message] entries for the drive. After it, the robot is stationary."""
    drive = simulate_drive(depth_source)
    start_ns = drive[0].frame.stamp_ns
    entries = [["/tf_static", start_ns, create_static_transforms(create_bag_message, start_ns)]]
    for index in range(frame_count):
        frame = replace(drive[min(index, FRAME_COUNT - 1)].frame, stamp_ns=start_ns + index * PERIOD_NS)
        for name, message in create_frame_messages(create_bag_message, frame, jpeg).items():
            topic = name if name.startswith("/") else f"/camera/{name}"
            entries.append([topic, frame.stamp_ns, copy.deepcopy(message)])
    return entries


def select_messages(entries, *topics):
    """Return the messages on these topics."""
    return [message for topic, _, message in entries if topic in topics]


def remove_topics(entries, *topics):
    return [entry for entry in entries if entry[0] not in topics]


def shift_stamp(message, offset_ns):
    stamp_ns = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
    message.header = create_header(create_bag_message, stamp_ns + offset_ns, message.header.frame_id)


def get_pixels(message):
    dtype = np.uint16 if message.encoding == "16UC1" else np.uint8
    return message.data.view(dtype).reshape(message.height, message.width, -1).squeeze()


def set_pixels(message, pixels, encoding=None, padding=0):
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
    message.data = np.pad(rows, ((0, 0), (0, padding)), constant_values=77).ravel()
    message.height, message.width = pixels.shape[:2]
    message.step, message.encoding = rows.shape[1] + padding, encoding or message.encoding
    message.is_bigendian = int(pixels.dtype.byteorder == ">")
    return message


def create_transform_message(parent, child, stamp_ns=0, xyz=(0, 0, 0), xyzw=(0, 0, 0, 1)):
    """Return a TFMessage of one transform."""
    rotation = create_bag_message(
        "geometry_msgs/msg/Quaternion", **dict(zip("xyzw", map(float, xyzw), strict=True))
    )
    transform = create_bag_message(
        "geometry_msgs/msg/Transform", translation=create_vector(create_bag_message, *xyz), rotation=rotation
    )
    fields = {
        "header": create_header(create_bag_message, stamp_ns, parent),
        "child_frame_id": child,
        "transform": transform,
    }
    return create_bag_message(
        "tf2_msgs/msg/TFMessage",
        transforms=[create_bag_message("geometry_msgs/msg/TransformStamped", **fields)],
    )


def decode_recording(entries, names=None, **values):
    """Return the frames of a recording and its `FaultLog`. `names` renames topics."""
    has_depth = any(topic == DEPTH for topic, _, _ in entries)
    settings = CameraSettings.checked({"depth_source": "depth" if has_depth else "stereo", **values})
    topics = (IMAGE, INFO, DEPTH, DEPTH_INFO) if has_depth else (IMAGE, INFO, RIGHT, RIGHT_INFO)
    names = {topic: (names or {}).get(topic, topic) for topic in topics}
    loop, synchronized = FrameLoop(settings, CameraTopics(*names.values())), []
    for topic, _, message in entries:
        synchronized += loop.add_message(names.get(topic.removesuffix("/compressed"), topic), message)
    return list(filter(None, map(loop.decode_frame, synchronized + loop.flush()))), loop.faults


def write_bag(path, entries, storage="mcap", compression=None):
    """Write a ROS 2 bag. A message may be bytes, on a topic that has had a real one."""
    writer, connections = Writer(path, version=8, storage_plugin=StoragePlugin[storage.upper()]), {}
    if compression:
        writer.set_compression(*compression)
    with writer:
        for topic, time_ns, message in entries:
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=get_ros2_typestore()
                )
            is_serialized = isinstance(message, bytes)
            writer.write(
                connections[topic],
                time_ns,
                message
                if is_serialized
                else get_ros2_typestore().serialize_cdr(message, message.__msgtype__),
            )
    return path


def run_command(*arguments):
    """Run the command line, and propagate any exception."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def run_replay(bag, output, *options):
    return run_command(
        "replay", bag, "--output", output, "--method", "kmeans_hull", "--target-frame", "odom", *options
    )


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def compute_position_errors(positions):
    """Return the distance in metres from each position in odom to the nearest ground-truth fruit."""
    truth = np.array([fruit.position for fruit in simulate_drive()[0].truth])
    return np.linalg.norm(np.reshape(positions, (-1, 1, 3)) - truth, axis=2).min(axis=1)


def get_positions(table):
    return np.array([[float(row[axis]) for axis in "xyz"] for row in table])


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def read_directory(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_faulty_stereo_recording(swap):
    """Return a recording with left and right swapped, or else with a vertical offset of 3 px."""
    entries = create_recording()
    for left, right in zip(select_messages(entries, IMAGE), select_messages(entries, RIGHT), strict=True):
        left_pixels, right_pixels = get_pixels(left), get_pixels(right)
        set_pixels(left, right_pixels if swap else left_pixels)
        set_pixels(right, left_pixels if swap else np.roll(right_pixels, 3, axis=0))
    return entries
