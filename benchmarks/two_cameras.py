"""The CPU time of two cameras in one map, against that of each camera alone. The limit is 2.1 times."""

from time import process_time

import numpy as np

from benchmarks.timing import print_table
from fruit_perception.camera.frame import Frame
from fruit_perception.config import Settings
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.planting import plant
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.shots import film

FRAME_COUNT, RATE_HZ, SPEED_M_PER_S, ROUND_COUNT = 30, 15.0, 0.2, 9
RIGS = {"wrist": Rig(), "mast": Rig(depth_source="depth")}
OFFSETS_M = {"wrist": 0.0, "mast": 0.15}


def render_frames(camera_name: str) -> list[Frame]:
    """Render a drive along one row. The cameras' views overlap."""
    poses = [
        in_lane(OFFSETS_M[camera_name] + SPEED_M_PER_S * index / RATE_HZ) for index in range(FRAME_COUNT)
    ]
    return [shot.frame for shot in film(plant("apple", 45, seed=5), poses, RIGS[camera_name], rate=RATE_HZ)]


def measure_pipeline(frames: dict[str, list[Frame]]) -> tuple[float, int]:
    """Return the CPU milliseconds for one frame of each camera in `frames`, and the fruit in the map."""
    depth_sources = {f"{name}.depth_source": RIGS[name].depth_source for name in frames}
    pipeline = Pipeline(
        Settings.checked({"target_frame": "odom", "threads": 1, "cameras": list(frames), **depth_sources})
    )
    pipeline.warm_up()
    start_s = process_time()
    for index in range(FRAME_COUNT):
        for name, camera_frames in frames.items():
            pipeline.process(camera_frames[index], camera_name=name)
    duration_ms = 1000 * (process_time() - start_s) / FRAME_COUNT
    assert pipeline.tracker is not None
    return duration_ms, len(pipeline.tracker.get_fruits())


def main() -> None:
    frames = {name: render_frames(name) for name in RIGS}
    cases = {**{name: {name: frames[name]} for name in RIGS}, "both": frames}
    rounds = np.array([[measure_pipeline(case) for case in cases.values()] for _ in range(ROUND_COUNT)])
    durations_ms, fruit_counts = np.median(rounds, axis=0).T
    rows = zip(cases, durations_ms.tolist(), fruit_counts.astype(int).tolist(), strict=True)
    print_table(("cameras", "CPU ms per frame period", "fruit in the map"), rows)
    # Ratios are taken within a round, since a shared host's speed changes between rounds.
    ratios = rounds[:, -1, 0] / rounds[:, :-1, 0].mean(axis=1)
    print(
        f"\nTwo cameras cost {np.median(ratios):.2f} times the mean of one"
        f" ({ratios.min():.2f} to {ratios.max():.2f} over {ROUND_COUNT} rounds)."
    )


if __name__ == "__main__":
    main()
