"""Procedural textures in object coordinates, so that they are consistent between views."""

import numpy as np

from fruit_perception.simulation.primitives import APPLE, COTTON, EGGPLANT, HEDGE, LEAF, WOOD
from fruit_perception.util.compiled import kernel

NOISE_LATTICE = np.resize(
    np.random.default_rng(0).uniform(-1, 1, 256 * 256).astype(np.float32), 257 * 256 + 1
)
"""A flattened 256 x 256 lattice of random values, padded with its first row for interpolation."""


@kernel
def _sample_value_noise(lattice: np.ndarray, u: float, v: float, footprint: float) -> float:
    """Sample value noise in [-1, 1] with unit cells. It fades to 0 as the pixel `footprint` nears 1."""
    if footprint >= 1.0:
        return 0.0
    u, v = u + 65536.0, v + 65536.0
    column, row = int(u), int(v)
    u, v = u - column, v - row
    u, v = u * u * (3 - 2 * u), v * v * (3 - 2 * v)
    index = np.uint32((row * 256 + column) & 65535)
    top = lattice[index] + u * (lattice[index + 1] - lattice[index])
    bottom = lattice[index + 256] + u * (lattice[index + 257] - lattice[index + 256])
    return (top + v * (bottom - top)) * min(1.0, 2.0 - 2.0 * footprint)


@kernel
def sample_texture(
    kind: int,
    u: float,
    v: float,
    w: float,
    r: float,
    g: float,
    b: float,
    texture_offset: float,
    footprint: float,
    lattice: np.ndarray,
) -> tuple[float, float, float, float, float, float, float, float]:
    """Return red, green, blue, brightness, specular strength and the normal at the point (u, v, w).

    The point is in the unit space of a primitive with the base colour (r, g, b). `footprint` is the size of a
    pixel in that space.
    """
    # Three octaves of noise, on coordinates that wrap the primitive without a seam.
    if kind <= EGGPLANT:
        stereographic = 1.4 / (1 + abs(w))
        p, q = u * stereographic + 0.2 * w, v * stereographic + 0.15 * w
    elif kind == WOOD:
        p, q = 0.4 * u + 0.3 * v, w
    else:
        p, q = (1.7 if kind == LEAF else 1.0) * u, v
    coarse = _sample_value_noise(lattice, 1.6 * p + texture_offset, 1.6 * q, 1.6 * footprint)
    medium = _sample_value_noise(lattice, 6.0 * p, 6.0 * q + texture_offset, 6 * footprint)
    fine = _sample_value_noise(
        lattice, 19.0 * (p + 0.4 * q) + texture_offset, 19.0 * (q - 0.4 * p), 19 * footprint
    )

    nu, nv, nw, specular = u, v, w, 0.0
    if kind == APPLE:
        blush = max(0.0, 0.5 * coarse + 0.3 * medium - 0.25 * w - 0.05)
        r, g, b = r + blush * (205 - r), g + 0.75 * blush * (175 - g), b + 0.5 * blush * (85 - b)
        lenticels = (
            max(0.0, _sample_value_noise(lattice, 45.0 * p, 45.0 * q + texture_offset, 45 * footprint) - 0.7)
            * 110
        )
        r, g, b = r + lenticels, g + lenticels, b + 0.6 * lenticels
        brightness = (1 + 0.06 * medium + 0.04 * fine) * (1 - max(0.0, abs(w) - 0.975) * 26)
        specular = 75.0
    elif kind == COTTON:
        seam = max(0.0, 1 - 9 * min(abs(u + 0.1 * coarse), abs(v + 0.1 * coarse)))
        brightness = 1.1 + 0.05 * coarse + 0.05 * medium + 0.04 * fine - 0.16 * seam * seam
        nu, nv = u + 0.2 * medium, v + 0.2 * coarse
    elif kind == EGGPLANT:
        calyx = min(1.0, max(0.0, (w - 0.8 + 0.1 * _sample_value_noise(lattice, 4 * u, 4 * v, 0.0)) * 40))
        r, g, b = r + calyx * (95 - r), g + calyx * (120 - g), b + calyx * (65 - b)
        brightness, specular = 1 + 0.12 * coarse + 0.12 * medium + 0.07 * fine, 110 * (1 - calyx)
    elif kind == WOOD:
        brightness, nw = 1 + 0.15 * coarse + 0.25 * medium + 0.15 * fine, 0.0
    elif kind == LEAF:
        rib = abs((3.5 * u - 1.6 * abs(v) + 8) % 1.0 - 0.5)
        vein = max(1 - 14 * abs(v), 0.6 - 7 * rib, 0.0) * max(0.0, 1 - 6 * footprint)
        brightness = 1 + 0.13 * coarse + 0.09 * medium + 0.06 * fine + 0.3 * vein
        r += 9 * coarse + 14 * vein
        nu, nv, nw, specular = 0.7 * u, 0.55 * v + 0.12 * medium, 1.0, 35.0
    else:
        brightness, nu, nv, nw = 1 + 0.3 * coarse + 0.4 * medium + 0.25 * fine, 0.0, 0.0, 1.0
        if kind == HEDGE:
            gap = min(1.0, max(0.0, 5 * (0.6 * coarse + 0.5 * medium + 0.025 * v - 0.72)))
            r, g, b = r + gap * (150 - r), g + gap * (165 - g), b + gap * (190 - b)
        else:
            r += 22 * coarse
    return r, g, b, brightness, specular, nu, nv, nw
