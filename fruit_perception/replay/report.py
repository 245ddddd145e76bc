"""Writes report.html, a single file that needs no network and runs no script."""

import base64
from functools import cache
from itertools import groupby
from math import log
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from fruit_perception.bags.paths import get_bag_name
from fruit_perception.fruit import Fruit
from fruit_perception.overlay import draw_overlay
from fruit_perception.replay.charts import create_axes, create_map_axes
from fruit_perception.replay.output import serialize_config
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.replay.stats import OverlaySample, ReplayStats
from fruit_perception.replay.summary import Summary

MAX_MAP_MARKERS = 4000  # a map with more is a solid colour, and slow to open
MAX_OVERLAY_SIDE_PX = 1280
GENERIC_BAG_NAMES = {"bag", "rosbag", "rosbag2", "data", "recording"}


def write_report(path: Path, summary: Summary, stats: ReplayStats, settings: ReplaySettings) -> None:
    """Write the report of a replay to `path`. `stats` must hold at least one frame."""
    has_target_frame = bool(settings.camera.target_frame)
    charted_camera = max(stats.cameras, key=lambda name: stats.cameras[name].frame_count)
    page = _load_template().render(
        summary=summary,
        bag_name=get_report_title(Path(summary["bag"])),
        has_target_frame=has_target_frame,
        maps=_create_maps(stats, has_target_frame),
        rows=[list(each) for _, each in groupby(stats.row_segments, lambda segment: segment.row)],
        max_fruit_count=max((segment.fruit_count for segment in stats.row_segments), default=0),
        histogram=_create_diameter_histogram(stats),
        time_series=_create_time_series(stats, charted_camera),
        charted_camera=charted_camera,
        overlays=[
            (name, sample, _encode_overlay(sample))
            for name, camera in stats.cameras.items()
            for sample in camera.overlay_samples.items
        ],
        config=serialize_config(settings),
    )
    path.write_text(page, encoding="utf-8", errors="replace")


def get_report_title(bag_path: Path) -> str:
    """Return the bag's name, or the nearest parent directory's if that is generic, as in row7/bag."""
    names = get_bag_name(bag_path), *(parent.name for parent in bag_path.parents)
    return next((name for name in names if name and name.lower() not in GENERIC_BAG_NAMES), names[0])


@cache
def _load_template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("report.html.j2")


def _create_maps(stats: ReplayStats, has_target_frame: bool) -> list[dict[str, Any]]:
    """Project the fruit and the cameras' trajectories onto two coordinate planes."""
    fruits = stats.list_fruits_or_observations()
    fruits = fruits[:: 1 + len(fruits) // MAX_MAP_MARKERS]
    trajectories = [
        np.array(camera.positions.items) for camera in stats.cameras.values() if camera.frame_count
    ]
    points = np.vstack([*(fruit.position for fruit, _ in fruits), *trajectories])
    if has_target_frame:
        longer_axis = int(np.ptp(points[:, 1]) > np.ptp(points[:, 0]))
        views = [("Top view", 0, 1, False), ("Side view", longer_axis, 2, False)]
    else:
        views = [("Top view (camera frame)", 0, 2, False), ("Camera view", 0, 1, True)]
    maps = []
    for title, horizontal_axis, vertical_axis, is_y_down in views:
        xs, ys = points[:, horizontal_axis].tolist(), points[:, vertical_axis].tolist()
        axes = create_map_axes(
            f"{'xyz'[horizontal_axis]} (m)", xs, f"{'xyz'[vertical_axis]} (m)", ys, is_y_down
        )
        markers = [
            {"x": x, "y": y, "is_deleted": is_deleted, **_get_marker_style(fruit, axes.x.pixels_per_unit)}
            for (fruit, is_deleted), x, y in zip(fruits, xs, ys, strict=False)
        ]
        lines = [
            axes.format_polyline(each[:, horizontal_axis].tolist(), each[:, vertical_axis].tolist())
            for each in trajectories
        ]
        maps.append({"title": title, "axes": axes, "markers": markers, "trajectories": lines})
    return maps


def _get_marker_style(fruit: Fruit, pixels_per_metre: float) -> dict[str, Any]:
    id_prefix = f"#{fruit.id}: " if fruit.id else ""
    position = ", ".join(f"{coordinate:.3f}" for coordinate in fruit.position)
    return {
        "radius_px": round(max(fruit.diameter / 2 * pixels_per_metre, 1.5), 1),
        "colour": "#" + bytes(round(255 * min(max(channel, 0), 1)) for channel in fruit.colour).hex(),
        "label": f"{id_prefix}{1000 * fruit.diameter:.0f} mm at {position}",
    }


def _create_diameter_histogram(stats: ReplayStats) -> dict[str, Any]:
    diameters_mm = [1000 * fruit.diameter for fruit, _ in stats.list_fruits_or_observations()]
    min_mm, max_mm = min(diameters_mm, default=0.0), max(diameters_mm, default=0.0)
    bin_width_mm = 5 * (1 + (max_mm - min_mm) // 150)
    edges = bin_width_mm * np.arange(min_mm // bin_width_mm - 1, max_mm // bin_width_mm + 3)
    counts, _ = np.histogram(diameters_mm, edges)
    y_title = "fruit" if stats.fruits else "sampled observations"
    axes = create_axes("diameter (mm)", edges.tolist(), y_title, [0, int(counts.max())], min_y_range=4)
    return {"axes": axes, "bins": list(zip(edges, edges[1:], counts, strict=False))}


def _create_time_series(stats: ReplayStats, camera_name: str) -> dict[str, dict[str, Any]]:
    frames = stats.cameras[camera_name].frame_stats.items
    times_s = [frame.elapsed_s for frame in frames]
    all_times_s = [*times_s, *(retraining["seconds"] for retraining in stats.retrainings)]

    def create_chart(y_title: str, series: dict[str, list[float]], min_y_range: float) -> dict[str, Any]:
        all_values = [0, *(value for values in series.values() for value in values)]
        axes = create_axes("bag time (s)", all_times_s, y_title, all_values, min_y_range)
        return {
            "axes": axes,
            "lines": {name: axes.format_polyline(times_s, ys) for name, ys in series.items()},
        }

    counts: dict[str, list[float]] = {
        "detected": [frame.detected_count for frame in frames],
        "located": [frame.located_count for frame in frames],
    }
    log_light = np.array([frame.light for frame in frames])
    light_stops = dict(
        zip(("brightness", "red", "blue"), ((log_light - log_light[0]) / log(2)).T.tolist(), strict=True)
    )
    stages = ("detect", "locate", "track")
    durations_ms = 1000 * np.array(
        [[frame.stage_durations_s.get(stage, 0) for frame in frames] for stage in stages]
    )
    # Clip outliers: the first frames load the kernels, and would flatten the rest of the chart.
    clipped_ms = np.minimum(durations_ms, 3 * np.median(durations_ms.sum(axis=0)) + 1).tolist()
    return {
        "counts": create_chart("fruit per frame", counts, min_y_range=4),
        "light": create_chart("change since first frame (stops)", light_stops, min_y_range=0.5),
        "timings": create_chart("duration (ms)", dict(zip(stages, clipped_ms, strict=True)), min_y_range=1),
    }


def _encode_overlay(sample: OverlaySample) -> str:
    """Return the overlay of `sample` as a base64 JPEG."""
    overlay = draw_overlay(sample.frame, sample.result)
    if (scale := MAX_OVERLAY_SIDE_PX / max(overlay.shape[:2])) < 1:
        size = [max(round(side * scale), 1) for side in overlay.shape[1::-1]]
        overlay = cv2.resize(overlay, size, interpolation=cv2.INTER_AREA)
    return base64.b64encode(cv2.imencode(".jpg", overlay, [cv2.IMWRITE_JPEG_QUALITY, 82])[1].data).decode()
