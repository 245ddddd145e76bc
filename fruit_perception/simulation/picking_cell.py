"""A picking cell: limbs before the fruit, a fixed mast camera, and a wrist camera with a gripper."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from fruit_perception.simulation.orchard import CAMERA_HEIGHT_M, Orchard
from fruit_perception.simulation.paths import in_lane, looking_at
from fruit_perception.simulation.planting import BARK_RGB
from fruit_perception.simulation.primitives import WOOD, Primitives, concatenate_primitives, create_tubes
from fruit_perception.simulation.rig import VGA, Rig
from fruit_perception.simulation.scenes import in_view
from fruit_perception.simulation.shots import Shot, shoot

WRIST_RIG = Rig(depth_source="depth")
WRIST_HOME = looking_at(np.array([-0.1, 0.2, 1.45]), np.array([0.0, 1.0, CAMERA_HEIGHT_M]))
TOOL_OFFSET = np.array([0.0, 0.02, 0.04])
"""The tool point in the wrist camera's frame, in metres."""
APPROACH_DISTANCES_M = (0.35, 0.15, 0.0, 0.0)
LIMB_RADIUS_M = 0.005
GRIPPER_RGB = np.array([70.0, 70.0, 80.0])


def add_limbs(orchard: Orchard, fruit_indices: np.ndarray, seed: int = 0) -> None:
    """Add a thin limb across the line of sight from `in_lane()` to each of the fruit `fruit_indices`."""
    rng, centres = np.random.default_rng(seed), orchard.fruit.centre[fruit_indices]
    rays = centres - in_lane()[:3, 3]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    angles = rng.uniform(0, np.pi, len(centres))
    axes = np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)])
    centres = centres - rays * rng.uniform(0.09, 0.14, (len(centres), 1))
    centres += np.cross(axes, rays) * rng.uniform(-0.018, 0.018, (len(centres), 1))
    limbs = create_tubes(centres - 0.07 * axes, centres + 0.07 * axes, LIMB_RADIUS_M, BARK_RGB)
    orchard.foliage = concatenate_primitives(orchard.foliage, limbs)


def measure_limb_distance(orchard: Orchard, start: np.ndarray, end: np.ndarray) -> float:
    """Return the distance in metres from the segment `start` to `end` to the nearest wood but stalks."""
    radii = np.linalg.norm(orchard.foliage.axes[:, :, 0], axis=1)
    is_limb = (orchard.foliage.kind == WOOD) & (radii > 0.002)
    limbs = orchard.foliage[is_limb]
    points = limbs.centre[:, None] + np.linspace(-1, 1, 41)[:, None] * limbs.axes[:, None, :, 2]
    distances = cdist(points.reshape(-1, 3), np.linspace(start, end, 41)).reshape(len(limbs), -1)
    return float((distances.min(axis=1) - radii[is_limb]).min())


@dataclass(eq=False)
class PickingCell:
    """Renders both cameras. The wrist camera's reported pose is off by `hand_eye_error` degrees."""

    orchard: Orchard
    hand_eye_error: float = 2.0
    wrist_pose: np.ndarray = field(default_factory=WRIST_HOME.copy)
    is_target_hidden: bool = False
    """Whether the gripper covers the centre of the wrist camera's image."""

    @classmethod
    def create(
        cls, fruit_count: int, seed: int = 0, sway: float = 0.005, hand_eye_error: float = 2.0
    ) -> "PickingCell":
        """Generate a cell in which every third fruit is behind a limb."""
        orchard = in_view(fruit_count, seed=seed, sway=sway)
        add_limbs(orchard, np.arange(0, fruit_count, 3), seed)
        return cls(orchard, hand_eye_error)

    def move_tool(self, tool_pose: np.ndarray) -> None:
        """Place the wrist camera so that the tool has the (4, 4) `tool_pose`."""
        self.wrist_pose = tool_pose.copy()
        self.wrist_pose[:3, 3] -= tool_pose[:3, :3] @ TOOL_OFFSET

    def iterate_approach(self, pre_grasp: np.ndarray, hides_target: bool) -> Iterator[None]:
        """Move the tool to the (4, 4) `pre_grasp` along its z axis, and yield wherever a frame is due."""
        for distance in APPROACH_DISTANCES_M:
            self.move_tool(pre_grasp)
            self.wrist_pose[:3, 3] -= distance * pre_grasp[:3, 2]
            yield
        self.is_target_hidden = hides_target
        yield

    def retract_wrist(self) -> None:
        """Move the wrist camera to WRIST_HOME."""
        self.wrist_pose, self.is_target_hidden = WRIST_HOME.copy(), False

    def render_mast(self, seconds: float) -> Shot:
        """Render the fixed stereo camera."""
        return shoot(self.orchard, in_lane(), VGA, seconds=seconds)

    def render_wrist(self, seconds: float) -> Shot:
        """Render the RGB-D wrist camera."""
        orchard = self.orchard
        if self.is_target_hidden:
            orchard = replace(
                orchard, foliage=concatenate_primitives(orchard.foliage, self._create_gripper())
            )
        shot, error = shoot(orchard, self.wrist_pose, WRIST_RIG, seconds=seconds), np.eye(4)
        error[:3, :3] = Rotation.from_rotvec(
            np.radians(self.hand_eye_error) * np.array([0.6, 0.8, 0])
        ).as_matrix()
        return replace(shot, frame=replace(shot.frame, pose=self.wrist_pose @ error))

    def _create_gripper(self) -> Primitives:
        ends = (
            np.array([(0, -0.02, 0.1), (0, 0.08, 0.1)]) @ self.wrist_pose[:3, :3].T + self.wrist_pose[:3, 3]
        )
        return create_tubes(ends[:1], ends[1:], 0.028, GRIPPER_RGB)
