"""The registry entry of hough_forest."""

from fruit_perception.detectors.method import Method

METHOD = Method(
    "fruit_perception.detectors.hough_forest.detector:HoughForest",
    trainer="fruit_perception.training.hough_forest.trainer:train_hough_forest",
)
