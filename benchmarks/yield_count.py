"""The yield that `replay` counts in a rendered row of 500 apples, passed twice with drifting odometry.

Between the passes, odometry drifts by 0.3 m and 2 degrees.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.timing import print_table
from fruit_perception.camera.frame import Frame
from fruit_perception.camera.messages import NS_PER_SECOND
from fruit_perception.evaluation.positions import MIN_VISIBLE_FRACTION
from fruit_perception.replay.run import replay_bag
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.planting import Canopy, plant
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.shots import WORLD_FRAME, film

FRUIT_COUNT, ROW_LENGTH_M = 500, 20.0
STEP_M, RATE_HZ = 0.1, 5.0
DRIFT_M, DRIFT_DEGREES = (0.26, 0.15, 0.0), 2.0
PAUSE_NS = 20 * NS_PER_SECOND


def generate_return_pass(frames: list[Frame]) -> Iterator[Frame]:
    """Yield `frames` in reverse after a pause, with the poses that the drifted odometry reports."""
    drift = np.eye(4)
    drift[:3] = np.column_stack([Rotation.from_euler("z", DRIFT_DEGREES, degrees=True).as_matrix(), DRIFT_M])
    for frame in reversed(frames):
        stamp_ns = 2 * frames[-1].stamp_ns + PAUSE_NS - frame.stamp_ns
        yield replace(frame, stamp_ns=stamp_ns, pose=drift @ frame.pose)


def count_fruit(frames: list[Frame]) -> tuple[int, int]:
    """Return the number of tracks and the yield in a replay of `frames`."""
    with TemporaryDirectory() as directory:
        bag = write_bag(Path(directory, "bag"), frames)
        summary = replay_bag(bag, Path(directory, "results"), ReplaySettings(target_frame=WORLD_FRAME))
    return summary["fruits"], summary["yield"]


def main() -> None:
    orchard = plant("apple", FRUIT_COUNT, Canopy(along=(0, ROW_LENGTH_M)))
    passes, visible_indices = [], set()
    # Half a step apart, so that no view repeats.
    for offset_m in (0, STEP_M / 2):
        passes.append([])
        poses = map(in_lane, np.arange(-0.6, ROW_LENGTH_M + 0.6, STEP_M) + offset_m)
        for shot in film(orchard, poses, Rig(depth_source="depth"), rate=RATE_HZ):
            passes[-1].append(shot.frame)
            visible_indices |= {each.index for each in shot.truth if each.visible >= MIN_VISIBLE_FRACTION}
    drives = {"one pass": passes[0], "two passes": [*passes[0], *generate_return_pass(passes[1])]}
    print_table(
        ("Drive", "Fruit", "Half visible", "Tracks", "Yield"),
        ((name, FRUIT_COUNT, len(visible_indices), *count_fruit(frames)) for name, frames in drives.items()),
    )


if __name__ == "__main__":
    main()
