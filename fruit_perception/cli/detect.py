"""`fruit-perception detect`."""

from pathlib import Path

import click

from fruit_perception.cli.options import add_settings_options
from fruit_perception.cli.progress import track_progress
from fruit_perception.detectors.registry import create_detection_settings, get_detection_fields
from fruit_perception.detectors.settings import DetectionSettings


@click.command()
@click.argument(
    "photos",
    metavar="IMAGE_VIDEO_OR_FOLDER...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
@click.option(
    "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="JSON file to write."
)
@click.option(
    "--overlays",
    type=click.Path(file_okay=False, path_type=Path),
    help="Directory for images with the fruit drawn.",
)
@click.option("--overwrite", is_flag=True, help="Replace earlier results without keeping a backup.")
@add_settings_options(get_detection_fields(), create_detection_settings)
def detect(
    photos: tuple[Path, ...],
    output: Path,
    overlays: Path | None,
    overwrite: bool,
    settings: DetectionSettings,
) -> None:
    """Find the fruit in photos and videos, in 2D."""
    from fruit_perception.evaluation.batch import check_output_path, detect_photos, write_json

    check_output_path(output)
    items, photo_count, errors = detect_photos(photos, settings, overlays, track_progress, overwrite)
    if not photo_count:
        raise click.ClickException("\n".join(errors))
    write_json(items, output, overwrite)
    for error in errors:
        click.echo(f"Warning: {error}", err=True)
    skipped = f", {len(errors)} skipped" if errors else ""
    click.echo(f"{len(items)} fruit in {photo_count} photos{skipped}: {output}")
