"""Fits the linear classifiers of ImageNet features."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from fruit_perception.detectors.common.mlp import Layers

L2_PENALTY = 1000


def fit_linear_classifier(features: np.ndarray, targets: np.ndarray) -> Layers:
    """Fit a logistic regression. Its one layer includes the standardisation."""
    mean, std = features.mean(axis=0), features.std(axis=0) + 0.01
    model = LogisticRegression(alpha=L2_PENALTY).fit((features - mean) / std, targets)
    weights = model.coef_[0] / std
    return [np.append(weights, model.intercept_ - mean @ weights).astype(np.float32)[:, None]]
