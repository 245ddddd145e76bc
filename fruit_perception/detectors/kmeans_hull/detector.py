"""K-means on colour, Otsu's threshold within the fruit cluster, and a circle fit to each convex hull."""

from dataclasses import replace

import cv2
import numpy as np

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.colour import MIN_FRUIT_INDEX
from fruit_perception.detectors.common.instances import DEFAULT_MIN_SCORE, detect_instances
from fruit_perception.detectors.common.otsu import compute_otsu_threshold
from fruit_perception.detectors.common.preprocessing import preprocess_image
from fruit_perception.detectors.contract import Detection
from fruit_perception.detectors.fruit_net.scene_verifier import SceneVerifier
from fruit_perception.detectors.kmeans_hull.circle_fits import fit_mask_circle
from fruit_perception.detectors.kmeans_hull.clustering import FRUIT_CLUSTER, cluster_colours
from fruit_perception.detectors.kmeans_hull.method import KmeansHullSettings


class KmeansHull:
    """The `kmeans_hull` detector. It needs no model of the crop."""

    def __init__(self, crop: Crop, settings: KmeansHullSettings) -> None:
        self.crop = crop
        self._outline_fit = settings.outline_fit
        self._min_score = settings.min_score or DEFAULT_MIN_SCORE
        self._verifier = SceneVerifier(crop)

    def warm_up(self) -> None:
        """Load the kernel that only an image with detections reaches."""
        self._verifier.warm_up()

    def detect(self, image: np.ndarray, radii: tuple[float, float]) -> list[Detection]:
        """Return the fruit in an (H, W, 3) BGR `image` whose radius is within `radii` pixels."""
        original, image = image, preprocess_image(image, self.crop)
        clusters = cluster_colours(cv2.GaussianBlur(image, (3, 3), 0), self.crop.colour)
        fruit_index = clusters.colour_index * (clusters.get_labels() == FRUIT_CLUSTER)
        fruit_histogram = (clusters.histogram * (clusters.bin_labels == FRUIT_CLUSTER)).sum(axis=1)
        # Otsu's threshold separates a few fruit from the bark in their cluster, but bisects a cluster of
        # many fruit, so the masks with and without it are both used.
        thresholds = {MIN_FRUIT_INDEX, max(MIN_FRUIT_INDEX, compute_otsu_threshold(fruit_histogram))}
        masks = (fruit_index > threshold for threshold in sorted(thresholds))
        detections = detect_instances(image, masks, radii, self.crop, min_score=self._min_score)
        detections = self._verifier.filter_detections(original, detections)
        if self._outline_fit == "arcs":
            return detections
        return [replace(fruit, ellipse=fit_mask_circle(fruit, self._outline_fit)) for fruit in detections]
