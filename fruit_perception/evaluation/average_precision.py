"""COCO's mean average precision, computed by pycocotools with all fruit as one category."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fruit_perception.detectors.contract import Detection
from fruit_perception.evaluation.labels import LabelledPhoto
from fruit_perception.evaluation.polygons import convert_mask_to_polygons


def compute_average_precision(
    photos: Sequence[LabelledPhoto], detections_by_photo: Sequence[Sequence[Detection]]
) -> dict[str, float | None]:
    """Return `map` (IoU 0.5 to 0.95) and `map50` of the boxes, and `mask_map` if all labels have outlines."""
    has_outlines = all(label.outline for photo in photos for label in photo.labels)
    labels = [
        {
            "image_id": image_id,
            "bbox": list(label.box),
            "segmentation": [polygon.ravel().tolist() for polygon in label.outline],
            "iscrowd": int(label.visible == 0),
        }
        for image_id, photo in enumerate(photos)
        for label in photo.labels
    ]
    results = [
        {
            "image_id": image_id,
            "bbox": list(detection.box),
            "segmentation": has_outlines and convert_mask_to_polygons(detection.mask, *detection.box[:2]),
            "score": float(detection.score),
        }
        for image_id, detections in enumerate(detections_by_photo)
        for detection in detections
    ]
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        datasets = _create_dataset(photos, labels), _create_dataset(photos, results)
        box_map, box_map50 = _run_evaluation(*datasets, "bbox")
        mask_map = _run_evaluation(*datasets, "segm")[0] if has_outlines else None
    return {"map": box_map, "map50": box_map50, "mask_map": mask_map}


def _create_dataset(photos: Sequence[LabelledPhoto], annotations: list[dict[str, Any]]) -> COCO:
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": i, "width": photo.width, "height": photo.height} for i, photo in enumerate(photos)],
        "categories": [{"id": 1}],
        "annotations": [
            {**item, "id": annotation_id, "category_id": 1, "area": item["bbox"][2] * item["bbox"][3]}
            for annotation_id, item in enumerate(annotations, 1)
        ],
    }
    dataset.createIndex()
    return dataset


def _run_evaluation(labels: COCO, results: COCO, iou_type: str) -> list[float]:
    evaluation = COCOeval(labels, results, iou_type)
    evaluation.params.areaRng, evaluation.params.areaRngLbl = evaluation.params.areaRng[:1], ["all"]
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:2].tolist()
