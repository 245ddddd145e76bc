import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fruit_perception.fruit import Fruit
from fruit_perception.yield_map.revisits import merge_revisits
from fruit_perception.yield_map.segments import summarize_segments
from fruit_perception.yield_map.tracklets import Tracklet, TrackletCollector


def plant_row(count, per_metre=25, seed=0):
    """Return (count, 4): the centres and diameters of fruit that do not intersect."""
    rng, fruit = np.random.default_rng(seed), np.empty((0, 4))
    while len(fruit) < count:
        candidate = rng.uniform((0, 0.85, 1.15, 0.06), (count / per_metre, 1.2, 1.85, 0.09))
        if (np.linalg.norm(fruit[:, :3] - candidate[:3], axis=1) > 0.08).all():
            fruit = np.vstack([fruit, candidate])
    return fruit


def pass_row(fruit, start_s, seed, drift=(0, 0, 0), degrees=0, direction=1):
    """Return the tracklets of a drive at 0.25 m/s, with 3 mm of noise."""
    rng = np.random.default_rng(seed)
    noisy = fruit + rng.normal(0, 0.003, fruit.shape)
    positions = Rotation.from_euler("z", degrees, degrees=True).apply(noisy[:, :3]) + drift
    times = (
        start_s
        + 4 * np.abs(fruit[:, 0] - (direction < 0) * fruit[:, 0].max())
        + rng.uniform(0, 1, len(fruit))
    )
    return [Tracklet(times[i], times[i] + 4, positions[i], noisy[i, 3], 0.5, 1) for i in np.argsort(times)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("per_metre", "seen_fraction"), [(25, 1), (25, 0.6), (6, 1), (60, 0.9)])
def test_merge_revisits_counts_drifted_second_pass_once(per_metre, seen_fraction, seed):
    fruit = plant_row(500 if per_metre > 10 else 120, per_metre, seed)
    is_seen = np.random.default_rng(seed).random((2, len(fruit))) < seen_fraction
    tracklets = pass_row(fruit[is_seen[0]], 0, 1) + pass_row(
        fruit[is_seen[1]], 100, 2, (0.25, 0.15, 0.02), 2, -1
    )
    assert len(merge_revisits(tracklets)) == pytest.approx(is_seen.any(axis=0).sum(), rel=0.02)


@pytest.mark.parametrize("per_metre", [6, 25, 60])
def test_merge_revisits_keeps_every_fruit_of_a_single_pass(per_metre):
    assert len(merge_revisits(pass_row(plant_row(500, per_metre), 0, 1))) == 500


def test_merge_revisits_aligns_ten_fruit_passed_three_times():
    fruit = plant_row(10, 5)
    passes = [pass_row(fruit, 30 * index, index, (0.3 * index, 0, 0)) for index in range(3)]
    merged = merge_revisits([tracklet for each in passes for tracklet in each])
    assert np.array([each.position for each in merged]) == pytest.approx(
        np.array([each.position for each in passes[0]])
    )


def test_tracklet_collector_splits_passes_and_leaves_out_deleted_fruit():
    def observe(fruit_id, x):
        return Fruit(
            np.array([x, 1.0, 1.5]), np.eye(3), 0.07, 0.07, None, 1, 1, (1, 0, 0), fruit_id, ripeness=x
        )

    collector = TrackletCollector()
    collector.add_frame(0, [observe(1, 0.2), observe(2, 0.6), observe(0, 0.9)], [])
    collector.add_frame(1, [observe(1, 0.21)], [observe(2, 0.6)])
    collector.add_frame(20, [observe(1, 0.2)], [])
    assert [(each.start_s, each.end_s) for each in collector.tracklets] == [(0, 1), (0, 0), (20, 20)]
    (fruit,) = merge_revisits(collector.tracklets)
    assert (fruit.position[0], fruit.ripeness) == pytest.approx((0.205, 0.205))


@pytest.mark.parametrize("degrees", [0, 40, 90])
def test_summarize_segments_finds_rows_and_metres(degrees):
    first, second = plant_row(200, seed=1), plant_row(200, seed=2) + np.array([0, 3, 0, 0])
    first = first[(first[:, 0] < 2.9) | (first[:, 0] > 4.3)]
    lanes = np.vstack([np.linspace((0, 0, 1), (8, 0, 1)), np.linspace((8, 3, 1), (0, 3, 1))])
    segments = summarize_segments(
        pass_row(first, 0, 1, degrees=degrees) + pass_row(second, 50, 2, degrees=degrees, direction=-1),
        Rotation.from_euler("z", degrees, degrees=True).apply(lanes),
    )
    counts = [[each.fruit_count for each in segments if each.row == row] for row in (1, 2)]
    assert sorted(map(sum, counts)) == [len(first), 200]
    assert {len(each) for each in counts} <= {8, 9}
    assert [each.metre for each in segments if not each.fruit_count] == [3]
    assert np.nanmedian([each.diameter_median for each in segments]) == pytest.approx(0.075, abs=0.003)


def test_summarize_segments_accepts_no_or_one_fruit():
    assert summarize_segments([], []) == []
    assert [each.fruit_count for each in summarize_segments(pass_row(plant_row(1), 0, 1), [(0, 0, 1)])] == [1]


def test_summarize_segments_separates_both_sides_of_a_lane():
    fruit = np.vstack([plant_row(200, seed=1), plant_row(200, seed=2) * (1, -1, 1, 1)])
    segments = summarize_segments(pass_row(fruit, 0, 1), np.linspace((0, 0, 1), (8, 0, 1)))
    assert [sum(each.fruit_count for each in segments if each.row == row) for row in (1, 2)] == [200, 200]
    assert max(each.fruit_count for each in segments) < 45
