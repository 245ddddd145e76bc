"""Runs the detector over a bag, and reports its consistency faults and calibration estimates."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum

from fruit_perception.camera.frame import Frame
from fruit_perception.camera.frame_loop import FrameLoop
from fruit_perception.camera.messages import Message
from fruit_perception.config import Settings
from fruit_perception.consistency.report import ParameterEstimate
from fruit_perception.doctor.checks import Finding, Level
from fruit_perception.observer import Observer
from fruit_perception.result import WithheldReason

MAX_AFFECTED_FRACTION = 0.2
"""Of the frames. A problem that withholds more is a fault."""
MIN_SIGNIFICANCE = 3.0
"""In standard deviations."""

_REPEAT_HAND_EYE = "Repeat the hand-eye calibration."
# The label, the unit, the smallest error that is reported (5 mm at 1 m or at 0.25 m/s), and the fix.
_PARAMETERS = {
    "vertical_offset_px": ("vertical offset", "px", 0.4, "It is corrected; calibrate the stereo pair again."),
    "disparity_offset_px": (
        "disparity offset",
        "px",
        0.4,
        "It is corrected; calibrate the stereo pair again.",
    ),
    "clock_offset_s": ("clock offset", "s", 0.02, "Synchronize the camera's clock with odometry's."),
    "hand_eye_x_deg": ("hand-eye rotation about x", "deg", 0.3, _REPEAT_HAND_EYE),
    "hand_eye_y_deg": ("hand-eye rotation about y", "deg", 0.3, _REPEAT_HAND_EYE),
    "hand_eye_z_deg": ("hand-eye rotation about z", "deg", 0.3, _REPEAT_HAND_EYE),
}


def check_consistency(
    loop: FrameLoop, settings: Settings, messages: Iterable[tuple[str, int, Message | None]]
) -> list[Finding]:
    """Pass `messages` through `loop` and an `Observer` with `settings`, and return the findings."""
    observer, frame_count, pose_count = Observer(settings), 0, 0
    counts: Counter[Enum | None] = Counter()  # by cause; None is a warning, which loses no pose
    texts = {}
    for frame in _generate_frames(loop, messages):
        result = observer.locate(frame, observer.detect(frame))
        if result.withheld_reason is WithheldReason.NO_MODEL:
            return [Finding("consistency", "warning", f"not checked: {result.withheld}")]
        frame_count, pose_count = frame_count + 1, pose_count + len(result.fruits)
        if text := result.withheld or result.warning:
            cause: Enum | None = result.consistency_fault or result.withheld_reason
            counts[cause] += 1
            texts[cause] = text
    findings = []
    for cause, count in counts.most_common():
        level: Level = "fault" if cause and count > MAX_AFFECTED_FRACTION * frame_count else "warning"
        findings.append(Finding("consistency", level, f"{count} of {frame_count} frames: {texts[cause]}"))
    if not frame_count:
        return []
    if not findings:
        frame_id = settings.camera.target_frame
        message = f"{pose_count} poses in {frame_count} frames" + f" in '{frame_id}'" * bool(frame_id)
        if not pose_count:
            message = f"not checked, since no {observer.crop.name} was located. Set --crop, or aim at fruit."
        findings.append(Finding("consistency", "ok" if pose_count else "warning", message))
    return [
        *findings,
        *describe_estimates(observer.estimate_calibration(), settings.camera.depth_source == "stereo"),
    ]


def describe_estimates(estimates: dict[str, ParameterEstimate], is_stereo: bool) -> Iterator[Finding]:
    """Yield a finding for each of `Observer.estimate_calibration()`, and one that lists the missing ones."""
    missing_labels = []
    for name, (label, unit, min_error, fix) in _PARAMETERS.items():
        if name in estimates:
            value, sigma = estimates[name]
            message = f"{label} {value:+.3f} +/- {sigma:.3f} {unit}"
            if abs(value) > max(min_error, MIN_SIGNIFICANCE * sigma):
                yield Finding("estimates", "warning", f"{message}. {fix}")
            else:
                yield Finding("estimates", "ok", message)
        elif is_stereo or unit != "px":
            missing_labels.append(label)
    if missing_labels:
        yield Finding(
            "estimates",
            "ok",
            f"not observable from this motion: {', '.join(missing_labels)}. "
            "Record the camera moving past fruit in two directions, at a changing speed.",
        )


def _generate_frames(loop: FrameLoop, messages: Iterable[tuple[str, int, Message | None]]) -> Iterator[Frame]:
    for topic, _, message in messages:
        yield from filter(None, map(loop.decode_frame, loop.add_message(topic, message)))
    yield from filter(None, map(loop.decode_frame, loop.flush()))
