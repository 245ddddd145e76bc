import numpy as np
import pytest
from drawn_fruit import create_circle, create_foliage_image, draw_ellipse
from scipy.ndimage import label

from fruit_perception.detectors.common.splitting import split_touching_regions


@pytest.mark.parametrize(("distance", "component_count"), [(10, 1), (52, 2)])
def test_split_touching_splits_only_at_narrow_neck(distance, component_count):
    image = create_foliage_image()
    mask = draw_ellipse(image, create_circle(100, 100, 30)) | draw_ellipse(
        image, create_circle(100 + distance, 104, 30)
    )
    assert label(split_touching_regions(mask.view(np.uint8)), np.ones((3, 3)))[1] == component_count
