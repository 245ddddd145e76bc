"""Trains an eggplant model for hough_forest: python -m recipes.hough_forest PHOTOS OUTPUT.

The labelled photos show about a dozen fruit, all young and nearly round. So indoor cutouts are given the
shapes, colours, gloss and calyces of other varieties, and pasted on these photos and on apple foliage.
"""

from pathlib import Path

import click
import cv2
import numpy as np

from fruit_perception.camera.codecs import decode_image_bytes
from fruit_perception.detectors.common.outline import fit_moment_ellipse
from fruit_perception.detectors.hough_forest.model_file import Model, save_model
from fruit_perception.training.data.samples import Sample
from fruit_perception.training.data.sprites import Cutout, draw_log_uniform, extract_cutout
from fruit_perception.training.hough_forest.augmentation import (
    extract_upright_cutouts,
    generate_cluster_samples,
)
from fruit_perception.training.hough_forest.trainer import fit_forest
from recipes.samples import ignore_fruit, load_training_split, render_samples

SKIN_COLOURS = np.array(
    [
        (16, 13, 15),
        (22, 20, 20),
        (30, 18, 24),
        (52, 28, 44),
        (75, 32, 70),
        (50, 18, 75),
        (125, 60, 120),
        (32, 30, 58),
        (58, 42, 42),
    ]
)
"""BGR: black, purple, violet, maroon and slate."""
CALYX_COLOURS = np.array(
    [(55, 125, 95), (90, 170, 150), (35, 70, 55), (130, 185, 165), (60, 105, 90), (45, 35, 45)]
)
CUTOUT_AREA_PX = 90**2
FIELD_CUTOUT_REPEATS = 3
"""The 52 cutouts of the field photos are then a tenth of the pasted fruit. 7 was no better."""


def _draw_colour(colours: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.dirichlet(np.full(len(colours), 0.15)) @ colours * draw_log_uniform(rng, 0.7, 1.35)


def _reshape_cutout(cutout: np.ndarray, aspect_ratio: float, taper: float) -> np.ndarray:
    """Warp a BGRA `cutout` to `aspect_ratio`, and narrow it at the stalk by the fraction `taper`."""
    is_opaque = cutout[..., 3] > 127
    widths = is_opaque.sum(axis=1)
    body_rows = np.flatnonzero(widths > 0.35 * widths.max())
    row_centres = (is_opaque @ np.arange(is_opaque.shape[1]))[body_rows] / widths[body_rows]
    height, width = (
        round((CUTOUT_AREA_PX * aspect_ratio) ** 0.5),
        round(1.15 * (CUTOUT_AREA_PX / aspect_ratio) ** 0.5),
    )
    v = np.linspace(0, 1, height)
    rows = np.interp(v, (0, 1), (0, len(body_rows) - 1)).astype(int)
    # Widening a long fruit would give a rectangle, so the ends are rounded more at a lower aspect ratio.
    profile = (1.001 - np.abs(2 * v - 1) ** (1 + aspect_ratio)) ** 0.5 * (1 - taper * (1 - v) ** 1.5)
    u = (
        np.linspace(-0.55, 0.55, width) / (profile / profile.max())[:, None]
        + 0.12 * np.sin(aspect_ratio * 40) * (v[:, None] - 0.5) ** 2 * aspect_ratio
    )
    x = (
        row_centres[rows, None]
        + u * cv2.blur(widths[body_rows].astype(float), (1, 9)).reshape(-1)[rows, None]
    )
    y = np.broadcast_to(body_rows[rows, None], x.shape)
    return cv2.remap(cutout, x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR)


def _compute_normals(alpha: np.ndarray) -> np.ndarray:
    """Return the (h, w, 3) unit normals of a rounded body with the silhouette `alpha`."""
    depth = cv2.distanceTransform((alpha > 127).view(np.uint8), cv2.DIST_L2, 5)
    height_map = cv2.GaussianBlur(np.sqrt(depth * (2 * depth.max() - depth)), (0, 0), 2.5)
    normals = np.dstack([*(-slope for slope in np.gradient(height_map)[::-1]), np.ones_like(height_map)])
    return normals / np.linalg.norm(normals, axis=2, keepdims=True)


def synthesize_variety(cutouts: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Return four BGRA cutouts of one random variety under one illumination, from real `cutouts`."""
    aspect_ratio, taper = 1 + 4.5 * rng.beta(1.3, 2.4), rng.uniform(0, 0.55)
    skin, calyx, calyx_length = (
        _draw_colour(SKIN_COLOURS, rng),
        _draw_colour(CALYX_COLOURS, rng),
        rng.uniform(0.1, 0.65) / aspect_ratio**0.8,
    )
    light_directions = rng.normal((0, -0.15, 1), (0.6, 0.3, 0), (3, 3))
    light_directions /= np.linalg.norm(light_directions, axis=1, keepdims=True)
    gloss = rng.random(3) ** 1.5 * (230, 150, 90) * (rng.random() < 0.85)
    shininess = np.array(
        [draw_log_uniform(rng, 25, 200), draw_log_uniform(rng, 8, 60), draw_log_uniform(rng, 3, 12)]
    )
    fruit = []
    for _ in range(4):
        cutout = _reshape_cutout(
            cutouts[rng.integers(len(cutouts))], aspect_ratio * draw_log_uniform(rng, 0.9, 1.1), taper
        )
        cutout = np.pad(cutout, ((2, 2), (2, 2), (0, 0)))
        alpha, grey = cutout[..., 3], cv2.cvtColor(cutout, cv2.COLOR_BGRA2GRAY) + 12.0
        detail = np.clip(grey / np.median(grey[alpha > 127]), 0.4, 3)[..., None] ** rng.uniform(0.2, 1)
        normals = _compute_normals(alpha)
        incidence = np.maximum(normals @ light_directions.T, 0)
        shading = 0.45 + 0.75 * incidence[..., :1]
        noise = cv2.resize(rng.uniform(0.2, 1.3, (5, 8)), alpha.shape[::-1], interpolation=cv2.INTER_CUBIC)
        # The sky's reflection is stronger at the top of the fruit, and is broken up by leaves.
        sky = np.linspace(1.3, rng.uniform(-0.4, 1.2), len(alpha)).clip(0)[:, None]
        specular = (
            sky
            * np.clip(0.7 + rng.uniform(0.5, 3) * (noise - 0.75), 0.05, 1.3)
            * (incidence**shininess @ gloss + rng.uniform(0, 70) * (1 - normals[..., 2]) ** 2)
        )
        colours = skin * detail * shading + specular[..., None] * (
            1.0,
            *(rng.uniform(0.8, 1) + rng.uniform(-0.04, 0.03, 2)),
        )
        v, u = np.indices(alpha.shape) / np.reshape(alpha.shape, (2, 1, 1))
        sepals = np.abs((u * rng.uniform(2, 4) + rng.random()) % 1 - 0.5)
        is_calyx = v < calyx_length * (0.55 + 1.8 * sepals)
        colours[is_calyx] = (calyx * shading * (noise / 2 + 0.4 + sepals / 2)[..., None])[is_calyx]
        fruit.append(np.dstack([np.clip(colours, 0, 255).astype(np.uint8), alpha]))
    return fruit


def _create_upright_cutout(image: np.ndarray) -> Cutout:
    """Convert a BGRA `image` of a fruit with its stalk at the top."""
    mask = image[..., 3] > 127
    ellipse = np.array(fit_moment_ellipse(cv2.convexHull(cv2.findNonZero(mask.view(np.uint8)))))
    ellipse[4] %= np.pi
    return extract_cutout(image[..., :3].copy(), mask, ellipse)


def load_material(photos: Path, rng: np.random.Generator) -> tuple[list[Sample], list[Cutout]]:
    """Return the images to crop, and the fruit to paste on them."""
    indoor = [
        decode_image_bytes(path.read_bytes(), cv2.IMREAD_UNCHANGED)
        for path in sorted(photos.glob("eggplant-cutouts/*.png"))
    ]
    synthesized = [cutout for _ in range(300) for cutout in synthesize_variety(indoor, rng)]
    field = load_training_split(photos / "eggplant", is_elongated=True)
    foliage = map(ignore_fruit, load_training_split(photos / "apple-red", stride=12))
    cutouts = [
        *extract_upright_cutouts(field) * FIELD_CUTOUT_REPEATS,
        *map(_create_upright_cutout, [*indoor, *synthesized]),
    ]
    return [*field, *foliage, *render_samples("eggplant", 24)], cutouts


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(photos: Path, output: Path) -> None:
    """PHOTOS holds eggplant/train, eggplant-cutouts and apple-red/train."""
    sources, cutouts = load_material(photos, np.random.default_rng(0))
    rng = np.random.default_rng(1)
    save_model(Model(fit_forest(generate_cluster_samples(sources, cutouts, rng), rng, np.inf)), output)


if __name__ == "__main__":
    main()
