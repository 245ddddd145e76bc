"""Fits the verification classifier on all shipped data, and adds it to a fruit_net model."""

import multiprocessing
from pathlib import Path

import click
import numpy as np
import torch

from fruit_perception.detectors.fruit_net.features import FeatureExtractor
from fruit_perception.detectors.settings import NetworkSettings
from fruit_perception.training.data.clutter import BACKGROUND_WEIGHT, MAX_SCENE_COUNT, render_clutter_scenes
from fruit_perception.training.data.generator import AugmentationAssets, SampleGenerator
from fruit_perception.training.fruit_net.export import read_networks, serialize_model
from fruit_perception.training.fruit_net.mining import mine_detections
from fruit_perception.training.fruit_net.networks import Networks
from fruit_perception.training.fruit_net.verification import (
    PATCH_COUNT,
    Examples,
    concatenate_examples,
    draw_examples,
    fit_classifier,
)
from fruit_perception.util.files import write_atomically
from recipes.fruit_net.sources import load_sources

EXAMPLE_COUNT, BATCHES_PER_JOB = 192_000, 50
CLUTTER_FRACTION = 0.06

_worker_state: list = []
"""The arguments of `draw_examples`. Forked workers share them, where pickling would copy every photo."""


def _run_job(seed: int) -> list[np.ndarray]:
    torch.manual_seed(seed)
    _worker_state[0].rng = np.random.default_rng(seed)
    examples = concatenate_examples([draw_examples(*_worker_state) for _ in range(BATCHES_PER_JOB)])
    return [field.numpy() for field in examples]


def collect_examples(photos: Path, networks: Networks) -> Examples:
    """Draw about EXAMPLE_COUNT candidates of `networks` from the train splits in `photos`, on all cores."""
    torch.set_num_threads(1)  # PyTorch's thread pool does not survive a fork
    rng = np.random.default_rng(0)
    sources = load_sources(photos, {}, {})
    for scene in render_clutter_scenes(rng, MAX_SCENE_COUNT):
        scene.background_weight, scene.sampling_weight = BACKGROUND_WEIGHT, CLUTTER_FRACTION / MAX_SCENE_COUNT
        sources.append(scene)
    networks.eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    mine_detections(networks.proposal, sources, 8)
    generator = SampleGenerator(sources, AugmentationAssets(synthesize_varieties=True), rng)
    _worker_state[:] = generator, networks, FeatureExtractor(NetworkSettings(threads=1))
    with multiprocessing.get_context("fork").Pool() as pool:
        parts = pool.map(_run_job, range(EXAMPLE_COUNT // (PATCH_COUNT * BATCHES_PER_JOB)), chunksize=1)
    return concatenate_examples([Examples(*map(torch.from_numpy, part)) for part in parts])


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--examples",
    "cache",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A cache of the examples' features, of about 1 GB. It is written unless it exists.",
)
@click.option("--threshold", required=True, type=float, help="The minimum score that the result reports.")
@click.option("--output", required=True, type=click.Path(dir_okay=False, path_type=Path))
def main(photos: Path, model: Path, cache: Path, threshold: float, output: Path) -> None:
    """Fit on the candidates of MODEL in the train splits in PHOTOS, and in rendered scenes."""
    networks = read_networks(model)
    if not cache.exists():
        examples = collect_examples(photos, networks)
        with write_atomically(cache) as temporary_path:
            torch.save(tuple(examples), temporary_path)
    torch.manual_seed(0)
    verifier = fit_classifier(Examples(*torch.load(cache)))
    with write_atomically(output) as temporary_path:
        temporary_path.write_bytes(serialize_model(networks, threshold, verifier))


if __name__ == "__main__":
    main()
