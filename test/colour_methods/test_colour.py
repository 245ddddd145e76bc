import numpy as np
import pytest

from fruit_perception.detectors.common.colour import (
    apply_colour_table,
    get_bin_colours,
    get_index_table,
    quantize_colours,
)


def test_colour_table_returns_entry_of_nearest_bin():
    image = np.random.default_rng(0).integers(0, 256, (40, 50, 3), dtype=np.uint8)[:, ::2]
    table = np.random.default_rng(1).integers(0, 256, len(get_bin_colours()), dtype=np.uint8)
    assert np.array_equal(apply_colour_table(image, table), table[quantize_colours(image)])
    assert np.abs(get_bin_colours()[quantize_colours(image)] - image).max() <= 3.5


@pytest.mark.parametrize(
    ("colour", "released_mean"),
    [
        ("red", 95.013),
        ("orange", 40.983),
        ("yellow", 36.602),
        ("green", 68.415),
        ("purple", 73.828),
        ("white", 20.732),
    ],
)
def test_index_table_matches_release(colour, released_mean):
    assert get_index_table(colour).mean() == pytest.approx(released_mean, abs=0.01)
