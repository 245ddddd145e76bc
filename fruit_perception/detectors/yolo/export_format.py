"""The input and output format of a YOLO ONNX export, read from its shapes and Ultralytics' metadata."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnxruntime import InferenceSession

from fruit_perception.errors import InputError
from fruit_perception.util.records import describe_unknown_name, parse_yaml

DEFAULT_SIDE_PX = 640
EXPORT_ADVICE = "export a detect or segment model of YOLOv8 or later, or RT-DETR, by Ultralytics with batch=1"
MAX_NORMALIZED_COORDINATE = 2


class Layout(Enum):
    """The layout of a model's first output. Mask coefficients follow the listed values."""

    ANCHORS = auto()
    """A column for each anchor: centre and size in pixels, and a score for each class."""
    END_TO_END = auto()
    """A row for each box: corners in pixels, score, class index."""
    DETR_END_TO_END = auto()
    """A row for each query: normalised centre and size, score, class index."""
    DETR_QUERIES = auto()
    """A row for each query: normalised centre and size, and a score for each class."""


class Boxes(NamedTuple):
    """Decoded rows of an output."""

    xywh: np.ndarray
    """(n, 4) left, top, width and height, in pixels of the model's input."""
    scores: np.ndarray
    class_indices: np.ndarray
    coefficients: np.ndarray


@dataclass(frozen=True)
class ExportFormat:
    """The input size and type of one model, and the layout of its first output."""

    path: Path
    height: int
    width: int
    dtype: type
    names: tuple[str, ...]
    coefficient_count: int
    """Mask coefficients for each box; 0 for a detection model."""
    layout: Layout

    @property
    def is_detr(self) -> bool:
        """Whether the model is an RT-DETR, whose input is stretched and not letterboxed."""
        return self.layout in (Layout.DETR_END_TO_END, Layout.DETR_QUERIES)

    def decode_boxes(self, output: np.ndarray, min_score: float) -> Boxes:
        """Return the boxes above `min_score` in the 2D `output`.

        Raise an `InputError` if their values contradict `layout`: other exporters use the same shapes.
        """
        rows = (output.T if self.layout is Layout.ANCHORS else output).astype(np.float32, copy=False)
        has_class_index = self.layout in (Layout.END_TO_END, Layout.DETR_END_TO_END)
        first_coefficient = rows.shape[1] - self.coefficient_count
        score_columns = slice(4, 5 if has_class_index else first_coefficient)
        rows = rows[rows[:, score_columns].max(axis=1) > min_score]
        rows = rows[np.isfinite(rows).all(axis=1)]
        scores = rows[:, score_columns].max(axis=1)
        class_indices = rows[:, 5] if has_class_index else rows[:, score_columns].argmax(axis=1)
        xywh = rows[:, :4] * ((self.width, self.height) * 2 if self.is_detr else 1)
        if self.layout is Layout.END_TO_END:
            xywh[:, 2:] -= xywh[:, :2]
        else:
            xywh[:, :2] -= xywh[:, 2:] / 2
        if len(rows):
            is_normalized = np.abs(rows[:, :4]).max() <= MAX_NORMALIZED_COORDINATE
            contradictions = {
                "scores are above 1": scores.max() > 1.01,
                "class indices are not integers": (class_indices % 1).any(),
                f"boxes are {'' if is_normalized else 'not '}normalised": is_normalized != self.is_detr,
                "boxes have negative sizes": (xywh[:, 2:] < 0).any(axis=1).mean() > 0.5,
            }
            for contradiction in filter(contradictions.get, contradictions):
                raise InputError(
                    f"{self.path} has an output of unknown layout, whose {contradiction}: {EXPORT_ADVICE}"
                )
        return Boxes(xywh, scores, class_indices.astype(int), rows[:, first_coefficient:])


def read_format(session: InferenceSession, path: Path) -> ExportFormat:
    """Infer the format by running `session` once, since a dynamic export declares no shapes."""
    metadata = session.get_modelmeta().custom_metadata_map
    if "fruit_net.version" in metadata:
        raise InputError(f"{path} is a fruit_net model: use method fruit_net")
    if metadata.get("task", "detect") not in ("detect", "segment"):
        raise InputError(f"{path} is a YOLO {metadata['task']:.20} model: {EXPORT_ADVICE}")
    declared = {
        key: parse_yaml(f"{key}: {metadata[key]}", str(path))[key]
        for key in ("imgsz", "names")
        if key in metadata
    }
    try:
        (image,) = session.get_inputs()
        sides = zip(image.shape[2:], declared.get("imgsz", (DEFAULT_SIDE_PX,) * 2), strict=True)
        height, width = (fixed if isinstance(fixed, int) else int(default) for fixed, default in sides)
        dtype = np.float16 if image.type == "tensor(float16)" else np.float32
        boxes, *mask_outputs = session.run(None, {image.name: np.zeros((1, 3, height, width), dtype)})
        (output,) = boxes
        row_count, column_count = output.shape
        (coefficient_count,) = (
            [masks.shape[1] for masks in mask_outputs if masks.ndim == 4] if mask_outputs else [0]
        )
        names = tuple(str(declared["names"][i]) for i in range(len(declared.get("names", ()))))
    except Exception:  # ONNX Runtime's errors share no narrower base class
        raise InputError(f"{path} does not have a YOLO model's input and outputs: {EXPORT_ADVICE}") from None
    anchor_counts = {sum(height * width // 4**level for level in levels) for levels in _STRIDE_EXPONENTS}
    class_count = row_count - 4 - coefficient_count
    layout = None
    # Exports without `head` name the architecture in `description`.
    if re.search("rt-?detr", metadata.get("head") or metadata.get("description", ""), re.IGNORECASE):
        if column_count == 6 and not (output[:, 5] % 1).any():
            layout = Layout.DETR_END_TO_END
        elif names and column_count == 4 + len(names):
            layout = Layout.DETR_QUERIES
    elif not re.search("Detect|Segment", metadata.get("head", "Detect")):
        raise InputError(f"{path} has the unsupported head {metadata['head']!r:.40}: {EXPORT_ADVICE}")
    elif column_count in anchor_counts and class_count > 0 and len(names) in (0, class_count):
        layout, names = Layout.ANCHORS, names or tuple(map(str, range(class_count)))
    # One-class exports of YOLOX and YOLOv5 also have 6 columns, but 1 and 3 rows for each anchor.
    elif column_count == 6 + coefficient_count and not {row_count, row_count / 3} & anchor_counts:
        layout = Layout.END_TO_END
    if layout is None:
        raise InputError(f"{path} gives an output of unknown layout {list(boxes.shape)}: {EXPORT_ADVICE}")
    _check_quantization(output.T if layout is Layout.ANCHORS else output, path)
    export_format = ExportFormat(path, height, width, dtype, names, coefficient_count, layout)
    export_format.decode_boxes(output, min_score=0.05)
    return export_format


def _check_quantization(rows: np.ndarray, path: Path) -> None:
    """Refuse an output whose scores share the quantization step of its boxes, and so round to 0."""
    steps = np.diff(np.unique(rows.astype(np.float32)))
    is_coarse = len(steps) > 1 and steps.min() > 0.25 and not ((rows[:, 4] > 0) & (rows[:, 4] <= 1)).any()
    if is_coarse or rows.dtype.kind != "f":
        raise InputError(
            f"{path} has a quantized (int8) output whose step is too coarse for scores from 0 to 1: "
            "export it in float, or exclude the head's box decoding and final Concat from quantization"
        )


# The strides of the standard, P2 and P6 models, as powers of two.
_STRIDE_EXPONENTS = ((3, 4, 5), (2, 3, 4, 5), (3, 4, 5, 6), (4, 5))


def resolve_class_indices(names: tuple[str, ...], classes: str, path: Path) -> list[int]:
    """Return the indices in `names` of the comma-separated `classes`, which a one-class model may omit."""
    tokens = [token.strip() for token in classes.split(",") if token.strip()]
    if not tokens:
        if len(names) == 1:
            return [0]
        known = ", ".join(names[:10]) + ", ..." * (len(names) > 10) or "class indices"
        raise InputError(
            f"classes is empty: set it (--classes) to the classes of {path} that are fruit, from: {known}"
        )
    indices = {str(n): n for n in range(len(names) or 1000)} | {
        name.lower(): n for n, name in enumerate(names)
    }
    for token in tokens:
        if token.lower() not in indices:
            raise InputError(f"{path}: {describe_unknown_name('class', token, names or ['a class index'])}")
    return [indices[token.lower()] for token in tokens]
