"""The conditional random field that labels superpixels as fruit or background.

With y in {0, 1}, log p(y) = sum of unary[i] y[i] - sum of weight[ij] [y[i] != y[j]] + a constant.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import expit

from fruit_perception.detectors.common.array_file import load_arrays, save_arrays
from fruit_perception.detectors.common.mlp import Layers, predict_logits
from fruit_perception.detectors.fslic_crf.graph import (
    EDGE_FEATURE_COUNT,
    MEMBERSHIP_FEATURE_COUNT,
    NODE_FEATURE_COUNT,
    OUTLINE_FEATURE_COUNT,
    Graph,
    sum_neighbours,
)

FORMAT_VERSION = 1
MEAN_FIELD_ITERATIONS = 8
LOGIT_MARGIN = 4.3
"""The fruit threshold is this far below the log odds of the image's most confident fruit."""
LOGIT_THRESHOLD_RANGE = (-1.0, 1.5)
"""The bounds of that threshold."""
MIN_CANDIDATE_LOGIT = -4.0
"""Below these log odds a superpixel stays background, so an edge between two such needs no weight."""

INPUT_COUNTS = {
    "unary": NODE_FEATURE_COUNT,
    "pairwise": EDGE_FEATURE_COUNT,
    "judge": OUTLINE_FEATURE_COUNT,
    "member": MEMBERSHIP_FEATURE_COUNT,
}
"""The input size of each MLP, by its key in a model file, in the order of the fields of `Crf`."""


def run_mean_field(unary: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (n,) probability of fruit, from (n,) `unary` log odds and the Potts `weights` of (m, 2)
    `pairs`.
    """
    unary, weights = unary.astype(np.float32)[:, None], weights.astype(np.float32)
    fruit = expit(unary)
    for _ in range(MEAN_FIELD_ITERATIONS):
        # Damped by 0.5, since synchronous updates of neighbours can oscillate.
        fruit = (fruit + expit(unary + sum_neighbours(pairs, weights, 2 * fruit - 1))) / 2
    return fruit[:, 0]


@dataclass(frozen=True, eq=False)
class Potentials:
    """The outputs of the unary and pairwise MLPs for one graph."""

    unary: np.ndarray
    """(n,) log odds that a superpixel is fruit, by its own features."""
    pairs: np.ndarray
    """(k, 2) int32: the edges with a node above MIN_CANDIDATE_LOGIT."""
    lengths: np.ndarray
    affinities: np.ndarray
    """(k,) probability that both nodes are on the same fruit, given that one is on a fruit."""

    def compute_marginals(self, balance: np.ndarray) -> np.ndarray:
        """Return the (n,) probability of fruit for the (4,) parameters `balance`. See `Crf.balance`."""
        scale, bias, pairwise_scale, exponent = balance.tolist()
        return run_mean_field(
            scale * self.unary + bias, self.pairs, pairwise_scale * self.lengths * self.affinities**exponent
        )


@dataclass(frozen=True, eq=False)
class Labelling:
    """A graph with the result of CRF inference."""

    graph: Graph
    potentials: Potentials
    probability: np.ndarray
    """(n,) marginal probability of fruit."""

    @cached_property
    def fruit_mask(self) -> np.ndarray:
        """(n,) bool: the superpixels to which outlines are fitted, by a threshold that adapts to the image.

        Beside vivid fruit an uncertain superpixel is bark or a leaf; among pale fruit it is fruit. Compared
        with a fixed threshold, F1 rose from 0.86 to 0.89 on red apples and was unchanged on pale ones.
        """
        fruit_logits = self.potentials.unary[self.probability > 0.5]
        reference_logit = np.percentile(fruit_logits, 80) if len(fruit_logits) else np.inf
        return self.probability > expit(np.clip(reference_logit - LOGIT_MARGIN, *LOGIT_THRESHOLD_RANGE))


@dataclass(frozen=True, eq=False)
class Crf:
    """The learned parameters of fslic_crf."""

    unary: Layers
    pairwise: Layers
    balance: np.ndarray
    """Scale and bias of the unary term, and scale and exponent of the pairwise one."""
    outline_classifier: Layers
    """Scores the outlines that are fitted to the fruit superpixels."""
    membership_classifier: Layers
    """Predicts whether a superpixel near an outline belongs to that fruit."""

    def label_graph(self, graph: Graph) -> Labelling:
        """Label the superpixels of `graph` by mean-field inference."""
        potentials = self.compute_potentials(graph)
        return Labelling(graph, potentials, potentials.compute_marginals(self.balance))

    def compute_potentials(self, graph: Graph) -> Potentials:
        """Evaluate the unary and pairwise MLPs on `graph`."""
        unary = predict_logits(self.unary, graph.features)
        is_candidate = unary > MIN_CANDIDATE_LOGIT
        edges = np.flatnonzero(is_candidate[graph.pairs[:, 0]] | is_candidate[graph.pairs[:, 1]])
        affinities = expit(predict_logits(self.pairwise, graph.compute_edge_features(edges)))
        return Potentials(unary, graph.pairs[edges], graph.lengths[edges], affinities)

    def save(self, path: Path) -> None:
        """Write the model file `path`."""
        networks = self.unary, self.pairwise, self.outline_classifier, self.membership_classifier
        arrays = {
            f"{key}{index}": layer
            for key, layers in zip(INPUT_COUNTS, networks, strict=True)
            for index, layer in enumerate(layers)
        }
        save_arrays(path, "fslic_crf", FORMAT_VERSION, {**arrays, "balance": self.balance})

    @classmethod
    def load(cls, path: Path) -> "Crf":
        """Read and validate the model file `path`."""
        return load_arrays(path, "fslic_crf", FORMAT_VERSION, cls._from_arrays)

    @classmethod
    def _from_arrays(cls, balance: np.ndarray, **layers: np.ndarray) -> "Crf":
        if not all(np.abs(array).max() < 1e4 for array in (balance, *layers.values())):
            raise ValueError("a weight is NaN, or its magnitude is 1e4 or more")
        networks = []
        for key, input_count in INPUT_COUNTS.items():
            networks.append([layers[f"{key}{index}"].astype(np.float32) for index in range(3)])
            row_counts, column_counts = zip(*(layer.shape for layer in networks[-1]), strict=True)
            if (input_count, *column_counts) != (*(count - 1 for count in row_counts), 1):
                raise ValueError(f"the layers of '{key}' have incompatible shapes")
        unary, pairwise, outline_classifier, membership_classifier = networks
        return cls(
            unary, pairwise, balance.astype(float).reshape(4), outline_classifier, membership_classifier
        )
