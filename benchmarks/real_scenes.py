"""Benchmark scenes made of real images. A rendered canopy has far fewer regions that resemble fruit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from fruit_perception.bags.reader import Bag
from fruit_perception.camera.codecs import read_photo
from fruit_perception.camera.discovery import find_bag_camera
from fruit_perception.camera.frame import DepthView, Frame, Pinhole
from fruit_perception.replay.frame_source import BagFrameSource
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.simulation.orchard import CAMERA_HEIGHT_M, Orchard
from fruit_perception.simulation.paths import along_row, in_lane
from fruit_perception.simulation.planting import Canopy, plant
from fruit_perception.simulation.primitives import LEAF
from fruit_perception.simulation.rig import HD
from fruit_perception.simulation.shots import START_NS, WORLD_FRAME, Shot, shoot

RATE_HZ = 30
SEED = 7000  # no method was trained or tuned on seeds from here on
SIZE_720P = (HD.width, HD.height)

VIEW_FRACTION = 5 / 6
"""The virtual camera's width as a fraction of the source frame's. The remainder is room to rotate."""
YAW_AMPLITUDE_DEG, YAW_PERIOD_S = 4.5, 2.0
"""14 degrees/s at the peak. Driving at 0.2 m/s past fruit 1 m away moves the image by 11 degrees/s."""
PITCH_AMPLITUDE_DEG, PITCH_PERIOD_S = 1.0, 1.3

SPEED_M_S = 0.2
FRUIT_PER_METRE = 22
"""About 30 in view at 720p."""
BACKDROP_DISTANCE_M = 1.4
TILE_SIZE_M, TILE_SIZE_PX = 0.3, 250
"""Of one photo on the backdrop: leaves are about life size, with 1.25 texels to an image pixel."""


def load_photos(directory: Path) -> list[np.ndarray]:
    """Return the BGR images of a photo set's split, in name order."""
    return [read_photo(path) for path in sorted((directory / "images").iterdir())]


def load_bag_frames(path: Path, target_frame: str = "") -> list[Frame]:
    """Return every frame of a bag, decoded, in `target_frame` or else the camera's."""
    with Bag(path) as bag:
        topics, depth_source = find_bag_camera(bag, ReplaySettings().camera)
        frame_source = BagFrameSource(
            bag, topics, ReplaySettings(depth_source=depth_source, target_frame=target_frame)
        )
        return [item.frame for item in frame_source.read_frames()]


def resize_frame(frame: Frame, size: tuple[int, int]) -> Frame:
    """Resize an RGB-D frame to `size` (width, height), with the same field of view."""
    scale_x, scale_y = size[0] / frame.image.shape[1], size[1] / frame.image.shape[0]
    fx, fy, cx, cy = frame.camera
    camera = Pinhole(fx * scale_x, fy * scale_y, (cx + 0.5) * scale_x - 0.5, (cy + 0.5) * scale_y - 0.5)
    image = cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA)
    depth = cv2.resize(frame.ranging.image, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return replace(frame, image=image, camera=camera, ranging=replace(frame.ranging, image=depth))


def _mirror_frame(frame: Frame) -> Frame:
    return replace(
        frame,
        image=frame.image[:, ::-1].copy(),
        camera=frame.camera._replace(cx=frame.image.shape[1] - 1 - frame.camera.cx),
        ranging=replace(frame.ranging, image=frame.ranging.image[:, ::-1].copy()),
    )


def repeat_frames(frames: Iterable[Frame], frame_count: int) -> list[Frame]:
    """Return `frame_count` frames at RATE_HZ that cycle through the RGB-D `frames` and their mirror images.

    The two alternate, so that no frame can reuse the previous one's outlines.
    """
    repeated = islice(cycle(each for frame in frames for each in (frame, _mirror_frame(frame))), frame_count)
    return [replace(frame, stamp_ns=_compute_stamp(index)) for index, frame in enumerate(repeated)]


def convert_right_to_grey(frame: Frame) -> Frame:
    """Return a stereo frame with a grey right image, as decoding delivers it to the pipeline."""
    grey = cv2.cvtColor(frame.ranging.image, cv2.COLOR_BGR2GRAY)
    return replace(frame, ranging=replace(frame.ranging, image=grey))


def generate_rotation_stream(source: Frame, frame_count: int, seed: int = SEED) -> Iterator[Frame]:
    """Yield a 720p RGB-D stream at RATE_HZ from a virtual camera that yaws and pitches over `source`.

    A pure rotation has no parallax, so the warp of colour and depth is exact and the pose is known. Each
    frame gets new sensor noise. Poses are in WORLD_FRAME, where the source camera is at `in_lane()`.
    """
    rng = np.random.default_rng(seed)
    scale = HD.width / (VIEW_FRACTION * source.image.shape[1])
    camera = HD.camera._replace(fx=scale * source.camera.fx, fy=scale * source.camera.fy)
    rays = camera.back_project(np.dstack(np.meshgrid(np.arange(HD.width), np.arange(HD.height)))).astype(
        np.float32
    )
    source_depth = np.nan_to_num(source.ranging.image.astype(np.float32), posinf=0).clip(0)
    source_depth *= source.ranging.metres_per_unit
    for index in range(frame_count):
        phases = 2 * np.pi * index / RATE_HZ / np.array([YAW_PERIOD_S, PITCH_PERIOD_S])
        angles = np.sin(phases) * (YAW_AMPLITUDE_DEG, PITCH_AMPLITUDE_DEG)
        rotation = Rotation.from_euler("yx", angles, degrees=True).as_matrix()
        homography = source.camera.matrix @ rotation @ np.linalg.inv(camera.matrix)
        image = _warp_image(source.image, homography, cv2.INTER_LINEAR).astype(np.float32)
        image += HD.noise * rng.standard_normal(image.shape, np.float32)
        # The source's depth is along its own z axis.
        depth = _warp_image(source_depth, homography, cv2.INTER_NEAREST) / (rays @ rotation[2])
        depth += HD.depth_noise * depth**2 * rng.standard_normal(depth.shape, np.float32)
        pose = in_lane()
        pose[:3, :3] = pose[:3, :3] @ rotation
        yield Frame(
            _compute_stamp(index),
            WORLD_FRAME,
            np.rint(image).clip(0, 255).astype(np.uint8),
            camera,
            DepthView(np.rint(1000 * depth).clip(0, 65535).astype(np.uint16), 0.001),
            pose,
        )


@dataclass(frozen=True, eq=False)
class Backdrop:
    """A textured vertical plane behind the row, at y = BACKDROP_DISTANCE_M."""

    texture: np.ndarray
    left_m: float
    """The world x of the texture's first column. Its middle row is at CAMERA_HEIGHT_M."""

    def render_view(self, pose: np.ndarray, camera: Pinhole) -> np.ndarray:
        """Render the plane at 720p from `pose`, the transform from the camera frame to the world frame."""
        texel_m = TILE_SIZE_M / TILE_SIZE_PX
        top_m = CAMERA_HEIGHT_M + texel_m * len(self.texture) / 2
        origin = np.array([self.left_m, BACKDROP_DISTANCE_M, top_m]) - pose[:3, 3]
        texel_to_ray = pose[:3, :3].T @ np.column_stack([(texel_m, 0, 0), (0, 0, -texel_m), origin])
        homography = np.linalg.inv(camera.matrix @ texel_to_ray)
        return _warp_image(self.texture, homography, cv2.INTER_LINEAR)


def build_backdrop(photos: list[np.ndarray], x_range: tuple[float, float], seed: int = SEED) -> Backdrop:
    """Build a shuffled mosaic of `photos` that covers `x_range` in metres and a 720p view's height."""
    row_count = int(np.ceil(BACKDROP_DISTANCE_M * HD.height / HD.camera.fy / TILE_SIZE_M))
    column_count = int(np.ceil((x_range[1] - x_range[0]) / TILE_SIZE_M))
    tiles = [cv2.resize(photo, (TILE_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA) for photo in photos]
    indices = np.resize(np.random.default_rng(seed).permutation(len(tiles)), (row_count, column_count))
    return Backdrop(np.vstack([np.hstack([tiles[index] for index in row]) for row in indices]), x_range[0])


def build_stereo_stream(
    photos: list[np.ndarray], frame_count: int, seed: int = SEED
) -> tuple[Orchard, Iterator[Shot]]:
    """Return an orchard, and 720p stereo shots at RATE_HZ along its row, with `photos` as the backdrop.

    Stalks, branches and the leaves that hide fruit are rendered. `Shot.depth` is infinite on the backdrop.
    """
    travel_m = SPEED_M_S * frame_count / RATE_HZ
    canopy = Canopy(along=(-0.7, travel_m + 0.7), leaves_per_m2=20)
    orchard = plant("apple", round(FRUIT_PER_METRE * np.ptp(canopy.along)), canopy, seed=seed)
    foliage = orchard.foliage[orchard.foliage.kind <= LEAF]  # no hedge or ground
    orchard = replace(orchard, foliage=foliage[foliage.centre[:, 1] < BACKDROP_DISTANCE_M])
    margin_m = BACKDROP_DISTANCE_M * HD.width / 2 / HD.camera.fx + HD.baseline
    backdrop = build_backdrop(photos, (-margin_m, travel_m + margin_m), seed)
    return orchard, (
        shoot(orchard, pose, HD, seconds=index / RATE_HZ, background=backdrop.render_view)
        for index, pose in enumerate(along_row(frame_count, SPEED_M_S, RATE_HZ))
    )


def _compute_stamp(index: int) -> int:
    return START_NS + round(index * 1e9 / RATE_HZ)


def _warp_image(source: np.ndarray, homography: np.ndarray, interpolation: int) -> np.ndarray:
    """Warp to a 720p image. `homography` maps its pixels to those of `source`."""
    return cv2.warpPerspective(source, homography, SIZE_720P, flags=interpolation | cv2.WARP_INVERSE_MAP)
