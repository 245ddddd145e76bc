"""Trains the shipped fruit_net models."""

import json
from pathlib import Path

import click
import numpy as np
import torch

from fruit_perception.training.contract import ProgressReporter
from fruit_perception.training.data.generator import AugmentationAssets, SampleGenerator
from fruit_perception.training.fruit_net.export import read_networks, serialize_model
from fruit_perception.training.fruit_net.loop import DEFAULT_SCHEDULE, Schedule, TrainingRun
from fruit_perception.training.fruit_net.networks import Networks
from fruit_perception.training.fruit_net.trainer import train_with_progress
from fruit_perception.util.files import write_atomically
from recipes.fruit_net.pretrained import load_pretrained_weights
from recipes.fruit_net.sources import CLASS_SHAPES, PHOTO_SETS, load_leaves, load_sources

THRESHOLD = 0.65
"""At 0.6, F1 on dark fruit is 0.013 higher, but 7.5% of leaf photos have a detection instead of 1.3%."""
FINE_TUNING_SCHEDULE = Schedule(mining_fractions=(0.001, 0.3), learning_rate_scale=0.6)


def create_pretrained_networks(path: Path) -> Networks:
    """Initialize both backbones from the safetensors file of timm's `mobilenetv4_conv_small`."""
    networks = Networks(CLASS_SHAPES)
    for backbone in (networks.proposal.backbone, networks.refinement.backbone):
        load_pretrained_weights(backbone, path)
    return networks


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--outlines",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The output of recipes.fruit_net.outline.",
)
@click.option(
    "--start",
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="MobileNetV4's safetensors file, or a model to fine-tune.",
)
@click.option(
    "--fraction",
    "fractions",
    type=(click.Choice(PHOTO_SETS), float),
    multiple=True,
    help="A set, and how often to draw it.",
)
@click.option(
    "--unripe-fraction", default=AugmentationAssets.unripe_fraction, help="Of the samples with fruit."
)
@click.option("--threshold", default=THRESHOLD, help="The minimum score that the model reports.")
@click.option("--output", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--minutes", required=True, type=float)
@click.option("--seed", default=0)
def main(
    photos: Path,
    outlines: Path | None,
    start: Path,
    fractions: list[tuple[str, float]],
    unripe_fraction: float,
    threshold: float,
    output: Path,
    minutes: float,
    seed: int,
) -> None:
    """Train on the train splits in PHOTOS, and on rendered orchards."""
    is_fine_tuning = start.suffix == ".onnx"
    polygons = json.loads(outlines.read_text()) if outlines else {"fruit": {}, "leaves": {}}
    sources = load_sources(photos, polygons["fruit"], dict(fractions))
    torch.manual_seed(seed)
    networks = read_networks(start) if is_fine_tuning else create_pretrained_networks(start)
    leaves = load_leaves(photos, polygons["leaves"])
    assets = AugmentationAssets(leaves, synthesize_varieties=True, unripe_fraction=unripe_fraction)
    click.echo(
        f"{len(sources)} images, {sum(len(s.fruit) for s in sources)} fruit, {len(assets.leaves)} leaves"
    )
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    run = TrainingRun(
        networks,
        checkpoint,
        f"{start.name} {seed} {fractions} {unripe_fraction}",
        FINE_TUNING_SCHEDULE if is_fine_tuning else DEFAULT_SCHEDULE,
    )
    generator = SampleGenerator(sources, assets, np.random.default_rng([seed, run.step_count]))
    train_with_progress(run, generator, 60 * minutes, ProgressReporter(click.echo))
    with write_atomically(output) as temporary_path:
        temporary_path.write_bytes(serialize_model(run.networks, threshold))
    checkpoint.unlink()


if __name__ == "__main__":
    main()
