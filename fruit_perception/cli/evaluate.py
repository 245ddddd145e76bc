"""`fruit-perception evaluate`."""

from pathlib import Path
from typing import Any

import click

from fruit_perception.cli.options import add_settings_options, label_classes_option
from fruit_perception.cli.progress import track_progress
from fruit_perception.detectors.registry import (
    create_detection_settings,
    get_detection_fields,
    get_used_settings,
    load_method,
)
from fruit_perception.detectors.settings import DetectionSettings

COLUMNS = {
    "f1": "F1",
    "precision": "precision",
    "recall": "recall",
    "map": "mAP",
    "map50": "mAP50",
    "mask_map": "mask mAP",
    "mask_iou": "mask IoU",
    "overlap": "overlap",
    "false_area": "false area",
}


def _create_method_settings(
    methods: tuple[str, ...], values: dict[str, Any], source: str
) -> list[DetectionSettings]:
    """Give each method the `values` that it uses. One that none of them uses is refused."""
    if not methods:
        return [create_detection_settings(values, source)]
    if values.get("model") and len(methods) > 1:
        raise click.UsageError("--model belongs to one method: give one --method with it")
    used = {method: get_used_settings(load_method(method)) for method in methods}
    all_used = set().union(*used.values())
    return [
        create_detection_settings(
            {key: values[key] for key in values.keys() - (all_used - used[method])} | {"method": method},
            source,
        )
        for method in methods
    ]


@click.command()
@click.argument("labels", type=click.Path(exists=True, path_type=Path))
@click.option("--method", "methods", multiple=True, help="Method to score; repeat it to compare several.")
@label_classes_option
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="JSON file for the scores. NAME.errors.png beside it shows the worst misses and false positives.",
)
@click.option("--overwrite", is_flag=True, help="Replace earlier results without keeping a backup.")
@add_settings_options(get_detection_fields(), lambda values, source: (values, source), exclude=["method"])
def evaluate(
    labels: Path,
    methods: tuple[str, ...],
    label_classes: str,
    output: Path | None,
    overwrite: bool,
    settings: tuple[dict[str, Any], str],
) -> None:
    """Score methods on COCO, YOLO, LabelMe or Pascal VOC labels."""
    import numpy as np

    from fruit_perception.evaluation.batch import check_output_path, evaluate_method, write_image, write_json
    from fruit_perception.evaluation.error_sheet import draw_error_sheet
    from fruit_perception.evaluation.label_files import read_labels
    from fruit_perception.evaluation.photos import ERROR_SHEET_SUFFIX

    method_settings = _create_method_settings(methods, *settings)
    if output:
        check_output_path(output)
    photos = read_labels(labels, label_classes)
    click.echo(f"{len(photos)} photos, {sum(len(photo.labels) for photo in photos)} labels")
    click.echo(f"{'method':<16}" + "".join(f"{title:>11}" for title in (*COLUMNS.values(), "ms")))
    scores, sheets = [], []
    for detection_settings in method_settings:
        row, detections = evaluate_method(photos, detection_settings, track_progress)
        cells = ("-" if row[key] is None else f"{row[key]:.3f}" for key in COLUMNS)
        click.echo(f"{row['method']:<16}" + "".join(f"{cell:>11}" for cell in cells) + f"{row['ms']:>11.1f}")
        scores.append(row)
        if output:
            sheets.append(draw_error_sheet(row["method"], photos, detections))
    if output:
        sheet_path = output.with_name(output.stem + ERROR_SHEET_SUFFIX)
        write_json(scores, output, overwrite)
        write_image(np.vstack(sheets), sheet_path, overwrite)
        click.echo(f"Wrote {output}, and the worst misses and false positives to {sheet_path}")
