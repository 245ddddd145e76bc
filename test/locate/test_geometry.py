"""Known compute_spheres are projected numerically, and must be recovered from their ellipses."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fruit_perception.camera.frame import Pinhole
from fruit_perception.fruit import Fruit
from fruit_perception.locate.cones import compute_cones, compute_surface_coefficients
from fruit_perception.locate.geometry import compute_covariances, compute_spheres
from fruit_perception.locate.patches import DepthEstimates


def create_random_sphere(seed):
    rng = np.random.default_rng(seed)
    camera = Pinhole(
        rng.uniform(400, 1400), rng.uniform(400, 1400), rng.uniform(300, 700), rng.uniform(200, 400)
    )
    centre = rng.uniform(0.2, 2) * np.array([rng.uniform(-0.9, 0.9), rng.uniform(-0.6, 0.6), 1])
    return camera, centre, rng.uniform(0.02, 0.06)


def project_sphere(camera, centre, radius):
    """Return the (1, 5) ellipse fitted to the projection of the circle where rays touch the sphere."""
    distance = np.linalg.norm(centre)
    a, b = np.linalg.svd(centre[None])[2][1:]
    angles = np.linspace(0, 2 * np.pi, 60)[:, None]
    tangent_scale = 1 - (radius / distance) ** 2
    tangent_circle = centre * tangent_scale + radius * np.sqrt(tangent_scale) * (
        np.cos(angles) * a + np.sin(angles) * b
    )
    (x, y), (width, height), degrees = cv2.fitEllipse(camera.project(tangent_circle).astype(np.float32))
    return np.array([[x, y, height / 2, width / 2, np.radians(degrees + 90)]])


@pytest.mark.parametrize("seed", range(25))
def test_compute_spheres_recovers_centre_and_diameter_anywhere_in_view(seed):
    camera, centre, radius = create_random_sphere(seed)
    cones = compute_cones(project_sphere(camera, centre, radius), camera, is_spherical=True)
    estimates = DepthEstimates(
        centre[2:], np.array([0.003]), np.zeros(1), np.zeros((1, 0)), np.zeros(1, bool)
    )
    ellipsoids = compute_spheres(cones, estimates)
    assert ellipsoids.centre[0] == pytest.approx(centre, abs=2e-5)
    assert ellipsoids.diameter[0] == pytest.approx(2 * radius, abs=2e-5)
    eigenvalues, eigenvectors = np.linalg.eigh(
        compute_covariances(cones, estimates, ellipsoids, np.zeros((1, 3)), camera.fx)[0]
    )
    assert eigenvalues.min() > 0
    assert abs(eigenvectors[:, 2] @ cones.ray[0]) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(25))
def test_compute_surface_coefficients_predicts_surface_depth(seed):
    camera, centre, radius = create_random_sphere(seed)
    ellipse = project_sphere(camera, centre, radius)
    plane, gradient_x, gradient_y, dome_amplitude, _, _ = compute_surface_coefficients(
        compute_cones(ellipse, camera, True), ellipse, camera
    )[0]
    x, y, major, minor, angle = ellipse[0]
    u, v = np.random.default_rng(seed).uniform(-0.6, 0.6, 2)
    dx = u * major * np.cos(angle) - v * minor * np.sin(angle)
    dy = u * major * np.sin(angle) + v * minor * np.cos(angle)
    ray = camera.back_project(np.array([x + dx, y + dy]))
    depth = np.roots([ray @ ray, -2 * ray @ centre, centre @ centre - radius**2]).min()
    depth_ratio = plane + gradient_x * dx + gradient_y * dy + dome_amplitude * np.sqrt(1 - u * u - v * v)
    assert centre[2] / depth_ratio == pytest.approx(depth, abs=5e-5)


@pytest.mark.parametrize("axis", [*np.random.default_rng(0).normal(size=(8, 3)), (0, 0, 1), (0, 0, -1)])
def test_fruit_orientation_rotates_z_onto_long_axis(axis):
    axis = np.divide(axis, np.linalg.norm(axis))
    fruit = Fruit(np.zeros(3), np.eye(3), 0.06, 0.2, axis, 1, 1, (0, 0, 0))
    assert np.linalg.norm(fruit.orientation) == pytest.approx(1)
    assert Rotation.from_quat(fruit.orientation).apply([0, 0, 1]) == pytest.approx(axis, abs=1e-9)
