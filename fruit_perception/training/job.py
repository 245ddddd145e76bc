"""Runs a training job for any method: holds photos out, trains, scores, and only then replaces the model."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import Crop, load_crop
from fruit_perception.detectors.contract import Detector
from fruit_perception.detectors.method import resolve_reference
from fruit_perception.detectors.registry import create_detector, load_method, load_methods
from fruit_perception.errors import InputError
from fruit_perception.evaluation.labels import LabelledPhoto
from fruit_perception.evaluation.scoring import Score, evaluate_detector
from fruit_perception.training.contract import ProgressReporter, TrainingJob
from fruit_perception.training.settings import TrainingSettings
from fruit_perception.util.files import find_backup_path, write_atomically

MAX_HELD_OUT_BLOCKS = 6
MODEL_SUFFIXES = (".onnx", ".npz")
"""An existing file with another suffix is overwritten only if the method can load it."""


def split_validation_set(
    photos: Sequence[LabelledPhoto], fraction: float
) -> tuple[list[LabelledPhoto], list[LabelledPhoto]]:
    """Split `photos` into a training set and a held-out `fraction`. Both contain fruit.

    The held-out photos are a few contiguous blocks in name order, since adjacent photos often show the same
    fruit.
    """
    ordered = sorted({photo.path.resolve(): photo for photo in photos}.values(), key=lambda photo: photo.path)
    held_out = set()
    for group in ([p for p in ordered if p.labels], [p for p in ordered if not p.labels]):
        if len(group) >= 2:
            block_count = int(np.clip(fraction * len(group), 1, MAX_HELD_OUT_BLOCKS))
            for block in np.array_split(np.arange(len(group)), block_count):
                held_out |= {group[index] for index in block[-max(1, round(fraction * len(block))) :]}
    if not any(photo.labels for photo in held_out):
        raise InputError(
            "training needs at least 2 photos with labelled fruit, since one is held out for the score"
        )
    return [p for p in ordered if p not in held_out], [p for p in ordered if p in held_out]


def train_model(
    photos: Sequence[LabelledPhoto],
    settings: TrainingSettings,
    output: Path,
    reporter: ProgressReporter,
    overwrite: bool = False,
) -> tuple[Score, Score | None]:
    """Train on `photos` and write the model to `output`.

    Return the scores on the held-out photos of the new model, and of the starting model if there is one.

    An existing `output` is refused unless `overwrite` is set, and is then kept as a numbered backup.
    """
    crop, method_name = load_crop(settings.detection.crop), settings.detection.method
    trainer = _load_trainer(settings)
    has_model_suffix = output.suffix.lower() in MODEL_SUFFIXES
    if output.is_file() and not has_model_suffix and not _is_loadable(output, crop, settings):
        raise InputError(
            f"{output} exists, is not named like a model, and {method_name} cannot load it: "
            "choose another --output"
        )
    _check_replaceable(output, overwrite)
    training_photos, held_out = split_validation_set(photos, settings.run.held_out)
    for photo in held_out:
        read_photo(photo.path)  # a corrupt file fails now, not after the training
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    with write_atomically(output) as temporary_path:
        temporary_path.touch()  # an unwritable directory fails now, not after the training
        reporter.log(
            f"Training {method_name} on {len(training_photos)} photos, with {len(held_out)} held out."
        )
        trainer(TrainingJob(training_photos, crop, settings, temporary_path, checkpoint, reporter))
        score = evaluate_detector(_load_detector(temporary_path, crop, settings), crop, held_out)
        start_model = _find_start_model(crop, settings)
        start_score = (
            evaluate_detector(_load_detector(start_model, crop, settings), crop, held_out)
            if start_model
            else None
        )
        if not score.true_positive_count and output.exists():
            raise InputError(
                f"the new model finds none of the held-out fruit, so {output} is left as it was: "
                "check the labels, or increase --minutes"
            )
        _check_replaceable(output, overwrite)  # another run may have written it meanwhile
        if output.exists():
            backup = find_backup_path(output)
            with write_atomically(backup) as temporary_backup:
                shutil.copy2(output, temporary_backup)
            reporter.log(f"The previous model is kept as {backup}.")
    checkpoint.unlink(missing_ok=True)
    return score, start_score


def _find_start_model(crop: Crop, settings: TrainingSettings) -> Path | None:
    """Return the model that was fine-tuned, or the crop's model of a method that trains from scratch."""
    method_name, start = settings.detection.method, settings.run.start
    if start != "shipped":
        return None if start == "none" else Path(start).expanduser()
    path = crop.get_shipped_model(method_name) or crop.models.get(method_name)
    return path if path and path.is_file() else None


def _load_trainer(settings: TrainingSettings) -> Callable[[TrainingJob], None]:
    name = settings.detection.method
    method = load_method(name)
    if method.trainer is None:
        trainable = ", ".join(other for other, entry in load_methods().items() if entry.trainer)
        raise InputError(f"method {name} has no trainer: set --method to one of {trainable}")
    if "start" in settings.run.model_fields_set and not method.can_fine_tune:
        raise InputError(
            f"--start is '{settings.run.start}', but {name} always trains from scratch: remove it"
        )
    try:
        return resolve_reference(method.trainer)
    except ModuleNotFoundError as error:
        raise InputError(
            f"training {name} needs the module {error.name}: run pip install '.[train]' in the checkout"
        ) from None


def _load_detector(model: Path, crop: Crop, settings: TrainingSettings) -> Detector:
    return create_detector(crop, settings.detection.model_copy(update={"model": str(model)}))


def _is_loadable(model: Path, crop: Crop, settings: TrainingSettings) -> bool:
    try:
        _load_detector(model, crop, settings)
    except Exception:  # a plugin's loader may raise any type
        return False
    return True


def _check_replaceable(output: Path, overwrite: bool) -> None:
    if output.exists() and not overwrite:
        raise InputError(f"{output} already exists: choose another --output, or add --overwrite")
