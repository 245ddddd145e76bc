"""Writes the CSV files of a replay. Lengths are in metres."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import isnan
from pathlib import Path
from typing import Any

from fruit_perception.fruit import Fruit
from fruit_perception.result import Result
from fruit_perception.yield_map.segments import Segment

_POSITION_COLUMNS = ("fruit_id", "frame_id", "x", "y", "z", "diameter")
_DETAIL_COLUMNS = ("length", "sigma", "axis_x", "axis_y", "axis_z", "red", "green", "blue")
OBSERVATION_COLUMNS = (
    "stamp_ns",
    *_POSITION_COLUMNS,
    "visible",
    "score",
    *_DETAIL_COLUMNS,
    "u",
    "v",
    "camera",
    "class",
    "ripeness",
)
FRUIT_COLUMNS = (*_POSITION_COLUMNS, "visible", "score", *_DETAIL_COLUMNS, "retired", "class", "ripeness")


@contextmanager
def open_csv_writer(path: Path, columns: Sequence[str]) -> Iterator[Any]:
    """Create the CSV file at `path`, write the header `columns`, and yield its `csv.writer`."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        yield writer


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    cell = cell.replace("\0", "")
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in ("\t", "\r") else cell


def format_observation_rows(result: Result, camera_name: str = "") -> Iterator[tuple[object, ...]]:
    """Yield a row of observations.csv for each located fruit in `result`."""
    frame_id, camera = escape_formula(result.frame_id), escape_formula(camera_name)
    for detection, outcome in zip(result.detections, result.outcomes, strict=True):
        if isinstance(outcome, Fruit):
            u, v = detection.ellipse[:2]
            cells = *_format_fruit_cells(outcome, frame_id), f"{u:.1f}", f"{v:.1f}", camera
            yield result.stamp_ns, *cells, *_format_class_cells(outcome)


def format_fruit_rows(fruits: Iterable[tuple[Fruit, bool]], frame_id: str) -> Iterator[tuple[object, ...]]:
    """Yield a row of fruits.csv for each (fruit, whether its track was deleted) in `fruits`."""
    return (
        (*_format_fruit_cells(fruit, escape_formula(frame_id)), int(is_deleted), *_format_class_cells(fruit))
        for fruit, is_deleted in fruits
    )


def format_segment_row(segment: Segment) -> list[object]:
    """Return a row of row_yield.csv. What was not measured is empty."""
    return [("" if isnan(cell) else f"{cell:.4f}") if isinstance(cell, float) else cell for cell in segment]


def _format_class_cells(fruit: Fruit) -> tuple[str, str]:
    return escape_formula(fruit.class_name), "" if fruit.ripeness is None else f"{fruit.ripeness:.3f}"


def _format_fruit_cells(fruit: Fruit, frame_id: str) -> tuple[object, ...]:
    (x, y, z), (red, green, blue) = fruit.position.tolist(), fruit.colour
    sigma = sum(fruit.covariance.diagonal().tolist()) ** 0.5
    axis = ",," if fruit.axis is None else "{:.3f},{:.3f},{:.3f}".format(*fruit.axis.tolist())
    numbers = (
        f"{x:.6f},{y:.6f},{z:.6f},{fruit.diameter:.5f},{fruit.visible:.3f},{fruit.score:.3f},"
        f"{fruit.length:.5f},{sigma:.5f},{axis},{red:.3f},{green:.3f},{blue:.3f}"
    )
    return fruit.id, frame_id, *numbers.split(",")
