"""3D accuracy of `replay` on the two orchard bags, read back from its observations.csv."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.optimize import least_squares
from scipy.spatial.distance import cdist

from benchmarks.data import get_data_directory
from benchmarks.real_scenes import load_bag_frames
from benchmarks.timing import print_table
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.evaluation.positions import PositionScore
from fruit_perception.evaluation.scoring import assign_pairs
from fruit_perception.fruit import Fruit
from fruit_perception.locate.locator import Locator
from fruit_perception.replay.run import replay_bag
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.simulation.primitives import normalize_vectors

MAX_MATCH_DISTANCE_PX = 20
BALL_DIAMETER_MM, BALL_PIXEL, BALL_RADII_PX = 120, (1360, 416), (34, 52)
"""The white reference ball in the first frame of orchard-rgbd."""
PUBLISHED_BALL_READING_MM = 132.5
"""The ball's measured diameter according to the data set's notes."""


def read_csv(path: Path) -> np.ndarray:
    """Read a CSV file as a structured array."""
    return np.atleast_1d(np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8"))


def replay_observations(directory: Path, **settings: object) -> np.ndarray:
    """Replay the bag in `directory` with `settings`, and return its observations.csv."""
    with TemporaryDirectory() as temporary_directory:
        replay_bag(directory / "bag", Path(temporary_directory, "out"), ReplaySettings.checked(settings))
        return read_csv(Path(temporary_directory, "out", "observations.csv"))


def stack_columns(table: np.ndarray, names: str) -> np.ndarray:
    """Stack the columns of `table` whose one-letter names are in `names`."""
    return np.column_stack([table[name] for name in names])


def score_stereo(data: Path, **settings: object) -> PositionScore:
    """Score a replay of the rendered stereo bag against its ground truth, in odom."""
    directory, score = data / "bags" / "orchard-stereo", PositionScore()
    truth, visibility = read_csv(directory / "truth.csv"), read_csv(directory / "visible.csv")
    observations = replay_observations(directory, target_frame="odom", **settings)
    for stamp in np.unique(visibility["stamp_ns"]):
        visible, rows = np.zeros(len(truth)), observations[observations["stamp_ns"] == stamp]
        in_frame = visibility[visibility["stamp_ns"] == stamp]
        visible[in_frame["id"]] = in_frame["visible"]
        fruits = [
            Fruit(position, np.eye(3), size, size, None, 1, 1, (0, 0, 0))
            for position, size in zip(stack_columns(rows, "xyz"), rows["diameter"], strict=True)
        ]
        score.add(fruits, stack_columns(truth, "xyz"), truth["diameter"], visible)
    return score


def score_rgbd(data: Path, scale: float = 1.0, **settings: object) -> tuple[int, int, float, float, float]:
    """Compare a replay of the real RGB-D bag with caliper measurements.

    Return the apple count, the observation count, the mean absolute error and the bias in mm, and the
    correlation. The true diameter is the mean of width and height. Measured diameters are multiplied by
    `scale`.
    """
    directory = data / "bags" / "orchard-rgbd"
    truth, observations = read_csv(directory / "truth.csv"), replay_observations(directory, **settings)
    distances = cdist(stack_columns(observations, "uv"), stack_columns(truth, "uv"))
    same_frame = observations["stamp_ns"][:, None] == truth["stamp_ns"]
    observation_indices, truth_indices = np.transpose(
        assign_pairs(distances, same_frame & (distances <= MAX_MATCH_DISTANCE_PX))
    )
    measured, true = (
        1000 * scale * observations["diameter"][observation_indices],
        500 * (truth["width_m"] + truth["height_m"])[truth_indices],
    )
    errors, correlation = measured - true, np.corrcoef(measured, true)[0, 1]
    return (
        len(set(truth["id"][truth_indices])),
        len(observation_indices),
        np.abs(errors).mean(),
        errors.mean(),
        correlation,
    )


def measure_ball(data: Path) -> tuple[float, float]:
    """Measure the ball's diameter in mm from its image edge: by a cone fit, and by `Locator`.

    No detector is involved, so an error common to both comes from the recording.
    """
    frame = load_bag_frames(data / "bags/orchard-rgbd/bag")[0]
    angles, radii = np.linspace(0, 2 * np.pi, 120, endpoint=False), np.arange(*BALL_RADII_PX, 0.1)
    rays = BALL_PIXEL + radii[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    whiteness = map_coordinates(frame.image.min(axis=2), rays.T[::-1], float, order=1)
    edge = rays[5 + (whiteness[:, 10:] - whiteness[:, :-10]).argmin(axis=1), np.arange(len(angles))]
    directions = normalize_vectors(frame.camera.back_project(edge))

    def compute_residuals(cone: np.ndarray) -> np.ndarray:
        return frame.camera.fx * (np.arccos(directions @ normalize_vectors(np.append(cone[:2], 1))) - cone[2])

    start = np.append(frame.camera.back_project(np.array(BALL_PIXEL))[:2], radii.mean() / frame.camera.fx)
    fit = least_squares(compute_residuals, start, loss="cauchy", f_scale=0.5)
    (x, y), sine = BALL_PIXEL, np.sin(fit.x[2])
    depth = np.median(frame.ranging.image[y - 4 : y + 5, x - 4 : x + 5]) * frame.ranging.metres_per_unit
    geometric = 2 * depth * np.linalg.norm(np.append(fit.x[:2], 1)) * sine / (1 - sine)

    centre, (minor, major), degrees = cv2.fitEllipse(edge[np.abs(fit.fun) < 1.5].astype(np.float32))
    radius, ellipse = BALL_RADII_PX[0], Ellipse(*centre, major / 2, minor / 2, np.radians(degrees + 90))
    mask = np.hypot(*np.indices((2 * radius, 2 * radius)) - radius) < radius
    locator = Locator(load_crop("apple").model_copy(update={"diameter": (0.04, 0.2)}), Settings().locate)
    (ball,) = locator.locate(frame, [Detection(mask, x - radius, y - radius, ellipse, 1)])
    return 1000 * geometric, 1000 * ball.diameter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=["fruit_net", "otsu_elm", "kmeans_hull", "fslic_crf"])
    methods, data = parser.parse_args().methods, get_data_directory()
    scores = ((method, score_stereo(data, method=method)) for method in methods)
    print_table(
        ("orchard-stereo", "Recall", "False positives, %", "Median, mm", "95th percentile", "Diameter, mm"),
        (
            (
                method,
                score.recall,
                100 * score.false_positive_rate,
                score.compute_error_mm(),
                score.compute_error_mm(95),
                score.diameter_error_mm,
            )
            for method, score in scores
        ),
    )
    print_table(
        ("orchard-rgbd", "Apples", "Observations", "Diameter, mm", "Bias, mm", "Correlation"),
        ((method, *score_rgbd(data, method=method)) for method in methods),
    )
    readings = measure_ball(data)
    print_table(("Ball by plain geometry, mm", "By the locator"), [readings])
    print_table(
        ("Scaled by a ball reading of", "Diameter, mm", "Bias, mm"),
        (
            (reading, *score_rgbd(data, BALL_DIAMETER_MM / reading, method=methods[0])[2:4])
            for reading in (readings[0], PUBLISHED_BALL_READING_MM)
        ),
    )


if __name__ == "__main__":
    main()
