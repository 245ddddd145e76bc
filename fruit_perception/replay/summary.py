"""Creates and reads summary.json: the inputs, counts, timings and warnings of a replay."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fruit_perception.bags.reader import Bag
from fruit_perception.camera.messages import NS_PER_SECOND
from fruit_perception.observer import Observer
from fruit_perception.pipeline import Pipeline
from fruit_perception.replay.frame_source import BagFrameSource
from fruit_perception.replay.settings import FORMAT_VERSION
from fruit_perception.replay.stats import CameraStats, ReplayStats
from fruit_perception.util.format_version import check_format_version
from fruit_perception.version import VERSION

SUMMARY_FILE = "summary.json"
TOPIC_KEYS = "image", "info", "partner", "partner_info"
"""The keys of format 1 for the fields of `CameraTopics`."""
TOTAL_KEYS = "images", "frames", "frames_dropped", "frames_withheld", "observations"
"""The counts of each camera, which the top level sums."""

Summary = dict[str, Any]


def create_summary(
    bag: Bag, sources: Sequence[BagFrameSource], pipeline: Pipeline, stats: ReplayStats, wall_time_s: float
) -> Summary:
    """Return the contents of summary.json for a replay that took `wall_time_s`."""
    cameras, losses, warnings = [], [], []
    for source in sources:
        name, camera_stats = source.camera_name, stats.cameras[source.camera_name]
        cameras.append(_summarize_camera(source, pipeline.observers[name], camera_stats))
        losses += (camera_losses := _list_losses(source, camera_stats))
        warnings += [
            f"{name}: " * bool(name) + text for text in _list_warnings(source, camera_stats, camera_losses)
        ]
    if stats.time_jump_count:
        warnings.append(f"time jumped back {stats.time_jump_count} times: fruit have new ids after each jump")
    diameters_m = [fruit.diameter for fruit, _ in stats.list_fruits_or_observations()]
    return {
        "version": FORMAT_VERSION,
        "package_version": VERSION,
        "bag": str(bag.path.resolve()),
        "crop": pipeline.crop.name,
        "method": pipeline.observer.method_name,
        **{key: cameras[0][key] for key in ("depth_source", "topics", "calibration")},
        "frame_id": stats.frame_id,
        "duration": round((sources[0].end_ns - sources[0].start_ns) / NS_PER_SECOND, 3),
        **{key: sum(camera[key] for camera in cameras) for key in TOTAL_KEYS},
        "fruits": len(stats.fruits),
        "yield": sum(segment.fruit_count for segment in stats.row_segments),
        "median_diameter": round(float(np.median(diameters_m)), 4) if diameters_m else None,
        "time_jumps": stats.time_jump_count,
        "cameras": cameras,
        "losses": losses,
        "rejections": {reason.description: count for reason, count in stats.rejection_counts.most_common()},
        "retraining_count": stats.retraining_count,
        "retrainings": stats.retrainings,
        "milliseconds": _compute_stage_timings(stats),
        "replay_seconds": round(wall_time_s, 3),
        "warnings": bag.warnings + warnings,
    }


def read_summary(directory: Path) -> Summary | None:
    """Return the summary in `directory`, or None if it has none. Raise `InputError` for a newer format."""
    try:
        summary = json.loads((directory / SUMMARY_FILE).read_bytes())
        version = summary["version"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    check_format_version(version, FORMAT_VERSION, directory / SUMMARY_FILE)
    return summary


def _summarize_camera(source: BagFrameSource, observer: Observer, stats: CameraStats) -> dict[str, Any]:
    return {
        "name": source.camera_name,
        "depth_source": observer.settings.camera.depth_source,
        "topics": dict(zip(TOPIC_KEYS, source.topics, strict=True)),
        "images": source.image_count,
        "frames": stats.frame_count - stats.withheld_counts.total(),
        "frames_dropped": source.faults.counts.total(),
        "frames_withheld": stats.withheld_counts.total(),
        "observations": stats.observation_count,
        "calibration": {
            name: {"value": round(value, 5), "sigma": round(sigma, 5)}
            for name, (value, sigma) in observer.estimate_calibration().items()
        },
    }


def _list_losses(source: BagFrameSource, stats: CameraStats) -> list[dict[str, Any]]:
    entries = [
        (reason.value, reason.name.lower(), count, message)
        for reason, count, message in source.faults.get_entries()
    ]
    entries += [
        ("withheld", cause, count, stats.withheld_messages[cause])
        for cause, count in stats.withheld_counts.most_common()
    ]
    return [
        {"reason": reason, "cause": cause, "camera": source.camera_name, "frames": count, "message": message}
        for reason, cause, count, message in entries
    ]


def _compute_stage_timings(stats: ReplayStats) -> dict[str, dict[str, float]]:
    """Return the median and the 95th percentile of each stage's duration, in milliseconds."""
    frames = [frame for camera in stats.cameras.values() for frame in camera.frame_stats.items]
    samples = [frame.stage_durations_s for frame in frames if frame.stage_durations_s]
    timings = {}
    for stage in dict.fromkeys(stage for sample in samples for stage in sample):
        median, p95 = np.percentile([1000 * sample[stage] for sample in samples if stage in sample], [50, 95])
        timings[stage] = {"median": round(float(median), 2), "p95": round(float(p95), 2)}
    return timings


def _list_warnings(source: BagFrameSource, stats: CameraStats, losses: list[dict[str, Any]]) -> list[str]:
    warnings = [
        f"{loss['frames']} of {source.image_count} frames have no result: {loss['message']}"
        for loss in losses
    ]
    warnings += [
        f"{count} messages on {topic} are corrupt"
        for topic, count in source.unreadable_counts.items()
        if topic != source.topics.image  # those are counted as dropped frames
    ]
    if not source.image_count:
        warnings.append(f"{source.topics.image} has no image between start and end")
    return warnings + [
        f"in {count} of {source.image_count} frames, {stats.warning_messages[fault]}"
        for fault, count in stats.warning_counts.items()
    ]
