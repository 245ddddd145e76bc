"""Compares fslic_crf's SLIC with OpenCV's, pruning with no pruning, and the CRF with its unary term."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.data import get_data_directory
from benchmarks.timing import measure_median_ms, print_table
from fruit_perception.crop import load_crop
from fruit_perception.detectors.fslic_crf.crf import Crf
from fruit_perception.detectors.fslic_crf.detector import FslicCrf, build_image_graph
from fruit_perception.detectors.fslic_crf.graph import convert_to_weighted_lab
from fruit_perception.detectors.fslic_crf.superpixels import COMPACTNESS, SearchStrategy, compute_superpixels
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.evaluation.labels import LabelledPhoto
from fruit_perception.training.data.samples import load_sample

WIDTH, HEIGHT = 558, 373
GRID_STEP_PX = 17
"""A grid of 726 cells: the paper found 500 to 800 best."""


class PixelErrors(NamedTuple):
    """The paper's three rates, in percent, and the IoU of all fruit pixels."""

    false_positive: float
    false_negative: float
    global_error: float
    iou: float


def measure_pixel_errors(crf: Crf, photos: Sequence[LabelledPhoto]) -> dict[str, PixelErrors]:
    """Measure the pixel errors of `crf` on `photos`, with and without the pairwise term."""
    counts = {"unary term alone": np.zeros(4), "CRF": np.zeros(4)}
    for sample in (load_sample(photo, False, None) for photo in photos):
        graph = build_image_graph(sample.image)
        potentials, truth = (
            crf.compute_potentials(graph),
            cv2.resize(sample.instance_mask, graph.labels.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            > 0,
        )
        for name, balance in zip(counts, (crf.balance * (1, 1, 0, 1), crf.balance), strict=True):
            counts[name] += np.bincount(
                (2 * truth + (potentials.compute_marginals(balance) > 0.5)[graph.labels]).ravel(), minlength=4
            )
    return {
        name: PixelErrors(
            100 * fp / (fp + tn),
            100 * fn / (fn + tp),
            100 * (fp + fn) / (tn + fp + fn + tp),
            tp / (tp + fp + fn),
        )
        for name, (tn, fp, fn, tp) in counts.items()
    }


def run_opencv_slic(image: np.ndarray) -> np.ndarray:
    """Run SLIC as OpenCV's documentation advises: a 3x3 blur, Lab, ten iterations, and connectivity."""
    lab = cv2.cvtColor(cv2.GaussianBlur(image, (3, 3), 0), cv2.COLOR_BGR2Lab)
    slic = cv2.ximgproc.createSuperpixelSLIC(lab, cv2.ximgproc.SLIC, GRID_STEP_PX, COMPACTNESS)
    slic.iterate(10)
    slic.enforceLabelConnectivity(25)
    return slic.getLabels()


def run_fast_slic(search: SearchStrategy, image: np.ndarray) -> np.ndarray:
    return compute_superpixels(convert_to_weighted_lab(image), GRID_STEP_PX, search)[0]


def find_boundaries(labels: np.ndarray) -> np.ndarray:
    return (np.diff(labels, axis=0, append=labels[-1:]) != 0) | (
        np.diff(labels, axis=1, append=labels[:, -1:]) != 0
    )


def measure_quality(
    segment: Callable[[np.ndarray], np.ndarray], crops: Sequence[tuple[np.ndarray, np.ndarray]]
) -> tuple[int, str, str]:
    """Return the mean superpixel count, the boundary recall within 2 px, and the under-segmentation error."""
    count = recalled_length = outline_length = leaked_area = area = 0
    for image, instance_mask in crops:
        labels, true_boundaries = segment(image), find_boundaries(instance_mask)
        is_near_boundary = cv2.dilate(find_boundaries(labels).view(np.uint8), np.ones((5, 5), np.uint8)) > 0
        intersections = np.zeros((labels.max() + 1, instance_mask.max() + 1), int)
        np.add.at(intersections, (labels, instance_mask), 1)
        count, recalled_length, outline_length = (
            count + len(np.unique(labels)),
            recalled_length + is_near_boundary[true_boundaries].sum(),
            outline_length + true_boundaries.sum(),
        )
        leaked_area, area = (
            leaked_area + (intersections.sum(axis=1) - intersections.max(axis=1)).sum(),
            area + (instance_mask > 0).sum(),
        )
    return round(count / len(crops)), f"{recalled_length / outline_length:.3f}", f"{leaked_area / area:.3f}"


def main() -> None:
    crop, photos = load_crop("apple"), read_labels(get_data_directory() / "photos" / "apple-outlines" / "val")
    detector = FslicCrf(crop, DetectionSettings())
    samples = (load_sample(photo, False, None) for photo in photos)
    crops = [(s.image[:HEIGHT, :WIDTH].copy(), s.instance_mask[:HEIGHT, :WIDTH]) for s in samples]
    variants: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "OpenCV's SLIC": run_opencv_slic,
        "ours, pixel by pixel": partial(run_fast_slic, "pixels"),
        "ours, pixel by pixel with pruning": partial(run_fast_slic, "pruned"),
        "ours, row by row (the default)": partial(run_fast_slic, "rows"),
    }
    full_method = {"the whole method": lambda image: detect_in_photo(detector, crop, image)}
    runs = [
        measure_median_ms({name: partial(run, image) for name, run in (variants | full_method).items()}, 2, 1)
        for image, _ in crops[::4]
    ]
    times = {name: float(np.median([run[name] for run in runs])) for name in runs[0]}
    print_table(
        ("558x373", "ms", "Times OpenCV's speed", "Superpixels", "Boundary recall", "Under-segmentation"),
        (
            (
                name,
                ms,
                times["OpenCV's SLIC"] / ms,
                *(measure_quality(variants[name], crops) if name in variants else ("",) * 3),
            )
            for name, ms in times.items()
        ),
    )
    print_table(
        ("apple-outlines", "False positive %", "False negative %", "Global error %", "IoU"),
        (
            (name, *errors[:3], f"{errors.iou:.3f}")
            for name, errors in measure_pixel_errors(detector.crf, photos).items()
        ),
    )


if __name__ == "__main__":
    main()
