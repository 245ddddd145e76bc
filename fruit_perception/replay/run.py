"""Replays one bag through the pipeline, and writes its results."""

import json
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter

from fruit_perception.bags.reader import Bag
from fruit_perception.camera.discovery import find_bag_camera
from fruit_perception.camera.messages import NS_PER_SECOND, CameraTopics
from fruit_perception.errors import InputError
from fruit_perception.lighting.monitor import measure_light
from fruit_perception.pipeline import Pipeline
from fruit_perception.replay import output, tables
from fruit_perception.replay.frame_source import BagFrame, BagFrameSource
from fruit_perception.replay.prefetch import create_replay_pipeline, prefetch_detections
from fruit_perception.replay.recorder import open_recorder
from fruit_perception.replay.report import write_report
from fruit_perception.replay.retraining import ReplayRetrainer
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.replay.stats import ReplayStats
from fruit_perception.replay.summary import SUMMARY_FILE, Summary, create_summary, read_summary
from fruit_perception.result import Result, WithheldReason
from fruit_perception.util.progress import Progress
from fruit_perception.yield_map.revisits import merge_revisits
from fruit_perception.yield_map.segments import Segment, summarize_segments


def replay_bag(
    path: Path,
    output_directory: Path,
    settings: ReplaySettings,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Replay the bag at `path`, write its results into `output_directory`, and return their summary.

    If the directory holds the results of an identical replay, return their summary with `resumed` set, unless
    `overwrite` is set. `progress` wraps the frames, given the bag's name and the estimated frame count.
    If no frame is usable, raise an `InputError` and write nothing.
    """
    with Bag(path) as bag, ExitStack() as exit_stack:
        topics, settings = _find_cameras(bag, output.resolve_paths(settings))
        pipeline, worker_count = create_replay_pipeline(settings)
        settings = settings.replace(method=pipeline.observer.method_name)
        fingerprint = output.compute_fingerprint(bag.files, bag.time_range_ns, settings, pipeline.crop)
        if not overwrite:
            previous_summary = read_summary(output_directory)
            if (
                previous_summary
                and previous_summary.get("fingerprint") == fingerprint
                and output.has_all_results(output_directory)
            ):
                return {**previous_summary, "resumed": True}
        exit_stack.enter_context(output.lock_output_directory(output_directory))
        output.check_output_directory(output_directory, overwrite)
        sources = [
            BagFrameSource(bag, topics[name], each, name) for name, each in settings.split_by_camera().items()
        ]
        with (
            output.stage_results(output_directory) as staging_directory,
            closing(sources[0].read_frames(*sources[1:])) as frames,
        ):
            start_s = perf_counter()
            frame_count = sum(source.estimated_frame_count for source in sources)
            reported_frames = progress(frames, path.name, frame_count) if progress else frames
            stats = _process_frames(
                prefetch_detections(reported_frames, pipeline, worker_count),
                bag.time_range_ns[0],
                pipeline,
                settings,
                staging_directory,
            )
            summary = {
                **create_summary(bag, sources, pipeline, stats, perf_counter() - start_s),
                "fingerprint": fingerprint,
            }
            _check_usable_frames(summary)
            with tables.open_csv_writer(staging_directory / "fruits.csv", tables.FRUIT_COLUMNS) as fruits:
                fruits.writerows(tables.format_fruit_rows(stats.fruits, stats.frame_id))
            with tables.open_csv_writer(staging_directory / "row_yield.csv", Segment._fields) as segments:
                segments.writerows(map(tables.format_segment_row, stats.row_segments))
            (staging_directory / "config.yaml").write_text(
                output.serialize_config(settings), encoding="utf-8"
            )
            write_report(staging_directory / "report.html", summary, stats, settings)
            (staging_directory / SUMMARY_FILE).write_text(
                json.dumps(summary, indent=2) + "\n", encoding="utf-8"
            )
    return summary


def _find_cameras(bag: Bag, settings: ReplaySettings) -> tuple[dict[str, CameraTopics], ReplaySettings]:
    """Return each camera's topics by its name, and `settings` with each camera's depth source."""
    topics, depth_sources, names_by_topic = {}, {}, dict[str, str]()
    for name, camera_settings in settings.split_by_camera().items():
        key = f"{name}.depth_source" if name else "depth_source"
        topics[name], depth_sources[key] = find_bag_camera(bag, camera_settings.camera)
        if (other_name := names_by_topic.setdefault(topics[name].image, name)) != name:
            raise InputError(f"cameras {other_name} and {name} both select {topics[name].image}: remove one")
    return topics, settings.replace(**depth_sources)


def _process_frames(
    frames: Iterable[tuple[BagFrame, Result | None]],
    bag_start_ns: int,
    pipeline: Pipeline,
    settings: ReplaySettings,
    output_directory: Path,
) -> ReplayStats:
    """Run the pipeline on each frame and record its results."""
    stats, tracker = ReplayStats(), pipeline.tracker
    retrainer = ReplayRetrainer(pipeline, settings.playback.recorded_models)
    with open_recorder(output_directory, pipeline.crop.name, settings.playback.overlays) as recorder:
        for bag_frame, detected in frames:
            elapsed_s = (bag_frame.time_ns - bag_start_ns) / NS_PER_SECOND
            name = bag_frame.camera_name
            light = measure_light(bag_frame.frame.image)
            if retraining := retrainer.update_model(bag_frame, light):
                stats.add_retraining(elapsed_s, retraining)
            result = pipeline.process(bag_frame.frame, detected, name)
            if result.fruits_before_time_jump is not None:
                stats.time_jump_count += 1
                stats.fruits += [(fruit, False) for fruit in result.fruits_before_time_jump]
            stats.add_frame(elapsed_s, bag_frame.frame, light, result, name)
            if tracker and not result.withheld_reason:
                stats.fruits += [(fruit, True) for fruit in tracker.deleted_fruits]
                stats.tracklets.add_frame(elapsed_s, result.fruits, tracker.deleted_fruits)
            recorder.record_frame(bag_frame, retraining, result)
    stats.fruits += [(fruit, False) for fruit in tracker.get_fruits()] if tracker else []
    stats.fruits.sort(key=lambda entry: entry[0].id)
    trajectory = max((each.positions.items for each in stats.cameras.values()), key=len, default=[])
    stats.row_segments = summarize_segments(merge_revisits(stats.tracklets.tracklets), trajectory)
    return stats


def _check_usable_frames(summary: Summary) -> None:
    """Raise an `InputError` if camera faults left no result. A bag without fruit is a valid result."""
    causes = {loss["cause"] for loss in summary["losses"]}
    has_frames = summary["frames"] or WithheldReason.NO_MODEL.value in causes
    if not has_frames or (WithheldReason.RECTIFICATION.value in causes and not summary["observations"]):
        raise InputError("\n  ".join([f"{summary['bag']}: no frame could be used", *summary["warnings"]]))
