"""Classifies pixels by colour with an extreme learning machine (ELM), self-trained on Otsu's segmentation.

Reference: Wang, Zhou and Yin, Transactions of the CSAE 34(14), 2018.
"""

from pathlib import Path

import numpy as np

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.instances import DEFAULT_MIN_SCORE, detect_instances
from fruit_perception.detectors.common.preprocessing import preprocess_image
from fruit_perception.detectors.contract import Detection
from fruit_perception.detectors.fruit_net.scene_verifier import SceneVerifier
from fruit_perception.detectors.otsu_elm.model import ElmModel, parse_model
from fruit_perception.detectors.otsu_elm.self_training import extract_pseudo_labels, train_on_pseudo_labels
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.util.records import read_small_file


class OtsuElm:
    """The `otsu_elm` detector. Any thread may replace `model`. Without one, it self-trains on each image."""

    def __init__(self, crop: Crop, settings: DetectionSettings) -> None:
        self.crop = crop
        self._min_score = settings.min_score or DEFAULT_MIN_SCORE
        self._verifier = SceneVerifier(crop)
        self.model: ElmModel | None = None
        if path := settings.model or crop.models.get("otsu_elm"):
            self.model = parse_model(read_small_file(Path(path).expanduser()), crop, str(path))

    def warm_up(self) -> None:
        """Load the kernel that only an image with detections reaches."""
        self._verifier.warm_up()

    def detect(self, image: np.ndarray, radii: tuple[float, float]) -> list[Detection]:
        """Return the fruit in an (H, W, 3) BGR `image` whose radius is within `radii` pixels."""
        original, image, model = image, preprocess_image(image, self.crop), self.model
        if model is None:
            pseudo_labels = extract_pseudo_labels(image, radii, self.crop)
            if pseudo_labels is None:
                return []
            model = train_on_pseudo_labels([pseudo_labels], self.crop)
        masks = [model.classify_pixels(image)]
        detections = detect_instances(image, masks, radii, self.crop, min_score=self._min_score)
        return self._verifier.filter_detections(original, detections)
