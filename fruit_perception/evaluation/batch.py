"""Runs a detector over photos, for the `detect` and `evaluate` commands."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import cv2
import numpy as np

from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import Crop, load_crop
from fruit_perception.detectors.contract import Detection, Detector
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector, get_used_settings, load_method
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.errors import InputError
from fruit_perception.evaluation.average_precision import compute_average_precision
from fruit_perception.evaluation.coco import RESULTS_VERSION, is_results_file, serialize_detection
from fruit_perception.evaluation.labels import LabelledPhoto
from fruit_perception.evaluation.photos import OVERLAY_SUFFIX, collect_photos_by_name
from fruit_perception.evaluation.scoring import score_detections
from fruit_perception.evaluation.videos import count_video_frames, is_video, read_video
from fruit_perception.locate.ripeness import list_ripeness
from fruit_perception.overlay import draw_detections
from fruit_perception.util.files import find_backup_path, write_atomically
from fruit_perception.util.progress import Progress

LOW_MIN_SCORE = 0.05
"""The score threshold at which Detectron2 and MMDetection report mAP."""


def check_output_path(path: Path) -> None:
    """Raise `InputError` if `path` exists and is not a results file, so that labels are not overwritten."""
    if path.is_file() and not is_results_file(path):
        raise InputError(f"--output {path} exists and is not a results file: choose another path")


def write_output(content: bytes, path: Path, overwrite: bool) -> None:
    """Write `content` atomically. Without `overwrite`, a different file at `path` is kept as a backup."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        if not overwrite and path.is_file() and path.read_bytes() != content:
            backup = path.rename(find_backup_path(path))
            logging.getLogger(__name__).warning("Kept the previous %s as %s", path, backup.name)


def write_json(content: object, path: Path, overwrite: bool) -> None:
    """Write `content` as JSON, by `write_output`."""
    write_output(json.dumps(content).encode(), path, overwrite)


def write_image(image: np.ndarray, path: Path, overwrite: bool) -> None:
    """Write `image` in the format of `path`'s suffix, by `write_output`."""
    write_output(cv2.imencode(path.suffix, image)[1].tobytes(), path, overwrite)


def add_class_and_ripeness(detection: Detection, image: np.ndarray, crop: Crop) -> Detection:
    """Fill in what the method does not predict: the crop's name, and the ripeness of the mean colour."""
    ripeness = detection.ripeness
    if ripeness is None:
        mean_rgb = image[detection.window][detection.mask].mean(axis=0)[::-1] / 255
        (ripeness,) = list_ripeness([None], mean_rgb[None], crop)
    return replace(detection, class_name=detection.class_name or crop.name, ripeness=ripeness)


def create_low_threshold_detector(crop: Crop, settings: DetectionSettings) -> Detector | None:
    """Return the detector of `settings` at LOW_MIN_SCORE, or None if its method has no score threshold."""
    if "min_score" not in get_used_settings(load_method(settings.method or crop.method)):
        return None
    min_score = min(settings.min_score or LOW_MIN_SCORE, LOW_MIN_SCORE)
    return create_detector(crop, settings.model_copy(update={"min_score": min_score}))


def _read_images(photos: dict[str, Path], errors: list[str]) -> Iterator[tuple[str, dict, np.ndarray]]:
    """Yield the name, the JSON keys of a video frame, and the image. Append each failure to `errors`."""
    for name, path in photos.items():
        try:
            if is_video(path):
                for index, time_s, image in read_video(path):
                    yield name, {"frame": index, "time": round(time_s, 4)}, image
            else:
                yield name, {}, read_photo(path)
        except InputError as error:
            errors.append(str(error))


def _count_images(path: Path) -> int:
    with suppress(InputError):  # reading the video reports it
        return count_video_frames(path) if is_video(path) else 1
    return 0


def detect_photos(
    inputs: Sequence[Path],
    settings: DetectionSettings,
    overlay_directory: Path | None,
    progress: Progress,
    overwrite: bool = False,
) -> tuple[list[dict[str, Any]], int, list[str]]:
    """Detect fruit in the photos, videos and directories `inputs`, and draw them in `overlay_directory`.

    Return the serialized detections, the number of images read, and an error message for each bad file.
    """
    photos = collect_photos_by_name(inputs)
    crop = load_crop(settings.crop)
    detector = create_detector(crop, settings)
    items, image_count = [], 0
    errors: list[str] = []
    total_count = sum(map(_count_images, photos.values()))
    for name, frame_keys, image in progress(_read_images(photos, errors), "Detecting", total_count):
        image_count += 1
        detections = [add_class_and_ripeness(d, image, crop) for d in detect_in_photo(detector, crop, image)]
        items += [serialize_detection(name, detection) | frame_keys for detection in detections]
        if overlay_directory:
            stem = name.replace("/", "__") + (f".{frame_keys['frame']:06}" if frame_keys else "")
            path = overlay_directory / f"{stem}{OVERLAY_SUFFIX}"
            write_image(draw_detections(image, detections), path, overwrite)
    return items, image_count, errors


def evaluate_method(
    photos: Sequence[LabelledPhoto], settings: DetectionSettings, progress: Progress
) -> tuple[dict[str, Any], list[list[Detection]]]:
    """Return the scores and the median ms of the method that `settings` select, and its detections.

    mAP integrates over all score thresholds, so it comes from a second detection at LOW_MIN_SCORE.
    """
    crop = load_crop(settings.crop)
    detector, method = create_detector(crop, settings), settings.method or crop.method
    low_threshold_detector = create_low_threshold_detector(crop, settings)
    detections, candidates, durations_ms = [], [], []
    for photo in progress(photos, method, len(photos)):
        image = read_photo(photo.path)
        start_s = perf_counter()
        detections.append(detect_in_photo(detector, crop, image))
        durations_ms.append(1000 * (perf_counter() - start_s))
        if low_threshold_detector:
            candidates.append(detect_in_photo(low_threshold_detector, crop, image))
    score = score_detections(photos, detections)
    row = {
        "method": method,
        "f1": score.f1,
        "precision": score.precision,
        "recall": score.recall,
        **compute_average_precision(photos, candidates or detections),
        "hits": score.true_positive_count,
        "misses": score.false_negative_count,
        "false_alarms": score.false_positive_count,
        "overlap": score.overlap,
        "false_area": score.false_area,
        "mask_iou": score.mask_iou,
        "ms": median(durations_ms),
        "version": RESULTS_VERSION,
    }
    return row, detections
