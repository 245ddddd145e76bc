"""Inference with a multilayer perceptron (MLP) that has one output."""

import numpy as np

Layers = list[np.ndarray]
"""An MLP: for each layer an (inputs + 1, outputs) float32 matrix, whose last row is the bias."""


def predict_logits(layers: Layers, features: np.ndarray) -> np.ndarray:
    """Return the (n,) log odds that an MLP with ReLU activations gives (n, k) `features`."""
    values = features
    for layer in layers:
        values = values @ layer[:-1]
        values += layer[-1]
        if layer is not layers[-1]:
            np.maximum(values, 0, out=values)
    return values[:, 0]
