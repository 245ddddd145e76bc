"""`fruit-perception train`."""

from pathlib import Path

import click

from fruit_perception.cli.options import add_settings_options, label_classes_option
from fruit_perception.cli.progress import track_progress
from fruit_perception.training.settings import TrainingSettings


@click.command()
@click.argument("labels", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The model file."
)
@click.option("--overwrite", is_flag=True, help="Replace an existing model, and keep it as OUTPUT.N.bak.")
@label_classes_option
@add_settings_options(TrainingSettings.get_fields(), TrainingSettings.checked, exclude=["model"])
def train(
    labels: tuple[Path, ...], output: Path, overwrite: bool, label_classes: str, settings: TrainingSettings
) -> None:
    """Train a method on your own photos, from COCO, YOLO, LabelMe or Pascal VOC labels.

    If fruit_net's training is interrupted, the same command resumes it.
    """
    from fruit_perception.evaluation.label_files import read_label_sets
    from fruit_perception.training.contract import ProgressReporter
    from fruit_perception.training.job import train_model

    photos = read_label_sets(labels, label_classes, split="train")
    reporter = ProgressReporter(click.echo, track_progress)
    score, start_score = train_model(photos, settings, output, reporter, overwrite)
    click.echo("Held-out photos:")
    for title, row in (("new model:", score), ("starting model:", start_score)):
        if row:
            click.echo(
                f"  {title:<16}F1 {row.f1:.3f}, precision {row.precision:.3f}, recall {row.recall:.3f}"
            )
    if start_score and score.f1 < start_score.f1:
        click.echo(
            "Warning: the new model scores lower than the starting model. Correct the labels, add photos or "
            "increase --minutes. Uncorrected labels from extract favour the model that made them.",
            err=True,
        )
    click.echo(
        f"Wrote {output}. Use it with --method {settings.detection.method} --model, "
        "or the node's 'model' parameter."
    )
