"""A small synthetic scene that runs every compiled kernel before the first real frame."""

import cv2
import numpy as np

from fruit_perception.camera.frame import DepthView, Frame, Pinhole, RightView
from fruit_perception.crop import Crop
from fruit_perception.detectors.contract import Detection, Ellipse

CAMERA = Pinhole(300, 300, 160, 120)
RADIUS_PX, DISPARITY_PX = 20, 16
FOLIAGE_BGR = (45, 110, 55)


def create_warm_up_scene(crop: Crop, depth_source: str) -> tuple[list[Frame], list[Detection]]:
    """Return frames of two touching fruit, one for each pixel type of `depth_source`, and the detections."""
    texture = cv2.blur(np.random.default_rng(0).normal(1, 0.3, (240, 320)), (3, 3))
    colours = np.full((240, 320, 3), FOLIAGE_BGR, float)
    y, x = np.mgrid[-RADIUS_PX : RADIUS_PX + 1, -RADIUS_PX : RADIUS_PX + 1]
    disc = x * x + y * y <= RADIUS_PX**2
    detections = [
        Detection(disc, left, 100, Ellipse(left + RADIUS_PX, 100 + RADIUS_PX, RADIUS_PX, RADIUS_PX, 0), 1)
        for left in (130, 168)
    ]
    for detection in detections:
        colours[detection.window][disc] = (crop.ripe_colour or (180, 40, 40))[::-1]
    image = (colours * texture[..., None]).clip(0, 255).astype(np.uint8)
    depth = CAMERA.fx * sum(crop.diameter) / 4 / RADIUS_PX
    views: list[RightView | DepthView] = [
        DepthView(np.full((240, 320), depth / unit, dtype), unit)
        for dtype, unit in ((np.uint16, 0.001), (np.float32, 1.0))
    ]
    if depth_source == "stereo":
        right = np.roll(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), -DISPARITY_PX, axis=1)
        views = [RightView(right, DISPARITY_PX * depth / CAMERA.fx, CAMERA.cx)]
    return [Frame(0, "", image, CAMERA, view) for view in views], detections
