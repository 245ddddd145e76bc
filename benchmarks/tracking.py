"""Measures id switches and the accuracy of fused fruit, in simulation and on the orchard-stereo bag."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import click
import numpy as np

from benchmarks.data import get_data_directory
from benchmarks.timing import print_table
from fruit_perception.bags.reader import Bag
from fruit_perception.camera.discovery import find_bag_camera
from fruit_perception.camera.frame import Frame
from fruit_perception.config import Settings
from fruit_perception.evaluation.positions import PositionScore
from fruit_perception.fruit import Fruit
from fruit_perception.pipeline import Pipeline
from fruit_perception.replay.frame_source import BagFrameSource
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.simulation.paths import along_row
from fruit_perception.simulation.planting import Canopy, plant
from fruit_perception.simulation.shots import film
from fruit_perception.simulation.track_score import TrackScore

HEADER = (
    "scene", "visible fruit", "tracked", "id switches", "false tracks", "observation error, median mm",
    "fused", "final map", "95% coverage, observations", "fused",
)  # fmt: skip


class LabelledFrame(NamedTuple):
    """A frame and the ground truth of all fruit."""

    frame: Frame
    centres: np.ndarray
    rest_positions: np.ndarray
    diameters: np.ndarray
    visible: np.ndarray


def simulate_frames(seed: int, sway: float, odometry_error: float) -> Iterator[LabelledFrame]:
    """Drive along 100 fruit at 0.4 m/s and 10 Hz, and back, so that most leave the view and return."""
    orchard = plant("apple", 100, Canopy(along=(-0.5, 3.3), height=0.7), seed=seed, sway=sway)
    poses = along_row(70, speed=0.4, rate=10)
    diameters = 2 * np.linalg.norm(orchard.fruit.axes[..., 0], axis=1)
    for index, shot in enumerate(film(orchard, poses + poses[::-1], rate=10, odometry_error=odometry_error)):
        visible = np.zeros(len(diameters))
        for fruit in shot.truth:
            visible[fruit.index] = fruit.visible * fruit.whole_in_frame
        yield LabelledFrame(shot.frame, orchard.centres(index / 10), orchard.fruit.centre, diameters, visible)


def read_bag_frames() -> Iterator[LabelledFrame]:
    """Yield the frames of the rendered orchard-stereo bag, with their ground truth."""
    directory, settings = (
        get_data_directory() / "bags" / "orchard-stereo",
        ReplaySettings(target_frame="odom"),
    )
    truth = np.loadtxt(directory / "truth.csv", delimiter=",", skiprows=1)
    visibility = np.genfromtxt(directory / "visible.csv", delimiter=",", names=True, dtype=None)
    with Bag(directory / "bag") as bag:
        topics, _ = find_bag_camera(bag, settings.camera)
        for bag_frame in BagFrameSource(bag, topics, settings).read_frames():
            frame_rows = visibility[visibility["stamp_ns"] == bag_frame.frame.stamp_ns]
            visible = np.zeros(len(truth))
            visible[frame_rows["id"]] = frame_rows["visible"]
            yield LabelledFrame(bag_frame.frame, truth[:, 1:4], truth[:, 1:4], truth[:, 4], visible)


def score_tracking(name: str, samples: Iterable[LabelledFrame], settings: Settings) -> tuple[object, ...]:
    """Return one table row. A false track is one that matches no true fruit, even if it was deleted."""
    pipeline, score, map_score = Pipeline(settings), TrackScore(), PositionScore()
    deleted_fruits: list[Fruit] = []
    tracker = pipeline.tracker
    assert tracker is not None
    for sample in samples:
        observations = pipeline.process(sample.frame).fruits
        score.add(observations, tracker.get_fruits(), sample.centres, sample.diameters, sample.visible)
        deleted_fruits += tracker.deleted_fruits
    map_score.add(
        tracker.get_fruits() + deleted_fruits,
        sample.rest_positions,
        sample.diameters,
        np.ones(len(sample.rest_positions)),
    )
    errors = (f"{each.compute_error_mm():.1f}" for each in (score.single_frame, score.fused, map_score))
    coverages = (f"{each.coverage:.1%}" for each in (score.single_frame, score.fused))
    return (
        name,
        len(score.visible_indices),
        f"{score.tracked_fraction:.0%}",
        score.id_switch_count,
        map_score.false_positives,
        *errors,
        *coverages,
    )


@click.command()
@click.option("--method", default="", help="Detection method. Default: the crop's.")
@click.option("--seeds", default=1, help="Number of orchards for each simulated scene.")
def main(method: str, seeds: int) -> None:
    """Print the table."""

    def iterate_rows() -> Iterator[tuple[object, ...]]:
        settings = Settings(target_frame="odom", method=method)
        for seed in range(seeds):
            yield score_tracking("no wind", simulate_frames(seed, 0, 0), settings)
            yield score_tracking(
                "10 mm sway, 5 mm odometry error", simulate_frames(seed, 0.01, 0.005), settings
            )
        yield score_tracking("orchard-stereo", read_bag_frames(), settings)

    print_table(HEADER, iterate_rows())


if __name__ == "__main__":
    main()
