"""Fits the verification classifier to the candidates of trained networks."""

from time import monotonic
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fruit_perception.detectors.fruit_net import features, inputs, outputs
from fruit_perception.detectors.settings import NetworkSettings
from fruit_perception.training.data.generator import SampleGenerator
from fruit_perception.training.fruit_net.batches import collate_samples
from fruit_perception.training.fruit_net.losses import compute_proposals, select_candidates
from fruit_perception.training.fruit_net.networks import Networks, create_verifier

COMPOSITED_COUNT, PLAIN_COUNT, FULL_SIZE_COUNT, PATCH_COUNT = 10, 6, 2, 48
"""The samples and the patches of one batch."""
MIN_EXAMPLE_COUNT, MAX_EXAMPLE_COUNT = 4000, 100_000
"""Of `train_verifier`. An example takes 6 kB."""
BATCH_SIZE, EPOCH_COUNT = 256, 8 / 3
COMPLETE_LABEL_WEIGHT = 2
"""A further factor on the negatives that cannot be unlabelled fruit."""
FOCUS_LOGIT = -2.5
"""An example's weight falls below this refinement logit, since such a candidate is never verified."""
NEGATIVE_RATIO = 0.5
"""The negatives' total weight over the positives'."""
LOGIT_OFFSET = -1.0
"""With it, verified and unverified scores have about the same best threshold."""


class Examples(NamedTuple):
    """n candidates of the proposal network."""

    features: Tensor
    """(n, FEATURE_COUNT) float16."""
    labels: Tensor
    """1 for a fruit, otherwise 0."""
    weights: Tensor
    refinement_logits: Tensor
    background_weights: Tensor
    """Of each candidate's sample."""


def concatenate_examples(parts: list[Examples]) -> Examples:
    """Join the rows of `parts`."""
    return Examples(*map(torch.cat, zip(*parts, strict=True)))


@torch.no_grad()
def draw_examples(
    generator: SampleGenerator, networks: Networks, extractor: features.FeatureExtractor
) -> Examples:
    """Draw PATCH_COUNT candidates of `networks`, which are on the CPU and in evaluation mode."""
    samples = [generator.draw_sample() for _ in range(COMPOSITED_COUNT)]
    samples += [generator.draw_plain_sample() for _ in range(PLAIN_COUNT)]
    batch = collate_samples([samples[index] for index in generator.rng.permutation(len(samples))])
    _, proposals = compute_proposals(
        networks, batch, batch.images.permute(0, 3, 1, 2).float(), FULL_SIZE_COUNT
    )
    sample_indices, circles, _, weights = select_candidates(batch, proposals, PATCH_COUNT)
    pyramids = [inputs.build_pyramid(image, 3) for image in batch.images.numpy()]
    arguments = [
        (pyramids[index], circle[None])
        for index, circle in zip(sample_indices.tolist(), circles.double().numpy(), strict=True)
    ]
    patches = np.concatenate([inputs.extract_patches(*each, inputs.PATCH_SIZE) for each in arguments])
    return Examples(
        torch.from_numpy(np.concatenate([extractor.compute_features(*each) for each in arguments])).half(),
        (torch.arange(PATCH_COUNT) < PATCH_COUNT // 2).float(),
        weights,
        networks.refinement(torch.from_numpy(patches).permute(0, 3, 1, 2))[0][:, outputs.SCORE],
        batch.background_weights[sample_indices],
    )


def _compute_sampling_weights(examples: Examples) -> Tensor:
    is_negative = examples.labels == 0
    weights = examples.weights * (examples.refinement_logits - FOCUS_LOGIT).sigmoid()
    weights[is_negative & (examples.background_weights > 1)] *= COMPLETE_LABEL_WEIGHT
    weights[is_negative] *= NEGATIVE_RATIO * weights[~is_negative].sum() / weights[is_negative].sum()
    return weights


def fit_classifier(examples: Examples) -> nn.Module:
    """Fit a new verifier to `examples`."""
    classifier = create_verifier()
    optimizer = torch.optim.AdamW(classifier.parameters(), weight_decay=1, fused=True)
    step_count = max(1, round(EPOCH_COUNT * len(examples.labels) / BATCH_SIZE))
    indices = torch.multinomial(_compute_sampling_weights(examples), step_count * BATCH_SIZE, True)
    for step, batch in enumerate(indices.split(BATCH_SIZE)):
        optimizer.param_groups[0]["lr"] = 1e-3 * (1 - step / step_count)
        optimizer.zero_grad()
        logits = classifier(examples.features[batch].float())[:, 0]
        F.binary_cross_entropy_with_logits(logits, examples.labels[batch]).backward()
        optimizer.step()
    classifier[-1].get_parameter("bias").data += LOGIT_OFFSET
    return classifier.eval()


def train_verifier(networks: Networks, generator: SampleGenerator, duration_s: float) -> nn.Module | None:
    """Fit a classifier to the examples that can be drawn in `duration_s`; None if they are too few.

    `networks` are moved to the CPU.
    """
    extractor, deadline = features.FeatureExtractor(NetworkSettings(threads=1)), monotonic() + duration_s
    parts: list[Examples] = []
    while monotonic() < deadline and len(parts) * PATCH_COUNT < MAX_EXAMPLE_COUNT:
        parts.append(draw_examples(generator, networks.cpu(), extractor))
    return (
        fit_classifier(concatenate_examples(parts)) if len(parts) * PATCH_COUNT >= MIN_EXAMPLE_COUNT else None
    )
