"""Model-labels outlines with SAM 2.1: fruit that have only a box, and leaves to paste as occluders."""

import json
from pathlib import Path

import click
import cv2
import numpy as np
import torch
from torch.nn import functional as F
from transformers import Sam2Model

from fruit_perception.camera.codecs import read_photo
from fruit_perception.evaluation.coco import read_coco
from fruit_perception.evaluation.labels import LabelledPhoto

FRUIT_SETS = ("apple-varied", "fruit-varied", "tomato")
LEAF_SETS = {"apple-varied": 1, "apple-red": 3}
"""The stride with which each set's photos are searched. The other sets have unlabelled green fruit."""
INPUT_SIZE = 1024
MIN_FRUIT_IOU, MIN_LEAF_IOU = 0.75, 0.85
"""Of SAM's own estimate."""
MIN_FRUIT_SIDE, MIN_LEAF_AREA, MAX_LEAF_AREA = 14, 250, 15_000
"""Pixels."""


class Segmenter:
    """SAM 2.1, prompted on one photo at a time."""

    def __init__(self, name: str) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = Sam2Model.from_pretrained(name).float().to(self._device).eval()

    @torch.no_grad()
    def segment(self, image: np.ndarray, prompts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, H, W) masks and (n,) estimated IoUs for (n, 4) corner boxes or (n, 2) points."""
        height, width = image.shape[:2]
        rgb = torch.tensor(image[..., ::-1].copy(), device=self._device) / 255
        rgb = (rgb - rgb.new_tensor([0.485, 0.456, 0.406])) / rgb.new_tensor([0.229, 0.224, 0.225])
        pixels = F.interpolate(rgb.permute(2, 0, 1)[None], INPUT_SIZE, mode="bilinear")
        points = rgb.new_tensor(prompts.reshape(1, len(prompts), -1, 2) * INPUT_SIZE / (width, height))
        prompt = {"input_boxes": points.flatten(2)} if prompts.shape[1] == 4 else {"input_points": points}
        with torch.autocast(self._device, torch.bfloat16, enabled=self._device == "cuda"):
            output = self._model(pixel_values=pixels, multimask_output=False, **prompt)
        masks = F.interpolate(output.pred_masks[0].float(), (height, width), mode="bilinear")[:, 0] > 0
        return masks.cpu().numpy(), output.iou_scores.float().flatten().cpu().numpy()


def _trace_polygons(mask: np.ndarray) -> list[np.ndarray]:
    """Return the mask's pieces as (n, 2) polygons with COCO's origin, the largest first."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return []
    window = mask[top : top + height, left : left + width].astype(np.uint8)
    fine = cv2.resize(window, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
    contours, _ = cv2.findContours(fine, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    pieces = [
        c
        for c in sorted(contours, key=cv2.contourArea, reverse=True)
        if cv2.contourArea(c) > 0.03 * fine.sum()
    ]
    polygons = [(cv2.approxPolyDP(piece, 3, True)[:, 0] + 0.5) / 4 + (left, top) for piece in pieces]
    return [polygon for polygon in polygons if len(polygon) >= 3]


def outline_fruit(segmenter: Segmenter, photo: LabelledPhoto) -> list[list]:
    """Return the polygons of each label: none where the estimated IoU is low or the extent is wrong."""
    if not photo.labels:
        return []
    boxes = np.array([label.box for label in photo.labels])
    masks, ious = segmenter.segment(
        read_photo(photo.path), np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    )
    outlines = []
    for box, mask, iou in zip(boxes, masks, ious, strict=True):
        extent = np.array(cv2.boundingRect(mask.view(np.uint8))[2:]) / box[2:]
        is_valid = (
            iou > MIN_FRUIT_IOU
            and box[2:].max() > MIN_FRUIT_SIDE
            and 0.6 < extent.min() <= extent.max() < 1.25
        )
        outlines.append([polygon.tolist() for polygon in _trace_polygons(mask)] if is_valid else [])
    return outlines


def outline_leaves(segmenter: Segmenter, photo: LabelledPhoto) -> list[list]:
    """Return one polygon for each green, elongated and nearly convex segment outside the fruit's boxes."""
    image = read_photo(photo.path)
    is_excluded = np.ones(image.shape[:2], bool)
    is_excluded[2:-2, 2:-2] = False
    for x, y, width, height in np.array([label.box for label in photo.labels], int).reshape(-1, 4).clip(0):
        is_excluded[y : y + height, x : x + width] = True
    points = (np.mgrid[:8, :8].reshape(2, -1).T + 0.5) / 8 * (photo.width, photo.height)
    leaves = []
    for mask, iou in zip(*segmenter.segment(image, points), strict=True):
        area = np.count_nonzero(mask)
        if iou < MIN_LEAF_IOU or not MIN_LEAF_AREA < area < MAX_LEAF_AREA or is_excluded[mask].mean() > 0.02:
            continue
        blue, green, red, _ = cv2.mean(image, mask.view(np.uint8))
        for polygon in _trace_polygons(mask)[:1]:
            hull = cv2.convexHull(polygon.astype(np.float32))
            minor, major = sorted(cv2.minAreaRect(hull)[1])
            if green > max(blue, 0.97 * red) and area > 0.75 * cv2.contourArea(hull) and major > 1.35 * minor:
                leaves.append(polygon.tolist())
                is_excluded |= mask
    return leaves


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--sam", default="facebook/sam2.1-hiera-tiny", help="SAM 2.1's name or directory.")
def main(photos: Path, output: Path, sam: str) -> None:
    """Write the outlines for the train splits in PHOTOS, as JSON."""
    segmenter = Segmenter(sam)
    outlines = {
        kind: {
            photo.path.relative_to(photos).as_posix(): outline(segmenter, photo)
            for name, step in sets.items()
            for photo in read_coco(photos / name / "train/labels.json")[::step]
        }
        for kind, outline, sets in (
            ("fruit", outline_fruit, dict.fromkeys(FRUIT_SETS, 1)),
            ("leaves", outline_leaves, LEAF_SETS),
        )
    }
    output.write_text(json.dumps(outlines))


if __name__ == "__main__":
    main()
