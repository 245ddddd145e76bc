import numpy as np
import pytest

from fruit_perception.detectors.spectral_hough.gradient import compute_colour_gradient


def test_colour_gradient_is_largest_singular_value_of_jacobian():
    jacobian = np.array([[3, -2], [-4, 1], [1, 5]])
    image = (100 + np.indices((5, 5))[::-1].transpose(1, 2, 0) @ jacobian.T).astype(np.uint8)
    magnitude, angle = compute_colour_gradient(image)
    _, values, directions = np.linalg.svd(jacobian)
    assert magnitude[2, 2] == pytest.approx(values[0], rel=1e-3)
    assert abs(directions[0] @ [np.cos(angle[2, 2]), np.sin(angle[2, 2])]) == pytest.approx(1, abs=1e-3)
