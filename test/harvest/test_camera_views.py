"""A wrist camera with a mounting error keeps the ids that a mast camera gave."""

from dataclasses import replace

import numpy as np
import pytest
from harvest_scene import NO_DEPTH, NS_PER_SECOND, TrackerHarness, create_frame, create_observation
from scipy.spatial.transform import Rotation

from fruit_perception.harvest.picking import Picker, Request
from fruit_perception.harvest.track_deletion import is_in_image
from fruit_perception.simulation.paths import looking_at


def observe_positions(harness, camera_name, positions, viewpoint, error_rotation, rng):
    """Return the ids of the `positions` in view, by index."""
    harness.now_ns += NS_PER_SECOND // 20
    pose = looking_at(viewpoint, viewpoint + np.array([0, 1, 0]))
    frame = replace(create_frame(harness.now_ns, NO_DEPTH), pose=pose)
    indices = np.flatnonzero(is_in_image(positions, frame))
    measured = viewpoint + error_rotation.apply(positions[indices] - viewpoint)
    pose[:3, :3] = error_rotation.as_matrix() @ pose[:3, :3]
    observations = [
        create_observation(*each, sigma=0.003) for each in measured + rng.normal(0, 0.001, measured.shape)
    ]
    fruits = harness.tracker.update(frame, observations, camera_name=camera_name)
    return dict(zip(indices.tolist(), [fruit.id for fruit in fruits], strict=True))


@pytest.mark.parametrize("camera_names", [("mast", "wrist"), ("wrist",)], ids=str)
@pytest.mark.parametrize("step_count", [3, 12])
@pytest.mark.parametrize("seed", range(8))
def test_tracker_keeps_ids_of_touching_fruit_with_3_degrees_of_hand_eye_error(seed, step_count, camera_names):
    rng, harness = np.random.default_rng(seed), TrackerHarness()
    centres = np.array([(x, 1.0, z) for x in (-0.25, 0, 0.25) for z in (1.35, 1.65)]) + rng.uniform(
        -0.04, 0.04, (6, 3)
    )
    angles = rng.uniform(0, 2 * np.pi, 6)
    positions = np.vstack(
        [centres, centres + 0.072 * np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)])]
    )
    hand_eye_rotations = {
        name: Rotation.from_rotvec(np.radians(3) * np.array([np.cos(angle), 0, np.sin(angle)]))
        for name, angle in zip(("mast", "wrist"), rng.uniform(0, 2 * np.pi, 2), strict=True)
    }
    initial_viewpoint, picker = np.array([0.0, 0.0, 1.5]), Picker(harness.tracker)
    for _ in range(4):
        expected_ids = observe_positions(
            harness, camera_names[0], positions, initial_viewpoint, hand_eye_rotations[camera_names[0]], rng
        )
    target_id = picker.next_fruit(Request("arm"), harness.now_ns).fruit.id
    target = positions[next(index for index, each in expected_ids.items() if each == target_id)]
    for distance in [*np.geomspace(0.8, 0.15, step_count), 0.15]:
        viewpoints = {"mast": initial_viewpoint, "wrist": target - (0, distance, 0)}
        for name in camera_names:
            ids = observe_positions(harness, name, positions, viewpoints[name], hand_eye_rotations[name], rng)
            assert ids.items() <= expected_ids.items()
    offer = picker.next_fruit(Request("arm"), harness.now_ns)
    assert offer.fruit.id == target_id
    assert np.linalg.norm(offer.grasp[:3, 3] - target) < 0.0115  # 3 degrees at 0.15 m are 8 mm
    assert harness.ids == sorted(expected_ids.values())
