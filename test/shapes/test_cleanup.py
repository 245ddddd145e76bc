from drawn_fruit import create_circle, create_foliage_image, draw_ellipse

from fruit_perception.detectors.common.cleanup import clean_mask


def test_clean_mask_removes_small_regions_and_holes_but_keeps_large_hole():
    image = create_foliage_image()
    mask = draw_ellipse(image, create_circle(100, 100, 50))
    leaf = draw_ellipse(image, create_circle(110, 100, 15))
    mask &= ~leaf & ~draw_ellipse(image, create_circle(70, 100, 4))
    mask[200:203, 200:203] = True
    cleaned = clean_mask(mask, 6)
    assert (cleaned[100, 70], cleaned[100, 110], cleaned[201, 201]) == (1, 0, 0)
