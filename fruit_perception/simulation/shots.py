"""Renders an orchard to pipeline frames with ground truth."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fruit_perception.camera.frame import DepthView, Frame, RightView
from fruit_perception.detectors.contract import Detection
from fruit_perception.simulation.light import NOON, Light
from fruit_perception.simulation.orchard import Orchard
from fruit_perception.simulation.paths import add_odometry_noise
from fruit_perception.simulation.rendering import Background, render_view, sample_gaussian_noise
from fruit_perception.simulation.rig import VGA, Rig
from fruit_perception.simulation.truth import TrueFruit, compute_ground_truth

WORLD_FRAME = "odom"
START_NS = 1_700_000_000 * 10**9
"""The timestamp of simulation time 0."""


@dataclass(frozen=True, eq=False)
class Shot:
    """One frame and its ground truth."""

    frame: Frame
    """In `WORLD_FRAME`, with the pose that odometry reports."""
    truth: list[TrueFruit]
    pose: np.ndarray
    """(4, 4) the camera's true pose."""
    depth: np.ndarray
    """(H, W) float32 exact depth of the left image, in metres."""

    @property
    def detections(self) -> list[Detection]:
        """The ground-truth detections, in the order of `truth`."""
        return [fruit.detection for fruit in self.truth]


def shoot(
    orchard: Orchard,
    pose: np.ndarray,
    rig: Rig = VGA,
    *,
    seconds: float = 0.0,
    light: Light = NOON,
    odometry_error: float = 0.0,
    background: Background | None = None,
) -> Shot:
    """Render `orchard` with `rig` from the (4, 4) camera `pose`.

    The time `seconds` determines the timestamp, the sway and the noise. `odometry_error` is the standard
    deviation of the reported position on each axis, in metres. `background` replaces the sky.
    """
    stamp_ns = START_NS + round(seconds * 1e9)
    rng = np.random.default_rng([orchard.seed, stamp_ns])
    fruit_indices, camera = orchard.unpicked_indices, rig.camera
    primitives = orchard.get_primitives(seconds, fruit_indices)
    left = render_view(primitives, pose, camera, rig, light, rng, background)
    ranging: RightView | DepthView
    if rig.depth_source == "stereo":
        right_pose, right_camera = pose.copy(), camera._replace(cx=camera.cx + rig.right_cx_offset)
        right_pose[:3, 3] += rig.baseline * pose[:3, 0]
        right = render_view(primitives, right_pose, right_camera, rig, light, rng, background)
        ranging = RightView(right.image, rig.baseline, right_camera.cx)
    else:
        ranging = DepthView(_simulate_depth_sensor(left.depth, rig, rng), 0.001)
    odometry_pose = add_odometry_noise(pose, seconds, odometry_error, orchard.seed)
    frame = Frame(stamp_ns, WORLD_FRAME, left.image, camera, ranging, odometry_pose)
    return Shot(frame, compute_ground_truth(primitives, fruit_indices, left, pose, camera), pose, left.depth)


def film(
    orchard: Orchard,
    poses: Iterable[np.ndarray],
    rig: Rig = VGA,
    *,
    rate: float = 30.0,
    light: Callable[[float], Light] = lambda seconds: NOON,
    odometry_error: float = 0.0,
) -> Iterator[Shot]:
    """Yield a shot for each of `poses` at `rate` Hz, rendered lazily.

    `light` maps the time in seconds to the illumination. `odometry_error` is as for `shoot`.
    """
    for index, pose in enumerate(poses):
        seconds = index / rate
        yield shoot(orchard, pose, rig, seconds=seconds, light=light(seconds), odometry_error=odometry_error)


def _simulate_depth_sensor(true_depth: np.ndarray, rig: Rig, rng: np.random.Generator) -> np.ndarray:
    """Return noisy uint16 depth in mm, with 0 beyond 10 m and at discontinuities, as real sensors do."""
    depth = np.where(true_depth < 10, true_depth, 0)
    depth[:, 1:][np.abs(np.diff(depth, axis=1)) > 0.03 * depth[:, 1:]] = 0
    depth += sample_gaussian_noise(depth.shape, rig.depth_noise, rng) * depth**2
    return np.rint(1000 * depth).astype(np.uint16)
