from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harvest_scene import BACKGROUND_DEPTH_M, GREEN, NS_PER_SECOND, TrackerHarness, create_observation
from scipy.spatial.transform import Rotation

from fruit_perception.errors import InputError
from fruit_perception.harvest.approach import Box
from fruit_perception.harvest.pick_state import PickState
from fruit_perception.harvest.picking import Offer, Outcome, Picker, Request
from fruit_perception.harvest.refusal import ExclusionCause, Refusal, RefusalReason


class PickerHarness(TrackerHarness):
    def __init__(self, *observations, **settings):
        super().__init__(**settings)
        self.observations, self.picker = list(observations), Picker(self.tracker)
        self.run_frames(self.observations, frame_count=3)

    def request_offer(self, **request):
        return self.picker.next_fruit(Request(**request), self.now_ns)

    def request_id(self, **request):
        return self.request_offer(**request).fruit.id

    def request_exclusions(self, **request):
        return self.request_offer(**request).exclusion_counts

    def report_outcome(self, fruit_id, outcome):
        self.picker.report(fruit_id, outcome, self.now_ns)


def create_box(centre, size, degrees=0):
    pose = np.eye(4)
    pose[:3] = np.column_stack([Rotation.from_euler("z", degrees, degrees=True).as_matrix(), centre])
    return Box(pose, np.array(size, float))


def test_picker_approaches_along_view_direction_with_level_gripper():
    offer = PickerHarness(create_observation()).request_offer()
    assert offer.grasp[:3] == pytest.approx(np.array([[1, 0, 0, 0], [0, 0, 1, 1], [0, -1, 0, 1.5]]))
    assert offer.pre_grasp[:3, :3] == pytest.approx(offer.grasp[:3, :3])
    assert offer.pre_grasp[:3, 3] == pytest.approx([0, 1 - 0.035 - 0.12, 1.5])


@pytest.mark.parametrize(
    "worse_fields", [{"y": 1.2}, {"visible": 0.6}, {"sigma": 0.01}, {"colour": GREEN}], ids=str
)
def test_picker_prefers_nearer_more_visible_more_certain_and_riper_fruit(worse_fields):
    assert PickerHarness(create_observation(-0.2, **worse_fields), create_observation(0.2)).request_id() == 2


@pytest.mark.parametrize(
    ("fruit", "settings", "request_fields", "cause"),
    [
        ({}, {}, {"reach": 0.9}, ExclusionCause.OUT_OF_REACH),
        ({}, {}, {"origin": np.array([2.0, 0, 1.5])}, ExclusionCause.OUT_OF_REACH),
        ({}, {"min_height": 1.6}, {}, ExclusionCause.BELOW_MIN_HEIGHT),
        (
            {},
            {},
            {"keep_out": [create_box((0.3, 1.3, 1.5), (0.8, 0.02, 0.1), 45)]},
            ExclusionCause.IN_KEEP_OUT_BOX,
        ),
        ({}, {}, {"keep_out": [create_box((0, 0.9, 1.5), (1, 0.001, 1))]}, ExclusionCause.APPROACH_BLOCKED),
        ({"colour": GREEN}, {"min_ripeness": 0.5}, {}, ExclusionCause.BELOW_MIN_RIPENESS),
        ({"visible": 0.25}, {}, {}, ExclusionCause.BELOW_MIN_VISIBLE),
        ({"sigma": 0.04}, {}, {}, ExclusionCause.ABOVE_MAX_UNCERTAINTY),
    ],
)
def test_picker_reports_exclusion_cause(fruit, settings, request_fields, cause):
    refusal = PickerHarness(create_observation(**fruit), **settings).request_offer(**request_fields)
    assert (refusal.reason, refusal.exclusion_counts) == (RefusalReason.ALL_EXCLUDED, {cause: 1})


def test_picker_does_not_offer_tentative_track():
    assert (
        PickerHarness(create_observation(), confirm_looks=4).request_offer().reason is RefusalReason.NO_FRUIT
    )


def test_refusal_prints_count_of_each_cause():
    refusal = PickerHarness(
        create_observation(y=1.3), create_observation(0.2, y=1.3), create_observation(-0.2, visible=0.25)
    ).request_offer(reach=1.2)
    assert str(refusal) == refusal.message == "no fruit to offer: 2 out of reach, 1 below min_visible"


def test_exclusion_cause_descriptions_are_released_phrases():
    assert ", ".join(cause.description for cause in ExclusionCause) == (
        "out of reach, below min_height, in a keep_out box, stale, moving, held for another arm, skipped, "
        "failed max_attempts times, below min_ripeness, below min_visible, above max_uncertainty, "
        "with no clear approach, reserved with no report for hold_time, in a gripper"
    )


def test_picker_rates_ripeness_independently_of_brightness():
    assert PickerHarness(create_observation(colour=(0.21, 0.054, 0.06)), min_ripeness=0.9).request_id() == 1


def test_picker_does_not_offer_stale_fruit():
    assert Picker(TrackerHarness().tracker).peek_offer(Request(), 0).reason is RefusalReason.NO_FRAME
    harness = PickerHarness(create_observation())
    harness.run_frames([], frame_count=25)
    assert harness.request_exclusions() == {ExclusionCause.STALE: 1}
    harness.run_frames(harness.observations)
    for seconds in (3, -50):
        assert (
            harness.picker.peek_offer(Request(), harness.now_ns + seconds * NS_PER_SECOND).reason
            is RefusalReason.STALE_MAP
        )
    assert harness.request_id(arm="a") == 1
    harness.run_frames([], frame_count=2, depth=BACKGROUND_DEPTH_M)
    assert harness.request_exclusions(arm="a") == {ExclusionCause.STALE: 1}


def test_picker_keeps_overdue_reservation_until_report():
    harness = PickerHarness(create_observation(), create_observation(0.2), hold_time=5)
    assert harness.picker.peek_offer(Request("right"), harness.now_ns).fruit.id == 1
    assert [harness.request_id(arm=name) for name in ("left", "right", "right", "left")] == [1, 2, 2, 1]
    assert harness.request_exclusions() == {ExclusionCause.RESERVED: 2}
    assert harness.picker.get_reserved_ids() == {1, 2}
    harness.run_frames(harness.observations, frame_count=51)
    assert harness.request_exclusions() == {ExclusionCause.OVERDUE: 2}
    assert harness.picker.get_overdue_arms(harness.now_ns) == {1: "left", 2: "right"}
    assert harness.request_id(arm="left") == 1
    assert harness.picker.get_overdue_arms(harness.now_ns) == {2: "right"}
    harness.report_outcome(2, Outcome.FAILED)
    assert harness.request_id() == 2


def test_picker_gives_concurrent_requests_different_fruit():
    harness = PickerHarness(*(create_observation(0.1 * n - 0.4) for n in range(8)))
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda name: harness.request_id(arm=name), "abcdefgh")) == harness.ids


def test_picker_does_not_offer_picked_fruit_that_is_still_observed():
    harness = PickerHarness(create_observation(), hold_time=1)
    harness.report_outcome(harness.request_id(), Outcome.PICKED)
    assert harness.run_frames(harness.observations, frame_count=30) == [1]
    assert harness.request_offer().reason is RefusalReason.NO_FRUIT


def test_picker_does_not_offer_picked_fruit_in_moving_gripper():
    harness = PickerHarness(create_observation())
    harness.report_outcome(harness.request_id(), Outcome.PICKED)
    for y in np.arange(1, 0.5, -0.005):
        harness.run_frames([create_observation(y=y)], depth=BACKGROUND_DEPTH_M)
        assert isinstance(harness.request_offer(), Refusal)


def test_picker_offers_fruit_behind_picked_one_with_new_id():
    harness = PickerHarness(create_observation())
    harness.report_outcome(harness.request_id(), Outcome.PICKED)
    harness.run_frames([create_observation(y=1.07, sigma=0.015)], frame_count=3)
    assert harness.request_id() == 2


def test_picker_accepts_report_after_track_deletion():
    harness = PickerHarness(create_observation())
    offered_id = harness.request_id()
    harness.run_frames([], frame_count=10, depth=BACKGROUND_DEPTH_M)
    assert harness.ids == []
    harness.report_outcome(offered_id, Outcome.PICKED)
    assert harness.picker.get_reserved_ids() == set()


def test_picker_corrects_report_and_counts_repeated_report_once():
    harness = PickerHarness(create_observation())
    harness.report_outcome(harness.request_id(), Outcome.PICKED)
    for _ in range(3):
        harness.report_outcome(1, Outcome.FAILED)
    assert [each.failure_count for each in harness.picker.list_fruit(harness.now_ns)] == [1]
    harness.report_outcome(harness.request_id(), Outcome.FAILED)
    assert harness.request_exclusions() == {ExclusionCause.MAX_ATTEMPTS_REACHED: 1}
    harness.report_outcome(1, Outcome.PICKED)
    assert [each[1:] for each in harness.picker.list_fruit(harness.now_ns)] == [(PickState.PICKED, "", 1)]


def test_picker_predicts_hidden_target_and_never_substitutes_it():
    harness = PickerHarness(create_observation(), create_observation(0.3), max_prediction_time=4)
    assert not harness.request_offer(arm="a").is_predicted
    harness.run_frames(harness.observations[1:], frame_count=30)
    offer = harness.request_offer(arm="a")
    assert (offer.fruit.id, offer.is_predicted) == (1, True)
    assert offer.grasp[:3, 3] == pytest.approx([0, 1, 1.5])
    harness.run_frames(harness.observations[1:], frame_count=11)
    assert harness.request_offer(arm="a").reason is RefusalReason.TARGET_UNAVAILABLE
    harness.run_frames(harness.observations[1:], frame_count=10, depth=BACKGROUND_DEPTH_M)
    assert harness.request_offer(arm="a").reason is RefusalReason.TARGET_LOST
    harness.report_outcome(1, Outcome.FAILED)
    assert harness.request_id(arm="a") == 2


@pytest.mark.parametrize("is_reported", [False, True])
@pytest.mark.parametrize("position", [(0, 0.6, 1.5), (0.25, 0.7, 1.3), (0.5, 0.0, 1.5)], ids=str)
def test_picker_does_not_offer_fruit_that_reappears_in_gripper(position, is_reported):
    harness = PickerHarness(create_observation())
    harness.run_frames(harness.observations, depth=BACKGROUND_DEPTH_M)
    harness.request_id(arm="a")
    if is_reported:
        harness.report_outcome(1, Outcome.PICKED)
    harness.run_frames([], frame_count=8, depth=BACKGROUND_DEPTH_M)
    carried = create_observation(position[0], max(position[1], 0.2), position[2])
    assert harness.run_frames([carried], frame_count=3, camera_x=position[0]) == [2]
    assert harness.request_exclusions(arm="b") == {ExclusionCause.CARRIED: 1}
    assert 2 in harness.picker.get_reserved_ids()


def test_picker_offers_fruit_that_was_hidden_at_previous_pick():
    harness = PickerHarness(create_observation())
    harness.report_outcome(harness.request_id(arm="a"), Outcome.PICKED)
    harness.run_frames([create_observation(0.3)], frame_count=3)
    assert harness.request_id(arm="a") == 2


@pytest.mark.parametrize(("crop", "expected_id"), [("apple", 2), ("green_apple", 1)])
def test_picker_applies_min_ripeness_of_crop(crop, expected_id):
    pale_red = (0.75, 0.43, 0.39)
    observations = create_observation(colour=GREEN), create_observation(0.3, colour=pale_red)
    harness = PickerHarness(*observations, crop=crop)
    assert harness.request_id() == expected_id
    assert isinstance(harness.request_offer(), Refusal) == (crop == "apple")


def test_picker_retries_failed_fruit_last_and_up_to_max_attempts():
    harness, order = PickerHarness(create_observation(), create_observation(0.3)), []
    while isinstance(response := harness.request_offer(), Offer):
        order.append(response.fruit.id)
        harness.report_outcome(response.fruit.id, Outcome.FAILED)
    assert order == [1, 2, 1, 2]
    assert response.exclusion_counts == {ExclusionCause.MAX_ATTEMPTS_REACHED: 2}


def test_picker_offers_skipped_fruit_after_hold_time():
    harness = PickerHarness(create_observation(), hold_time=1)
    harness.report_outcome(harness.request_id(), Outcome.SKIPPED)
    assert harness.request_exclusions() == {ExclusionCause.SKIPPED: 1}
    harness.run_frames(harness.observations, frame_count=11)
    assert harness.request_id() == 1


@pytest.mark.parametrize(("fruit_id", "outcome"), [(0, 1), (2, 1), (-1, 2), (2**64 - 1, 1), (1, 0), (1, 4)])
def test_picker_ignores_invalid_report(fruit_id, outcome):
    harness = PickerHarness(create_observation())
    harness.request_id(arm="left")
    with pytest.raises(InputError, match="unknown"):
        harness.report_outcome(fruit_id, outcome)
    assert harness.request_exclusions(arm="right") == {ExclusionCause.RESERVED: 1}
    assert harness.request_id(arm="left") == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"reach": np.nan},
        {"reach": np.inf},
        {"reach": -1},
        {"origin": np.array([0, np.nan, 0])},
        {"keep_out": [create_box((np.inf, 0, 0), (1, 1, 1))]},
        {"keep_out": [create_box((0, 0, 0), (1, np.nan, 1))]},
        {"keep_out": [create_box((0, 0, 0), (1, 0, 1))]},
        {"keep_out": [create_box((0, 0, 0), (1, 1, 1))] * 101},
    ],
)
def test_request_rejects_invalid_values(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        Request(**fields)


def test_picker_offers_blocked_fruit_after_blocking_fruit_is_picked():
    harness = PickerHarness(create_observation(y=0.93, colour=GREEN), create_observation(), min_ripeness=0)
    assert harness.request_id(arm="a") == 1
    assert harness.request_exclusions(arm="b") == {
        ExclusionCause.RESERVED: 1,
        ExclusionCause.APPROACH_BLOCKED: 1,
    }
    harness.report_outcome(1, Outcome.PICKED)
    assert harness.request_id(arm="b") == 2


@pytest.mark.parametrize("seed", range(5))
def test_picker_offers_only_collision_free_approaches(seed):
    rng = np.random.default_rng(seed)
    harness = PickerHarness(
        *(
            create_observation(*position)
            for position in rng.uniform((-0.2, 0.8, 1.35), (0.2, 1.1, 1.65), (30, 3))
        ),
        min_height=1.4,
    )
    wall = create_box((0.25, 0.8, 1.5), (0.2, 0.3, 1), 20)
    fruits, offer_count = harness.tracker.get_fruits(), 0
    while isinstance(offer := harness.request_offer(keep_out=[wall]), Offer):
        offer_count += 1
        path = np.linspace(offer.pre_grasp[:3, 3], offer.grasp[:3, 3] - 0.035 * offer.grasp[:3, 2], 100)
        others = np.array([fruit.position for fruit in fruits if fruit.id != offer.fruit.id])
        assert np.linalg.norm(path[:, None] - others, axis=2).min() > 0.035 + 0.019
        assert wall.compute_distance(path).min() > 0.019
        assert path[:, 2].min() >= 1.4
    assert offer_count >= 5


@pytest.mark.parametrize("axis", [(0, 0, 1), (0.5, 0.5, 0.7), (1, 0, 0), (0, -1, 0)])
def test_picker_approaches_elongated_fruit_perpendicular_to_axis(axis):
    axis = np.array(axis) / np.linalg.norm(axis)
    harness = PickerHarness(create_observation(axis=axis, length=0.2), crop="eggplant")
    rotation = harness.request_offer().grasp[:3, :3]
    assert rotation.T @ rotation == pytest.approx(np.eye(3))
    assert np.linalg.det(rotation) == pytest.approx(1)
    assert rotation[:, 1] == pytest.approx(-axis)
    assert rotation[1, 2] >= 0


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.PICKED])
def test_picker_holds_reserved_fruit_that_returns_with_a_new_id(outcome):
    harness = PickerHarness(create_observation())
    harness.request_id(arm="a")
    harness.run_frames([], frame_count=10, depth=BACKGROUND_DEPTH_M)
    assert harness.run_frames([create_observation(y=1.01)], frame_count=3) == [2]
    assert harness.request_exclusions(arm="b") == {ExclusionCause.RESERVED: 1}
    assert harness.picker.get_reserved_ids() == {1, 2}
    harness.report_outcome(1, outcome)
    assert isinstance(harness.request_offer(arm="b"), Offer) == (outcome == Outcome.FAILED)


def test_picker_refuses_late_report_on_fruit_of_another_arm():
    harness = PickerHarness(create_observation())
    harness.picker.report(harness.request_id(arm="a"), Outcome.FAILED, harness.now_ns, "a")
    assert harness.request_id(arm="b") == 1
    with pytest.raises(InputError, match="last offered to 'b'"):
        harness.picker.report(1, Outcome.FAILED, harness.now_ns, "a")
    assert harness.picker.get_target_id("b") == 1


def test_picker_keeps_reservations_when_the_tracker_is_replaced():
    old, new = PickerHarness(create_observation()), PickerHarness()
    old.request_id(arm="a")
    new.tracker.next_id = 10
    new.picker.adopt_reservations(old.picker)
    new.run_frames([create_observation(0.2, 0.7)], frame_count=3)
    assert new.request_offer(arm="a").reason is RefusalReason.TARGET_LOST
    assert new.request_id(arm="b") == 10


@pytest.mark.parametrize("is_reported", [False, True])
def test_picker_does_not_offer_carried_fruit_after_restart(is_reported):
    others = [create_observation(x, colour=GREEN) for x in (-0.4, -0.2, 0.2, 0.4)]
    harness = PickerHarness(create_observation(), *others)
    fruit_id, snapshot = harness.request_id(arm="a"), harness.picker.create_snapshot()
    harness.picker.restore_snapshot(*snapshot)
    if is_reported:
        harness.picker.report(fruit_id, Outcome.PICKED, 5)  # the node has no camera clock yet
    harness.run_frames(others, frame_count=3)
    harness.run_frames([*others, create_observation(0.25, 0.7, 1.3)], frame_count=3)
    assert harness.request_exclusions(arm="b")[ExclusionCause.CARRIED] == 1


def test_picker_prefers_the_predicted_ripeness_to_the_colour():
    harness = PickerHarness(
        create_observation(ripeness=0.1), create_observation(0.3, colour=GREEN, ripeness=0.9)
    )
    assert harness.request_offer().fruit.ripeness == pytest.approx(0.9)
    assert harness.request_exclusions()[ExclusionCause.BELOW_MIN_RIPENESS] == 1
