"""Compares a local batch replay with one on a Dask cluster of two workers, one of which is killed."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import NamedTuple

import psutil
from distributed import Client

from benchmarks.bag_length import REPLAY_COMMAND, write_benchmark_bag
from benchmarks.timing import print_table
from fruit_perception.simulation.rig import Rig

TIMEOUT_S = 600  # allows for compilation on a loaded machine


class ClusterComparison(NamedTuple):
    """The number of CSV files, of those that are identical in both runs, and of observations."""

    was_interrupted: bool
    """Whether the worker died with a bag unfinished."""
    file_count: int
    equal_file_count: int
    observation_count: int


def compare_local_and_cluster(
    directory: Path, bag_count: int, frame_count: int, method: str
) -> ClusterComparison:
    """Replay `bag_count` bags of `frame_count` frames locally and on a loopback cluster."""
    for seed in range(bag_count):
        write_benchmark_bag(directory / "bags" / f"row{seed}", frame_count, Rig(480, 360), seed)
    command = [
        *REPLAY_COMMAND,
        str(directory / "bags"),
        "--target-frame",
        "odom",
        "--method",
        method,
        "--output",
    ]
    subprocess.run([*command, directory / "local"], check=True, stdout=subprocess.DEVNULL, timeout=TIMEOUT_S)
    with ExitStack() as stack:

        def start_process(*arguments: str | Path) -> subprocess.Popen:
            process = stack.enter_context(subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=log))
            stack.callback(process.kill)
            return process

        log = stack.enter_context((directory / "cluster.log").open("w"))
        dask, scheduler_file = (sys.executable, "-m", "dask"), directory / "scheduler.json"
        loopback_options = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        start_process(
            *dask, "scheduler", *loopback_options, "--port", "0", "--scheduler-file", scheduler_file
        )
        _wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        worker_command = (
            *dask,
            "worker",
            address,
            *loopback_options,
            "--nthreads",
            "1",
            "--no-nanny",
            "--local-directory",
            directory,
        )
        killed_worker, _ = start_process(*worker_command), start_process(*worker_command)
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=TIMEOUT_S)
        replay_process = start_process(*command, directory / "dask", "--scheduler", address)
        _wait_until(lambda: replay_process.poll() is not None or _is_writing(killed_worker.pid))
        interrupted = replay_process.poll() is None
        killed_worker.kill()
        if replay_process.wait(TIMEOUT_S):
            raise RuntimeError((directory / "cluster.log").read_text())
    csv_paths = [path.relative_to(directory / "local") for path in (directory / "local").rglob("*.csv")]
    equal_count = sum(
        (directory / "local" / name).read_bytes() == (directory / "dask" / name).read_bytes()
        for name in csv_paths
    )
    summaries = [json.loads(path.read_text()) for path in (directory / "dask").glob("*/summary.json")]
    return ClusterComparison(
        interrupted, len(csv_paths), equal_count, sum(summary["observations"] for summary in summaries)
    )


def _is_writing(pid: int) -> bool:
    return any(file.path.endswith("observations.csv") for file in psutil.Process(pid).open_files())


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = monotonic() + TIMEOUT_S
    while not condition():
        if monotonic() > deadline:
            raise TimeoutError(f"the cluster did not reach the expected state within {TIMEOUT_S} s")
        sleep(0.02)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bags", type=int, default=4)
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--method", default="")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        comparison = compare_local_and_cluster(
            Path(temporary_directory), options.bags, options.frames, options.method
        )
    print_table(("killed mid-bag", "CSV files", "byte for byte equal", "observations"), [comparison])
    sys.exit(not (comparison.was_interrupted and comparison.equal_file_count == comparison.file_count))


if __name__ == "__main__":
    main()
