"""The picker never offers the former position of a fruit that has moved."""

import numpy as np
import pytest
from harvest_scene import NO_DEPTH, TrackerHarness, create_observation

from fruit_perception.harvest.picking import Offer, Outcome, Picker, Request
from fruit_perception.harvest.refusal import ExclusionCause


@pytest.mark.parametrize(
    ("fruit_count", "displacement"), [(1, 0.025), (1, 0.04), (1, 0.1), (3, 0.15), (5, 0.3), (5, 0.6)]
)
def test_picker_offers_only_current_positions_after_displacement(fruit_count, displacement):
    harness = TrackerHarness()
    picker, x_positions = Picker(harness.tracker), 0.17 * np.arange(fruit_count) - 0.4 * (fruit_count > 1)
    harness.run_frames([create_observation(x, z=1.2) for x in x_positions], 30, NO_DEPTH)
    target_id = picker.next_fruit(Request("arm"), harness.now_ns).fruit.id
    moved = [create_observation(x, z=1.2 + displacement) for x in x_positions]
    for _ in range(40):
        harness.run_frames(moved, 1, NO_DEPTH)
        if isinstance(offer := picker.next_fruit(Request("arm"), harness.now_ns), Offer):
            assert min(np.linalg.norm(offer.grasp[:3, 3] - fruit.position) for fruit in moved) <= 0.01
            assert offer.fruit.id == target_id
    picker.report(target_id, Outcome.FAILED, harness.now_ns)
    offer = picker.next_fruit(Request("arm"), harness.now_ns)
    assert min(np.linalg.norm(offer.grasp[:3, 3] - fruit.position) for fruit in moved) <= 0.01


def test_picker_keeps_reservation_when_tracks_merge():
    harness = TrackerHarness()
    picker = Picker(harness.tracker)
    harness.run_frames([create_observation()], 20, NO_DEPTH)
    harness.run_frames([create_observation(z=1.56)], 25, NO_DEPTH)
    reserved_id = picker.next_fruit(Request("left"), harness.now_ns).fruit.id
    for millimetres in range(85):
        harness.run_frames([create_observation(z=max(1.56 - millimetres / 1000, 1.52))], 1, NO_DEPTH)
    assert harness.ids == [reserved_id]
    assert picker.peek_offer(Request("right"), harness.now_ns).exclusion_counts == {
        ExclusionCause.RESERVED: 1
    }
    picker.report(reserved_id, Outcome.PICKED, harness.now_ns)
    assert harness.ids == []
