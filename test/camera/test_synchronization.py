"""Image pairing by timestamp, and transform lookup at the timestamp."""

from dataclasses import replace

import numpy as np
import pytest
import recordings as rec
from recordings import (
    IMAGE,
    PERIOD_NS,
    RIGHT,
    create_recording,
    create_transform_message,
    decode_recording,
    select_messages,
)
from scipy.spatial.transform import Rotation, Slerp

from fruit_perception.bags.typestore import create_bag_message
from fruit_perception.camera.faults import CameraFault, DropReason
from fruit_perception.camera.frame_loop import FrameLoop
from fruit_perception.camera.messages import NS_PER_SECOND, CameraTopics, get_stamp_ns
from fruit_perception.camera.settings import CameraSettings
from fruit_perception.camera.transforms import TransformBuffer
from fruit_perception.harvest.time_jumps import StampStatus, TimeJumpDetector
from fruit_perception.messages.geometry import create_header
from fruit_perception.simulation.messages import CAMERA_FRAME

NS_PER_MS = 1_000_000
COLOUR, SECONDARY = "/a", "/b"


def pair_images(arrivals, **values):
    """Feed (topic, stamp in ms) arrivals to a TimeSynchronizer. Return the paired stamps and the faults."""
    settings = CameraSettings.checked(values)
    loop, pairs = FrameLoop(settings, CameraTopics(COLOUR, "/a_info", SECONDARY, "/b_info")), []
    streams = dict(zip((COLOUR, SECONDARY), settings.streams, strict=True))
    for topic, stamp_ms in arrivals:
        header = create_header(create_bag_message, round(stamp_ms * NS_PER_MS), "")
        pairs += loop.time_synchronizer.add_image(
            streams[topic], create_bag_message("sensor_msgs/msg/Image", header=header)
        )
    loop.flush()
    return [
        (get_stamp_ns(colour) / NS_PER_MS, get_stamp_ns(secondary) / NS_PER_MS) for colour, secondary in pairs
    ], loop.faults


def interleave_arrivals(stamps_ms, skew_ms=0):
    return [
        arrival for stamp_ms in stamps_ms for arrival in ((COLOUR, stamp_ms), (SECONDARY, stamp_ms + skew_ms))
    ]


@pytest.mark.parametrize("seed", range(20))
def test_time_synchronizer_pairs_common_stamps_despite_drops_and_delays(seed):
    rng = np.random.default_rng(seed)
    is_received, delays_ms = (
        rng.random((2, 60)) > 0.2,
        dict(zip((COLOUR, SECONDARY), rng.uniform(0, 200, 2), strict=True)),
    )
    arrivals = [
        (topic, 33 * int(index))
        for topic, mask in zip(delays_ms, is_received, strict=True)
        for index in np.flatnonzero(mask)
    ]
    pairs, faults = pair_images(sorted(arrivals, key=lambda arrival: arrival[1] + delays_ms[arrival[0]]))
    assert pairs == [(33 * index, 33 * index) for index in np.flatnonzero(is_received.all(axis=0))]
    assert faults.counts.total() == np.sum(is_received[0] & ~is_received[1])


@pytest.mark.parametrize(("skew_ms", "pair_count"), [(0.9, 10), (-0.9, 10), (1.1, 0), (10, 0)])
def test_time_synchronizer_pairs_stereo_within_one_millisecond(skew_ms, pair_count):
    assert len(pair_images(interleave_arrivals(range(100, 430, 33), skew_ms))[0]) == pair_count


@pytest.mark.parametrize(("skew_ms", "expected_skew_ms"), [(15, 15), (-15, -15), (20, -13)])
def test_time_synchronizer_pairs_nearest_depth_within_half_a_period(skew_ms, expected_skew_ms):
    pairs, _ = pair_images(interleave_arrivals(range(100, 430, 33), skew_ms), depth_source="depth")
    assert len(pairs) >= 9 and {secondary - colour for colour, secondary in pairs} == {expected_skew_ms}


def test_time_synchronizer_does_not_substitute_neighbouring_depth_image():
    arrivals = [
        arrival for arrival in interleave_arrivals(range(100, 430, 33), 5) if arrival != (SECONDARY, 237)
    ]
    assert [secondary - colour for colour, secondary in pair_images(arrivals, depth_source="depth")[0]] == [
        5
    ] * 9


def test_time_synchronizer_reports_topics_counts_and_skew():
    message = pair_images(interleave_arrivals(range(100, 430, 33), 10))[1].messages[DropReason.UNPAIRED]
    assert "10 on /a and 10 on /b" in message and "10.0 ms apart" in message


def test_time_synchronizer_reports_latency_instead_of_skew():
    arrivals = sorted(
        interleave_arrivals(range(0, 3300, 33)),
        key=lambda arrival: arrival[1] + 1000 * (arrival[0] == SECONDARY),
    )
    assert "lost or late" in pair_images(arrivals)[1].messages[DropReason.UNPAIRED]


def test_time_synchronizer_waits_for_slow_encoder():
    entries = create_recording("depth", jpeg=True, frame_count=30)
    frames, faults = decode_recording(
        sorted(entries, key=lambda entry: entry[1] + 25 * PERIOD_NS * (entry[0] == rec.DEPTH))
    )
    assert len(frames) == 30 and not faults.get_entries()


def test_time_synchronizer_names_silent_topic():
    _, faults = pair_images([(COLOUR, 33 * index) for index in range(100)])
    assert (
        faults.counts[DropReason.UNPAIRED] == 100 and "/b is silent" in faults.messages[DropReason.UNPAIRED]
    )


@pytest.mark.parametrize("frames", [3, 40])
def test_time_synchronizer_drops_nothing_in_looped_bag(frames):
    stamps_ms = [100 + 33 * index for index in range(frames)] * 3
    assert pair_images(interleave_arrivals(stamps_ms))[0] == [(stamp_ms, stamp_ms) for stamp_ms in stamps_ms]


def test_time_synchronizer_drops_out_of_order_message():
    pairs, faults = pair_images(interleave_arrivals([100, 133, 200, 166, 233, 233, 266]))
    assert [colour for colour, _ in pairs] == [100, 133, 200, 233, 266]
    assert faults.counts == {DropReason.OUT_OF_ORDER: 2}


@pytest.mark.parametrize("seed", range(10))
def test_transform_buffer_interpolates_each_link(seed):
    rng, buffer = np.random.default_rng(seed), TransformBuffer()
    fraction, transforms = rng.integers(1, 100) / 100, {}
    for parent, child in (("map", "base"), ("base", "camera"), ("/map", "/bin")):
        translations, rotations = rng.normal(size=(2, 3)), Rotation.from_quat(rng.normal(size=(2, 4)))
        for stamp_ms, translation, quaternion in zip(
            (0, 100 * NS_PER_MS), translations, rotations.as_quat(), strict=True
        ):
            buffer.add_message(create_transform_message(parent, child, stamp_ms, translation, quaternion))
        transform = transforms[child] = np.eye(4)
        transform[:3, :3] = Slerp([0, 1], rotations)(fraction).as_matrix()
        transform[:3, 3] = (1 - fraction) * translations[0] + fraction * translations[1]
    expected = np.linalg.inv(transforms["/bin"]) @ transforms["base"] @ transforms["camera"]
    assert buffer.lookup_transform("bin", "camera", round(fraction * 100 * NS_PER_MS)) == pytest.approx(
        expected
    )


def create_moving_buffer(stamps_ms):
    buffer = TransformBuffer()
    for stamp_ms in stamps_ms:
        buffer.add_message(
            create_transform_message("odom", "base", stamp_ms * NS_PER_MS, (stamp_ms / 5000, 0, 0))
        )
    return buffer


@pytest.mark.parametrize(
    ("stamp_ms", "cause"), [(50, "starts 0.050 s after"), (1300, "no sample for 0.82 s"), (2001, "ends")]
)
def test_transform_buffer_does_not_extrapolate_or_bridge_gaps(stamp_ms, cause):
    with pytest.raises(CameraFault, match=cause):
        create_moving_buffer([*range(100, 1000, 20), *range(1800, 2001, 20)]).lookup_transform(
            "odom", "base", stamp_ms * NS_PER_MS
        )


def test_transform_buffer_interpolates_slow_periodic_transform():
    assert create_moving_buffer(range(0, 5000, 1000)).lookup_transform("odom", "base", 1500 * NS_PER_MS)[
        0, 3
    ] == pytest.approx(0.3)


def test_transform_buffer_ignores_invalid_quaternion():
    buffer = TransformBuffer()
    buffer.add_message(create_transform_message("a", "b", xyzw=(0, 0, 0, 0)), is_static=True)
    with pytest.raises(CameraFault, match="no valid value"):
        buffer.lookup_transform("a", "b", NS_PER_SECOND)


def test_frame_loop_waits_for_late_transform():
    entries = sorted(create_recording(), key=lambda entry: entry[1] + 2.5 * PERIOD_NS * (entry[0] == "/tf"))
    frames, faults = decode_recording(entries, target_frame="odom")
    assert not faults.get_entries()
    for frame, shot in zip(frames, rec.simulate_drive(), strict=True):
        assert frame.pose == pytest.approx(shot.pose)


def test_frame_loop_names_missing_transform():
    frames, faults = decode_recording(rec.remove_topics(create_recording(), "/tf"), target_frame="odom")
    assert not frames and faults.counts == {DropReason.TRANSFORM: rec.FRAME_COUNT}
    assert "nothing links 'base_link' to 'odom'" in faults.messages[DropReason.TRANSFORM]


@pytest.mark.parametrize("transform_delay", [-0.5, 0.5, 1.5])
def test_frame_loop_uses_only_new_transforms_after_time_jump(transform_delay):
    second_run = rec.remove_topics(create_recording(frame_count=8), "/tf_static")
    for message in select_messages(second_run, "/tf"):
        message.transforms[0].transform.translation.x += 5
    for entry in second_run:
        entry[1] += 8 * PERIOD_NS
    entries = sorted(
        create_recording(frame_count=8) + second_run,
        key=lambda entry: entry[1] + transform_delay * PERIOD_NS * (entry[0] == "/tf"),
    )
    frames, _ = decode_recording(entries, target_frame="odom")
    assert [round(frame.pose[0, 3]) for frame in frames][-9:] == [0] + [5] * 8


def test_frame_loop_drops_only_corrupt_frames():
    entries = create_recording()
    select_messages(entries, IMAGE)[1].data = select_messages(entries, IMAGE)[1].data[:1000]
    select_messages(entries, RIGHT)[3].step = 3
    frames, faults = decode_recording(entries)
    assert len(frames) == rec.FRAME_COUNT - 2 and faults.counts == {DropReason.CORRUPT: 2}


def count_time_jumps(frames):
    detector = TimeJumpDetector()
    return sum(detector.check_stamp("", frame.stamp_ns) is StampStatus.TIME_JUMP for frame in frames)


@pytest.mark.parametrize("offset_s", [3600, 2, -3600])
def test_frame_loop_drops_one_frame_with_outlier_stamp(offset_s):
    entries = create_recording()
    for topic, time_ns, message in entries:
        if time_ns == entries[0][1] + 3 * PERIOD_NS:
            rec.shift_stamp(message.transforms[0] if topic == "/tf" else message, offset_s * NS_PER_SECOND)
    loop = FrameLoop(
        CameraSettings(target_frame="odom"), CameraTopics(IMAGE, rec.INFO, RIGHT, rec.RIGHT_INFO)
    )
    frames = [frame for topic, _, message in entries for frame in loop.add_message(topic, message)]
    assert [(frame.stamp_ns - entries[0][1]) // PERIOD_NS for frame in frames] == [0, 1, 2, 4, 5]
    assert count_time_jumps(map(loop.decode_frame, frames)) == 0
    assert loop.faults.counts == {DropReason.OUT_OF_ORDER: 1}


def test_time_synchronizer_drops_nothing_after_pause():
    stamps_ms = [100, 133, 166, 60_000, 60_033]
    assert pair_images(interleave_arrivals(stamps_ms))[0] == [(stamp_ms, stamp_ms) for stamp_ms in stamps_ms]


@pytest.mark.parametrize(("values", "frame_count"), [({}, 0), ({"max_latency": 2}, 15)])
def test_frame_loop_refuses_stamps_behind_transforms(values, frame_count):
    entries = create_recording(frame_count=15)
    entries.sort(key=lambda entry: entry[1] + 10 * PERIOD_NS * entry[0].startswith("/camera"))
    frames, faults = decode_recording(entries[: None if frame_count else -40], target_frame="odom", **values)
    assert len(frames) == frame_count
    assert frame_count or "0.90 s behind" in faults.messages[DropReason.CLOCK]


@pytest.mark.parametrize(
    ("topic", "parent", "child", "cause"),
    [
        ("/tf", "base_link", CAMERA_FRAME, "two different transforms"),
        ("/tf_static", "base_link", CAMERA_FRAME, "two different values"),
        ("/tf_static", "tool", CAMERA_FRAME, "two parents"),
        ("/tf", "map", "base_link", "two parents"),
    ],
)
def test_frame_loop_names_link_with_two_publishers(topic, parent, child, cause):
    entries = create_recording()
    entries.insert(1, [topic, 0, create_transform_message(parent, child, entries[0][1])])
    frames, faults = decode_recording(entries, target_frame="odom")
    message = faults.messages[DropReason.TRANSFORM_CONFLICT]
    assert not frames and cause in message and child in message


def test_transform_buffer_accepts_static_transform_repeated_on_tf():
    buffer = TransformBuffer()
    for is_static in (False, True, False):
        buffer.add_message(create_transform_message("a", "b", 5, (1, 0, 0)), is_static)
    assert buffer.lookup_transform("a", "b", 10)[0, 3] == 1


@pytest.mark.parametrize("period_ms", [20, 100, 500])
def test_transform_buffer_refuses_alternating_publishers(period_ms):
    buffer = TransformBuffer()
    for stamp_ms in sorted([*range(0, 2000, 20), *range(7, 2000, period_ms)]):
        xyz = (stamp_ms / 4000 + 0.12 * bool(stamp_ms % 20), 0, 0)
        buffer.add_message(create_transform_message("odom", "base", stamp_ms * NS_PER_MS, xyz))
    with pytest.raises(CameraFault, match="'base' to 'odom' alternates"):
        buffer.lookup_transform("odom", "base", 1900 * NS_PER_MS)


def test_transform_buffer_accepts_correction_and_quaternion_sign_changes():
    buffer = TransformBuffer()
    for index in range(50):
        xyz, xyzw = (0.3 * (index > 20), 0, 0), (0, 0, 0, (-1) ** index)
        buffer.add_message(create_transform_message("odom", "base", 20 * index * NS_PER_MS, xyz, xyzw))
    assert buffer.lookup_transform("odom", "base", 900 * NS_PER_MS)[0, 3] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("target_frame", "is_static", "is_moving"),
    [("", False, False), ("odom", False, False), ("base_link", True, True)],
)
def test_frame_loop_marks_static_pose_and_moving_target_frame(target_frame, is_static, is_moving):
    frame = decode_recording(create_recording(), target_frame=target_frame)[0][-1]
    assert (frame.is_pose_static, "moves in 'odom'" in frame.target_frame_fault) == (is_static, is_moving)


@pytest.mark.parametrize(("rpy_degrees", "frame_count"), [((0, 0, 90), 0), ((0, 45, 0), 0), ((-30, 0, 0), 1)])
def test_frame_loop_refuses_body_frame_by_its_orientation(rpy_degrees, frame_count):
    entries = create_recording(frame_count=1)
    xyzw = Rotation.from_euler("xyz", rpy_degrees, degrees=True).as_quat()
    entries[0][2] = create_transform_message("base_link", "camera", xyzw=xyzw)
    for image in select_messages(entries, IMAGE, RIGHT):
        image.header.frame_id = "camera"
    frames, faults = decode_recording(entries, target_frame="odom")
    assert len(frames) == frame_count
    assert frame_count or "not an optical frame" in faults.messages[DropReason.TRANSFORM]


def test_frame_loop_refuses_non_optical_frame():
    entries = create_recording()
    static = select_messages(entries, "/tf_static")[0].transforms
    static += create_transform_message("base_link", "camera_link").transforms
    static += create_transform_message("camera_link", "colour_frame").transforms
    static += create_transform_message(
        "colour_frame", "its_optical_frame", xyzw=(-0.5, 0.5, -0.5, 0.5)
    ).transforms
    for image in select_messages(entries, IMAGE, RIGHT):
        image.header.frame_id = "camera_link"
    frames, faults = decode_recording(entries, target_frame="odom")
    assert not frames
    assert "such as 'its_optical_frame'" in faults.messages[DropReason.TRANSFORM]


@pytest.mark.parametrize(
    ("stamps_ms", "expected_stamps_ms", "expected_jump_count"),
    [
        ([200, 150, 183, 300], [200, 300], 0),
        ([900, 100, 133], [900, 100, 133], 1),
        ([100, 133, 166] * 7, [100, 133, 166, 133, 166], 1),
    ],
    ids=["late frames", "looped bag", "very short loop"],
)
def test_frame_loop_distinguishes_late_frames_from_a_time_jump(
    stamps_ms, expected_stamps_ms, expected_jump_count
):
    loop = FrameLoop(CameraSettings(), CameraTopics(IMAGE, rec.INFO, RIGHT, rec.RIGHT_INFO))
    messages = [each for topic, _, message in create_recording() for each in loop.add_message(topic, message)]
    frames = [loop.decode_frame(replace(messages[0], stamp_ns=each * NS_PER_MS)) for each in stamps_ms]
    assert [each.stamp_ns // NS_PER_MS for each in frames if each] == expected_stamps_ms
    assert count_time_jumps(filter(None, frames)) == expected_jump_count
