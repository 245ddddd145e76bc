"""Draws detections and poses on a copy of the image."""

from collections.abc import Sequence

import cv2
import numpy as np

from fruit_perception.camera.frame import Frame
from fruit_perception.detectors.contract import Detection
from fruit_perception.fruit import Fruit
from fruit_perception.locate.rejection import Rejection
from fruit_perception.result import Result

Colour = tuple[int, int, int]
"""Blue, green and red, from 0 to 255."""
DETECTED_COLOUR, REJECTED_COLOUR = (255, 230, 0), (0, 170, 255)
WHITE, BLACK = (255, 255, 255), (0, 0, 0)
MAX_REJECTED_OUTLINES = 5
"""A real orchard frame has about 100 rejected detections, which would hide the located fruit."""
UNOUTLINED_REJECTIONS = Rejection.LOW_CONFIDENCE, Rejection.TOO_FAR, Rejection.DUPLICATE
"""Background fruit and false candidates, which only the legend counts."""


class _LabelLayer:
    """Draws text on a black background, and never over another label or a reserved detection."""

    def __init__(self, canvas: np.ndarray) -> None:
        self._canvas, self._font_scale = canvas, max(0.36, canvas.shape[1] / 3600)
        self._is_occupied = np.zeros(canvas.shape[:2], bool)
        self.line_height = cv2.getTextSize("0", cv2.FONT_HERSHEY_SIMPLEX, self._font_scale, 1)[0][1] + 6

    def reserve_detection(self, detection: Detection) -> None:
        """Keep later labels off the visible pixels of `detection`."""
        self._is_occupied[detection.window] |= detection.mask

    def draw_label(self, text: str, x: float, tops: Sequence[int], colour: Colour) -> bool:
        """Draw `text` centred on `x`, at the first free row of `tops`. Return whether one was free."""
        width = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, self._font_scale, 1)[0][0] + 2
        left = int(max(0, min(x - width / 2, self._canvas.shape[1] - width)))
        for top in tops:
            top = max(0, min(top, self._canvas.shape[0] - self.line_height))
            window = np.s_[top : top + self.line_height, left : left + width]
            if not self._is_occupied[window].any():
                self._is_occupied[window], self._canvas[window] = True, BLACK
                origin, font = (left + 1, top + self.line_height - 4), cv2.FONT_HERSHEY_SIMPLEX
                cv2.putText(self._canvas, text, origin, font, self._font_scale, colour, 1, cv2.LINE_AA)
                return True
        return False


def _draw_annotations(
    image: np.ndarray, annotations: Sequence[tuple[Detection, str, Colour]], legend: Sequence[str] = ()
) -> np.ndarray:
    """Draw outlines and labels. A label that has no free space is shortened or omitted."""
    canvas = image.copy()
    thickness = max(1, round(image.shape[1] / 700))
    for detection, _, colour in annotations:
        offset = detection.left, detection.top
        contours, _ = cv2.findContours(
            detection.mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset
        )
        cv2.drawContours(canvas, contours, -1, WHITE, 1)
        x, y, major, minor, angle = detection.ellipse
        cv2.ellipse(
            canvas, ((x, y), (2 * major, 2 * minor), np.degrees(angle)), colour, thickness, cv2.LINE_AA
        )
    labels = _LabelLayer(canvas)
    for index, line in enumerate(legend):
        labels.draw_label(line, 0, [index * labels.line_height], REJECTED_COLOUR)
    for detection, _, _ in annotations:
        labels.reserve_detection(detection)
    for detection, label, colour in annotations:
        tops = detection.top - labels.line_height - 2, detection.top + len(detection.mask) + 2
        if not labels.draw_label(label, detection.ellipse.x, tops, colour) and colour == DETECTED_COLOUR:
            labels.draw_label(label.partition(" ")[0], detection.ellipse.x, tops, colour)
    return canvas


def draw_detections(image: np.ndarray, detections: Sequence[Detection]) -> np.ndarray:
    """Return a copy of the BGR `image` with each mask in white, and each ellipse and score in cyan."""
    return _draw_annotations(image, [(each, f"{each.score:.2f}", DETECTED_COLOUR) for each in detections])


def draw_overlay(frame: Frame, result: Result) -> np.ndarray:
    """Return a copy of `frame.image`, annotated with `result`.

    Located fruit are cyan, with id, range and diameter. The largest rejected detections are orange, with the
    reason, and a legend counts all of them.
    """
    located, rejected = [], []
    pairs = zip(result.detections, result.outcomes, strict=True)
    for detection, outcome in sorted(pairs, key=lambda pair: -pair[0].mask.size):
        if isinstance(outcome, Fruit):
            distance = np.linalg.norm(outcome.position - frame.pose[:3, 3])
            id_label = f"#{outcome.id % 10_000} " if outcome.id else ""
            located.append(
                (detection, f"{id_label}{distance:.2f}m {1000 * outcome.diameter:.0f}mm", DETECTED_COLOUR)
            )
        elif outcome not in UNOUTLINED_REJECTIONS:
            rejected.append((detection, outcome.description, REJECTED_COLOUR))
    legend = [result.withheld.partition(":")[0]] if result.withheld else []
    legend += [f"{count} rejected: {reason.description}" for reason, count in result.rejections.most_common()]
    return _draw_annotations(frame.image, located + rejected[:MAX_REJECTED_OUTLINES], legend)
