"""`fruit-perception extract`."""

from pathlib import Path

import click

from fruit_perception.cli.options import add_settings_options
from fruit_perception.cli.progress import track_progress
from fruit_perception.detectors.registry import create_detection_settings, get_detection_fields
from fruit_perception.detectors.settings import DetectionSettings


@click.command()
@click.argument(
    "inputs", metavar="BAG_OR_VIDEO...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="New or empty directory for the data set.",
)
@click.option("--count", default=100, show_default=True, type=click.IntRange(min=1), help="Maximum frames.")
@click.option(
    "--image-topic",
    "image_topics",
    multiple=True,
    help="A bag's topic to read; repeatable.  [default: every colour topic except a right camera's]",
)
@add_settings_options(get_detection_fields(), create_detection_settings)
def extract(
    inputs: tuple[Path, ...],
    output: Path,
    count: int,
    image_topics: tuple[str, ...],
    settings: DetectionSettings,
) -> None:
    """Save varied frames with the model's labels, as COCO.

    Frames on which the model is uncertain are preferred. Correct the labels in CVAT or Label Studio, and
    pass the result to `train`.
    """
    from fruit_perception.evaluation.extraction import LABEL_FILE, extract_frames
    from fruit_perception.evaluation.recordings import list_recordings

    recordings = list_recordings(inputs, image_topics)
    frame_count, label_count = extract_frames(recordings, settings, output, count, track_progress)
    click.echo(f"{frame_count} frames with {label_count} labels: {output / LABEL_FILE}")
    click.echo("The labels are the model's predictions: correct them before you run train on them.")
