"""Approaches and obstacle points on rendered depth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fruit_perception.camera.frame import DepthView
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.corridor import measure_clearances
from fruit_perception.harvest.picking import Offer, Picker, Request
from fruit_perception.harvest.refusal import ExclusionCause
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.locate.locator import Locator
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.picking_cell import add_limbs, measure_limb_distance
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.scenes import in_view
from fruit_perception.simulation.shots import shoot


def render_limbs(depth_source, seed=0):
    orchard = in_view(12, seed=seed, touching=0.0, occluded=0.0)
    add_limbs(orchard, np.arange(0, 12, 2), seed)
    return orchard, shoot(orchard, in_lane(), Rig(depth_source=depth_source))


def create_picker(shot, edit=lambda frame: frame, **values):
    settings, crop = Settings(confirm_looks=1, **values), load_crop("apple")
    outcomes = Locator(crop, settings.locate).locate(shot.frame, shot.detections)
    tracker = Tracker(crop, settings.harvest, "odom")
    tracker.update(edit(shot.frame), [outcome for outcome in outcomes if isinstance(outcome, Fruit)])
    return Picker(tracker)


def collect_offers(picker):
    offers = []
    while isinstance(offer := picker.next_fruit(Request(), picker.tracker.stamp_ns), Offer):
        offers.append(offer)
    return offers


def measure_offer(orchard, offer):
    surface = offer.grasp[:3, 3] - offer.grasp[:3, 2] * offer.fruit.diameter / 2
    return measure_limb_distance(orchard, offer.pre_grasp[:3, 3], surface)


@pytest.mark.parametrize("depth_source", ["depth", "stereo"])
@pytest.mark.parametrize("seed", range(2))
def test_picker_keeps_stated_clearance_from_limbs(depth_source, seed):
    orchard, shot = render_limbs(depth_source, seed)
    unchecked = collect_offers(create_picker(shot, check_obstacles=False))
    assert sum(measure_offer(orchard, offer) < 0.015 for offer in unchecked) >= 4
    offers = collect_offers(create_picker(shot))
    assert len(offers) >= 5
    for offer in offers:
        assert offer.clearance >= 0.02
        assert measure_offer(orchard, offer) > max(0.018, offer.clearance - 0.006)


@pytest.mark.parametrize("depth", [0, 400], ids=["no depth", "occluded"])
def test_picker_does_not_treat_unobserved_space_as_free(depth):
    def replace_view(frame):
        ranging = DepthView(np.full_like(frame.ranging.image, depth), 0.001)
        return replace(frame, image=np.full_like(frame.image, 90), ranging=ranging)

    picker = create_picker(render_limbs("depth")[1], replace_view)
    refusal = picker.next_fruit(Request(), picker.tracker.stamp_ns)
    assert refusal.exclusion_counts[ExclusionCause.APPROACH_BLOCKED] >= 10


def test_picker_passes_leaves_unless_avoid_leaves_is_set():
    shot = shoot(in_view(12, seed=2, touching=0.0, occluded=1.0), in_lane(), Rig(depth_source="depth"))
    offers, cautious_offers = (
        collect_offers(create_picker(shot, avoid_leaves=each)) for each in (False, True)
    )
    assert len(offers) >= 9
    assert sum(each.clearance for each in cautious_offers) < sum(each.clearance for each in offers)


@pytest.mark.parametrize("depth_source", ["depth", "stereo"])
def test_tracker_computes_obstacles_with_limbs_and_without_fruit(depth_source):
    orchard, shot = render_limbs(depth_source)
    tracker = create_picker(shot).tracker
    points = tracker.compute_obstacles("")
    # Stereo gives many thin limbs the depth of their background.
    limb_count = np.count_nonzero(cdist(orchard.foliage.centre[-6:], points).min(axis=1) < 0.015)
    assert limb_count >= (6 if depth_source == "depth" else 2)
    assert cdist([fruit.position for fruit in tracker.get_fruits()], points).min() > 0.05


def test_measure_clearances_does_not_see_behind_the_target():
    shot = shoot(in_view(1, occluded=0.0), in_lane(), Rig(depth_source="depth"))
    tracker = create_picker(shot).tracker
    (track,) = tracker.get_track(1)
    directions = np.outer([1, -1], track["view_direction"])
    front, back = measure_clearances(track, tracker.get_target_views(1), directions, tracker.settings)
    assert front >= tracker.settings.approach_clearance and back == 0
