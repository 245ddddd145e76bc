"""Turns the statistics of a `DiagnosticsCollector` into findings, each with its cause and fix."""

from collections.abc import Iterator
from statistics import mean, median_low
from typing import Literal, NamedTuple

from fruit_perception.camera.faults import DropReason, FaultLog
from fruit_perception.camera.frame import RightView
from fruit_perception.camera.frame_loop import FrameLoop
from fruit_perception.camera.messages import NS_PER_SECOND
from fruit_perception.camera.time_synchronizer import IMAGE_LOSS_HINT
from fruit_perception.doctor.collector import DiagnosticsCollector

Level = Literal["ok", "warning", "fault"]
CheckResult = tuple[Level, str]

MIN_BRIGHTNESS = 25  # of 255; the darkest of 840 orchard photos has 81
MAX_CLIPPED_FRACTION = 0.35  # white sky covered 0.17 of an image above cotton
MAX_USABLE_CLIPPED_FRACTION = 0.9  # white sky covered 0.79 of an image behind a treetop
MIN_VALID_DEPTH_FRACTION = 0.1
MAX_BOUNDARY_DROP_COUNT = 3  # frames that are incomplete because a live capture starts and ends


class Finding(NamedTuple):
    """The result of a check. A fault prevents poses or makes them wrong; a warning loses frames or fruit."""

    check: str
    level: Level
    message: str


def run_checks(collector: DiagnosticsCollector) -> list[Finding]:
    """Return at least one finding for each check."""
    checks = {
        "rates": _check_rates,
        "pairing": _check_pairing,
        "QoS": _check_qos,
        "encodings": _check_encodings,
        "calibration": _check_calibration,
        "rectification": _check_rectification,
        "transforms": _check_transforms,
        "exposure": _check_exposure,
    }
    skipped: list[CheckResult] = [("warning", "not checked, since no frame could be decoded")]
    return [
        Finding(name, *result) for name, check in checks.items() for result in [*check(collector)] or skipped
    ]


def check_transform_drops(collector: DiagnosticsCollector, loop: FrameLoop) -> list[CheckResult]:
    """Report the frames for which `loop` had no valid transform."""
    reasons = DropReason.TRANSFORM, DropReason.TRANSFORM_CONFLICT, DropReason.CLOCK
    return _check_drops(collector, *reasons, faults=loop.faults)


def _check_drops(
    collector: DiagnosticsCollector, *reasons: DropReason, faults: FaultLog | None = None
) -> list[CheckResult]:
    """Report the frames dropped for `reasons`, as counted in `faults` or else in the main frame loop."""
    loop = collector.frame_loop
    image_count = (
        collector.rate_stats[loop.topics.image].image_count + loop.unreadable_counts[loop.topics.image]
    )
    results: list[CheckResult] = []
    for reason, count, message in (faults or loop.faults).get_entries():
        is_incomplete = reason in (DropReason.UNPAIRED, DropReason.TRANSFORM)
        is_at_boundary = collector.is_live and is_incomplete and count <= MAX_BOUNDARY_DROP_COUNT
        if reason not in reasons or (is_at_boundary and count < image_count):
            continue
        if 2 * count > image_count or (collector.latest_frame is None and not is_incomplete):
            results.append(("fault", message))
        else:
            results.append(("warning", f"{count} of {image_count} frames: {message}"))
    return results


def _check_rates(collector: DiagnosticsCollector) -> Iterator[CheckResult]:
    for topic, stats in collector.rate_stats.items():
        intervals_ns = stats.intervals_ns.items
        if not intervals_ns:
            message = f"{topic} has {stats.image_count} images and no rate. Check the driver's timestamps."
            yield "warning" if stats.image_count else "fault", message
            continue
        period_ns = median_low(intervals_ns)
        yield "ok", f"{topic}: {stats.image_count} images at {NS_PER_SECOND / period_ns:.1f} Hz"
        if (
            stats.max_interval_ns > max(3.5 * period_ns, NS_PER_SECOND / 4)
            or mean(intervals_ns) > 1.1 * period_ns
        ):
            yield (
                "warning",
                f"{topic} skips frames, once for {stats.max_interval_ns / NS_PER_SECOND:.2f} s. "
                f"Check the cable, the CPU load and the disk, or lower the frame rate. {IMAGE_LOSS_HINT}",
            )
        if stats.time_jump_count:
            yield (
                "warning",
                f"{topic} jumps back in time {stats.time_jump_count} times, resetting tracks. Use one clock.",
            )
    yield from _check_drops(collector, DropReason.OUT_OF_ORDER)


def _check_pairing(collector: DiagnosticsCollector) -> Iterator[CheckResult]:
    if drops := _check_drops(collector, DropReason.UNPAIRED):
        yield from drops
    elif collector.max_skew_ns is not None:
        skew_ms, tolerance_ms = (
            collector.max_skew_ns / 1e6,
            collector.frame_loop.time_synchronizer.tolerance_ns / 1e6,
        )
        yield "ok", f"pairs are at most {skew_ms:.2f} ms apart, and {tolerance_ms:.1f} ms is allowed"


def _check_qos(collector: DiagnosticsCollector) -> Iterator[CheckResult]:
    names = [
        topic.name
        for topic in collector.topics
        if topic.is_best_effort and topic.name in collector.rate_stats
    ]
    for name in names:
        yield (
            "warning",
            f"{name} is best effort, which can lose large images. Set the driver's QoS to reliable.",
        )
    if not names:
        yield "ok", "no image topic is best effort"


def _check_encodings(collector: DiagnosticsCollector) -> Iterator[CheckResult]:
    colour_topic, samples = collector.frame_loop.topics.image, collector.image_stats.items
    drops = _check_drops(collector, DropReason.ENCODING, DropReason.CORRUPT)
    yield from drops
    for topic, count in collector.frame_loop.unreadable_counts.items():
        if topic != colour_topic:
            yield "warning", f"{count} messages on {topic} are corrupt. Check the recorder's disk."
    if samples and all(sample.is_grey for sample in samples):
        yield (
            "fault",
            f"{colour_topic} has grey images in a colour encoding. Select the camera's colour topic.",
        )
    elif not drops:
        encodings = (sorted(stats.encodings) for stats in collector.rate_stats.values())
        yield "ok", "; ".join(" or ".join(map(repr, names)) for names in encodings)


def _check_calibration(collector: DiagnosticsCollector) -> Iterator[CheckResult]:
    yield from _check_drops(collector, DropReason.CALIBRATION, DropReason.REGISTRATION)
    if frame := collector.latest_frame:
        view, (height, width) = frame.ranging, frame.image.shape[:2]
        detail = (
            f"baseline {1000 * view.baseline:.1f} mm"
            if isinstance(view, RightView)
            else "depth is registered"
        )
        yield "ok", f"{width}x{height}, focal length {frame.camera.fx:.0f} px, {detail}"


def _check_rectification(collector: DiagnosticsCollector) -> Iterator[CheckResult]:
    if collector.latest_frame is None:
        return
    is_rectifying = collector.frame_loop.camera.is_rectifying
    mode = "the images are raw, and are rectified here" if is_rectifying else "the images are used unchanged"
    samples = collector.image_stats.items
    measurements = [
        sample.rectification_fault for sample in samples if sample.rectification_fault is not None
    ]
    if faults := [message for message in measurements if message]:
        level: Level = "fault" if 10 * len(faults) > len(measurements) else "warning"
        yield level, f"{faults[-1]} (in {len(faults)} of {len(measurements)} sampled frames; {mode})"
    elif measurements:
        yield "ok", f"{mode}, and their rows are aligned"
    elif isinstance(collector.latest_frame.ranging, RightView):
        yield (
            "warning",
            f"{mode}; too few corners match to check row alignment. Aim the camera at a well-lit tree.",
        )
    else:
        yield "ok", mode


def _check_transforms(collector: DiagnosticsCollector) -> Iterator[CheckResult]:
    loop, target_frame = collector.target_frame_loop, collector.settings.target_frame
    chain = loop.transforms.get_ancestors(collector.camera_frame_id)
    if not target_frame and len(chain) > 1:
        yield "ok", " > ".join(reversed(chain))
    elif not target_frame:
        yield (
            "warning",
            f"frame '{chain[0]}' has no parent, so nothing can be tracked. Publish /tf and /tf_static.",
        )
    elif drops := check_transform_drops(collector, loop):
        yield from drops
    elif loop.frame_synchronizer.warning:
        yield "fault", loop.frame_synchronizer.warning
    elif collector.transformed_frame_count:
        yield "ok", f"{collector.transformed_frame_count} frames have a transform to '{target_frame}'"


def _check_exposure(collector: DiagnosticsCollector) -> Iterator[CheckResult]:
    samples = collector.image_stats.items
    is_dark = [sample.brightness < MIN_BRIGHTNESS for sample in samples]
    is_overexposed = [sample.clipped_fraction > MAX_CLIPPED_FRACTION for sample in samples]
    lacks_depth = [
        sample.valid_depth_fraction is not None and sample.valid_depth_fraction < MIN_VALID_DEPTH_FRACTION
        for sample in samples
    ]
    problems = {
        "are too dark. Lengthen the exposure, add light, or remove the lens cap.": is_dark,
        "are overexposed. Shorten the exposure, or shade the lens.": is_overexposed,
        "have almost no valid depth. Stay within sensor range, and out of direct sunlight.": lacks_depth,
    }
    may_be_sky = any(
        MAX_CLIPPED_FRACTION < sample.clipped_fraction < MAX_USABLE_CLIPPED_FRACTION for sample in samples
    )
    for message, is_affected in problems.items():
        if any(is_affected):
            level: Level = (
                "fault"
                if all(is_affected) and not (may_be_sky and is_affected is is_overexposed)
                else "warning"
            )
            yield level, f"{mean(is_affected):.0%} of the frames {message}"
    if samples and not any(map(any, problems.values())):
        brightness = [sample.brightness for sample in samples]
        yield "ok", f"brightness ranges from {min(brightness):.0f} to {max(brightness):.0f} of 255"
