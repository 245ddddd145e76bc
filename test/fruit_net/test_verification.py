"""Tests of the verification score, and of its cache in a stream."""

import numpy as np
import pytest

from fruit_perception.detectors.fruit_net import features, inputs, verification
from fruit_perception.detectors.fruit_net.candidate_cache import (
    MAX_AGE_NS,
    MAX_VERIFICATIONS,
    VerificationCache,
)
from fruit_perception.detectors.settings import NetworkSettings

COUNT = 2 * MAX_VERIFICATIONS + 3
CIRCLES = np.column_stack([50.0 * np.arange(COUNT), np.full(COUNT, 100.0), np.full(COUNT, 20.0)])


def create_cache():
    """Return a cache whose logit is a circle's x, and the list of its batch sizes."""
    batch_sizes = []

    def compute_logits(levels, circles):
        batch_sizes.append(len(circles))
        return circles[:, 0]

    return VerificationCache(compute_logits), batch_sizes


def test_select_uncertain_orders_the_uncertain_logits_by_distance_from_the_threshold():
    assert verification.select_uncertain(np.array([9, 1.5, -9, 0.7, 0.2]), 0.6).tolist() == [3, 4, 1]


def test_combine_logits_keeps_an_unverified_logit_and_never_raises_that_of_a_close_up():
    verified, relative_radii = np.array([np.nan, 4, 4, -2]), np.array([0.1, 0.1, 0.4, 0.4])
    assert verification.combine_logits(np.ones(4), verified, relative_radii) == pytest.approx([1, 2, 1, 0])


def test_cache_bounds_each_keyframe_and_verifies_each_moving_candidate_once():
    cache, batch_sizes = create_cache()
    for index in range(4):
        cache.advance_time(index)
        cache.get_centers()[:] += (0, 30)
        logits = cache.verify([], CIRCLES + np.array([0, 30 * index, 0]))
    assert batch_sizes == [MAX_VERIFICATIONS, MAX_VERIFICATIONS, 3, 0]
    assert logits.tolist() == CIRCLES[:, 0].tolist()


@pytest.mark.parametrize(
    ("stamp_ns", "change", "is_found"),
    [
        (1, (3, -3, 2), True),
        (1, (0, 12, 0), False),
        (1, (0, 0, 10), False),
        (MAX_AGE_NS, (0, 0, 0), False),
    ],
)
def test_cache_finds_only_a_recent_entry_of_the_same_candidate(stamp_ns, change, is_found):
    cache, _ = create_cache()
    cache.verify([], CIRCLES[:1])
    cache.advance_time(stamp_ns)
    assert np.isfinite(cache.get_entries(CIRCLES[:1] + change)[0]).tolist() == [is_found]


def test_compute_features_does_not_depend_on_the_batch():
    levels = inputs.build_pyramid(
        np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype=np.uint8), 3
    )
    extractor = features.FeatureExtractor(NetworkSettings(threads=1))
    actual = extractor.compute_features(levels, CIRCLES[:3])
    assert actual.shape == (3, features.FEATURE_COUNT)
    assert actual[1] == pytest.approx(extractor.compute_features(levels, CIRCLES[1:2])[0], abs=1e-3)
    assert actual[1] != pytest.approx(actual[2], abs=0.1)
