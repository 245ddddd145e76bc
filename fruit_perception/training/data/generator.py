"""Generates training samples. Pasting leaves and fruit over whole fruit labels the hidden part exactly."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from fruit_perception.detectors.fruit_net.inputs import BORDER_VALUE, build_pyramid
from fruit_perception.training.data import compositing, sprites
from fruit_perception.training.data.compositing import SAMPLE_SIZE, get_window
from fruit_perception.training.data.photometric import apply_camera_effects
from fruit_perception.training.data.samples import EXACT, FRUIT_DTYPE, Sample, create_empty_sample
from fruit_perception.training.data.sprites import Cutout, create_rotation, draw_log_uniform

MAX_CUTOUTS = 5000
MIN_MEAN_BRIGHTNESS = 70
"""Of a composited sample, as automatic exposure gives it. The camera effects may then darken it."""
PALE_SKIN_COLOR = np.array([205, 215, 245])
UNRIPE_TINT = np.array([0.45, 1.15, 0.95])
HARD_NEGATIVE_SCORE = 0.4
"""A mined detection above this score in a fruitless photo is also pasted into other samples."""


@dataclass(frozen=True)
class AugmentationAssets:
    """Optional material beyond the labelled photos."""

    leaves: Sequence[Cutout] = field(default_factory=list)
    """Real leaves to paste over fruit."""
    synthesize_varieties: bool = False
    """Recolor and render round fruit, to cover varieties that the photos lack."""
    unripe_fraction: float = 0.15
    """With `synthesize_varieties`: how often green fruit are drawn among green foliage, and with a calyx."""


def _draw_radius(rng: np.random.Generator) -> float:
    """Draw a fruit's radius in sample pixels. Small ones are the most frequent in a reduced camera frame."""
    return draw_log_uniform(rng, 9, 16) if rng.random() < 0.15 else draw_log_uniform(rng, 10, 55)


def _draw_crop(rng: np.random.Generator, source: Sample) -> Sample:
    """Draw a rotated, mirrored and scaled square of `source`."""
    height, width = source.instance_mask.shape
    fruit, anchor = source.fruit, None
    if len(fruit):
        reference = fruit["ellipse"][rng.integers(len(fruit))]
        scale = draw_log_uniform(rng, 0.6, 1.7) if rng.random() < 0.45 else _draw_radius(rng) / reference[2]
        anchor = reference[:2] if rng.random() < 0.6 else None
        ignored = np.zeros(len(source.mined), FRUIT_DTYPE)
        ignored["ellipse"][:, :4] = source.mined[:, (0, 1, 2, 2)]
        fruit = np.concatenate([fruit, ignored])
    else:
        scale = draw_log_uniform(rng, 0.45, 2.7)
        if len(source.mined) and rng.random() < 0.7:
            *anchor, radius, _ = source.mined[np.argmax(source.mined[:, 3] * rng.random(len(source.mined)))]
            scale = draw_log_uniform(rng, 11, 55) / radius
    scale = float(np.clip(draw_log_uniform(rng, 0.3, 0.7) if rng.random() < 0.06 else scale, 0.25, 4))
    angle = rng.normal(0, 0.15) if rng.random() < 0.65 else rng.uniform(0, 2 * np.pi)
    mirror = 1 if rng.random() < 0.5 else -1
    center = rng.uniform((0, 0), (width, height))
    if anchor is not None:
        center = anchor + rng.uniform(-0.35, 0.35, 2) * SAMPLE_SIZE / scale
    margin = np.minimum(0.45 * SAMPLE_SIZE / scale, (width / 2, height / 2))
    linear = scale * create_rotation(angle) * (mirror, 1)
    translation = SAMPLE_SIZE / 2 - linear @ center.clip(margin, (width, height) - margin)
    transform, size = np.column_stack([linear, translation]), (SAMPLE_SIZE, SAMPLE_SIZE)
    instance_mask = cv2.warpAffine(source.instance_mask, transform, size, flags=cv2.INTER_NEAREST)
    image = source.image
    if scale < 0.6:  # halve first, or the crop would alias
        image = build_pyramid(image, 1)[-1]
        transform = transform @ np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]])
    border = [BORDER_VALUE] * 3 if rng.random() < 0.6 else rng.uniform(0, 255, 3).tolist()
    image = cv2.warpAffine(image, transform, size, borderValue=border)
    fruit, old = fruit.copy(), fruit["ellipse"]
    fruit["ellipse"] = np.column_stack(
        [old[:, :2] @ linear.T + translation, old[:, 2:4] * scale, angle + mirror * old[:, 4]]
    )
    return Sample(image, instance_mask, fruit, source.unlabelled_radius * scale, source.background_weight)


def _draw_featureless_sample(rng: np.random.Generator) -> Sample:
    """Draw a wall, the sky, a covered lens or sensor noise."""
    cell_count = int(draw_log_uniform(rng, 2, SAMPLE_SIZE))
    mean = rng.uniform(-30, 280) + rng.normal(0, rng.choice([15, 60]), 3)
    coarse = rng.normal(mean, rng.choice([0, 8, 70]), (cell_count, cell_count, 3))
    return create_empty_sample(cv2.resize(coarse.clip(0, 255).astype(np.uint8), (SAMPLE_SIZE, SAMPLE_SIZE)))


class SampleGenerator:
    """Draws augmented SAMPLE_SIZE x SAMPLE_SIZE samples from `sources`."""

    def __init__(
        self, sources: Sequence[Sample], assets: AugmentationAssets, rng: np.random.Generator
    ) -> None:
        self.sources, self.rng = sources, rng
        self._synthesize_varieties = assets.synthesize_varieties
        self._unripe_fraction = assets.unripe_fraction * assets.synthesize_varieties
        self._cutouts = sprites.extract_fruit_cutouts(sources, MAX_CUTOUTS)
        self._negated_radii = [-cutout.source_radius for cutout in self._cutouts]
        self._rendered = [sprites.render_fruit(rng) for _ in range(600 * assets.synthesize_varieties)]
        self._leaves = [*assets.leaves, *(sprites.render_leaf(rng) for _ in range(500))]
        self._signs = [sprites.render_sign(rng) for _ in range(1000 * assets.synthesize_varieties)]
        self._fingers = [sprites.render_fingers(rng) for _ in range(300 * assets.synthesize_varieties)]
        self._calyxes = [sprites.render_calyx(rng) for _ in range(200 * assets.synthesize_varieties)]
        self.update_hard_negatives()

    def update_hard_negatives(self) -> None:
        """Store the `mined` detections of the sources. Fruitless photos with some are drawn more often."""
        weights = np.array([source.sampling_weight for source in self.sources])
        is_negative = np.array([not len(source.fruit) for source in self.sources])
        negatives = [source for source in self.sources if not len(source.fruit)]
        if negatives:
            hardness = np.array([0.3 + np.linalg.norm(source.mined[:, 3]) for source in negatives])
            weights[is_negative] *= hardness / np.average(hardness, weights=weights[is_negative])
        self._cumulative_weights = (weights.cumsum() / weights.sum())[:-1].tolist()
        self._hard_negatives = [
            (source.image, np.array([x, y, radius, radius, 0]))
            for source in negatives
            for x, y, radius, score in source.mined
            if score > HARD_NEGATIVE_SCORE and radius > 8
        ]

    def _draw_source_crop(self) -> Sample:
        return _draw_crop(self.rng, self.sources[bisect(self._cumulative_weights, self.rng.random())])

    def draw_plain_sample(self) -> Sample:
        """Draw one sample with no occluders or recoloring, and with mild camera effects."""
        sample = self._draw_source_crop()
        if not len(sample.fruit) and self.rng.random() < 0.4:
            self._add_clear_fruit(sample)
        sample.image = apply_camera_effects(self.rng, sample.image, 0.4)
        return sample

    def draw_sample(self) -> Sample:
        """Draw one sample."""
        rng = self.rng
        sample = _draw_featureless_sample(rng) if rng.random() < 0.015 else self._draw_source_crop()
        is_negative = not len(sample.fruit)
        if is_negative and rng.random() < 0.15:
            sample.image = cv2.transform(sample.image, rng.permutation(np.eye(3)))
        if not is_negative and rng.random() < self._unripe_fraction:
            compositing.balance_to_foliage(rng, sample)
        if is_negative and self._signs and rng.random() < 0.15:
            self._add_sign(sample)
        if is_negative and rng.random() < 0.75:
            self._add_clear_fruit(sample)
            sample.image = apply_camera_effects(rng, sample.image, 0.5)
            return sample
        if not is_negative and rng.random() < (0.3 if self._synthesize_varieties else 0.55):
            sample.image = apply_camera_effects(rng, sample.image, 0.4)
            return sample
        self._composite(sample, is_negative)
        strength, lighting = 1.0 if self._synthesize_varieties else 0.7, rng.random()
        if lighting < 0.45:
            (compositing.apply_backlight if lighting < 0.13 else compositing.apply_direct_sun)(rng, sample)
            strength *= 0.6  # the two together would leave fruit invisible
        exposure_gain = MIN_MEAN_BRIGHTNESS / (np.mean(cv2.mean(sample.image)[:3]) + 1)
        sample.image = cv2.convertScaleAbs(sample.image, alpha=float(np.clip(exposure_gain, 1, 2.5)))
        sample.image = apply_camera_effects(rng, sample.image, strength)
        return sample

    def _composite(self, sample: Sample, is_negative: bool) -> None:
        """Add fruit, occluders and distractors."""
        rng = self.rng
        original = replace(sample, image=sample.image.copy(), instance_mask=sample.instance_mask.copy())
        color = compositing.compute_fruit_color(sample) if self._synthesize_varieties else None
        is_unripe = rng.random() < self._unripe_fraction
        if color is not None and (is_unripe or not color.any() or rng.random() < 0.35):
            color = sprites.draw_skin_color(rng) * draw_log_uniform(rng, 0.45, 1.15)
            if is_unripe:  # only its shading distinguishes it from the foliage
                color = compositing.compute_background_color(sample) * rng.uniform(0.8, 1.5) + 4
                color *= UNRIPE_TINT ** rng.random()
            labelled = sample.fruit[sample.fruit["outline_weight"] > 0]
            if len(labelled) and (labelled["mask_weight"] > 0).mean() > 0.7:
                compositing.recolor_fruit(rng, sample, color)
        for ellipse in sample.fruit["ellipse"][sample.fruit["outline_weight"] == EXACT]:
            if 0 < ellipse[0] < SAMPLE_SIZE and 0 < ellipse[1] < SAMPLE_SIZE and rng.random() < 0.4:
                self._add_occluders(sample, ellipse, original)
        radius = _draw_radius(rng) if rng.random() < 0.94 else draw_log_uniform(rng, 55, 125)
        if rng.random() < 0.4:
            for _ in range(rng.integers(1, 7)):
                self._add_leaf(sample, rng.uniform(0, SAMPLE_SIZE, 2), radius, original)
        if rng.random() < 0.1:
            colors = np.array([sprites.draw_skin_color(rng), np.full(3, rng.uniform(40, 255))])
            shape = 4 * radius, radius * rng.uniform(0.3, 1), rng.normal(np.pi / 2, 0.4)
            post = np.array([*rng.uniform(0, SAMPLE_SIZE, 2), *shape])
            compositing.paste_cylinder(rng, sample, post, colors[rng.integers(2, size=2)], 0.02)
        if self._hard_negatives and rng.random() < 0.3:
            image, ellipse = self._hard_negatives[rng.integers(len(self._hard_negatives))]
            self._add_distractor(
                sample, sprites.extract_context(image, ellipse), max(radius, 14), 2, original
            )
        if self._fingers and rng.random() < 0.12:
            fingers = self._fingers[rng.integers(len(self._fingers))]
            self._add_distractor(sample, fingers, min(radius, 30), 1 / sprites.FINGER_RADIUS, original)
        if is_negative:
            self._add_clear_fruit(sample)
        elif self._cutouts and rng.random() < 0.75:
            for _ in range(rng.integers(1, 2 + min(6, int(140 / radius)))):
                self._add_fruit(sample, radius * np.exp(rng.normal(0, 0.15)), color, original)

    def _add_distractor(
        self, sample: Sample, sprite: np.ndarray, radius: float, scale: float, original: Sample
    ) -> None:
        """Paste a `sprite` that is not fruit at `scale` times `radius`, and occlude it like a fruit."""
        center, angle = self.rng.uniform(0.1, 0.9, 2) * SAMPLE_SIZE, self.rng.uniform(0, 7)
        compositing.paste_sprite(sample, sprite, np.array([*center, scale * radius, scale * radius, angle]))
        self._add_occluders(sample, np.array([*center, radius]), original)

    def _draw_shadow(self, radius: float) -> tuple[float, float, float]:
        x, y = self.rng.normal(0, 0.2 * radius, 2)
        return x, y, max(0, self.rng.uniform(-0.4, 0.65))

    def _add_leaf(self, sample: Sample, center: np.ndarray, radius: float, original: Sample) -> None:
        rng = self.rng
        leaf, length = self._leaves[rng.integers(len(self._leaves))], radius * rng.uniform(0.5, 1.5)
        ellipse = np.array(
            [*center, length, length / leaf.aspect_ratio / rng.uniform(1, 1.5), rng.uniform(0, 7)]
        )
        window, sprite, texture = get_window(center, 1.2 * length), leaf.sprite, None
        if len(original.fruit) and original.image[window].size and not original.instance_mask[window].any():
            mode = rng.random()
            if mode < 0.3:  # the foliage at that position, cut to the leaf's shape
                texture = original.image
            elif mode < 0.8:  # the leaf, in the color of that foliage
                gain = np.add(cv2.mean(original.image[window])[:3], 8) / _compute_sprite_color(sprite)
                sprite = cv2.transform(sprite, np.diag([*(gain * rng.uniform(0.8, 1.4)).clip(0, 2.5), 1]))
        compositing.paste_sprite(sample, sprite, ellipse, 0, texture, self._draw_shadow(radius))

    def _add_sign(self, sample: Sample) -> None:
        rng = self.rng
        sign, radius = self._signs[rng.integers(len(self._signs))], draw_log_uniform(rng, 13, 65)
        center, angle = rng.uniform(0.08, 0.92, 2) * SAMPLE_SIZE, rng.uniform(0, 7)
        compositing.paste_sprite(
            sample, sign.sprite, np.array([*center, radius, radius / sign.aspect_ratio, angle])
        )

    def _draw_cutout(self, radius: float) -> Cutout:
        """Draw a real fruit that needs enlarging at most 1.7 times to `radius`, where the photos allow it."""
        sharp_count = bisect(self._negated_radii, -radius / 1.7)
        return self._cutouts[self.rng.integers(max(sharp_count, 1 + len(self._cutouts) // 8))]

    def _paste_fruit(self, sample: Sample, cutout: Cutout, center: np.ndarray, radius: float) -> np.ndarray:
        """Paste and label `cutout`, and return its ellipse."""
        aspect_ratio = max(1, cutout.aspect_ratio * np.exp(self.rng.normal(0.01, 0.05)))
        ellipse = np.array([*center, radius, radius / aspect_ratio, self.rng.uniform(0, 7)])
        row = np.array((ellipse, EXACT, EXACT, cutout.class_index, cutout.ripeness), FRUIT_DTYPE)
        sample.fruit = np.append(sample.fruit, row)
        shadow = self._draw_shadow(radius / 2)
        compositing.paste_sprite(sample, cutout.sprite, ellipse, len(sample.fruit), None, shadow)
        return ellipse

    def _add_clear_fruit(self, sample: Sample) -> None:
        """Sometimes paste unoccluded fruit on a fruitless photo.

        Outside a canopy only a clear view then counts as fruit, so a hand or a red lamp does not.
        """
        rng = self.rng
        for _ in range(bisect((0.45, 0.72), rng.random()) if self._cutouts else 0):
            radius = draw_log_uniform(rng, 13, 65)
            cutout = self._draw_cutout(radius / 2)  # blurred ones too, or only close-ups would be drawn
            if self._rendered and rng.random() < 0.1:
                cutout = self._rendered[rng.integers(len(self._rendered))]
            if self._synthesize_varieties and cutout.aspect_ratio < 1.4 and rng.random() < 0.55:
                color = sprites.draw_skin_color(rng)
                paleness = max(0, rng.uniform(-0.4, 0.7))  # or the faces among the negatives claim that color
                cutout = _recolor_cutout(rng, cutout, color + paleness * (PALE_SKIN_COLOR - color))
            if rng.random() < 0.35:
                cutout = cutout._replace(sprite=sprites.roughen_outline(rng, cutout.sprite))
            if rng.random() < 0.3:
                cutout = cutout._replace(sprite=sprites.relight_sprite(rng, cutout.sprite))
            if rng.random() < 0.3:
                cutout = cutout._replace(sprite=sprites.overexpose_sprite(rng, cutout.sprite))
            self._paste_fruit(sample, cutout, rng.uniform(0.08, 0.92, 2) * SAMPLE_SIZE, radius)

    def _add_fruit(self, sample: Sample, radius: float, color: np.ndarray | None, original: Sample) -> None:
        """Paste one fruit, most often in the `color` of its neighbors, so that color cannot separate them."""
        rng = self.rng
        center = rng.uniform(0, SAMPLE_SIZE, 2)
        if rng.random() < 0.5:  # fruit hang in clusters
            neighbor = sample.fruit["ellipse"][-1]
            distance = (neighbor[2] + radius) * rng.uniform(0.45, 1.05)
            center = neighbor[:2] + create_rotation(rng.uniform(0, 7))[0] * distance
        if self._rendered and rng.random() < 0.15:
            cutout = self._rendered[rng.integers(len(self._rendered))]
        else:
            cutout = self._draw_cutout(radius)
        if color is not None and cutout.aspect_ratio < 1.4 and rng.random() < 0.7:
            cutout = _recolor_cutout(rng, cutout, color * np.exp(rng.normal(rng.normal(0, 0.18), 0.04, 3)))
            sprite = cutout.sprite
        else:
            sprite = cv2.transform(cutout.sprite, np.diag([*[draw_log_uniform(rng, 0.55, 1.15)] * 3, 1]))
        if rng.random() < 0.36:
            sprite = sprites.relight_sprite(rng, sprite)
        ellipse = self._paste_fruit(sample, cutout._replace(sprite=sprite), center, radius)
        if rng.random() < self._unripe_fraction:
            position = center + create_rotation(rng.uniform(0, 7))[0] * radius * rng.uniform(0.3, 0.95)
            shape = np.array([1, rng.uniform(0.6, 1)]) * radius * rng.uniform(0.6, 1.3)
            calyx = self._calyxes[rng.integers(len(self._calyxes))]
            compositing.paste_sprite(sample, calyx, np.array([*position, *shape, rng.uniform(0, 7)]))
        if rng.random() < 0.35:
            compositing.occlude_with_foliage(rng, sample, original)
        else:
            self._add_occluders(sample, ellipse, original)

    def _add_occluders(self, sample: Sample, ellipse: np.ndarray, original: Sample) -> None:
        """Paste up to four leaves and branches across the fruit at `ellipse`."""
        rng, radius = self.rng, float(ellipse[2])
        for _ in range(bisect((0.17, 0.5, 0.77, 0.93), rng.random())):
            center = ellipse[:2] + create_rotation(rng.uniform(0, 7))[0] * radius * rng.uniform(0.3, 1.4)
            if rng.random() < 0.25:
                bark = rng.uniform(40, 230) * np.array([rng.uniform(0.55, 1), rng.uniform(0.75, 1), 1])
                bark = sprites.draw_foliage_color(rng) if rng.random() < 0.3 else bark
                shape = radius * rng.uniform(2, 3.5), max(0.7, radius * draw_log_uniform(rng, 0.03, 0.35))
                branch = np.array([*center, *shape, rng.uniform(0, 7)])
                compositing.paste_cylinder(rng, sample, branch, np.array([bark, bark]), 0.1)
            else:
                self._add_leaf(sample, center, radius, original)


def _compute_sprite_color(sprite: np.ndarray) -> np.ndarray:
    return np.add(cv2.mean(sprite[28:68, 28:68])[:3], 1)


def _recolor_cutout(rng: np.random.Generator, cutout: Cutout, color: np.ndarray) -> Cutout:
    """Give `cutout` the mean BGR `color`. Its class and ripeness are then unknown."""
    transform = np.eye(4)
    transform[:3, :3] = compositing.draw_color_transform(rng, _compute_sprite_color(cutout.sprite), color)
    return cutout._replace(sprite=cv2.transform(cutout.sprite, transform), class_index=-1, ripeness=-1)
