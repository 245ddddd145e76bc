import cv2
import numpy as np

from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.evaluation.batch import detect_photos


def test_detect_photos_reads_or_reports_every_photo_format(tmp_path):
    (tmp_path / "a.jfif").write_bytes(cv2.imencode(".jpg", np.zeros((64, 64, 3), np.uint8))[1].tobytes())
    for name in ("b.HEIC", "c.avif", "notes.txt"):
        (tmp_path / name).write_bytes(b"\0\0\0\x18ftypheic")
    settings = DetectionSettings(method="kmeans_hull")
    _, photo_count, errors = detect_photos([tmp_path], settings, None, lambda items, *_: items)
    assert photo_count == 1
    assert len(errors) == 2 and "b.HEIC" in errors[0] and "c.avif" in errors[1]
