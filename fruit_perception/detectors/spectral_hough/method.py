"""The registry entry of spectral_hough."""

from fruit_perception.detectors.method import Method

METHOD = Method(
    "fruit_perception.detectors.spectral_hough.detector:SpectralHough", unused_settings=frozenset({"model"})
)
