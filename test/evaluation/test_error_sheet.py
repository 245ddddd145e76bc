import cv2
import numpy as np

from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.evaluation import error_sheet as sheet
from fruit_perception.evaluation.labels import Label, LabelledPhoto


def test_draw_error_sheet_centres_tiles_on_worst_errors(tmp_path):
    boxes, intensities = [(10, 10, 20, 20), (60, 10, 40, 40), (130, 10, 40, 40)], [60, 120, 180]
    image = np.zeros((100, 200, 3), np.uint8)
    for box, intensity in zip(boxes, intensities, strict=True):
        cv2.rectangle(image, box, (intensity,) * 3, cv2.FILLED)
    cv2.imwrite(str(tmp_path / "a.png"), image)
    photo = LabelledPhoto(tmp_path / "a.png", 200, 100, tuple(map(Label, boxes[:2])))
    false_positive = Detection(np.ones((40, 40), bool), 130, 10, Ellipse(150, 30, 20, 20, 0), 0.9)
    pixels = sheet.draw_error_sheet("method", [photo], [[false_positive]])
    side = sheet.TILE_SIDE_PX
    sections = np.split(pixels[..., 0], 2)
    centres = [section[sheet.TITLE_HEIGHT_PX + side // 2, side // 2 :: side][:2] for section in sections]
    assert np.array_equal(centres, [[120, 60], [180, 0]])
