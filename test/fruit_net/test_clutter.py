import numpy as np
import pytest

from fruit_perception.training.data.clutter import FRUITLESS_FRACTION, add_clutter_scenes
from fruit_perception.training.data.samples import FRUIT_DTYPE, Sample, create_empty_sample

IMAGE = np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(("fruitless_count", "photo_fraction"), [(0, 0), (1, 0.8), (50, 0.8)])
def test_add_clutter_scenes_gives_fixed_fraction_of_fruitless_draws(fruitless_count, photo_fraction):
    with_fruit = [Sample(IMAGE, IMAGE[..., 0], np.zeros(1, FRUIT_DTYPE))] * 2
    fruitless = [create_empty_sample(IMAGE)] * fruitless_count
    sources = add_clutter_scenes(np.random.default_rng(0), with_fruit + fruitless)
    weights = np.array([source.sampling_weight for source in sources])
    is_fruitless = np.array([not len(source.fruit) for source in sources])
    is_photo = np.array([source.image is IMAGE for source in sources])
    assert is_photo.sum() == 2 + fruitless_count
    assert np.average(is_fruitless, weights=weights) == pytest.approx(FRUITLESS_FRACTION)
    assert np.average(is_photo[is_fruitless], weights=weights[is_fruitless]) == pytest.approx(photo_fraction)
    assert all(source.image.std() > 10 for source in sources if source.image is not IMAGE)
