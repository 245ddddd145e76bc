"""Poses and offers under each camera fault of the data directory's `tools/imperfect.py`.

It runs on orchard-stereo and on a rendered RGB-D drive, and counts from the first second on. A pose is
confidently wrong if it is over 20 mm from every fruit, and also over three times its own sigma. Coverage is
the percentage of poses whose 95% region holds their fruit. The bags have exact odometry and mounting, so it
should be about 95 with --exact-mounting, and more without.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.data import get_data_directory
from benchmarks.real_scenes import load_bag_frames
from benchmarks.timing import print_table
from fruit_perception.config import Settings
from fruit_perception.errors import InputError
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.fusion import CHI_SQUARED_95
from fruit_perception.harvest.picking import Offer, Picker, Request
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.paths import along_row
from fruit_perception.simulation.planting import plant
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.shots import film

SHARED_FAULTS = (
    "none motion_blur rolling_shutter defocus night_flash glossy jpeg tf_offset frozen frozen_odometry flare "
    "droplet_left sunset grey_as_colour"
)
FAULTS = {
    "stereo": (
        f"{SHARED_FAULTS} yaw=0.1 yaw=0.2 yaw=-0.2 yaw=0.4 vertical=1 vertical=2+yaw=0.4 skew_hidden "
        "skew_stamped frozen_right exposure white_balance mono_right defocus_right droplet"
    ).split(),
    "depth": f"{SHARED_FAULTS} skew_depth realsense depth_holes depth_filled".split(),
}
MAX_ERROR_M, SETTLING_NS = 0.02, 1_000_000_000


class FaultScore(NamedTuple):
    """The counts of one bag. `accurate_count` are the poses within MAX_ERROR_M."""

    pose_count: int
    accurate_count: int
    wrong_count: int
    coverage_percent: float
    offer_count: int
    wrong_offer_count: int
    message: str


def write_depth_drive(directory: Path) -> None:
    """Render a 3 s RGB-D drive at 10 Hz, in the layout of orchard-stereo."""
    orchard, rig = plant("apple", 45, seed=5), Rig(depth_source="depth")
    write_bag(
        directory / "bag",
        (shot.frame for shot in film(orchard, along_row(30, 0.25, 10), rig, rate=10)),
        jpeg=True,
    )
    diameters = 2 * np.linalg.norm(orchard.fruit.axes[:, :, 0], axis=1)
    truth = np.column_stack([np.arange(len(diameters)), orchard.centres(), diameters])
    np.savetxt(directory / "truth.csv", truth, "%g", ",", header="id,x,y,z,diameter", comments="")
    (directory / "visible.csv").touch()


def classify_errors(fruits: list[Fruit], truth: np.ndarray) -> tuple[int, int]:
    """Return how many of `fruits` are accurate, and how many are confidently wrong."""
    if not fruits:
        return 0, 0
    errors = cdist([fruit.position for fruit in fruits], truth).min(axis=1)
    sigmas = np.sqrt(np.linalg.eigvalsh([fruit.covariance for fruit in fruits])[:, -1])
    return int((errors <= MAX_ERROR_M).sum()), int((errors > np.maximum(MAX_ERROR_M, 3 * sigmas)).sum())


def compute_coverage(fruits: list[Fruit], truth: np.ndarray) -> float:
    """Return the percentage of `fruits` whose 95% region holds the nearest of the (N, 3) `truth`."""
    errors = [fruit.position - truth[cdist([fruit.position], truth).argmin()] for fruit in fruits]
    distances = [e @ np.linalg.solve(fruit.covariance, e) for e, fruit in zip(errors, fruits, strict=True)]
    return 100 * float(np.mean(np.less(distances, CHI_SQUARED_95))) if fruits else np.nan


def iterate_offers(pipeline: Pipeline, stamp_ns: int) -> Iterator[Fruit]:
    """Yield every fruit that an arm could be offered now."""
    picker = Picker(pipeline.tracker)
    while isinstance(offer := picker.next_fruit(Request(), stamp_ns), Offer):
        yield offer.fruit


def score_bag(directory: Path, depth_source: str, **settings: float) -> FaultScore:
    """Run the pipeline over a bag, and ask for all offers at every third frame."""
    truth = np.loadtxt(directory / "truth.csv", delimiter=",", skiprows=1)[:, 1:4]
    pipeline = Pipeline(Settings(target_frame="odom", depth_source=depth_source, **settings))
    frames, poses, offers, message = load_bag_frames(directory / "bag", "odom"), [], [], "no frame"
    for index, frame in enumerate(frames):
        result = pipeline.process(frame)
        message = result.withheld or result.warning or (message if index else "")
        if frame.stamp_ns - frames[0].stamp_ns >= SETTLING_NS:
            poses += result.fruits
            offers += iterate_offers(pipeline, frame.stamp_ns) if index % 3 == 1 else []
    return FaultScore(
        len(poses),
        *classify_errors(poses, truth),
        compute_coverage(poses, truth),
        len(offers),
        classify_errors(offers, truth)[1],
        message,
    )


def print_faults(source: Path, depth_source: str, faults: list[str], cache: Path, **settings: float) -> None:
    """Apply each of `faults` to the bag in `source`, and print its scores."""
    tool, rows = get_data_directory().parent / "tools/imperfect.py", []
    for fault in faults:
        directory = cache / f"{depth_source}-{fault}"
        if not directory.exists():
            subprocess.run([sys.executable, tool, source, directory, *fault.split("+")], check=True)
        try:
            score = score_bag(directory, depth_source, **settings)
        except InputError as error:
            score = FaultScore(0, 0, 0, np.nan, 0, 0, str(error))
        rows.append((fault, *score[:-1], shorten(score.message, 70, placeholder=" ...")))
    print_table(
        (
            depth_source,
            "Poses",
            "Within 20 mm",
            "Confidently wrong",
            "Coverage, %",
            "Offers",
            "Wrong offers",
            "Reported",
        ),
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", help="such as yaw=0.2+vertical=1; all by default")
    parser.add_argument("--sources", nargs="+", default=list(FAULTS), choices=list(FAULTS))
    parser.add_argument("--cache", type=Path, help="a directory that keeps the generated bags")
    parser.add_argument(
        "--exact-mounting", action="store_true", help="set hand_eye_sigma and odometry_sigma to 0"
    )
    arguments = parser.parse_args()
    settings = {"hand_eye_sigma": 0.0, "odometry_sigma": 0.0} if arguments.exact_mounting else {}
    with TemporaryDirectory() as temporary:
        cache = arguments.cache or Path(temporary)
        sources = {"stereo": get_data_directory() / "bags/orchard-stereo", "depth": cache / "depth"}
        if "depth" in arguments.sources and not sources["depth"].exists():
            write_depth_drive(sources["depth"])
        for name in arguments.sources:
            print_faults(sources[name], name, arguments.faults or FAULTS[name], cache, **settings)


if __name__ == "__main__":
    main()
