"""Runs rendered pick cycles over DDS with two arms and two cameras on one map, and times `next_fruit`.

The left arm has the wrist camera, with 2 degrees of hand-eye error. The right arm relies on the map.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
from geometry_msgs.msg import Point, PointStamped
from scipy.spatial.distance import cdist
from std_msgs.msg import Header

from benchmarks.data import get_data_directory
from benchmarks.real_scenes import load_bag_frames
from benchmarks.timing import print_table
from fruit_perception.config import Settings
from fruit_perception.harvest.picking import Offer, Outcome, Picker, Request
from fruit_perception.messages.geometry import read_vector
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation.picking_cell import PickingCell, measure_limb_distance
from fruit_perception.srv import NextFruit, ReportPick
from fruit_perception.testing.sandbox import Sandbox
from fruit_perception.testing.simulated_cell import SimulatedCell

FRUIT_COUNT = 15
SHOULDER = PointStamped(header=Header(frame_id="odom"), point=Point(x=0.0, y=0.2, z=1.5))
MAX_REFRESH_COUNT = 4


class CellRun:
    """One harvest by the real nodes."""

    def __init__(self, sandbox: Sandbox, seed: int, map_file: Path) -> None:
        self.cell, self._sandbox = PickingCell.create(FRUIT_COUNT, seed), sandbox
        self._robot = SimulatedCell(sandbox, self.cell, map_file=str(map_file))
        self.counts: Counter[str] = Counter()
        self.limb_distances: list[float] = []
        self.errors: dict[str, list[float]] = {"left": [], "right": []}

    def request_offer(self, arm: str) -> NextFruit.Response:
        """Call `next_fruit`."""
        return self._sandbox.call_service(NextFruit, "next_fruit", arm=arm, origin=SHOULDER)

    def grasp_fruit(self, arm: str, first_offer: NextFruit.Response) -> None:
        """Refresh the offer, close the gripper and report."""
        orchard, outcome = self.cell.orchard, Outcome.SKIPPED
        for _ in range(MAX_REFRESH_COUNT):
            if (offer := self.request_offer(arm)).success:
                start, centre, first_centre = (
                    read_vector(each.pose.position)
                    for each in (offer.pre_grasp, offer.grasp, first_offer.grasp)
                )
                centres = orchard.centres(self._robot.seconds)
                index, first_index = cdist([centre, first_centre], centres).argmin(axis=1).tolist()
                self.counts["substituted"] += index != first_index
                self.counts["offered twice"] += index in orchard.picked
                end = centre + (start - centre) / np.linalg.norm(start - centre) * offer.fruit.size.x / 2
                self.limb_distances.append(measure_limb_distance(orchard, start, end))
                self.errors[arm].append(float(np.linalg.norm(centres[index] - centre)))
                outcome = Outcome.PICKED if self._robot.grasp_fruit(offer.grasp) else Outcome.FAILED
                break
            self._robot.capture_frames()
        self.counts[f"{arm} {outcome.name.lower()}"] += 1
        self._sandbox.call_service(
            ReportPick, "report_pick", id=first_offer.fruit.id, outcome=int(outcome), arm=arm
        )

    def harvest(self, kills_detector: bool) -> str:
        """Pick until nothing is offered, and return the last refusal."""
        cycle_count = idle_count = 0
        while idle_count < 6:
            self.cell.retract_wrist()
            for _ in range(2):
                self._robot.capture_frames()
            responses = {arm: self.request_offer(arm) for arm in self.errors}
            offers = {arm: each for arm, each in responses.items() if each.success}
            idle_count, cycle_count = 0 if offers else idle_count + 1, cycle_count + 1
            if "left" in offers:
                self._robot.move_to_pre_grasp(offers["left"].pre_grasp, hides_target=cycle_count % 2 == 1)
            if kills_detector and cycle_count == 2:
                self._robot.restart_detector()
            for arm, offer in offers.items():
                self.grasp_fruit(arm, offer)
        return responses["left"].message


def score_cell(seed: int, kills_detector: bool) -> tuple[object, ...]:
    """Return one row of the table of cycles."""
    with TemporaryDirectory() as directory, Sandbox() as sandbox:
        run = CellRun(sandbox, seed, Path(directory, "map.npz"))
        refusal = run.harvest(kills_detector)
    picked = f"{len(run.cell.orchard.picked)} of {FRUIT_COUNT}"
    errors_mm = " / ".join(f"{1000 * np.median(errors):.1f}" for errors in run.errors.values())
    counts = ", ".join(f"{count} {name}" for name, count in sorted((+run.counts).items()))
    return seed, kills_detector, picked, errors_mm, 1000 * min(run.limb_distances), counts, refusal


def score_bag(name: str, depth_source: str) -> tuple[object, ...]:
    """Return the numbers of offers with and without the depth check, and the CPU times, on a bag."""
    frames = load_bag_frames(
        get_data_directory() / "bags" / name / "bag", "odom" if depth_source == "stereo" else ""
    )
    frames = (
        frames[:8]
        if depth_source == "stereo"
        else [replace(frames[0], stamp_ns=index * 10**8) for index in range(8)]
    )
    pipeline = Pipeline(
        Settings(
            target_frame="odom", depth_source=depth_source, check_consistency=False, min_height=-10, reach=3
        )
    )
    pipeline.warm_up()
    start_s = process_time()
    for frame in frames:
        pipeline.process(frame)
    frame_ms, tracker = 1000 * (process_time() - start_s) / len(frames), pipeline.tracker
    assert tracker is not None
    times_ms = {}
    for check_obstacles in (False, True):
        tracker.settings = tracker.settings.model_copy(update={"check_obstacles": check_obstacles})
        picker, times_ms[check_obstacles] = Picker(tracker), []
        while start_s := process_time():
            if not isinstance(picker.next_fruit(Request(), frames[-1].stamp_ns), Offer):
                break
            times_ms[check_obstacles].append(1000 * (process_time() - start_s))
    return (
        name,
        len(times_ms[False]),
        len(times_ms[True]),
        frame_ms,
        *np.percentile(times_ms[True], (50, 100)),
    )


def main() -> None:
    """Print both tables. The arguments are the seeds of the cells."""
    print_table(
        ("bag", "offers, unchecked", "offers", "CPU ms a frame", "next_fruit, median", "maximum"),
        (score_bag(*each) for each in (("orchard-stereo", "stereo"), ("orchard-rgbd", "depth"))),
    )
    header = (
        "seed",
        "detector killed",
        "picked within 10 mm",
        "median error, left / right",
        "nearest limb, mm",
    )
    rows = (score_cell(seed, seed % 2 == 1) for seed in map(int, sys.argv[1:] or "0123"))
    print_table((*header, "outcomes", "last refusal"), rows)


if __name__ == "__main__":
    main()
