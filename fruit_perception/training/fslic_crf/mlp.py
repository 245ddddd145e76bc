"""Fits a multilayer perceptron (MLP) to soft labels with scikit-learn."""

from time import monotonic

import numpy as np
from sklearn.neural_network import MLPClassifier

from fruit_perception.detectors.common.mlp import Layers

BATCH_SIZE = 512
STEPS_PER_CHUNK = 25
LEARNING_RATE = 0.004
L2_PENALTY = 0.05
AVERAGING_START = 0.7
"""The weights are averaged from this fraction of the run onward, which replaces learning rate decay."""
MIN_WEIGHT = 1e-12
"""Smaller weights are set to 0, since those of dead units decay into denormal numbers, which are slow."""


def fit_mlp(
    features: np.ndarray,
    targets: np.ndarray,
    hidden_sizes: tuple[int, int],
    max_steps: int,
    timeout_s: float,
    rng: np.random.Generator,
) -> Layers:
    """Fit layers that map (n, k) `features` to the log odds of (n,) `targets`, which are from 0 to 1.

    Training stops after `max_steps` batches or `timeout_s`. The first layer includes the standardisation.
    """
    mean = features.mean(axis=0, dtype=float).astype(np.float32)
    std = features[:100_000].std(axis=0) + 1e-3
    classifier = MLPClassifier(
        hidden_sizes,
        alpha=L2_PENALTY,
        batch_size=BATCH_SIZE,
        learning_rate_init=LEARNING_RATE,
        shuffle=False,
        random_state=int(rng.integers(2**31)),
    )
    start_time, step_count, progress, snapshots = monotonic(), 0, 0.0, []
    while progress < 1:
        rows = rng.integers(len(targets), size=BATCH_SIZE * STEPS_PER_CHUNK)
        # MLPClassifier takes only hard labels. Bernoulli draws have the soft labels' expected gradient.
        labels = rng.random(len(rows)) < targets[rows]
        classifier.partial_fit((features[rows] - mean) / std, labels, classes=[False, True])
        for weights in classifier.coefs_:
            weights[np.abs(weights) < MIN_WEIGHT] = 0
        step_count += STEPS_PER_CHUNK
        progress = max(step_count / max_steps, (monotonic() - start_time) / timeout_s)
        if progress > AVERAGING_START:
            snapshots.append(
                list(map(np.vstack, zip(classifier.coefs_, classifier.intercepts_, strict=True)))
            )
    layers = [np.mean(layer, axis=0, dtype=np.float32) for layer in zip(*snapshots, strict=True)]
    layers[0][:-1] /= std[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    return layers
