"""The shipped fruit_net model for apples on real photos: orchards, fruitless photos, and an apple indoors."""

from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.data import get_data_directory
from benchmarks.methods import NO_FRUIT_SETS, measure_detector, measure_fruitless_percentage
from benchmarks.real_scenes import SEED, load_photos
from benchmarks.timing import print_table
from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import load_crop
from fruit_perception.detectors.common.amodal_outline import OutlineSupport, fit_amodal_outline
from fruit_perception.detectors.contract import Detector
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.evaluation.coco import read_coco
from fruit_perception.evaluation.labels import Label
from fruit_perception.evaluation.scoring import match_detections
from fruit_perception.training.data.box_masks import estimate_box_mask

APPLE = load_crop("apple")
FRUIT_SETS = ("apple-red", "apple-green", "apple-outlines", "apple-circles", "apple-tagged")
CUTOUT_SETS = ("apple-outlines", "apple-red", "apple-green")
MIN_CUTOUT_SIDE_PX = 45
PASTED_SIDE_RANGE_PX = (40, 140)
"""A 75 mm apple from 1.1 m to 0.3 m, in VGA."""


def extract_unoccluded_apples(directory: Path) -> Iterator[np.ndarray]:
    """Yield BGRA cutouts of the apples whose polygon, or mask estimated from the box, is unoccluded."""
    for photo in read_coco(directory / "labels.json"):
        image = read_photo(photo.path)
        for label in photo.labels:
            mask = (
                label.render_mask(*image.shape[:2]) if label.outline else estimate_box_mask(image, label.box)
            )
            contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
            if min(width, height) < MIN_CUTOUT_SIDE_PX:
                continue
            if fit_amodal_outline([contour[:, 0] for contour in contours], False)[1] is OutlineSupport.WHOLE:
                window = np.s_[top : top + height, left : left + width]
                yield np.dstack([image[window], 255 * mask[window].view(np.uint8)])


def measure_pasted_recall(detector: Detector, photos: Path, name: str) -> float:
    """Return the recall of one apple of the set `name`, pasted on each fruitless everyday photo."""
    rng = np.random.default_rng(SEED)
    cutouts = list(extract_unoccluded_apples(photos / name / "val"))
    hits = []
    for index, background in enumerate(load_photos(photos / "no-fruit-everyday/val")):
        cutout = cutouts[index % len(cutouts)]
        scale = rng.uniform(*PASTED_SIDE_RANGE_PX) / max(cutout.shape)
        size = scale * np.array(cutout.shape[1::-1])
        corner = rng.uniform(0, background.shape[1::-1] - size)
        layer = cv2.warpAffine(cutout, np.column_stack([scale * np.eye(2), corner]), background.shape[1::-1])
        alpha = cv2.erode(layer[..., 3], np.ones((3, 3), np.uint8)).astype(np.float32)
        image = cv2.blendLinear(layer[..., :3].copy(), background, alpha, 255 - alpha)
        hits.append(len(match_detections(detect_in_photo(detector, APPLE, image), [Label((*corner, *size))])))
    return float(np.mean(hits))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="", help="a model file; the shipped one by default")
    detector = create_detector(APPLE, DetectionSettings(model=parser.parse_args().model))
    photos = get_data_directory() / "photos"
    print_table(
        ("Photos", "F1", "Recall", "Mask IoU", "Overlap", "False area"),
        (
            (name, *measure_detector(detector, APPLE, read_coco(photos / name / "val/labels.json")))
            for name in FRUIT_SETS
        ),
    )
    print_table(
        ("Fruitless photos", "With a detection, %"),
        ((name, measure_fruitless_percentage(detector, APPLE, name)) for name in NO_FRUIT_SETS),
    )
    print_table(
        ("Apples pasted on everyday photos", "Recall"),
        ((name, measure_pasted_recall(detector, photos, name)) for name in CUTOUT_SETS),
    )


if __name__ == "__main__":
    main()
