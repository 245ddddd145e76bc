"""yolo: a user's own detection or segmentation model, exported to ONNX."""

from dataclasses import replace

import cv2
import numpy as np

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.amodal_outline import compute_inscribed_ellipse, fit_amodal_outline
from fruit_perception.detectors.common.onnx_session import open_session
from fruit_perception.detectors.common.outline import create_trimmed_detection
from fruit_perception.detectors.contract import Detection, resolve_model_path
from fruit_perception.detectors.yolo.export_format import Boxes, read_format, resolve_class_indices
from fruit_perception.detectors.yolo.method import YoloSettings

# DEFAULT_MIN_SCORE and PADDING_COLOUR are the defaults of Ultralytics.
DEFAULT_MIN_SCORE = 0.25
PADDING_COLOUR = (114, 114, 114)
NMS_IOU = 0.6


class Yolo:
    """Runs the model on the whole image, resized to the size that it was exported for."""

    def __init__(self, crop: Crop, settings: YoloSettings) -> None:
        path = resolve_model_path("yolo", crop, settings)
        self._session = open_session(path, settings)
        self._format = read_format(self._session, path)
        self._classes = resolve_class_indices(self._format.names, settings.classes, path)
        self._min_score = settings.min_score or DEFAULT_MIN_SCORE
        self._is_elongated = crop.shape == "elongated"

    def detect(self, image: np.ndarray, radii: tuple[float, float]) -> list[Detection]:
        """Detect fruit in an (H, W, 3) BGR `image`. `radii` is unused: the model sets the size range."""
        blob, scale, offset = self._letterbox_image(image)
        output, *mask_outputs = self._session.run(None, {self._session.get_inputs()[0].name: blob})
        limits = image.shape[1::-1]
        detections = []
        for box, score, class_index, weights in zip(*self._select_boxes(output[0]), strict=True):
            start, end = ((box.reshape(2, 2).cumsum(axis=0) - offset) / scale).clip(0, limits)
            (left, top), (width, height) = (
                start.round().astype(int).tolist(),
                (end.round() - start.round()).astype(int).tolist(),
            )
            if min(width, height) < 2:
                continue
            if mask_outputs:
                to_input = np.column_stack([np.diag(scale), (np.array([left, top]) + 0.5) * scale + offset])
                mask = self._decode_mask(mask_outputs[0][0], weights, to_input, (width, height))
                if not mask.any():
                    continue
                ellipse, _ = fit_amodal_outline(
                    [np.add(edge, (left, top)) for edge in _trace_mask_edges(mask)], self._is_elongated
                )
            else:
                ellipse = compute_inscribed_ellipse(*(start - 0.5).tolist(), *(end - start).tolist())
                y, x = np.ogrid[:height, :width]
                mask = ((2 * x + 1) / width - 1) ** 2 + ((2 * y + 1) / height - 1) ** 2 <= 1
            detection = create_trimmed_detection(mask, left, top, ellipse, min(float(score), 1.0))
            detections.append(replace(detection, class_name=self._get_class_name(class_index)))
        return detections

    def _letterbox_image(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the model's input, with the (2,) scale and (2,) offset of `image` within it."""
        input_size, size = np.array([self._format.width, self._format.height]), np.array(image.shape[1::-1])
        resized_size = np.maximum(1, (size * (input_size / size).min()).round().astype(int))
        if self._format.is_detr:
            resized_size = input_size
        left, top = offset = (input_size - resized_size) // 2
        right, bottom = input_size - resized_size - offset
        resized = cv2.resize(image, resized_size.tolist())
        padded = cv2.copyMakeBorder(
            resized, top, bottom, left, right, cv2.BORDER_CONSTANT, value=PADDING_COLOUR
        )
        blob = np.multiply(cv2.split(padded)[::-1], 1 / 255, dtype=self._format.dtype)
        return blob[None], resized_size / size, offset

    def _select_boxes(self, output: np.ndarray) -> Boxes:
        """Return the boxes of the fruit classes, after non-maximum suppression."""
        boxes = self._format.decode_boxes(output, self._min_score)
        indices = np.flatnonzero(np.isin(boxes.class_indices, self._classes))
        # Class-agnostic, and for end-to-end models too: a fruit detected as ripe and as unripe is one fruit.
        best = cv2.dnn.NMSBoxes(boxes.xywh[indices].tolist(), boxes.scores[indices].tolist(), 0, NMS_IOU)
        return Boxes(*(column[indices[np.array(best, int).ravel()]] for column in boxes))

    def _get_class_name(self, index: int) -> str:
        """Return the model's name for a class. An unnamed one is its index, unless it is the only fruit."""
        name = self._format.names[index] if self._format.names else str(index)
        return "" if name == str(index) and len(self._classes) == 1 else name

    def _decode_mask(
        self, prototypes: np.ndarray, weights: np.ndarray, to_input: np.ndarray, size: tuple[int, int]
    ) -> np.ndarray:
        """Return the bool mask of a box of `size`, whose pixel centres the (2, 3) `to_input` maps to the
        input.
        """
        to_cells = to_input * prototypes.shape[2] / self._format.width - [0, 0, 0.5]
        first = np.maximum(0, to_cells[:, 2].astype(int))
        last = (to_cells @ (*size, 1)).astype(int) + 2
        logits = np.tensordot(weights, prototypes[:, first[1] : last[1], first[0] : last[0]], 1)
        to_cells[:, 2] -= first
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(logits, to_cells, size, flags=flags, borderMode=cv2.BORDER_REPLICATE) > 0


def _trace_mask_edges(mask: np.ndarray) -> list[np.ndarray]:
    """Return (n, 2) polygons along the outer pixel edges of `mask`. Contours are half a pixel inside."""
    fine = cv2.resize(mask.view(np.uint8) * 255, None, fx=3, fy=3) > 96
    contours, _ = cv2.findContours(fine.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [(contour[:, 0] - 1) / 3 for contour in contours]
