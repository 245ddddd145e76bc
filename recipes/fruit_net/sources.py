"""The training data of the shipped model, and how often each set is drawn."""

import multiprocessing
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.camera.codecs import read_photo
from fruit_perception.detectors.common.amodal_outline import fit_amodal_outline
from fruit_perception.evaluation.coco import read_coco
from fruit_perception.evaluation.labels import Label, LabelledPhoto
from fruit_perception.simulation.light import NOON, Light
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.scenes import overlapping_close_up, still
from fruit_perception.training.data.samples import (
    EXACT,
    FRUIT_DTYPE,
    Sample,
    create_empty_sample,
    estimate_ripeness,
    load_sample,
    measure_box_tightness,
)
from fruit_perception.training.data.sprites import Cutout, extract_cutout

CLASS_SHAPES = {
    "apple": "round",
    "pear": "round",
    "tomato": "round",
    "fruit": "round",
    "eggplant": "elongated",
}
"""`fruit` stands for the other tree fruit: citrus, peach and mango."""
TOMATO_STAGES = {"unripe": 0.0, "half_ripe": 0.5, "ripe": 1.0}


class PhotoSet(NamedTuple):
    """How one set's train split is used."""

    fraction: float
    """Of the samples, relative to the sum over all sources."""
    class_name: str = "fruit"
    background_weight: float = 1.0


NO_FRUIT_WEIGHT = 6
"""In a short trial, 12 gave half the false positives of 4, and 0.09 less recall on dark fruit."""

PHOTO_SETS = {
    "apple-red": PhotoSet(0.14, "apple"),
    "apple-green": PhotoSet(0.12, "apple"),
    "apple-varied": PhotoSet(0.08, "apple", 0.25),  # incomplete labels
    "fruit-varied": PhotoSet(0.10, "fruit", 0.25),
    "pear": PhotoSet(0.07, "pear"),
    "tomato": PhotoSet(0.08, "tomato", 0.7),
    "eggplant": PhotoSet(0.04, "eggplant"),
    "no-fruit-everyday": PhotoSet(0.19, background_weight=NO_FRUIT_WEIGHT),
    "no-fruit-field": PhotoSet(0.09, background_weight=NO_FRUIT_WEIGHT),
    "no-fruit-foliage": PhotoSet(0.025, background_weight=NO_FRUIT_WEIGHT),
    "no-fruit-balls": PhotoSet(0.04, background_weight=NO_FRUIT_WEIGHT),
}
RENDERED_COUNT = 400
"""Of the orchards with fruit, and of those without."""
RENDERED_FRACTION, FRUITLESS_RENDERED_FRACTION = 0.05, 0.05
RENDERED_WEIGHT, FRUITLESS_RENDERED_WEIGHT = 2, 4
"""Background weights."""
FIRST_SEED = 100_000
"""Far from the seeds of the tests and benchmarks, which must not see what was trained on."""

Job = tuple[Callable[..., Sample], tuple]


def _load_photo(
    photo: LabelledPhoto, photo_set: PhotoSet, box_tightness: float | None, weight: float
) -> Sample:
    is_tomato = photo_set.class_name == "tomato"
    is_elongated = CLASS_SHAPES[photo_set.class_name] == "elongated"
    sample = load_sample(photo, is_elongated, box_tightness, list(TOMATO_STAGES) if is_tomato else ())
    if is_tomato:
        sample.fruit["ripeness"] = np.take(
            list(TOMATO_STAGES.values()), sample.fruit["class_index"].astype(int)
        )
    elif photo_set.class_name == "apple":
        for index in np.flatnonzero(sample.fruit["mask_weight"] == EXACT).tolist():
            sample.fruit["ripeness"][index] = estimate_ripeness(sample.compute_mean_color(index))
    sample.fruit["class_index"] = list(CLASS_SHAPES).index(photo_set.class_name)
    return replace(sample, background_weight=photo_set.background_weight, sampling_weight=weight)


def _load_eggplant_cutout(path: Path) -> Sample:
    """An RGBA image. It is only pasted, never drawn as a photo."""
    rgba = np.pad(np.asarray(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)), ((100, 100), (100, 100), (0, 0)))
    mask = rgba[..., 3] > 127
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    ellipse, _ = fit_amodal_outline([contour[:, 0] for contour in contours], True)
    fruit = np.array([(ellipse, EXACT, EXACT, list(CLASS_SHAPES).index("eggplant"), -1)], FRUIT_DTYPE)
    return Sample(rgba[..., :3].copy(), mask.astype(np.uint16), fruit, sampling_weight=0)


def _draw_light(rng: np.random.Generator) -> Light:
    """Draw the exposure, the color temperature and the sun's direction."""
    warmth, sun = float(np.exp(rng.normal(0, 0.15))), rng.normal(NOON.sun, 0.25)
    x, y, z = (sun / np.linalg.norm(sun)).tolist()
    return Light(rng.uniform(0.6, 1.15), (warmth, 1, 1 / warmth), (x, y, z))


def render_orchard(index: int) -> Sample:
    """One of a series of apple orchards: red or green, near or far, sparse or crowded."""
    rng = np.random.default_rng(seed := FIRST_SEED + index)
    crop = "apple" if index % 2 else "green_apple"
    if index % 7 == 0:
        shot = overlapping_close_up(
            seed, Rig(320, 320, "depth", field_of_view=45), int(rng.integers(2, 4)), crop
        )
    else:
        rig = Rig(512, 384, "depth", field_of_view=rng.uniform(35, 70))
        shot = still(
            int(rng.integers(1, 25)),
            rig,
            crop,
            seed=seed,
            touching=rng.uniform(0, 0.6),
            light=_draw_light(rng),
        )
    instance_mask = np.zeros(shot.depth.shape, np.uint16)
    for instance_id, detection in enumerate(shot.detections, 1):
        instance_mask[detection.window][detection.mask] = instance_id
    fruit = np.array([(d.ellipse, EXACT, EXACT, 0, index % 2) for d in shot.detections], FRUIT_DTYPE)
    return Sample(
        np.array(shot.frame.image),
        instance_mask,
        fruit,
        background_weight=RENDERED_WEIGHT,
        is_near_row_complete=True,
        sampling_weight=RENDERED_FRACTION / RENDERED_COUNT,
    )


def _render_empty_orchard(index: int) -> Sample:
    rng = np.random.default_rng(seed := FIRST_SEED + RENDERED_COUNT + index)
    rig = Rig(512, 384, "depth", field_of_view=rng.uniform(35, 70))
    sample = create_empty_sample(np.array(still(0, rig, seed=seed, light=_draw_light(rng)).frame.image))
    weight = FRUITLESS_RENDERED_FRACTION / RENDERED_COUNT
    return replace(sample, background_weight=FRUITLESS_RENDERED_WEIGHT, sampling_weight=weight)


def _list_jobs(photos: Path, outlines: dict[str, list], fractions: dict[str, float]) -> Iterator[Job]:
    """Yield a function and its arguments for each source sample."""
    renderers = render_orchard, _render_empty_orchard
    yield from ((render, (index,)) for render in renderers for index in range(RENDERED_COUNT))
    yield from ((_load_eggplant_cutout, (path,)) for path in sorted(photos.glob("eggplant-cutouts/*.png")))
    for name, photo_set in PHOTO_SETS.items():
        members = []
        for photo in read_coco(photos / name / "train/labels.json"):
            if added := outlines.get(photo.path.relative_to(photos).as_posix()):
                pairs = zip(photo.labels, added, strict=True)
                labels = tuple(
                    replace(label, outline=tuple(map(np.array, polygons))) for label, polygons in pairs
                )
                photo = replace(photo, labels=labels)
            if photo.labels or name.startswith("no-fruit"):  # elsewhere, no label does not mean no fruit
                members.append(photo)
        box_tightness = measure_box_tightness(members)
        for photo in members:
            yield (
                _load_photo,
                (photo, photo_set, box_tightness, fractions.get(name, photo_set.fraction) / len(members)),
            )


def _run_job(job: Job) -> Sample:
    return job[0](*job[1])


def load_sources(photos: Path, outlines: dict[str, list], fractions: dict[str, float]) -> list[Sample]:
    """Load the train splits in `photos`, and render the orchards, on all cores.

    `outlines` adds to the labels that lack one. `fractions` replaces those of PHOTO_SETS, by set name.
    """
    cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.map(_run_job, list(_list_jobs(photos, outlines, fractions)), chunksize=8)


def load_leaves(photos: Path, outlines: dict[str, list]) -> list[Cutout]:
    """Cut out the leaves that `outline` found."""
    leaves = []
    for name, polygons in outlines.items():
        image = read_photo(photos / name)
        for polygon in map(np.array, polygons):
            ellipse = np.array(fit_amodal_outline([polygon], True)[0]) * (1, 1, 1.1, 1.1, 1) - (
                0.5,
                0.5,
                0,
                0,
                0,
            )
            leaves.append(
                extract_cutout(image, Label((0, 0, 0, 0), (polygon,)).render_mask(*image.shape[:2]), ellipse)
            )
    return leaves
