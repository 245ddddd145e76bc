"""Selects frames of recordings for labelling, and writes them with the model's labels as a COCO data set."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cv2
import numpy as np

from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import Crop, load_crop
from fruit_perception.detectors.contract import Detector
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.errors import InputError
from fruit_perception.evaluation.batch import create_low_threshold_detector
from fruit_perception.evaluation.polygons import create_editable_polygon
from fruit_perception.evaluation.recordings import Recording
from fruit_perception.util.progress import Progress
from fruit_perception.version import VERSION

FORMAT_VERSION = 1
IMAGE_DIRECTORY, LABEL_FILE = Path("images/default"), Path("annotations/instances_default.json")
"""CVAT's layout of a COCO data set."""
CANDIDATES_PER_FRAME = 5
"""Bounds the time and the disk space: the detector runs on about this many frames for each that is kept."""
THUMBNAIL_SIZE = 32, 24
MIN_THUMBNAIL_DISTANCE = 0.05
"""Frames closer than this are duplicates. Sensor noise with 5% of flicker gives under 0.01, and consecutive
frames from a driving robot 0.09 to 0.29."""
JPEG_QUALITY = 95


class _Candidate(NamedTuple):
    path: Path
    thumbnail: np.ndarray
    uncertainty: float


def extract_frames(
    recordings: Sequence[Recording],
    settings: DetectionSettings,
    output_directory: Path,
    max_count: int,
    progress: Progress,
) -> tuple[int, int]:
    """Write up to `max_count` frames into an empty `output_directory`; return the frame and label counts."""
    if any(output_directory.glob("[!.]*")):
        raise InputError(
            f"--output {output_directory} is not empty, and may hold corrected labels: choose a new directory"
        )
    crop = load_crop(settings.crop)
    detector = create_detector(crop, settings)
    ranking_detector = create_low_threshold_detector(crop, settings) or detector
    stride = max(1, sum(item.frame_count for item in recordings) // (CANDIDATES_PER_FRAME * max_count))
    output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", ".", output_directory) as staging_name:
        staging = Path(staging_name)
        for directory in (IMAGE_DIRECTORY, LABEL_FILE.parent):
            (staging / directory).mkdir(parents=True)
        candidates = []
        for name, image, thumbnail in _read_distinct_frames(recordings, stride, progress):
            path = staging / name
            path.write_bytes(cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].data)
            scores = np.array([item.score for item in detect_in_photo(ranking_detector, crop, image)])
            candidates.append(_Candidate(path, thumbnail, float(np.sum(4 * scores * (1 - scores)))))
        if not candidates:
            raise InputError(f"no frame could be read from {', '.join(item.name for item in recordings)}")
        _, thumbnails, uncertainties = zip(*candidates, strict=True)
        indices = select_frames(np.array(thumbnails), np.array(uncertainties), max_count)
        selected = [candidates[index] for index in indices]
        dataset = _create_dataset(selected, detector, crop, progress)
        (staging / LABEL_FILE).write_text(json.dumps(dataset), "utf-8")
        for candidate in selected:
            candidate.path.rename(staging / IMAGE_DIRECTORY / candidate.path.name)
        for directory in (IMAGE_DIRECTORY.parent, LABEL_FILE.parent):
            (staging / directory).rename(output_directory / directory)
    return len(selected), len(dataset["annotations"])


def select_frames(thumbnails: np.ndarray, uncertainties: np.ndarray, max_count: int) -> list[int]:
    """Return the indices of up to `max_count` of the (N, D) `thumbnails`, by descending uncertainty.

    This is farthest-point sampling, with each distance weighted by the frame's uncertainty.
    """
    selected = [int(uncertainties.argmax())]
    distances = np.full(len(thumbnails), np.inf)
    while len(selected) < max_count:
        distances = np.minimum(distances, np.linalg.norm(thumbnails - thumbnails[selected[-1]], axis=1))
        gains = np.where(distances >= MIN_THUMBNAIL_DISTANCE, distances * (1 + uncertainties), 0)
        if not gains.any():
            break
        selected.append(int(gains.argmax()))
    return sorted(selected, key=lambda index: -uncertainties[index])


def compute_thumbnail(image: np.ndarray) -> np.ndarray:
    """Return a vector whose distance to another is the images' RMS difference over their mean brightness."""
    pixels = cv2.resize(image, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).ravel() + np.float32(10)
    return pixels / (pixels.mean() * pixels.size**0.5)


def _read_distinct_frames(
    recordings: Sequence[Recording], stride: int, progress: Progress
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the file name, image and thumbnail of each frame that differs from the last one yielded.

    The names sort by time, so that `train` holds out contiguous parts of a recording.
    """
    for recording_index, recording in enumerate(recordings):
        prefix = re.sub(r"[^\w-]+", "_", recording.name)[:60]
        previous = None
        frame_count = -(-recording.frame_count // stride)
        for frame_index, image in progress(recording.read_images(stride), recording.name, frame_count):
            thumbnail = compute_thumbnail(image)
            if previous is None or np.linalg.norm(thumbnail - previous) >= MIN_THUMBNAIL_DISTANCE:
                previous = thumbnail
                yield f"{recording_index:02}_{prefix}_{frame_index:06}.jpg", image, thumbnail


def _create_dataset(
    candidates: Sequence[_Candidate], detector: Detector, crop: Crop, progress: Progress
) -> dict[str, Any]:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, candidate in enumerate(progress(candidates, "Labelling", len(candidates)), 1):
        image = read_photo(candidate.path)
        images.append(
            {
                "id": image_id,
                "file_name": candidate.path.name,
                "width": image.shape[1],
                "height": image.shape[0],
                "uncertainty": round(candidate.uncertainty, 3),
            }
        )
        for detection in detect_in_photo(detector, crop, image):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": 1,
                    "bbox": list(detection.box),
                    "segmentation": [create_editable_polygon(detection.mask, *detection.box[:2])],
                    "area": int(np.count_nonzero(detection.mask)),
                    "iscrowd": 0,
                    "score": round(float(detection.score), 4),
                }
            )
    return {
        "info": {"description": f"Model-labelled by fruit_perception {VERSION}", "version": FORMAT_VERSION},
        "licenses": [],
        "categories": [{"id": 1, "name": crop.name, "supercategory": ""}],
        "images": images,
        "annotations": annotations,
    }
