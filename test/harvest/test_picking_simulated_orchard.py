import numpy as np
import pytest

from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.picking import Offer, Outcome, Picker, Request
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.locate.locator import Locator
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.scenes import in_view
from fruit_perception.simulation.shots import shoot


@pytest.mark.parametrize(("crop", "fruit_count"), [("apple", 25), ("cotton", 25), ("eggplant", 8)])
def test_picker_clears_plant_with_two_arms_and_offers_no_fruit_twice(crop, fruit_count):
    rig, settings = Rig(depth_source="depth"), Settings(crop=crop, reach=2)
    orchard = in_view(fruit_count, rig, crop, seed=1, touching=0.5, occluded=0.2)
    tracker, locator = Tracker(load_crop(crop), settings.harvest), Locator(load_crop(crop), settings.locate)
    picker = Picker(tracker)
    for index in range(fruit_count // 2 + 6):
        shot = shoot(orchard, in_lane(), rig, seconds=index / 5)
        outcomes = locator.locate(shot.frame, shot.detections)
        tracker.update(shot.frame, [outcome for outcome in outcomes if isinstance(outcome, Fruit)])
        offers = [picker.next_fruit(Request(arm), shot.frame.stamp_ns) for arm in ("left", "right")]
        for offer in (offer for offer in offers if isinstance(offer, Offer)):
            fruit_index = orchard.pick(offer.grasp[:3, 3], within=0.01)
            assert fruit_index is not None
            if crop == "eggplant":
                axis = orchard.fruit.axes[fruit_index, :, 2]
                assert abs(offer.grasp[:3, 1] @ axis) > np.cos(np.radians(20)) * np.linalg.norm(axis)
            picker.report(offer.fruit.id, Outcome.PICKED, shot.frame.stamp_ns)
    assert len(orchard.picked) >= 0.95 * fruit_count
