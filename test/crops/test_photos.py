import numpy as np
import pytest

from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.errors import InputError


class FixedSizeDetector:
    def __init__(self, diameters):
        self.diameters = diameters

    def detect(self, image, radii):
        mask = np.ones((2, 2), bool)
        return [Detection(mask, 0, 0, Ellipse(9, 9, d / 2, d / 2, 0), 1) for d in self.diameters]


def test_detect_in_photo_ignores_stored_far_row_share(tmp_path):
    path = tmp_path / "stored.yaml"
    path.write_text("version: 1\ncolour: green\ndiameter: [0.025, 0.12]\nfar_row_share: 0.05\n")
    for crop in (load_crop(str(path)), load_crop("green_apple")):
        detections = detect_in_photo(
            FixedSizeDetector([400, 55, 20]), crop, np.zeros((500, 1000, 3), np.uint8)
        )
        assert [2 * d.ellipse.semi_major for d in detections] == [400, 55, 20]


@pytest.mark.parametrize("method", ["kmeans_hull", "spectral_hough"])
def test_create_detector_rejects_model_that_default_method_does_not_use(method):
    crop = load_crop("apple").model_copy(update={"method": method})
    with pytest.raises(InputError, match=f"mine.onnx.*{method} does not use it"):
        create_detector(crop, DetectionSettings(model="mine.onnx"))
