from benchmarks.spectral_hough import create_labelled_photo
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.spectral_hough.detector import SpectralHough
from fruit_perception.evaluation.scoring import score_detections
from fruit_perception.simulation import scenes


def test_spectral_hough_fits_amodal_outlines_of_overlapping_fruit():
    crop, shots = load_crop("green_apple"), [scenes.overlapping_close_up(seed) for seed in range(20, 25)]
    detector, radii = SpectralHough(crop, Settings()), crop.compute_radius_range(shots[0].frame.image.shape)
    result = score_detections(
        [create_labelled_photo(shot) for shot in shots],
        (detector.detect(shot.frame.image, radii) for shot in shots),
    )
    assert result.recall >= 0.8
    assert result.overlap >= 0.95
    assert result.false_area < 0.05
