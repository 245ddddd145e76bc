"""Runs the `replay` command, and prints its results."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fruit_perception.bags.paths import find_bags
from fruit_perception.cli.progress import track_progress
from fruit_perception.errors import InputError
from fruit_perception.replay import batch
from fruit_perception.replay.output import lock_output_directory
from fruit_perception.replay.run import replay_bag
from fruit_perception.replay.settings import ReplaySettings

_COLUMN_HEADINGS = {
    "name": "bag",
    "status": "status",
    "frames": "frames",
    "frames_dropped": "dropped",
    "frames_withheld": "withheld",
    "observations": "observations",
    "fruits": "tracks",
    "yield": "fruit",
}


def replay_bags(
    paths: Sequence[Path],
    output_directory: Path,
    settings: ReplaySettings,
    overwrite: bool,
    process_count: int,
    scheduler: str,
) -> None:
    """Replay one bag into `output_directory`, or several into a subdirectory each.

    If any bag fails, raise an `InputError` after the others have finished.
    """
    bags = find_bags(paths)
    if len(bags) == 1 and not scheduler:
        _replay_single_bag(bags[0], output_directory, settings, overwrite)
        return
    jobs = batch.create_jobs(bags, output_directory, settings, overwrite)
    if len(bags) == 1:
        jobs = [jobs[0]._replace(output_directory=output_directory.resolve())]
    pending_results = (
        batch.run_cluster_jobs(jobs, scheduler) if scheduler else batch.run_local_jobs(jobs, process_count)
    )
    # A single job locks the directory itself.
    with (
        lock_output_directory(output_directory) if len(bags) > 1 else nullcontext(),
        closing(pending_results),
    ):
        results = sorted(
            track_progress(pending_results, "bags", len(jobs)), key=lambda result: result.job.output_directory
        )
        batch.write_table(output_directory / batch.TABLE_FILE, results)
    overview = Table(*_COLUMN_HEADINGS.values(), box=None)
    for result in results:
        row = result.to_row() | ({"status": "already done"} if result.summary.get("resumed") else {})
        overview.add_row(*(Text(str(row[name])) for name in _COLUMN_HEADINGS))
        for warning in result.summary.get("warnings", ()):
            click.echo(f"Warning: {row['name']}: {warning}", err=True)
    Console().print(overview)
    click.echo(f"The table is in {output_directory / batch.TABLE_FILE}")
    if failures := [
        f"{result.job.output_directory.name}: {result.error}" for result in results if result.error
    ]:
        raise InputError("\n".join([f"{len(failures)} of {len(results)} bags failed", *failures]))


def _replay_single_bag(bag: Path, output_directory: Path, settings: ReplaySettings, overwrite: bool) -> None:
    summary = replay_bag(bag, output_directory, settings, overwrite, track_progress)
    for warning in summary["warnings"]:
        click.echo(f"Warning: {warning}", err=True)
    if summary.get("resumed"):
        click.echo("This replay is already finished; --overwrite runs it again.")
    track_text = (
        f"{summary.get('yield', summary['fruits'])} fruit in {summary['fruits']} tracks"
        if settings.camera.target_frame
        else "no tracks (tracking needs --target-frame)"
    )
    camera_text = "; ".join("{image} with {partner}".format(**each["topics"]) for each in summary["cameras"])
    click.echo(
        f"{camera_text}, method {summary['method']}\n"
        f"{summary['frames']} of {summary['images']} frames processed: "
        f"{summary['observations']} observations in {summary['frame_id']}, {track_text}\n"
        f"See {output_directory / 'report.html'}"
    )
