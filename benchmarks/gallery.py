"""Draws the gallery of docs/methods.md, from photos under CC BY 4.0 and the simulation."""

from pathlib import Path

import cv2
import numpy as np

from benchmarks.data import get_data_directory
from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import load_crop
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.overlay import draw_detections
from fruit_perception.simulation import scenes
from fruit_perception.simulation.rig import Rig

TILE_SIZE_PX = 300


def draw_tile(image: np.ndarray, crop_name: str, method: str, caption: str = "") -> np.ndarray:
    crop = load_crop(crop_name)
    detections = detect_in_photo(create_detector(crop, DetectionSettings(method=method)), crop, image)
    overlay = cv2.resize(
        draw_detections(image, detections), (TILE_SIZE_PX, TILE_SIZE_PX), interpolation=cv2.INTER_AREA
    )
    bordered = cv2.copyMakeBorder(overlay, 24, 2, 2, 2, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    return cv2.putText(
        bordered, method + caption, (4, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA
    )


def load_photo(name: str, index: int) -> np.ndarray:
    return read_photo(read_labels(get_data_directory() / "photos" / name / "val")[index].path)


def draw_gallery() -> np.ndarray:
    red, green, square_rig = load_photo("apple-red", 20), load_photo("apple-green", 20), Rig(640, 640)
    rendered = [("cotton", "otsu_elm"), ("eggplant", "hough_forest")]
    rows = [
        [draw_tile(red, "apple", method) for method in ("otsu_elm", "kmeans_hull", "fslic_crf", "fruit_net")],
        [
            draw_tile(green, "green_apple", "spectral_hough"),
            draw_tile(load_photo("eggplant", 10), "eggplant", "hough_forest"),
            *(
                draw_tile(
                    scenes.still(8, square_rig, crop, distance=0.7).frame.image, crop, method, ", rendered"
                )
                for crop, method in rendered
            ),
        ],
    ]
    return np.vstack([np.hstack(row) for row in rows])


if __name__ == "__main__":
    cv2.imwrite(
        str(Path(__file__).parents[1] / "docs" / "gallery.jpg"),
        draw_gallery(),
        [cv2.IMWRITE_JPEG_QUALITY, 82],
    )
