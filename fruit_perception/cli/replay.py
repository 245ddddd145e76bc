"""`fruit-perception replay`."""

from pathlib import Path

import click

from fruit_perception.cli.options import add_settings_options
from fruit_perception.replay.settings import ReplaySettings


@click.command()
@click.argument("bags", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path), help="Directory for the results.")
@click.option("--overwrite", is_flag=True, help="Replace earlier results, once the new ones are complete.")
@click.option("--jobs", type=click.IntRange(min=1), help="Bags to replay in parallel.  [default: core count]")
@click.option(
    "--scheduler", default="", metavar="ADDRESS", help="Replay on the Dask cluster at this address."
)
@add_settings_options(
    ReplaySettings.get_fields(), ReplaySettings.checked, exclude=["cameras"], repeatable=["camera"]
)
def replay(
    bags: tuple[Path, ...],
    output: Path,
    overwrite: bool,
    jobs: int | None,
    scheduler: str,
    settings: ReplaySettings,
) -> None:
    """Find the fruit in ROS 1 or ROS 2 bags.

    BAGS are bags, or directories of bags. The camera's topics and its depth source are discovered unless you
    set them. Repeat --camera to feed one map from several cameras. Several bags get one directory each and a
    summary table; run it again to resume.
    """
    from fruit_perception.cli.replay_console import replay_bags

    replay_bags(bags, output, settings, overwrite, jobs or 0, scheduler)
