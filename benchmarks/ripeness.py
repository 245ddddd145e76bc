"""Compares the colour-based ripeness with fruit_net's prediction, on labelled fruit of the train photos."""

import numpy as np

from benchmarks.data import get_data_directory
from benchmarks.timing import print_table
from fruit_perception.camera.codecs import read_photo
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.locate.ripeness import complete_ripeness

PHOTO_COUNT = 25
PHOTO_SETS = {"apple-red": "apple", "apple-green": "green_apple", "tomato": "apple"}
"""The crop with which each set is detected."""


def measure_fruit(set_name: str) -> dict[str, np.ndarray]:
    """Return (N, 4) rows by labelled class: the mean RGB colour from 0 to 1, and the predicted ripeness."""
    crop = load_crop(PHOTO_SETS[set_name])
    detector = create_detector(crop, Settings(crop=crop.name).detection)
    classes = "unripe,half_ripe,ripe" if set_name == "tomato" else ""
    photos = read_labels(get_data_directory() / "photos" / set_name / "train/labels.json", classes)
    rows: dict[str, list[list[float]]] = {}
    for photo in photos[:: max(1, len(photos) // PHOTO_COUNT)]:
        image, boxes = read_photo(photo.path), np.reshape([label.box for label in photo.labels], (-1, 4))
        for detection in detect_in_photo(detector, crop, image):
            offsets = np.abs(detection.ellipse[:2] - (boxes[:, :2] + boxes[:, 2:] / 2)) / boxes[:, 2:]
            for index in np.flatnonzero(offsets.max(axis=1) < 0.25)[:1]:
                left, top, width, height = detection.box
                colour = image[top : top + height, left : left + width][detection.mask > 0].mean(axis=0)
                class_name = photo.labels[index].class_name[1]
                rows.setdefault(class_name, []).append([*colour[::-1] / 255, detection.ripeness or 0.0])
    return {class_name: np.array(values) for class_name, values in rows.items()}


def main() -> None:
    """Print the 5th, 50th and 95th percentile of both measures, and the fraction that is offered."""
    crop, table = load_crop("apple"), []
    for set_name in PHOTO_SETS:
        for class_name, rows in measure_fruit(set_name).items():
            by_colour = complete_ripeness([None] * len(rows), rows[:, :3], crop)
            for measure, values in (("colour", by_colour), ("network", rows[:, 3])):
                percentiles = np.percentile(values, (5, 50, 95))
                offered = np.mean(values >= crop.min_ripeness)
                table.append((set_name, class_name, measure, len(values), *percentiles, offered))
    print_table(("set", "class", "measure", "fruit", "5%", "median", "95%", "offered"), table)


if __name__ == "__main__":
    main()
