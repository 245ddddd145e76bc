"""Replays many bags in local processes or on a Dask cluster, and writes one table of their results."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from fruit_perception.bags.paths import get_bag_name
from fruit_perception.errors import InputError
from fruit_perception.pipeline import Pipeline
from fruit_perception.replay.output import resolve_paths
from fruit_perception.replay.run import replay_bag
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.replay.summary import Summary, read_summary
from fruit_perception.replay.tables import escape_formula, open_csv_writer
from fruit_perception.util.files import write_atomically
from fruit_perception.util.memory import OUT_OF_MEMORY_MESSAGE, is_out_of_memory
from fruit_perception.util.records import read_yaml
from fruit_perception.util.threads import count_usable_cores

_SUMMARY_COLUMNS = (
    "duration",
    "frames",
    "frames_dropped",
    "frames_withheld",
    "observations",
    "fruits",
    "median_diameter",
)
TABLE_FILE = "season.csv"
CLEANUP_TIMEOUT_S = 5.0  # for a worker to remove its partial results
COLUMNS = ("name", "status", *_SUMMARY_COLUMNS, "retraining_count", "message", "bag", "yield")


class ReplayJob(NamedTuple):
    """The arguments of `replay_bag`."""

    bag: Path
    output_directory: Path
    settings: ReplaySettings
    overwrite: bool


class JobResult(NamedTuple):
    """The summary of a job, or its error message."""

    job: ReplayJob
    summary: Summary
    error: str = ""

    def to_row(self) -> dict[str, object]:
        """Return the job's row of the batch table."""
        return {name: self.summary.get(name, "") for name in COLUMNS} | {
            "name": self.job.output_directory.name,
            **({} if self.job.settings.camera.target_frame else {"fruits": "", "yield": ""}),
            "status": "failed" if self.error else "done",
            "message": " ".join(self.error.split()) or "; ".join(self.summary["warnings"]),
            "bag": str(self.job.bag),
        }


def create_jobs(
    bags: Sequence[Path], output_directory: Path, settings: ReplaySettings, overwrite: bool
) -> list[ReplayJob]:
    """Create a job for each of `bags`, which writes to a subdirectory of `output_directory`.

    The subdirectory has the bag's name, prefixed with as many parent directories as make it unique.
    """
    Pipeline(settings)  # reports invalid settings once, instead of for every bag
    table = output_directory / TABLE_FILE
    if table.is_file() and not table.read_bytes().removeprefix(BOM_UTF8).startswith(b"name,status,"):
        raise InputError(f"{table} exists and no replay wrote it: move it, or choose another --output")
    bags = [bag.resolve() for bag in bags]
    names = [get_bag_name(bag) for bag in bags]
    for depth in range(1, max(len(bag.parts) for bag in bags)):
        name_counts = Counter(name.casefold() for name in names)
        prefixed_names = ("_".join(bag.parts[1:][-depth - 1 :]) for bag in bags)
        names = [
            prefixed if name_counts[name.casefold()] > 1 else name
            for name, prefixed in zip(names, prefixed_names, strict=True)
        ]
    settings = resolve_paths(settings)
    return [
        ReplayJob(bag, output_directory.resolve() / name, settings, overwrite)
        for bag, name in zip(bags, names, strict=True)
    ]


def run_local_jobs(jobs: Sequence[ReplayJob], process_count: int = 0) -> Generator[JobResult, None, None]:
    """Run `jobs`, `process_count` at a time (0: one per core), and yield each result on completion.

    Each job has its own process, so that a crash affects only one bag.
    """
    core_count = count_usable_cores()
    process_count = min(process_count or core_count, len(jobs))
    child_connection, parent_connection = multiprocessing.Pipe(duplex=False)

    def run_in_subprocess(job: ReplayJob) -> JobResult:
        thread_count = job.settings.detection.threads or max(core_count // process_count, 1)
        settings = job.settings.replace(threads=thread_count)
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, _exit_with_parent, (child_connection,)) as pool:
            try:
                return pool.submit(_run_job, job._replace(settings=settings)).result()
            except BrokenProcessPool:
                return JobResult(job, {}, "the worker process died: if it ran out of memory, lower --jobs")

    executor = ThreadPoolExecutor(process_count)
    try:
        yield from (
            future.result()
            for future in as_completed([executor.submit(run_in_subprocess, job) for job in jobs])
        )
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        parent_connection.close()
        executor.shutdown()


def run_cluster_jobs(jobs: Sequence[ReplayJob], scheduler: str) -> Generator[JobResult, None, None]:
    """Run `jobs` on the Dask cluster at the address `scheduler`, and yield each result on completion.

    Dask reruns the job of a worker that dies. All workers must have the files under the same paths.
    """
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: run pip install distributed") from None
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot connect to the Dask scheduler at {scheduler} ({error}): start one with 'dask scheduler'"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
        except (TimeoutError, distributed.TimeoutError):
            raise InputError(
                f"the scheduler has no workers: start some with 'dask worker {scheduler}'"
            ) from None
        futures = {client.submit(_run_job, job, pure=False): job for job in jobs}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except Exception as error:  # workers crashed or lack this package, or the scheduler stopped
                yield JobResult(futures[future], {}, f"the cluster failed: {error!r}")


def write_table(path: Path, results: Sequence[JobResult]) -> None:
    """Write the batch table: a row for each of `results`, and for each earlier result beside `path`."""
    by_directory = {
        result.job.output_directory: result for result in (*_read_earlier_results(path.parent), *results)
    }
    with write_atomically(path) as temporary_path, open_csv_writer(temporary_path, COLUMNS) as writer:
        for _, result in sorted(by_directory.items()):
            writer.writerow(
                escape_formula(cell) if isinstance(cell, str) else cell for cell in result.to_row().values()
            )


def _read_earlier_results(output_directory: Path) -> Iterator[JobResult]:
    for config_path in output_directory.resolve().glob("[!.]*/config.yaml"):
        with suppress(InputError):
            if summary := read_summary(config_path.parent):
                settings = ReplaySettings.checked(read_yaml(config_path))
                yield JobResult(ReplayJob(Path(summary["bag"]), config_path.parent, settings, False), summary)


def _run_job(job: ReplayJob) -> JobResult:
    try:
        return JobResult(job, replay_bag(*job))
    except (InputError, OSError) as error:
        return JobResult(job, {}, str(error))
    except Exception as error:  # one bag must not stop the batch
        return JobResult(
            job, {}, OUT_OF_MEMORY_MESSAGE if is_out_of_memory(error) else f"internal error: {error!r}"
        )


def _exit_with_parent(child_connection: Connection) -> None:
    """Exit when the parent closes its end of the pipe: an orphan would conflict with a resumed batch."""

    def on_sigterm(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit(1)  # unwinds the replay, which removes its partial results

    def wait_for_parent() -> None:
        child_connection.poll(None)  # returns when the other end closes
        signal.raise_signal(signal.SIGTERM)
        time.sleep(CLEANUP_TIMEOUT_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, on_sigterm)
    threading.Thread(target=wait_for_parent, daemon=True).start()
