"""Computes the axes of the report's SVG charts. The template draws them, and escapes all text.

matplotlib is not used because of its cost in every replay: 1.4 s of CPU time to import, and 0.3 s to draw
the six charts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

WIDTH_PX, CHART_HEIGHT_PX, MAP_HEIGHT_PX = 520, 260, 340
LEFT_MARGIN_PX, RIGHT_MARGIN_PX, TOP_MARGIN_PX, BOTTOM_MARGIN_PX = 52, 14, 10, 40
MIN_TICK_SPACING_PX = 44
MIN_MAP_RANGE_M = 0.2


@dataclass(frozen=True)
class Axis:
    """A linear map from the values [min_value, max_value] to the pixels [start_px, end_px]."""

    title: str
    min_value: float
    max_value: float
    start_px: float
    end_px: float

    def to_pixel(self, value: float) -> float:
        """Return the SVG coordinate of `value`."""
        fraction = (value - self.min_value) / (self.max_value - self.min_value)
        return round(self.start_px + fraction * (self.end_px - self.start_px), 1)

    @property
    def pixels_per_unit(self) -> float:
        """The scale of the axis."""
        return abs(self.end_px - self.start_px) / (self.max_value - self.min_value)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The pixel and label of each tick. The step is 1, 2 or 5 times a power of ten."""
        min_step = MIN_TICK_SPACING_PX / self.pixels_per_unit
        magnitude = 10 ** floor(log10(min_step))
        step = magnitude * next((factor for factor in (1, 2, 5) if factor * magnitude >= min_step), 10)
        indices = range(ceil(self.min_value / step), floor(self.max_value / step) + 1)
        return [(self.to_pixel(index * step), f"{index * step:.10g}") for index in indices]


@dataclass(frozen=True)
class Axes:
    """The x and y axis of a chart."""

    x: Axis
    y: Axis
    height_px: int
    width_px: int = WIDTH_PX

    def format_polyline(self, xs: Sequence[float], ys: Sequence[float]) -> str:
        """Return the `points` of an SVG polyline. The last is repeated, so that a single one is visible."""
        points = [f"{self.x.to_pixel(x)},{self.y.to_pixel(y)}" for x, y in zip(xs, ys, strict=True)]
        return " ".join(points + points[-1:])


def create_axes(
    x_title: str, xs: Sequence[float], y_title: str, ys: Sequence[float], min_y_range: float
) -> Axes:
    """Create axes that contain `xs` and `ys`."""
    x_axis = Axis(x_title, *_compute_limits(xs, 1e-3), LEFT_MARGIN_PX, WIDTH_PX - RIGHT_MARGIN_PX)
    y_axis = Axis(
        y_title, *_compute_limits(ys, min_y_range), CHART_HEIGHT_PX - BOTTOM_MARGIN_PX, TOP_MARGIN_PX
    )
    return Axes(x_axis, y_axis, CHART_HEIGHT_PX)


def create_map_axes(
    x_title: str, xs: Sequence[float], y_title: str, ys: Sequence[float], is_y_down: bool
) -> Axes:
    """Create axes of equal scale that contain `xs` and `ys`, in metres."""
    left, right = LEFT_MARGIN_PX, WIDTH_PX - RIGHT_MARGIN_PX
    top, bottom = TOP_MARGIN_PX, MAP_HEIGHT_PX - BOTTOM_MARGIN_PX
    min_x, max_x = _compute_limits(xs, MIN_MAP_RANGE_M)
    min_y, max_y = _compute_limits(ys, MIN_MAP_RANGE_M)
    metres_per_px = 1.08 * max((max_x - min_x) / (right - left), (max_y - min_y) / (bottom - top))

    def create_axis(title: str, centre_m: float, start_px: int, end_px: int) -> Axis:
        half_range_m = metres_per_px * abs(end_px - start_px) / 2
        return Axis(title, centre_m - half_range_m, centre_m + half_range_m, start_px, end_px)

    x_axis = create_axis(x_title, (min_x + max_x) / 2, left, right)
    y_axis = create_axis(y_title, (min_y + max_y) / 2, *((top, bottom) if is_y_down else (bottom, top)))
    return Axes(x_axis, y_axis, MAP_HEIGHT_PX)


def _compute_limits(values: Sequence[float], min_range: float) -> tuple[float, float]:
    """Return the range of `values` with a margin. A lower limit of zero gets no margin."""
    low, high = min(values, default=0.0), max(values, default=0.0)
    margin = 0.04 * (high - low)
    return (low - margin if low else 0.0), max(high + margin, low + min_range)
