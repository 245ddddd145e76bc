"""Converts masks to COCO polygons."""

import cv2
import numpy as np
from scipy.spatial.distance import cdist

EDITABLE_TOLERANCE_PX = 0.8
"""Just above the 0.71 px of a diagonal's pixel staircase."""


def convert_mask_to_polygons(mask: np.ndarray, left: int, top: int) -> list[list[float]]:
    """Return polygons that contain exactly the pixel centres of `mask`, offset by (`left`, `top`).

    COCO polygons have no holes, so each hole is joined to its outer contour by a zero-width cut.
    """
    upsampled = cv2.resize(mask.astype(np.uint8), None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(upsampled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [np.round((contour[:, 0] + 0.5) / 4) + np.array((left, top)) for contour in contours]
    rings = [ring[np.any(ring != np.roll(ring, 1, axis=0), axis=1)] for ring in rings]
    parents: list[int] = hierarchy[0, :, 3].tolist() if rings else []
    for hole, parent in zip(list(rings), parents, strict=True):
        if parent >= 0 and len(hole):
            nearest = int(np.abs(rings[parent] - hole[0]).sum(axis=1).argmin())
            corner = [(rings[parent][nearest, 0], hole[0, 1])]  # so that the cut runs between pixels
            hole_path = np.concatenate([corner, hole, hole[:1], corner])
            rings[parent] = np.concatenate([rings[parent][: nearest + 1], hole_path, rings[parent][nearest:]])
    return [ring.ravel().tolist() for ring, parent in zip(rings, parents, strict=True) if parent < 0]


def create_editable_polygon(mask: np.ndarray, left: int, top: int) -> list[float]:
    """Return one polygon with few vertices that approximates `mask`, offset by (`left`, `top`).

    Label Studio imports only an annotation's first polygon, so parts are joined by zero-width bridges.
    """
    parts = []
    for coordinates in convert_mask_to_polygons(mask, left, top):
        ring = np.array(coordinates, np.float32).reshape(-1, 2)
        simplified = cv2.approxPolyDP(ring, EDITABLE_TOLERANCE_PX, closed=True)[:, 0]
        parts.append(simplified if len(simplified) > 2 else ring)
    polygon = parts.pop()
    for part in parts:
        index, part_index = divmod(int(cdist(polygon, part).argmin()), len(part))
        polygon = np.concatenate(
            [polygon[: index + 1], part[part_index:], part[: part_index + 1], polygon[index:]]
        )
    return polygon.ravel().tolist()
