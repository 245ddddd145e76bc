"""Targets and losses of both networks. The refinement network trains on the proposal network's output."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fruit_perception.detectors.fruit_net import outputs
from fruit_perception.detectors.fruit_net.inputs import BORDER_VALUE, PATCH_EXTENT, PATCH_SIZE
from fruit_perception.detectors.fruit_net.outputs import PROPOSAL_RADII, STRIDE
from fruit_perception.training.fruit_net.batches import Batch
from fruit_perception.training.fruit_net.networks import Networks

FAR_ROW_WEIGHT = 0.2
"""Loss weight of a false positive so small that it may be an unlabelled fruit."""
PROPOSALS_PER_SAMPLE = 12
OUTLINE_WEIGHT = 8
"""At 2, the score dominates the shared embedding, and every outline is predicted as a circle."""


def to_log_brightness(pixels: Tensor) -> Tensor:
    """The tensor form of `inputs.to_log_brightness`."""
    return (pixels + 16).log() - 4.5


def encode_outlines(ellipses: Tensor, circles: Tensor) -> Tensor:
    """The inverse of `outputs.decode_outlines`."""
    x, y, major, minor, angle = ellipses.unbind(1)
    radius, elongation = circles[:, 2], (major / minor).log() / 2
    offset = (x - circles[:, 0]) / radius, (y - circles[:, 1]) / radius
    log_size = ((major * minor).sqrt() / radius).log()
    return torch.stack([*offset, log_size, elongation * (2 * angle).cos(), elongation * (2 * angle).sin()], 1)


def _run_proposal_network(networks: Networks, images: Tensor, full_count: int) -> tuple[Tensor, Tensor]:
    """Return the cells of the first `full_count` images, and those of all images at half size.

    The halved images are tiled two by two, so that global image statistics do not predict fruit.
    """
    tiles = F.avg_pool2d(images, 2).unflatten(0, (-1, 2, 2))
    mosaics = tiles.permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)
    pixels = to_log_brightness(torch.cat([images[:full_count], mosaics]))
    cells = networks.proposal(pixels.contiguous(memory_format=torch.channels_last))
    tile_cells = cells[full_count:].unflatten(3, (2, -1)).unflatten(2, (2, -1))
    return cells[:full_count], tile_cells.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


def _gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Index (B, M, ...) `values` with (B, K) `indices`."""
    return values[torch.arange(len(indices), device=indices.device)[:, None], indices]


def _get_background_weights(batch: Batch, radii: Tensor) -> Tensor:
    """Return the weights of false positives with (B, K) `radii`."""
    is_far = radii < batch.unlabelled_radii[: len(radii), None]
    return batch.background_weights[: len(radii), None] * torch.where(is_far, FAR_ROW_WEIGHT, 1)


def _compute_proposal_loss(cells: Tensor, batch: Batch, scale: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the summed loss of `cells` at `scale`, the positives' weight, and (B, K, 4) proposals.

    A proposal is x, y, radius and logit, in sample pixels.
    """
    count, step = len(cells), STRIDE / scale
    axis = (torch.arange(cells.shape[2], device=cells.device) + 0.5) * step - 0.5
    centers = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1).flatten(0, 1)
    circles, is_labelled = batch.ellipses[:count, :, :3], batch.outline_weights[:count] > 0
    distances = (circles[:, None, :, :2] - centers[:, None]).norm(dim=3)
    distances = distances / circles[:, None, :, 2].clamp(min=0.9 * step) + 99 * (circles[:, None, :, 2] == 0)
    distance, nearest = (distances + 0.3 * ~is_labelled[:, None]).min(2)
    circle, outline_weight = _gather_rows(circles, nearest), _gather_rows(batch.outline_weights, nearest)
    offset, radius = circle[..., :2] - centers, circle[..., 2].clamp(min=1)
    is_fruit = (
        (outline_weight > 0) & (radius * scale > PROPOSAL_RADII[0]) & (radius * scale < PROPOSAL_RADII[1])
    )
    is_near = distance < 0.9 + 0.3 * (outline_weight == 0)
    is_central = (offset.abs().amax(2) <= 0.55 * step) | (offset.norm(dim=2) < 0.35 * radius)
    area_weight = (1.5 * step / radius).clamp(max=1) ** 1.5  # a large fruit has many cells
    positive_weight = (is_fruit & is_near & is_central) * area_weight

    logit, regression = cells[:, 0].flatten(1), cells[:, 1:].flatten(2).mT
    predicted_radius = step * regression[..., 2].detach().clamp(-2, 3).exp()
    is_oversized = (radius * scale > 1.3 * PROPOSAL_RADII[1]) & (predicted_radius < 0.4 * radius)
    negative_weight = (~is_near | is_oversized) * _get_background_weights(batch, predicted_radius)
    probability = logit.sigmoid()
    focal = positive_weight * (1 - probability) * F.softplus(
        -logit
    ) + negative_weight * probability * F.softplus(logit)
    target = torch.cat([offset / radius[..., None], (radius / step).log()[..., None]], 2).clamp(-3, 3)
    error = F.smooth_l1_loss(regression, target, reduction="none", beta=0.05).sum(2)
    # The cells around a small fruit regress it too, so that their proposals are suppressed as duplicates.
    is_regressed = (outline_weight > 0) & (radius * scale > 2) & (radius * scale < PROPOSAL_RADII[1])
    is_regressed &= is_near | (offset.norm(dim=2) < 1.4 * step)
    regression_weight = (positive_weight + 0.2 * area_weight * is_regressed) * outline_weight.clamp(min=0.3)
    loss = focal.sum() + 1.5 * (error * regression_weight).sum()

    with torch.no_grad():
        is_peak = (F.max_pool2d(cells[:, :1], 3, 1, 1) == cells[:, :1]).flatten(1)
        ranked_logit, indices = torch.where(is_peak, logit, logit - 4).topk(PROPOSALS_PER_SAMPLE, 1)
        position = centers + regression[..., :2] * predicted_radius[..., None]
        proposals = _gather_rows(torch.cat([position, predicted_radius[..., None]], 2), indices)
    return loss, positive_weight.sum(), torch.cat([proposals, ranked_logit[..., None]], 2)


def select_candidates(batch: Batch, proposals: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Match (B, K, 4) `proposals` and the labels' own circles to the labels, and draw `count` of them.

    Returns the sample indices, the circles, the fruit indices and the score weights. The first half are
    positives and the second half hard negatives; a weight is 0 where there were too few.
    """
    circles, is_labelled = batch.ellipses[..., :3], batch.outline_weights > 0
    labels = torch.cat([circles, torch.where(is_labelled, -2.5, -torch.inf)[..., None]], 2)
    candidates = torch.cat([proposals, labels[:, :PROPOSALS_PER_SAMPLE]], 1)
    jitter = torch.randn_like(candidates[..., :3]) * 0.17 * torch.rand_like(candidates[..., :1])
    radius = candidates[..., 2].clamp(min=1) * jitter[..., 2].exp()
    position, logit = candidates[..., :2] + jitter[..., :2] * radius[..., None], candidates[..., 3]

    true_radius = circles[:, None, :, 2].clamp(min=0.01)
    offsets = (position[:, :, None] - circles[:, None, :, :2]).norm(dim=3) / true_radius
    log_ratios = (radius[..., None] / true_radius).log()
    costs = torch.hypot(offsets, 0.8 * log_ratios) + 0.25 * (1 - batch.visible[:, None].clamp(max=1))
    cost, nearest = (costs + 99 * ~is_labelled[:, None]).min(2)
    is_positive = (cost < 0.85) & (radius > 6)
    # A small spot on a mostly visible fruit is a negative. On an occluded one it may be all that shows.
    min_log_ratio = torch.where(batch.visible > 0.7, -0.9, -1.6)[:, None]
    is_ambiguous = ((offsets < 1.05) & (log_ratios > min_log_ratio) & (log_ratios < 0.85)).any(2)
    weight = torch.where(is_positive, 1, _get_background_weights(batch, radius))
    weight = torch.minimum(
        weight, weight.sqrt()
    )  # a weight above 1 also makes a negative likelier to be drawn

    gumbel = -torch.empty_like(logit).exponential_().log()
    positive_keys = torch.where(is_positive, logit.clamp(max=-0.5) + gumbel, -torch.inf)
    negative_keys = torch.where(is_ambiguous | (radius < 7), -torch.inf, 1.5 * logit + weight.log() + gumbel)
    keys, indices = torch.stack([positive_keys, negative_keys]).flatten(1).topk(count // 2, 1)
    indices = indices.flatten()
    selected = torch.cat([position, radius[..., None]], 2).flatten(0, 1)[indices]
    weights = weight.flatten()[indices] * keys.flatten().isfinite()
    return indices // logit.shape[1], selected, nearest.flatten()[indices], weights


def sample_patches(images: Tensor, sample_indices: Tensor, circles: Tensor, size: int, mode: str) -> Tensor:
    """Sample (n, C, size, size) patches of (B, C, S, S) `images`, with zeros outside their samples."""
    count, channel_count, side, _ = images.shape
    steps = ((torch.arange(size, device=images.device) + 0.5) / size - 0.5) * PATCH_EXTENT
    x, y = (circles[:, axis, None] + 0.5 + steps * circles[:, 2:] for axis in (0, 1))
    is_inside = ((y > 0) & (y < side))[:, :, None] & ((x > 0) & (x < side))[:, None]
    stacked_y = (y.clamp(0.5, side - 0.5) + side * sample_indices[:, None]) / (side * count)
    grid = torch.stack(torch.broadcast_tensors(x[:, None] / side, stacked_y[:, :, None]), 3) * 2 - 1
    stack = images.transpose(0, 1).reshape(1, channel_count, -1, side)
    patches = F.grid_sample(stack, grid.flatten(0, 1)[None], mode, "border", align_corners=False)
    return patches[0].unflatten(1, (-1, size)).transpose(0, 1) * is_inside[:, None]


def _compute_refinement_losses(
    networks: Networks, batch: Batch, images: Tensor, proposals: Tensor, count: int
) -> dict[str, Tensor]:
    with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
        sample_indices, circles, fruit_indices, weights = select_candidates(batch, proposals, count)
        patches = sample_patches(images - BORDER_VALUE, sample_indices, circles, 2 * PATCH_SIZE, "bilinear")
        patches = to_log_brightness(F.avg_pool2d(patches, 2) + BORDER_VALUE)
        positives = slice(count // 2)
        rows = sample_indices[positives], fruit_indices[positives]
        instance_ids = sample_patches(
            batch.instance_masks[:, None].float(), rows[0], circles[positives], 2 * PATCH_SIZE, "nearest"
        )
        true_masks = F.avg_pool2d((instance_ids == rows[1][:, None, None, None] + 1).float(), 2)[:, 0]
        ellipses = batch.ellipses[rows]
        ellipses[:, 2:4].clamp_(min=1)
        codes = encode_outlines(ellipses, circles[positives]).clamp(-2, 2)
    heads, masks = networks.refinement(patches.contiguous(memory_format=torch.channels_last))
    is_fruit = (torch.arange(count, device=heads.device) < count // 2).float()
    score = F.binary_cross_entropy_with_logits(heads[:, outputs.SCORE], is_fruit, weights)

    heads, masks, weights = heads[positives], masks[positives].float(), weights[positives]
    errors = F.smooth_l1_loss(heads[:, outputs.OUTLINE], codes, reduction="none", beta=0.01)
    outline = errors.sum(1) + errors[:, 2]  # the size counts twice
    cross_entropy = F.binary_cross_entropy_with_logits(masks, true_masks, reduction="none").mean((1, 2))
    intersection = (masks.sigmoid() * true_masks).sum((1, 2))
    iou = intersection / ((masks.sigmoid() + true_masks).sum((1, 2)) - intersection + 1)
    class_indices, ripeness = batch.class_indices[rows].long(), batch.ripeness[rows]
    class_loss = F.cross_entropy(heads[:, outputs.CLASSES], class_indices, ignore_index=-1, reduction="none")
    ripeness_loss = F.binary_cross_entropy_with_logits(heads[:, outputs.RIPENESS], ripeness, reduction="none")
    return {
        "score": 2 * score,
        "outline": OUTLINE_WEIGHT * (outline * weights * batch.outline_weights[rows]).mean(),
        "mask": ((4 * cross_entropy + 1.5 * (1 - iou)) * weights * batch.mask_weights[rows]).mean(),
        "class": 0.15 * (class_loss * weights).mean(),
        "ripeness": 0.3 * (ripeness_loss * weights * (ripeness >= 0)).mean(),
    }


def compute_proposals(
    networks: Networks, batch: Batch, images: Tensor, full_count: int
) -> tuple[Tensor, Tensor]:
    """Return the proposal network's loss on the (B, 3, S, S) `images` of `batch`, and (B, K, 4) proposals."""
    full_cells, half_cells = _run_proposal_network(networks, images, full_count)
    with torch.autocast(images.device.type, enabled=False):
        full_loss, full_weight, full_proposals = _compute_proposal_loss(full_cells, batch, 1.0)
        half_loss, half_weight, half_proposals = _compute_proposal_loss(half_cells, batch, 0.5)
    loss = (full_loss + half_loss) / (full_weight + half_weight + 1)
    return loss, torch.cat([full_proposals, half_proposals[full_count:]])


def compute_losses(networks: Networks, batch: Batch, full_count: int, patch_count: int) -> dict[str, Tensor]:
    """Return the loss terms by name. The batch size is a multiple of 4.

    The proposal network sees all samples at half size, and the first `full_count` at full size too.
    The refinement network sees `patch_count` patches.
    """
    images = batch.images.permute(0, 3, 1, 2).float()
    loss, proposals = compute_proposals(networks, batch, images, full_count)
    return {"proposal": loss, **_compute_refinement_losses(networks, batch, images, proposals, patch_count)}
