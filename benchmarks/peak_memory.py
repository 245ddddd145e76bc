"""Measures the pipeline's peak memory, in a process that holds one frame at a time."""

import pickle
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

from fruit_perception.camera.frame import Frame
from fruit_perception.config import Settings
from fruit_perception.pipeline import Pipeline


def measure_peak_memory(settings: Settings, frames: Iterable[Frame]) -> float:
    """Return the peak resident memory, in MB, of a new process that runs the pipeline on `frames`."""
    with TemporaryFile() as file:
        for item in (settings, *frames, None):
            pickle.dump(item, file)
        file.seek(0)
        return float(subprocess.check_output([sys.executable, "-m", "benchmarks.peak_memory"], stdin=file))


def _process_stdin() -> None:
    pipeline = Pipeline(pickle.load(sys.stdin.buffer))
    pipeline.warm_up()
    while frame := pickle.load(sys.stdin.buffer):
        pipeline.process(frame)
    # ru_maxrss would include the parent's memory at the fork.
    print(int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024)


if __name__ == "__main__":
    _process_stdin()
