"""Scores the pear and tomato crops through `detect`'s code: F1, false positives and ripeness ordering."""

from collections import defaultdict

import numpy as np

from benchmarks.data import get_data_directory
from benchmarks.methods import NO_FRUIT_SETS, measure_fruitless_percentage
from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import load_crop
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.evaluation.batch import add_class_and_ripeness
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.evaluation.scoring import match_photos, score_detections


def print_crop_scores(name: str) -> None:
    crop, photos = load_crop(name), read_labels(get_data_directory() / "photos" / name / "val")
    detector = create_detector(crop, DetectionSettings())
    detections = [
        [add_class_and_ripeness(item, image, crop) for item in detect_in_photo(detector, crop, image)]
        for image in (read_photo(photo.path) for photo in photos)
    ]
    true_positives = [pair for matches in match_photos(photos, detections) for pair in matches.true_positives]
    score = score_detections(photos, detections)
    print(f"- {name}: F1 {score.f1:.3f}, recall {score.recall:.3f}")
    for set_name in NO_FRUIT_SETS:
        print(f"  - {set_name}: a detection in {measure_fruitless_percentage(detector, crop, set_name):.1f}%")
    ripeness = defaultdict(list)
    for detection, label in true_positives:
        ripeness[label.class_name[1]].append(detection.ripeness)
    for stage in sorted(ripeness.keys() & {"unripe", "half_ripe"}):
        is_ordered = np.subtract.outer(ripeness["ripe"], ripeness[stage]) > 0
        print(f"  - ripe above {stage}: {is_ordered.mean():.1%} of {is_ordered.size} pairs")


def main() -> None:
    for crop_name in ("pear", "tomato"):
        print_crop_scores(crop_name)


if __name__ == "__main__":
    main()
