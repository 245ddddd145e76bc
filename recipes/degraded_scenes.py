"""Simulated stereo and RGB-D frames with random optical and sensor degradations, and their ground truth."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.camera.frame import DepthView, Frame, RightView
from fruit_perception.simulation.light import DUSK, NOON, OVERCAST
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.planting import Canopy, plant
from fruit_perception.simulation.primitives import normalize_vectors
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.shots import Shot, shoot

FIRST_SEED = 7000
"""Far from the seeds that tests and benchmarks use."""
RIGS = (Rig(640, 480), Rig(848, 480, baseline=0.05), Rig(960, 540, baseline=0.09), Rig(1280, 720))


class DegradedFrame(NamedTuple):
    """A frame, the name of its degradation, and the (N, 3) true fruit centres."""

    degradation: str
    frame: Frame
    centres: np.ndarray


def _compute_points(shot: Shot) -> np.ndarray:
    """Return the (H, W, 3) world point of each pixel."""
    pixels = np.indices(shot.depth.shape)[::-1].transpose(1, 2, 0)
    points = shot.frame.camera.back_project(pixels) * np.minimum(shot.depth, 10)[..., None]
    return (points @ shot.pose[:3, :3].T + shot.pose[:3, 3]).astype(np.float32)


def _add_sunflecks(shot: Shot, points: np.ndarray, contrast: float, seed: int) -> np.ndarray:
    """Return the image with world-fixed sunflecks, since rendered foliage has less contrast than real."""
    frequencies = np.random.default_rng(seed).normal(0, 110, (3, 8)).astype(np.float32)
    exponent = contrast * np.tanh(np.sin(points @ frequencies).sum(axis=2))
    for detection in shot.detections:
        exponent[detection.window][detection.mask] *= 0.1
    return shot.frame.image * np.exp(cv2.GaussianBlur(exponent, (0, 0), 0.6))[..., None]


def add_gloss(
    shot: Shot, image: np.ndarray, strength: float, shininess: float, sun: np.ndarray
) -> np.ndarray:
    """Return `image` with plain skins and a Blinn-Phong highlight of `strength` grey levels."""
    points, plain, alpha = (
        _compute_points(shot),
        image.astype(np.float32),
        np.zeros(image.shape[:2], np.float32),
    )
    for fruit in shot.truth:
        window, mask = fruit.detection.window, fruit.detection.mask
        normals = normalize_vectors(points[window] - fruit.position)
        halfway = normalize_vectors(sun + normalize_vectors(shot.pose[:3, 3] - points[window]))
        highlight = strength * (normals * halfway).sum(axis=2).clip(0) ** shininess
        skin = np.multiply.outer(0.7 + 0.3 * normals @ sun, np.median(image[window][mask], axis=0))
        plain[window][mask], alpha[window][mask] = (skin + highlight[..., None])[mask], 1
    return image + cv2.GaussianBlur((plain - image) * alpha[..., None], (0, 0), 0.7)


def compress_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    """Return `image` after a JPEG round trip at `quality`."""
    encoded = cv2.imencode(".jpg", quantize_image(image), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def quantize_image(image: np.ndarray) -> np.ndarray:
    """Return `image` rounded and clipped to uint8."""
    return np.rint(image).clip(0, 255).astype(np.uint8)


def _create_smooth_noise(shape: tuple[int, ...], cell_px: int, rng: np.random.Generator) -> np.ndarray:
    coarse = rng.standard_normal((shape[0] // cell_px, shape[1] // cell_px), np.float32)
    return cv2.resize(coarse, shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _refract(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `image` as through a wet lens: some regions are blurred and displaced by a few pixels."""
    wetness = (2 * _create_smooth_noise(image.shape, 120, rng) - 1).clip(0, 1)
    y, x = np.indices(wetness.shape, np.float32)
    x, y = (each + 2 * wetness * _create_smooth_noise(image.shape, 120, rng) for each in (x, y))
    warped = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return warped + wetness[..., None] * (cv2.GaussianBlur(warped, (0, 0), rng.uniform(1.5, 3)) - warped)


def _degrade_pair(
    shots: list[Shot], images: list[np.ndarray], rng: np.random.Generator
) -> dict[str, list[np.ndarray]]:
    """Return the left and right image under each degradation."""
    sigma, one_sigma, length, quality = *rng.uniform(1, 3.5, 2), rng.integers(4, 14), rng.integers(8, 40)
    sun = normalize_vectors(rng.normal((0, -1, 0.7), 0.4))
    gloss, order = (rng.uniform(80, 220), rng.uniform(25, 120), sun), rng.choice([1, -1])
    first, second = images[::order]
    return {
        "clean": images,
        "defocus": [cv2.GaussianBlur(image, (0, 0), sigma) for image in images],
        "one defocused": [first, cv2.GaussianBlur(second, (0, 0), one_sigma)][::order],
        "motion blur": [cv2.blur(image, (int(length) | 1, 1)) for image in images],
        "compression": [compress_jpeg(image, int(quality)) for image in images],
        "gloss": [add_gloss(shot, image, *gloss) for shot, image in zip(shots, images, strict=True)],
        "low light": [0.5 * image + 6 * rng.standard_normal(image.shape, np.float32) for image in images],
        "wet lens": [first, _refract(second, rng)][::order],
    }


def _degrade_depth(shot: Shot, depth: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return the depth image in metres under each degradation."""
    size = 2 * round(rng.uniform(2, 6) * depth.shape[1] / 640) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
    exact = np.minimum(shot.depth, 4)
    blotches = rng.uniform(0.001, 0.005) * exact**2 * _create_smooth_noise(depth.shape, 12, rng)
    has_depth = depth > 0
    for detection in shot.detections:
        radius = detection.ellipse.semi_minor
        x, y = rng.normal(detection.ellipse[:2], 0.15 * radius, 2)
        rows, columns = np.ogrid[detection.window]
        has_depth[detection.window] &= np.hypot(columns - x, rows - y) > rng.uniform(0.3, 1.0) * radius
    last_valid = np.maximum.accumulate(has_depth * np.arange(depth.shape[1]), axis=1)
    return {
        "clean": depth,
        "fattened": cv2.GaussianBlur(cv2.erode(exact, disc), (0, 0), 1) + blotches,
        "smoothed": cv2.medianBlur(cv2.medianBlur(exact, 5), 5) + blotches,
        "noisy": depth + (depth > 0) * rng.uniform(0.003, 0.01) * _create_smooth_noise(depth.shape, 2, rng),
        "filled": np.take_along_axis(depth, last_valid, axis=1),
    }


def iterate_degraded_frames(scene_index: int) -> Iterator[DegradedFrame]:
    """Yield one random view of apples under each stereo degradation, then under each depth degradation."""
    seed, rig = FIRST_SEED + scene_index, replace(RIGS[scene_index % len(RIGS)], depth_source="depth")
    rng = np.random.default_rng(seed)
    distance, light = rng.uniform(0.65, 1.3), (NOON, NOON, OVERCAST, DUSK)[rng.integers(4)]
    canopy = Canopy((-0.8 * distance, 0.8 * distance), 0.8 * distance, distance, touching=0.3, occluded=0.5)
    orchard, contrast = plant("apple", round(32 * distance), canopy, seed=seed), rng.uniform(0, 0.8)
    shots = [shoot(orchard, in_lane(x), rig, seconds=x, light=light) for x in (0, rig.baseline)]
    images = [_add_sunflecks(shot, _compute_points(shot), contrast, seed) for shot in shots]
    frame, centres = replace(shots[0].frame, image=quantize_image(images[0])), orchard.centres()
    for name, (left, right) in _degrade_pair(shots, images, rng).items():
        view = RightView(quantize_image(right), rig.baseline, rig.camera.cx)
        yield DegradedFrame(name, replace(frame, image=quantize_image(left), ranging=view), centres)
    for name, depth in _degrade_depth(shots[0], (frame.ranging.image / 1000).astype(np.float32), rng).items():
        depth_view = DepthView(np.rint(1000 * depth).astype(np.uint16), 0.001)
        yield DegradedFrame(name, replace(frame, ranging=depth_view), centres)
