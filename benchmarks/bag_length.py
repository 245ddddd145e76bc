"""Peak memory and time of `replay`, for a bag and for one ten times as long."""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import print_table
from fruit_perception.simulation import paths, scenes, shots
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.rig import VGA, Rig

REPLAY_COMMAND = [sys.executable, "-c", "from fruit_perception.cli.main import main; main()", "replay"]


def write_benchmark_bag(path: Path, frame_count: int, rig: Rig = VGA, seed: int = 0) -> Path:
    """Write a 30 Hz JPEG stereo bag of a camera that oscillates in front of 15 fruit."""
    rendered_frames = [
        shot.frame for shot in shots.film(scenes.in_view(15, rig, seed=seed), paths.along_row(5), rig)
    ]
    stamps = (rendered_frames[0].stamp_ns + index * 33_333_333 for index in range(frame_count))
    stamped_frames = zip(stamps, cycle(rendered_frames + rendered_frames[-2:0:-1]))
    return write_bag(path, (replace(frame, stamp_ns=stamp) for stamp, frame in stamped_frames), jpeg=True)


def measure_replay(bag: Path, output: Path, method: str) -> tuple[float, float]:
    """Return the peak memory of `replay` in MB, and its duration after start-up in seconds."""
    command = [
        *REPLAY_COMMAND,
        bag,
        "--output",
        output,
        "--target-frame",
        "odom",
        "--method",
        method,
        "--overwrite",
    ]
    # A child's peak starts from its parent's size at the fork, so a small process launches it.
    launcher_script = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    kilobytes = int(subprocess.check_output([sys.executable, "-c", launcher_script, *map(str, command)]))
    return kilobytes / 1024, json.loads((output / "summary.json").read_text())["replay_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=200, help="frame count of the short bag")
    parser.add_argument("--method", default="")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        directory, lengths = Path(temporary_directory), (options.frames, 10 * options.frames)
        bags = [write_benchmark_bag(directory / f"bag{frame_count}", frame_count) for frame_count in lengths]
        measure_replay(bags[0], directory / "out", options.method)  # compiles whatever is not yet cached
        short, long = (measure_replay(bag, directory / "out", options.method) for bag in bags)
    ratios = ("ratio", long[0] / short[0], long[1] / short[1])
    print_table(("frames", "peak MB", "seconds"), [(lengths[0], *short), (lengths[1], *long), ratios])


if __name__ == "__main__":
    main()
