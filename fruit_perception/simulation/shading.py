"""Shades pixels with diffuse and specular sunlight and a shadow band."""

import numpy as np

from fruit_perception.simulation.textures import sample_texture
from fruit_perception.util.compiled import kernel


@kernel
def shade_pixels(
    kinds: np.ndarray,
    origins: np.ndarray,
    pixel_to_ray: np.ndarray,
    normal_matrices: np.ndarray,
    materials: np.ndarray,
    index_buffer: np.ndarray,
    depth: np.ndarray,
    edge_coverage: np.ndarray,
    focal_and_centre: np.ndarray,
    lighting: np.ndarray,
    lattice: np.ndarray,
    sensor_noise: np.ndarray,
    background: np.ndarray,
    image: np.ndarray,
) -> None:
    """Fill the (H, W, 3) BGR `image` by Phong shading of the two layers from `trace_rays`.

    `normal_matrices[i]` transforms a normal from primitive i's unit space to the camera frame. `materials[i]`
    is red, green, blue, texture offset and radius. `focal_and_centre` is focal length, cx, cy in pixels. The
    rows of `lighting` are the sun direction; the RGB gains; the shadow band's normal divided by its half
    width; and the band's offset and attenuation. `background` and `sensor_noise` have the shape of `image`.
    """
    pixel_size = 1.0 / focal_and_centre[0]
    sun_x, sun_y, sun_z = lighting[0, 0], lighting[0, 1], lighting[0, 2]
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            ray_x, ray_y = (x - focal_and_centre[1]) * pixel_size, (y - focal_and_centre[2]) * pixel_size
            background_bgr = background[y, x]
            red, green, blue = float(background_bgr[2]), float(background_bgr[1]), float(background_bgr[0])
            for layer in range(2):
                i, t = index_buffer[layer, y, x], depth[layer, y, x]
                if i < 0 or t > depth[0, y, x]:
                    continue
                kind = kinds[i]
                u = origins[i, 0] + t * (
                    pixel_to_ray[i, 0, 0] * x + pixel_to_ray[i, 0, 1] * y + pixel_to_ray[i, 0, 2]
                )
                v = origins[i, 1] + t * (
                    pixel_to_ray[i, 1, 0] * x + pixel_to_ray[i, 1, 1] * y + pixel_to_ray[i, 1, 2]
                )
                w = origins[i, 2] + t * (
                    pixel_to_ray[i, 2, 0] * x + pixel_to_ray[i, 2, 1] * y + pixel_to_ray[i, 2, 2]
                )
                r, g, b, texture_offset = materials[i, 0], materials[i, 1], materials[i, 2], materials[i, 3]
                footprint = t * pixel_size / materials[i, 4]
                r, g, b, brightness, specular, nu, nv, nw = sample_texture(
                    kind, u, v, w, r, g, b, texture_offset, footprint, lattice
                )

                nx = (
                    normal_matrices[i, 0, 0] * nu
                    + normal_matrices[i, 0, 1] * nv
                    + normal_matrices[i, 0, 2] * nw
                )
                ny = (
                    normal_matrices[i, 1, 0] * nu
                    + normal_matrices[i, 1, 1] * nv
                    + normal_matrices[i, 1, 2] * nw
                )
                nz = (
                    normal_matrices[i, 2, 0] * nu
                    + normal_matrices[i, 2, 1] * nv
                    + normal_matrices[i, 2, 2] * nw
                )
                inverse_norm = 1.0 / np.sqrt(nx * nx + ny * ny + nz * nz)
                normal_dot_sun = (nx * sun_x + ny * sun_y + nz * sun_z) * inverse_norm
                brightness *= 0.66 + 0.2 * normal_dot_sun + 0.22 * max(normal_dot_sun, 0.0)
                if specular > 0 and normal_dot_sun > 0:
                    normal_dot_ray = (nx * ray_x + ny * ray_y + nz) * inverse_norm
                    reflection = ray_x * sun_x + ray_y * sun_y + sun_z - 2 * normal_dot_sun * normal_dot_ray
                    specular *= (max(reflection, 0.0) ** 2 / (ray_x * ray_x + ray_y * ray_y + 1)) ** 12
                else:
                    specular = 0.0
                shadow_distance = abs(
                    t * (lighting[2, 0] * ray_x + lighting[2, 1] * ray_y + lighting[2, 2]) + lighting[3, 0]
                )
                shadow_gain = 1 - lighting[3, 1] * min(1.0, max(0.0, 3 - 2.5 * shadow_distance))
                alpha = edge_coverage[y, x] if layer else 1.0
                red += alpha * (shadow_gain * (r * brightness + specular) - red)
                green += alpha * (shadow_gain * (g * brightness + specular) - green)
                blue += alpha * (shadow_gain * (b * brightness + specular) - blue)
            image[y, x, 0] = min(255.0, max(0.0, blue * lighting[1, 2] + sensor_noise[y, x, 0] + 0.5))
            image[y, x, 1] = min(255.0, max(0.0, green * lighting[1, 1] + sensor_noise[y, x, 1] + 0.5))
            image[y, x, 2] = min(255.0, max(0.0, red * lighting[1, 0] + sensor_noise[y, x, 2] + 0.5))
