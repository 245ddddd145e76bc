import numpy as np
import pytest
from drawn_fruit import create_circle

from fruit_perception.detectors.common.conic import compute_circumcircle, fit_circle, fit_ellipse


@pytest.mark.parametrize("seed", range(10))
def test_fit_ellipse_recovers_exact_ellipse(seed):
    rng = np.random.default_rng(seed)
    x, y, minor, angle = *rng.uniform(0, 900, 2), rng.uniform(4, 300), rng.uniform(-1.5, 1.5)
    parameters = rng.uniform(0, 2 * np.pi, 12)
    points = (
        (1.3 * minor * np.cos(parameters) + 1j * minor * np.sin(parameters)) * np.exp(1j * angle) + x + 1j * y
    )
    fitted = fit_ellipse(
        np.column_stack([points.real, points.imag]), np.ones(12), create_circle(x + 3, y, minor), 0.0
    )
    assert fitted == pytest.approx((x, y, 1.3 * minor, minor, angle), abs=1e-5)


def test_compute_circumcircle_handles_general_and_collinear_points():
    assert compute_circumcircle(8.0, 2.0, 3.0, 7.0, -2.0, 2.0) == pytest.approx((3, 2, 5))
    assert compute_circumcircle(0.0, 0.0, 1.0, 1.0, 2.0, 2.0)[2] == np.inf


def test_fit_circle_matches_linear_least_squares():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 3, 30)
    points = (300, 200) + 40 * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(size=(30, 2))
    x, y, offset = np.linalg.lstsq(np.c_[2 * points, np.ones(30)], (points**2).sum(axis=1), rcond=None)[0]
    assert fit_circle(points)[:3] == pytest.approx((x, y, np.sqrt(offset + x * x + y * y)))
