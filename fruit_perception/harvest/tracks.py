"""The state of each tracked fruit, as one row of a structured array."""

from collections.abc import Sequence

import numpy as np

from fruit_perception.camera.frame import Frame
from fruit_perception.crop import Crop
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.fusion import compute_total_covariances
from fruit_perception.locate.ripeness import list_ripeness

TRACK_DTYPE = np.dtype(
    [
        ("id", np.int64),  # 0 while the track is tentative
        ("observation_count", np.int64),  # 0 marks a free row
        ("stamp_ns", np.int64),  # of the newest observation
        ("camera_index", np.int64),  # of the camera that made it
        ("miss_count", np.int64),  # since then: frames if tentative, depth probe periods in view if confirmed
        ("free_space_count", np.int64),  # since then: depth probes that measured free space at `position`
        ("is_reserved", np.int64),
        ("is_picked", np.int64),
        ("is_position_invalid", np.int64),  # since then, the fruit probably moved or its camera had a fault
        ("created_ns", np.int64),
        ("anchor_camera", np.int64),  # index of the camera that defines `position`: see camera_views.py
        ("anchor_stamp_ns", np.int64),  # of that camera's newest observation
        ("anchor_range", float),  # distance from that camera
        ("anchor_variance", float),  # trace of the covariance of that camera's newest observation
        ("anchor_shift", float, 3),  # sum of the changes of `position` by new anchors and odometry jumps
        ("box", np.int32, 4),  # of the newest observation
        ("class_name", "S32"),  # of the newest observation, in UTF-8
        ("position", float, 3),  # the estimated rest position
        ("last_position", float, 3),  # of the newest observation
        ("covariance", float, (3, 3)),  # of `position`, assuming independent observation errors
        ("observation_covariance", float, (3, 3)),  # of a typical observation
        ("motion_variance", float, 3),  # innovation variance beyond the predicted one: sway and odometry
        ("correlated_variance", float, 3),  # lag-1 autocovariance of the innovations
        ("weight", float),  # decaying sum of the observations' inverse variances
        ("diameter", float),
        ("length", float),
        ("axis", float, 3),  # zero for a round fruit
        ("view_direction", float, 3),  # from the camera to the fruit, averaged over recent observations
        ("visible", float),
        ("score", float),
        ("colour", float, 3),
        ("ripeness", float),  # NaN if the observations have none
    ],
    align=True,
)

STALE_MISS_COUNT = 2
"""From this `miss_count` on, a confirmed fruit may no longer be at its track's position."""

_NO_AXIS = np.zeros(3)


def create_observations(frame: Frame, fruits: Sequence[Fruit], camera_index: int) -> np.ndarray:
    """Return the `fruits` of `frame` as (N,) TRACK_DTYPE rows, each a track of one observation."""
    rows = np.zeros(len(fruits), TRACK_DTYPE)
    if not fruits:
        return rows
    rows["observation_count"], rows["stamp_ns"], rows["camera_index"] = 1, frame.stamp_ns, camera_index
    rows["created_ns"] = rows["anchor_stamp_ns"] = frame.stamp_ns
    rows["box"] = [fruit.box for fruit in fruits]
    rows["class_name"] = [fruit.class_name.encode() for fruit in fruits]
    rows["position"] = rows["last_position"] = [fruit.position for fruit in fruits]
    rows["covariance"] = [fruit.covariance for fruit in fruits]
    rows["observation_covariance"] = rows["covariance"]
    rows["diameter"] = [fruit.diameter for fruit in fruits]
    rows["length"] = [fruit.length for fruit in fruits]
    rows["axis"] = [_NO_AXIS if fruit.axis is None else fruit.axis for fruit in fruits]
    rows["visible"] = [fruit.visible for fruit in fruits]
    rows["score"] = [fruit.score for fruit in fruits]
    rows["colour"] = [fruit.colour for fruit in fruits]
    rows["ripeness"] = [np.nan if fruit.ripeness is None else fruit.ripeness for fruit in fruits]
    rows["anchor_variance"] = np.einsum("nii->n", rows["covariance"])
    rows["weight"] = 1 / (rows["anchor_variance"] + 1e-9)
    rays = rows["position"] - frame.pose[:3, 3]
    rows["anchor_camera"], rows["anchor_range"] = camera_index, np.linalg.norm(rays, axis=1)
    rows["view_direction"] = rays / rows["anchor_range"][:, None]
    return rows


def to_fruits(tracks: np.ndarray, crop: Crop, camera_names: Sequence[str]) -> list[Fruit]:
    """Convert (N,) `tracks` to fruit, with their total covariances."""
    columns = (
        tracks["position"].copy(),
        compute_total_covariances(tracks),
        tracks["diameter"].tolist(),
        tracks["length"].tolist(),
        [axis / np.linalg.norm(axis) if axis.any() else None for axis in tracks["axis"]],
        tracks["visible"].tolist(),
        tracks["score"].tolist(),
        map(tuple, tracks["colour"].tolist()),
        tracks["id"].tolist(),
        [name.decode(errors="ignore") for name in tracks["class_name"]],
        list_ripeness(tracks["ripeness"], tracks["colour"], crop),
        map(tuple, tracks["box"].tolist()),
        tracks["stamp_ns"].tolist(),
        [camera_names[index] for index in tracks["camera_index"]],
    )
    return [Fruit(*values) for values in zip(*columns, strict=True)]


def compute_capsule_axes(tracks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Model each fruit as a capsule. Return its unit axis (zero if round) and its segment's half-length."""
    axes = tracks["axis"] / np.maximum(np.linalg.norm(tracks["axis"], axis=-1, keepdims=True), 1e-9)
    return axes, np.maximum(tracks["length"] - tracks["diameter"], 0) / 2


def compute_surface_distances(offsets: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    """Return the signed distances to the surfaces of `tracks`, for (..., 3) `offsets` from their centres."""
    axes, half_lengths = compute_capsule_axes(tracks)
    if axes.any():
        offsets = (
            offsets - np.clip((offsets * axes).sum(axis=-1), -half_lengths, half_lengths)[..., None] * axes
        )
    return np.sqrt(np.einsum("...i,...i->...", offsets, offsets)) - tracks["diameter"] / 2
