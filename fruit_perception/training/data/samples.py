"""Training samples: an image with an instance mask and a whole outline for each fruit."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from fruit_perception.camera.codecs import read_photo
from fruit_perception.detectors.common.amodal_outline import (
    OutlineSupport,
    compute_inscribed_ellipse,
    fit_amodal_outline,
)
from fruit_perception.detectors.contract import Ellipse
from fruit_perception.detectors.fruit_net.inputs import BORDER_VALUE
from fruit_perception.evaluation.labels import Label, LabelledPhoto
from fruit_perception.training.data.box_masks import estimate_box_mask

MAX_IMAGE_SIDE = 1600
MAX_MEDIAN_RADIUS = 64
"""A photo is downscaled until its median fruit has at most this radius in pixels, which bounds memory."""
# Loss weights of an outline or a mask, by how it was obtained.
EXACT, FROM_BOX, FROM_EXTENT = 1.0, 0.4, 0.02
_OUTLINE_WEIGHTS = {OutlineSupport.WHOLE: EXACT, OutlineSupport.ARC: 0.3, OutlineSupport.EXTENT: FROM_EXTENT}

FRUIT_DTYPE = np.dtype(
    [
        ("ellipse", np.float32, 5),  # the whole outline
        ("outline_weight", np.float32),  # 0 marks a region that is neither fruit nor background
        ("mask_weight", np.float32),
        ("class_index", np.float32),  # -1 if unknown
        ("ripeness", np.float32),  # from 0 to 1, or -1 if unknown
    ]
)


@dataclass(eq=False)
class Sample:
    """An image and its fruit, in OpenCV's pixel coordinates."""

    image: np.ndarray
    """(H, W, 3) uint8 BGR."""
    instance_mask: np.ndarray
    """(H, W) uint16: 1 + the index of the fruit that each pixel shows, or 0."""
    fruit: np.ndarray
    """(n,) FRUIT_DTYPE."""
    unlabelled_radius: float = 0.0
    """Fruit with a smaller radius, in far rows, may have no label."""
    background_weight: float = 1.0
    """Loss weight of what has no label. It is low where the labels are incomplete."""
    is_near_row_complete: bool = False
    """Whether every fruit above `unlabelled_radius` has a label, so that any other detection is false."""
    sampling_weight: float = 1.0
    """Relative frequency with which the image is drawn."""
    mined: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    """(m, 4) x, y, radius and score of detections that have no label. See `mining`."""

    def compute_visibility(self) -> np.ndarray:
        """Return the (n,) visible fraction of each whole outline."""
        counts = np.bincount(self.instance_mask[::2, ::2].ravel(), minlength=len(self.fruit) + 1)[1:]
        return 4 * counts / (np.pi * self.fruit["ellipse"][:, 2:4].prod(axis=1))

    def compute_mean_color(self, index: int) -> np.ndarray:
        """Return the (3,) mean BGR of one fruit's visible pixels."""
        return np.array(cv2.mean(self.image, (self.instance_mask == index + 1).view(np.uint8))[:3])


def create_empty_sample(image: np.ndarray) -> Sample:
    """Return a sample with no fruit."""
    return Sample(image, np.zeros(image.shape[:2], np.uint16), np.zeros(0, FRUIT_DTYPE))


def estimate_ripeness(color: np.ndarray) -> float:
    """Map the hue of a BGR skin color to a ripeness: 0 for green (70 degrees) and 1 for red (15)."""
    hue = 360 * colorsys.rgb_to_hsv(*(color[::-1] + 1e-3))[0]
    return float(np.interp((hue + 120) % 360 - 120, (15, 70), (1, 0)))


def _read_downscaled(photo: LabelledPhoto) -> tuple[np.ndarray, list[Label]]:
    image = read_photo(photo.path)
    median_radius = np.median([max(label.box[2:]) / 2 for label in photo.labels] or [1])
    scale = float(min(1, MAX_MEDIAN_RADIUS / median_radius, MAX_IMAGE_SIDE / max(image.shape)))
    labels = [
        replace(
            label,
            box=tuple(scale * np.array(label.box)),
            outline=tuple(scale * polygon for polygon in label.outline),
            circle=label.circle and tuple(scale * np.array(label.circle)),
        )
        for label in photo.labels
    ]
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), labels


def _estimate_shape(
    image: np.ndarray, label: Label, is_elongated: bool, box_tightness: float | None
) -> tuple[np.ndarray, Ellipse, float, float]:
    """Return a label's visible mask, its whole outline with COCO's origin, and the two loss weights."""
    if label.outline:
        mask = label.render_mask(*image.shape[:2])
        ellipse, evidence = fit_amodal_outline(label.outline, is_elongated)
        weights = _OUTLINE_WEIGHTS[evidence], EXACT
    else:
        mask = estimate_box_mask(image, label.box)
        ellipse, weights = compute_inscribed_ellipse(*label.box), (FROM_BOX, FROM_BOX)
        if is_elongated and mask.any():  # a box does not give the direction of a slanted fruit
            hull = cv2.convexHull(np.argwhere(mask)[:, ::-1].astype(np.float32) + 0.5)
            ellipse, _ = fit_amodal_outline([hull[:, 0]], True)
        elif box_tightness is not None:
            ellipse = ellipse._replace(
                semi_major=box_tightness * ellipse.semi_major, semi_minor=box_tightness * ellipse.semi_minor
            )
            weights = FROM_EXTENT, 0
    if label.circle:
        ellipse, weights = Ellipse(*label.circle, label.circle[2], 0.0), (EXACT, weights[1])
    return mask, ellipse, *weights


def load_sample(
    photo: LabelledPhoto, is_elongated: bool, box_tightness: float | None, class_names: Sequence[str] = ()
) -> Sample:
    """Read one photo. `box_tightness` is from `measure_box_tightness`.

    A fruit's `class_index` is that of its label's class in `class_names`, or 0 without `class_names`.
    """
    image, labels = _read_downscaled(photo)
    instance_mask = np.zeros(image.shape[:2], np.uint16)
    instances = [label for label in labels if label.visible > 0]
    instances.sort(key=lambda label: (bool(label.outline), -max(label.box[2:])))  # the last drawn is on top
    fruit = np.zeros(len(instances), FRUIT_DTYPE)
    for index, label in enumerate(instances):
        mask, *shape = _estimate_shape(image, label, is_elongated, box_tightness)
        fruit[index] = *shape, class_names.index(label.class_name[1]) if class_names else 0, -1
        instance_mask[mask] = index + 1
    ellipses, is_uncertain = fruit["ellipse"], fruit["outline_weight"] < 2 * FROM_EXTENT
    ellipses[:, :2] -= 0.5
    if not is_uncertain.all():  # a mostly occluded fruit is about as large as its neighbors
        visible_radii = ellipses[is_uncertain, 2:4]
        neighbor_radius = 0.85 * np.median(ellipses[~is_uncertain, 3])
        ellipses[is_uncertain, 2:4] = np.clip(neighbor_radius, visible_radii, 1.5 * visible_radii)
    for crowd in (label for label in labels if label.visible == 0):  # neither single fruit nor background
        left, top, width, height = np.maximum(crowd.box, 0).astype(int)
        window = np.s_[top : top + height, left : left + width]
        image[window][instance_mask[window] == 0] = BORDER_VALUE
    return Sample(image, instance_mask, fruit, 0.55 * float(np.median(ellipses[:, 2])) if instances else 0.0)


def measure_box_tightness(photos: Sequence[LabelledPhoto]) -> float | None:
    """Return the median ratio of an outline's extent to its box's, or None if no label has an outline."""
    ratios = [
        np.ptp(np.concatenate(label.outline), axis=0).sum() / max(sum(label.box[2:]), 1)
        for photo in photos
        for label in photo.labels
        if label.outline
    ]
    return min(1.0, float(np.median(ratios))) if ratios else None
