"""Back-projects a fruit's outline in the image to the cone of rays that are tangent to the fruit."""

from typing import NamedTuple

import numpy as np

from fruit_perception.camera.frame import Pinhole
from fruit_perception.util.compiled import kernel


class Cones(NamedTuple):
    """N elliptic cones in the optical frame, with their apex at the camera."""

    ray: np.ndarray
    """(N, 3) unit axis. It passes through a sphere's centre; the ray of the ellipse's centre does not."""
    major_axis: np.ndarray
    """(N, 3) unit direction, perpendicular to `ray`, in which the cone is widest."""
    tan_major: np.ndarray
    tan_minor: np.ndarray
    """(N,) tangents of the two half-angles."""


def compute_cones(ellipses: np.ndarray, camera: Pinhole, is_spherical: bool) -> Cones:
    """Back-project (N, 5) `ellipses`, in pixels, by eigendecomposition of their dual conics.

    A sphere off the optical axis projects to an ellipse, but its cone is circular. If `is_spherical`, both
    half-angles are therefore set to their geometric mean.
    """
    x, y, semi_major, semi_minor, angle = ellipses.T
    cos, sin = np.cos(angle), np.sin(angle)
    # The dual conic is the sum of the outer products of the semi-axes, minus that of the centre.
    basis = np.zeros((len(ellipses), 3, 3))
    basis[:, 0, 0], basis[:, 0, 1] = semi_major * cos / camera.fx, semi_major * sin / camera.fy
    basis[:, 1, 0], basis[:, 1, 1] = -semi_minor * sin / camera.fx, semi_minor * cos / camera.fy
    basis[:, 2, 0], basis[:, 2, 1] = (x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy
    basis[:, 2, 2] = 1
    eigenvalues, eigenvectors = np.linalg.eigh((basis.transpose(0, 2, 1) * (1, 1, -1)) @ basis)
    ray = eigenvectors[:, :, 0] * np.sign(eigenvectors[:, 2:, 0])
    tan_minor, tan_major = np.sqrt(np.abs(eigenvalues[:, 1:] / eigenvalues[:, :1])).T
    if is_spherical:
        tan_minor = tan_major = np.sqrt(tan_minor * tan_major)
    return Cones(ray, eigenvectors[:, :, 2], tan_major, tan_minor)


def compute_surface_coefficients(cones: Cones, ellipses: np.ndarray, camera: Pinhole) -> np.ndarray:
    """Return the (N, 6) coefficients of the surface model for `cones` and their (N, 5) `ellipses`.

    The inverse depth of an ellipsoid's surface is exactly a plane plus a dome over its outline. The columns:
    0-2: the plane's value at the ellipse's centre, and its gradient per pixel in x and y.
    3: the amplitude of the dome.
    4-5: the offset along the long axis, as a fraction of the range, per pixel in x and y.
    """
    arrays = (
        np.ascontiguousarray(each, float) for each in (cones.ray, cones.major_axis, cones.tan_minor, ellipses)
    )
    return _fill_surface_coefficients(*arrays, np.array(camera, float))


@kernel
def _fill_surface_coefficients(
    rays: np.ndarray, major_axes: np.ndarray, tangents: np.ndarray, ellipses: np.ndarray, camera: np.ndarray
) -> np.ndarray:
    coefficients = np.empty((len(ellipses), 6))
    for n in range(len(ellipses)):
        x, y = (ellipses[n, 0] - camera[2]) / camera[0], (ellipses[n, 1] - camera[3]) / camera[1]
        squared_secant, ray_z = 1 + tangents[n] ** 2, rays[n, 2]
        projection = (rays[n, 0] * x + rays[n, 1] * y + ray_z) * squared_secant
        discriminant = projection**2 - (x * x + y * y + 1) * squared_secant
        coefficients[n, 0], coefficients[n, 3] = ray_z * projection, ray_z * np.sqrt(max(0.0, discriminant))
        for i in range(2):
            coefficients[n, 1 + i] = rays[n, i] / camera[i] * ray_z * squared_secant
            coefficients[n, 4 + i] = major_axes[n, i] / camera[i] * ray_z
    return coefficients
