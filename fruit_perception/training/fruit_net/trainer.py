"""Trains fruit_net on a user's labelled photos."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import nn

from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import Crop
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.errors import InputError
from fruit_perception.evaluation.labels import LabelledPhoto
from fruit_perception.evaluation.scoring import score_detections
from fruit_perception.training.contract import ProgressReporter, TrainingJob
from fruit_perception.training.data.clutter import add_clutter_scenes
from fruit_perception.training.data.generator import AugmentationAssets, SampleGenerator
from fruit_perception.training.fruit_net.export import read_networks, read_verifier, serialize_model
from fruit_perception.training.fruit_net.loop import TrainingRun
from fruit_perception.training.fruit_net.networks import Networks
from fruit_perception.training.fruit_net.verification import train_verifier
from fruit_perception.training.settings import RunSettings
from fruit_perception.training.sources import load_training_samples

THRESHOLDS = np.arange(0.3, 0.91, 0.05)
THRESHOLD_PHOTO_COUNT = 100
VERIFIER_TIME_FRACTION = 0.09
F1_TOLERANCE = 0.015
"""F1 is flat near its maximum, where each 0.1 of threshold halves the fruitless photos with a detection."""


def _load_start_model(start: str, crop: Crop) -> tuple[Networks, nn.Module | None]:
    """Return the initial networks, and their verifier if they have one."""
    class_shapes = {crop.name: crop.shape}
    if start == "none":
        return Networks(class_shapes), None
    path = crop.get_shipped_model("fruit_net") if start == "shipped" else Path(start).expanduser()
    if not (path and path.is_file()):
        raise InputError(f"the model {path} does not exist: --start takes shipped, none or a model file")
    networks = read_networks(path)
    networks.set_classes(class_shapes)
    return networks, read_verifier(path)


def _compute_fingerprint(photos: Sequence[LabelledPhoto], crop: Crop, settings: RunSettings) -> str:
    boxes = [(photo.path.name, [label.box for label in photo.labels]) for photo in photos]
    return hashlib.sha256(repr((boxes, crop.shape, settings.start)).encode()).hexdigest()


def train_with_progress(
    run: TrainingRun, generator: SampleGenerator, duration_s: float, reporter: ProgressReporter
) -> None:
    """Train until `run` has had `duration_s`, and report the mean losses of each tenth of it."""

    def iterate_percentages() -> Iterator[int]:
        previous, history = 0, []
        for losses in run.train(generator, duration_s):
            history.append(losses)
            percentage = min(100, int(100 * run.elapsed_s / duration_s))
            if percentage // 10 > previous // 10:
                means = "  ".join(f"{name} {fmean(each[name] for each in history):.3f}" for name in losses)
                reporter.log(f"{percentage:3}%  step {run.step_count}  {means}")
                history = []
            yield from range(previous, percentage)
            previous = percentage

    for _ in reporter.track_progress(iterate_percentages(), "Training", 100):
        pass


def _score_thresholds(job: TrainingJob, networks: Networks, verifier: nn.Module | None) -> list[float]:
    """Return the F1 on some training photos at each of THRESHOLDS. It overwrites `job.output`."""
    job.output.write_bytes(serialize_model(networks, THRESHOLDS[0], verifier))
    settings = DetectionSettings.checked({"method": "fruit_net", "model": str(job.output)})
    detector = create_detector(job.crop, settings)
    photos = job.photos[:: 1 + len(job.photos) // THRESHOLD_PHOTO_COUNT]
    found = [detect_in_photo(detector, job.crop, read_photo(photo.path)) for photo in photos]
    return [
        score_detections(photos, ([d for d in each if d.score >= value] for each in found)).f1
        for value in THRESHOLDS
    ]


def _write_model(job: TrainingJob, networks: Networks, verifiers: Sequence[nn.Module | None]) -> None:
    """Use the first of `verifiers`, and its strictest threshold, within F1_TOLERANCE of the best F1."""
    f1 = np.array([_score_thresholds(job, networks, verifier) for verifier in verifiers])
    is_near_best = f1 >= f1.max() - F1_TOLERANCE
    index = int(is_near_best.any(axis=1).argmax())
    job.output.write_bytes(serialize_model(networks, THRESHOLDS[is_near_best[index]].max(), verifiers[index]))


def train_fruit_net(job: TrainingJob) -> None:
    """Write a model to `job.output`, resuming from `job.checkpoint` if an earlier run left one."""
    photos, crop, settings = job.photos, job.crop, job.settings.run
    checkpoint, reporter = job.checkpoint, job.reporter
    start_time, budget_s = time.monotonic(), 60 * settings.minutes
    torch.manual_seed(settings.seed)
    networks, start_verifier = _load_start_model(settings.start, crop)
    run = TrainingRun(networks, checkpoint, _compute_fingerprint(photos, crop, settings))
    if run.step_count:
        reporter.log(f"Resuming from {checkpoint}, after {run.elapsed_s / 60:.1f} minutes.")
    rng = np.random.default_rng([settings.seed, run.step_count])
    is_apple = crop.name in ("apple", "green_apple")
    # A detection that the user has deleted from the labels must be trained as background.
    samples = [replace(sample, is_near_row_complete=True) for sample in load_training_samples(job, rng)]
    sources = add_clutter_scenes(rng, samples)
    generator = SampleGenerator(sources, AugmentationAssets(synthesize_varieties=is_apple), rng)
    duration_s = max(budget_s / 2, budget_s - (time.monotonic() - start_time))
    train_with_progress(run, generator, (1 - VERIFIER_TIME_FRACTION) * duration_s, reporter)
    reporter.log("Fitting the verifier.")
    verifier = train_verifier(run.networks, generator, VERIFIER_TIME_FRACTION * duration_s)
    # A shipped verifier has seen real fruitless photos. On pears it halved a new one's false positives.
    _write_model(job, run.networks, [start_verifier, verifier] if start_verifier else [verifier])
