"""Measures the time to track a frame of 30 fruit as the map grows, and the memory growth over time."""

import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from math import ceil

import numpy as np

from benchmarks.timing import measure_median_ms, print_table
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.picking import Picker, Request
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.locate.locator import Locator
from fruit_perception.simulation.rig import HD
from fruit_perception.simulation.scenes import still

TREE_SPACING_M, ROW_SPACING_M, TREES_PER_ROW = 1.5, 4.0, 60
FRAME_PERIOD_NS = 33_000_000


def build_map(
    fruit_count: int, missed_count: int = 0, false_positive_count: int = 0
) -> tuple[Tracker, Callable[[], object]]:
    """Return a tracker with `fruit_count` fruit on rows of trees, and a function that tracks one frame.

    That frame shows the last tree, with `missed_count` of its 30 fruit missing and with false positives.
    """
    crop, settings = load_crop("apple"), Settings(target_frame="odom")
    shot, tracker, stamps_ns = still(30, HD), Tracker(crop, settings.harvest), count(0, FRAME_PERIOD_NS)
    outcomes = Locator(crop, settings.locate).locate(shot.frame, shot.detections)
    observations = [outcome for outcome in outcomes if isinstance(outcome, Fruit)]
    rng = np.random.default_rng(0)

    def update_tracker(fruits: list[Fruit], pose: np.ndarray) -> None:
        tracker.update(replace(shot.frame, stamp_ns=next(stamps_ns), pose=pose), fruits)

    for tree_index in reversed(range(ceil(fruit_count / len(observations)))):
        row, column = divmod(tree_index, TREES_PER_ROW)
        offset, pose = np.array([column * TREE_SPACING_M, -row * ROW_SPACING_M, 0]), shot.pose.copy()
        pose[:3, 3] += offset
        tree_fruits = observations[: fruit_count - tree_index * len(observations)]
        for _ in range(settings.harvest.confirm_looks):
            update_tracker([replace(fruit, position=fruit.position + offset) for fruit in tree_fruits], pose)

    def track_frame() -> None:
        false_positives = [
            replace(fruit, position=fruit.position + rng.normal(0, 0.1, 3))
            for fruit in observations[:false_positive_count]
        ]
        update_tracker(observations[missed_count:] + false_positives, shot.pose)

    return tracker, track_frame


def peek_offer(picker: Picker) -> None:
    """Select a fruit at the time of the last frame."""
    picker.peek_offer(Request(), picker.tracker.stamp_ns or 0)


def main() -> None:
    """Print the timing table and the memory table."""
    maps = {size: build_map(size) for size in (100, 10_000)}
    calls: dict[str, Callable[[], object]] = {}
    for size, (tracker, track_frame) in maps.items():
        calls[f"frame {size}"] = track_frame
        calls[f"frame with 5 fruit missed {size}"] = build_map(size, missed_count=5)[1]
        calls[f"next_fruit {size}"] = partial(peek_offer, Picker(tracker))
    ms = measure_median_ms(calls, repeats=300, rounds=10)
    print_table(
        ("ms", *(f"{len(tracker.get_fruits())} on the map" for tracker, _ in maps.values()), "ratio"),
        (
            (name, ms[f"{name} 100"], ms[f"{name} 10000"], ms[f"{name} 10000"] / ms[f"{name} 100"])
            for name in ("frame", "frame with 5 fruit missed", "next_fruit")
        ),
    )

    tracker, track_frame = build_map(100, false_positive_count=2)
    for _ in range(100):
        track_frame()
    tracemalloc.start()
    rows = []
    for frame_count in range(1000, 5000, 1000):
        for _ in range(1000):
            track_frame()
        rows.append((frame_count, len(tracker.get_fruits()), tracemalloc.get_traced_memory()[0] // 1000))
    print_table(
        ("frames with 2 false positives each", "fruit on the map", "kB allocated since warm-up"), rows
    )


if __name__ == "__main__":
    main()
