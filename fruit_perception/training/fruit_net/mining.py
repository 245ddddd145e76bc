"""Runs the proposal network over the training photos, to find detections that have no label.

In a fruitless photo they are hard negatives, on which later crops are centered. In a photo with fruit the
confident ones are mostly unlabelled fruit, which are then trained neither as fruit nor as background. Where
the near row's labels are complete, that applies only to the far rows.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.special import expit, logit

from fruit_perception.detectors.fruit_net.inputs import BORDER_VALUE, scale_circles
from fruit_perception.detectors.fruit_net.outputs import STRIDE, decode_proposals
from fruit_perception.detectors.fruit_net.suppression import suppress_circles
from fruit_perception.training.data.samples import Sample
from fruit_perception.training.fruit_net.losses import to_log_brightness
from fruit_perception.training.fruit_net.networks import ProposalNetwork

INPUT_SIZE, COARSE_INPUT_SIZE = 320, 128
"""Fruitless photos are also searched at the coarse size, for large false positives."""
MIN_NEGATIVE_SCORE = 0.15
MIN_UNLABELLED_SCORE = 0.55
MIN_UNLABELLED_SCORE_INCOMPLETE = 0.3
"""For photos whose labels are known to be incomplete."""
MAX_HARD_NEGATIVES = 12
"""In each photo."""


def _letterbox_image(image: np.ndarray, side: int) -> np.ndarray:
    scale = side / max(image.shape[:2])
    size = [max(1, round(scale * length)) for length in image.shape[1::-1]]
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)
    padding = (0, side - size[1], 0, side - size[0])
    return cv2.copyMakeBorder(resized, *padding, cv2.BORDER_CONSTANT, value=[BORDER_VALUE] * 3)


def _suppress_duplicates(detections: np.ndarray) -> np.ndarray:
    detections = detections[np.argsort(-detections[:, 3])]
    return detections[suppress_circles(detections[:, :3].copy(), np.zeros(len(detections)), 0.6)]


def _update_mined_detections(source: Sample, cells: np.ndarray) -> None:
    circles, logits = decode_proposals(cells, logit(MIN_NEGATIVE_SCORE))
    circles = scale_circles(circles, max(source.image.shape[:2]) / (cells.shape[1] * STRIDE))
    detections = np.column_stack([circles, expit(logits)])
    if not len(source.fruit):  # earlier ones are kept: the network has only memorized them
        source.mined = _suppress_duplicates(np.vstack([source.mined, detections]))[:MAX_HARD_NEGATIVES]
        return
    if source.is_near_row_complete:
        detections = detections[detections[:, 2] < source.unlabelled_radius]
    min_score = MIN_UNLABELLED_SCORE if source.background_weight >= 1 else MIN_UNLABELLED_SCORE_INCOMPLETE
    detections = _suppress_duplicates(detections[detections[:, 3] > min_score])
    ellipses = source.fruit["ellipse"]
    source.mined = detections[(cdist(detections[:, :2], ellipses[:, :2]) > 0.8 * ellipses[:, 2]).all(axis=1)]


@torch.no_grad()
def mine_detections(network: ProposalNetwork, sources: Sequence[Sample], batch_size: int) -> None:
    """Update `mined` of each source. `network` is in evaluation mode."""
    device = network.head.weight.device
    negatives = [source for source in sources if not len(source.fruit)]
    for side, members in ((INPUT_SIZE, sources), (COARSE_INPUT_SIZE, negatives)):
        for start in range(0, len(members), batch_size):
            chunk = members[start : start + batch_size]
            images = torch.from_numpy(
                np.stack([_letterbox_image(source.image, side) for source in chunk])
            ).to(device)
            cells = network(to_log_brightness(images.permute(0, 3, 1, 2).float())).cpu().numpy()
            for source, source_cells in zip(chunk, cells, strict=True):
                _update_mined_detections(source, source_cells)
