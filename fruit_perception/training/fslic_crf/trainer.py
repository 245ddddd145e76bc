"""Trains the CRF piecewise: the unary and pairwise terms, their balance, then the outline classifiers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.mlp import Layers, predict_logits
from fruit_perception.detectors.fslic_crf.crf import Crf
from fruit_perception.detectors.fslic_crf.graph import Graph, build_graph
from fruit_perception.detectors.fslic_crf.outlines import propose_outlines
from fruit_perception.detectors.fslic_crf.regions import OutlineRegions
from fruit_perception.errors import InputError
from fruit_perception.training.contract import TrainingJob
from fruit_perception.training.data.generator import AugmentationAssets
from fruit_perception.training.data.samples import Sample
from fruit_perception.training.fslic_crf.mlp import fit_mlp
from fruit_perception.training.sources import (
    IGNORE,
    create_target_mask,
    generate_samples,
    iterate_until_timeout,
    load_training_samples,
)

BACKGROUND_FRACTION = 0.08
"""The fraction of the easy background superpixels on which the unary term is trained."""

Dataset = tuple[np.ndarray, np.ndarray]
"""(n, k) features, and (n,) targets from 0 to 1."""


@dataclass(frozen=True, eq=False)
class LabelledGraph:
    """A superpixel graph with its ground truth."""

    graph: Graph
    fruit_fractions: np.ndarray
    """(n,) float32 fraction of each superpixel that is fruit."""
    instance_ids: np.ndarray
    """(n,) the most frequent value of the target mask in each superpixel."""


def build_labelled_graph(sample: Sample) -> LabelledGraph:
    """Build the superpixel graph of `sample`, and label its nodes from the target mask."""
    graph = build_graph(sample.image)
    id_count = len(sample.fruit) + 2  # with IGNORE and the background
    bins = graph.labels * id_count + create_target_mask(sample) - IGNORE
    counts = np.bincount(bins.ravel(), minlength=len(graph.areas) * id_count).reshape(-1, id_count)
    fruit_fractions = counts[:, 2:].sum(axis=1, dtype=np.float32) / graph.areas
    return LabelledGraph(graph, fruit_fractions, counts.argmax(axis=1) + IGNORE)


def _sample_nodes(labelled: LabelledGraph, unary: Layers, rng: np.random.Generator) -> Dataset:
    """Select the superpixels with any fruit, hard negatives of the `unary` term so far, and some others."""
    features, fractions = labelled.graph.features, labelled.fruit_fractions
    probability = BACKGROUND_FRACTION + (3 * expit(predict_logits(unary, features)) if unary else 0.1)
    is_selected = (fractions > 0.05) | (rng.random(len(fractions)) < probability)
    is_selected &= labelled.instance_ids != IGNORE
    return features[is_selected], np.clip(2 * fractions[is_selected] - 0.5, 0, 1)


def _select_edges(labelled: LabelledGraph) -> Dataset:
    """Select the edges that touch a fruit. The target is whether both nodes are on the same one."""
    first, second = labelled.instance_ids[labelled.graph.pairs].T
    edges = np.flatnonzero((np.maximum(first, second) > 0) & (np.minimum(first, second) != IGNORE))
    return labelled.graph.compute_edge_features(edges), (first == second)[edges].astype(np.float32)


def _fit_balance(unary: Layers, pairwise: Layers, graphs: Sequence[LabelledGraph]) -> Crf:
    """Return the CRF whose mean-field marginals maximise the likelihood of the pixels of `graphs`."""
    initial = Crf(unary, pairwise, np.array([0.9, -0.3, 0.4, 1.0]), [], [])
    potentials = [initial.compute_potentials(labelled.graph) for labelled in graphs]
    is_fruit = np.concatenate([labelled.fruit_fractions > 0.5 for labelled in graphs])
    weights = np.concatenate(
        [labelled.graph.areas * (labelled.instance_ids != IGNORE) for labelled in graphs]
    )

    def compute_loss(balance: np.ndarray) -> float:
        marginals = np.concatenate([each.compute_marginals(balance) for each in potentials])
        return -float(weights @ np.log(np.where(is_fruit, marginals, 1 - marginals) + 0.01) / weights.sum())

    bounds = [(0.1, 2), (-4, 2), (0, 5), (0.5, 4)]
    result = minimize(
        compute_loss, initial.balance, method="Nelder-Mead", bounds=bounds, options={"maxfev": 60}
    )
    return replace(initial, balance=result.x)


def _label_outlines(sample: Sample, crf: Crf, crop: Crop) -> tuple[Dataset, Dataset] | None:
    """Return the datasets of the outline classifier and the membership classifier, or None with no outline.

    An outline's target rises with its best IoU. Membership is learned on the outlines with an IoU over 0.5.
    """
    labelled = build_labelled_graph(sample)
    labelling = crf.label_graph(labelled.graph)
    outlines = propose_outlines(sample.image, labelling, (4.0, 200.0), crop)
    if not len(outlines):
        return None
    regions = OutlineRegions(labelling, outlines, sample.image.shape[1])
    all_ids = np.arange(IGNORE, len(sample.fruit) + 2)
    instance_areas = labelled.graph.areas[:, None] * (labelled.instance_ids[:, None] == all_ids)
    intersections = (regions.inside * (labelling.fruit_mask | (labelled.instance_ids > 0))) @ instance_areas
    areas = intersections.sum(axis=1, keepdims=True)
    ious = (intersections / (areas + instance_areas.sum(axis=0) - intersections + 1))[:, 2:]
    is_labelled = intersections[:, 0] < 0.3 * areas[:, 0]  # column 0 is IGNORE
    matched = np.flatnonzero(ious.max(axis=1) > 0.5)
    outline_indices, nodes, features = regions.compute_membership_features(matched)
    is_member = labelled.instance_ids[nodes] == 1 + ious.argmax(axis=1)[matched][outline_indices]
    quality = np.clip((ious.max(axis=1) - 0.3) / 0.5, 0, 1)
    outline_dataset = regions.compute_outline_features()[is_labelled], quality[is_labelled]
    return outline_dataset, (features, is_member.astype(np.float32))


def fit_crf(samples: Iterator[Sample], crop: Crop, rng: np.random.Generator, budget_s: float) -> Crf:
    """Fit all parts of the model to `samples` within about `budget_s`, which may be infinite."""

    def fit_classifier(datasets: list[Dataset], hidden_sizes: tuple[int, int], max_steps: int) -> Layers:
        if not any(targets.any() for _, targets in datasets):
            raise InputError(
                "fslic_crf has no positive examples to train on: label more fruit, 20 px across or larger"
            )
        features, targets = map(np.concatenate, zip(*datasets, strict=True))
        return fit_mlp(features, targets, hidden_sizes, max_steps, max(0.5, budget_s / 12), rng)

    nodes, edges = [], []
    unary: Layers = []
    # The second pass mines the hard negatives of the first.
    for max_count, timeout_s, max_steps in ((600, budget_s / 15, 2000), (2800, budget_s / 4, 20_000)):
        for labelled in map(build_labelled_graph, iterate_until_timeout(samples, max_count, timeout_s)):
            nodes.append(_sample_nodes(labelled, unary, rng))
            edges.append(_select_edges(labelled))
        unary = fit_classifier(nodes, (64, 32), max_steps)
    pairwise = fit_classifier(edges, (32, 16), 8000)
    graphs = [build_labelled_graph(sample) for sample in iterate_until_timeout(samples, 110, budget_s / 60)]
    crf = _fit_balance(unary, pairwise, graphs)
    outline_datasets, membership_datasets = [], []
    for sample in iterate_until_timeout(samples, 2600, budget_s / 3):
        if datasets := _label_outlines(sample, crf, crop):
            outline_datasets.append(datasets[0])
            membership_datasets.append(datasets[1])
    return replace(
        crf,
        outline_classifier=fit_classifier(outline_datasets, (48, 16), 5000),
        membership_classifier=fit_classifier(membership_datasets, (32, 16), 8000),
    )


def train_fslic_crf(job: TrainingJob) -> None:
    """Fit a model to `job.photos`, and write it to `job.output`."""
    rng = np.random.default_rng(job.settings.run.seed)
    samples = generate_samples(load_training_samples(job, rng), AugmentationAssets(), rng)
    fit_crf(samples, job.crop, rng, 60 * job.settings.run.minutes).save(job.output)
