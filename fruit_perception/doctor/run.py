"""Diagnoses the camera of a bag or of a live system."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from fruit_perception.bags.paths import find_bags
from fruit_perception.bags.reader import Bag
from fruit_perception.bags.storage import MAX_TIME_NS
from fruit_perception.camera.discovery import find_bag_camera, find_camera
from fruit_perception.camera.frame_loop import FrameLoop
from fruit_perception.camera.image_topics import (
    CAMERA_INFO_TYPE,
    SAMPLE_COUNT,
    TRANSFORM_TYPE,
    list_camera_topics,
)
from fruit_perception.camera.messages import NS_PER_SECOND, CameraTopics, Message, Topic
from fruit_perception.camera.settings import DepthSource, DiscoverySettings
from fruit_perception.config import Settings
from fruit_perception.doctor.checks import Finding, check_transform_drops, run_checks
from fruit_perception.doctor.collector import DiagnosticsCollector
from fruit_perception.doctor.consistency import check_consistency
from fruit_perception.errors import InputError


class LiveSource(Protocol):
    """The topics of a running system."""

    topics: list[Topic]
    detector_topics: list[Topic]
    """The camera and TF topics that a running detector subscribes to."""

    def read_messages(self, names: Collection[str]) -> Iterator[tuple[str, int, Message]]:
        """Subscribe to `names` for a fixed duration, and yield (topic, arrival time in ns, message)."""


def diagnose_bag(
    path: Path,
    settings: DiscoverySettings,
    duration_s: float | None = None,
    detector_values: Mapping[str, Any] | None = None,
) -> list[Finding]:
    """Return the findings for the first `duration_s` seconds of the bag at `path`, or for all of it.

    With `detector_values`, which are settings such as `crop` and may be empty, it also runs the detector.
    """
    bag_paths = find_bags([path])
    if len(bag_paths) > 1:
        raise InputError(f"{path} contains {len(bag_paths)} bags: give one, such as {bag_paths[0]}")
    with Bag(bag_paths[0]) as bag:
        try:
            camera_topics, depth_source = find_bag_camera(bag, settings)
        except InputError as error:
            return [Finding("camera", "fault", str(error))]
        settings = settings.model_copy(update={"depth_source": depth_source})
        collector = DiagnosticsCollector(settings, camera_topics, bag.topics, is_live=False)
        end_ns = bag.time_range_ns[0] + round(duration_s * NS_PER_SECOND) if duration_s else MAX_TIME_NS
        findings = _diagnose_messages(
            collector, bag.read_messages(collector.frame_loop.input_topics, end_ns=end_ns)
        )
        if detector_values is not None and collector.latest_frame is not None:
            messages = bag.read_messages(collector.frame_loop.input_topics, end_ns=end_ns)
            findings = _add_detector_findings(findings, collector, detector_values, messages)
        return [Finding("bag", "warning", warning) for warning in bag.warnings] + findings


def _add_detector_findings(
    findings: list[Finding],
    collector: DiagnosticsCollector,
    detector_values: Mapping[str, Any],
    messages: Iterable[tuple[str, int, Message | None]],
) -> list[Finding]:
    """Run the detector on `messages`, in `target_frame` or else in the root of a TF tree that moves."""
    first_loop, camera_frame_id = collector.frame_loop, collector.camera_frame_id
    root = first_loop.transforms.get_ancestors(camera_frame_id)[-1]
    is_root_dynamic = first_loop.transforms.get_newest_stamp_ns(root, camera_frame_id) is not None
    values = collector.settings.model_dump(exclude={"camera"})
    values["target_frame"] = collector.settings.target_frame or root * is_root_dynamic
    settings = Settings.checked({**values, **detector_values})
    loop = FrameLoop(settings.camera, first_loop.topics, first_loop.transform_topics)
    added = check_consistency(loop, settings, messages)
    if added and not any(finding.level == "fault" or "not checked" in finding.message for finding in added):
        # The detector kept its poses, so it corrects what the rectification check found.
        findings = [
            each._replace(level="warning") if each[:2] == ("rectification", "fault") else each
            for each in findings
        ]
    if not collector.settings.target_frame:
        findings = findings + [
            Finding("transforms", *each) for each in check_transform_drops(collector, loop)
        ]
    is_duplicate = any(each[:2] == ("rectification", "fault") for each in findings)
    return findings + ([] if is_duplicate else added)


def diagnose_live_source(source: LiveSource, settings: DiscoverySettings) -> list[Finding]:
    """Return the findings for `source`. It is read twice: to find the camera, and then to check it."""
    names = list_camera_topics(source.topics)
    samples: dict[str, list[Message]] = defaultdict(list)
    for name, _, message in source.read_messages(names) if names else ():
        if len(samples[name]) < SAMPLE_COUNT:
            samples[name].append(message)
    detector_findings = list(_check_detector_topics(source, samples))
    try:
        camera_topics, depth_source = _find_live_camera(source, samples, settings)
    except InputError as error:
        silent = [
            f"{name} is silent: it has a publisher but 0 messages. Check the driver."
            for name in names
            if not samples[name]
        ]
        hint = [] if names else ["Start the camera driver, and check that ROS_DOMAIN_ID matches the robot's."]
        return detector_findings + [
            Finding("camera", "fault", message) for message in (*silent, str(error), *hint)
        ]
    samples.clear()
    settings = settings.model_copy(update={"depth_source": depth_source})
    collector = DiagnosticsCollector(settings, camera_topics, source.topics, is_live=True)
    return detector_findings + _diagnose_messages(
        collector, source.read_messages(collector.frame_loop.input_topics)
    )


def _find_live_camera(
    source: LiveSource, samples: Mapping[str, list[Message]], settings: DiscoverySettings
) -> tuple[CameraTopics, DepthSource]:
    """Prefer the camera that a running detector subscribes to."""
    detector_names = {topic.name for topic in source.detector_topics}
    with suppress(InputError):
        return find_camera(
            [topic for topic in source.topics if topic.name in detector_names], samples, settings
        )
    return find_camera(source.topics, samples, settings)


def _check_detector_topics(source: LiveSource, samples: Mapping[str, list[Message]]) -> Iterator[Finding]:
    published_types = {topic.name: topic.type for topic in source.topics}
    for topic in dict.fromkeys(source.detector_topics):
        is_image = topic.type not in (CAMERA_INFO_TYPE, TRANSFORM_TYPE)
        prefix = f"the detector subscribes to {topic.name}"
        if topic.name not in published_types:
            names = [name for name, message_type in published_types.items() if message_type == topic.type]
            hint = f" Topics of its type are: {', '.join(names)}." * bool(names)
            # A calibration file replaces CameraInfo, and a fixed camera needs no /tf.
            yield Finding(
                "detector",
                "fault" if is_image else "warning",
                f"{prefix}, which has no publisher. Check the camera preset and the topic settings.{hint}",
            )
        elif is_image and samples.get(topic.name):
            yield Finding("detector", "ok", prefix)
        elif is_image:
            yield Finding("detector", "fault", f"{prefix}, which is silent. Check the driver.")


def _diagnose_messages(
    collector: DiagnosticsCollector, messages: Iterable[tuple[str, int, Message | None]]
) -> list[Finding]:
    for topic, _, message in messages:
        collector.add_message(topic, message)
    collector.flush()
    topics = collector.frame_loop.topics
    description = (
        f"{topics.image} with {topics.secondary_image} (depth_source: {collector.settings.depth_source})"
    )
    return [Finding("camera", "ok", description), *run_checks(collector)]
