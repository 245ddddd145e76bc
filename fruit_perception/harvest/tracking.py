"""Multi-object tracking: gives each fruit a persistent id and a fused position in a world-fixed frame."""

from dataclasses import dataclass, field
from threading import RLock
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from fruit_perception.camera.frame import Frame
from fruit_perception.crop import Crop
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.association import (
    MIN_TRANSLATION_INLIERS,
    SEARCH_RADIUS_M,
    associate_observations,
    estimate_translation,
    find_ambiguous_observations,
    find_overlaps,
)
from fruit_perception.harvest.camera_views import (
    CONCURRENT_NS,
    NO_ANCHOR,
    VIEW_DTYPE,
    anchor_observations,
    compute_lever_arms,
    offset_tracks,
    record_views,
    register_tracks,
)
from fruit_perception.harvest.corridor import TargetView
from fruit_perception.harvest.fusion import fuse_observations
from fruit_perception.harvest.map_verification import MapVerification
from fruit_perception.harvest.mounting import CameraObservations, MountingEstimator
from fruit_perception.harvest.obstacles import compute_obstacle_points
from fruit_perception.harvest.settings import HarvestSettings
from fruit_perception.harvest.track_deletion import (
    PROBE_PERIOD_NS,
    is_in_image,
    is_occluded,
    is_removed,
    probe_tracks,
)
from fruit_perception.harvest.track_map import TrackMap
from fruit_perception.harvest.tracks import STALE_MISS_COUNT, create_observations, to_fruits
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.util.dataclass_copy import replace_fields

DEFAULT_RANGES = LocateSettings()
TENTATIVE_DELETION_MISSES = 4
"""Consecutive frames without an observation that delete a tentative track."""
FAULT_LATENCY_NS = 3_000_000_000
"""For this long before a fault is found, a camera's observations may already have been wrong."""
INVALID_SIGMA_M = 0.03
MIN_CONFIRMING_TRACKS = 3
CAMERA_TIMEOUT_NS = 5_000_000_000
"""A camera is inactive while its last frame is this much older than the newest frame of any camera."""


@dataclass(eq=False)
class _CameraState:
    """The tracker's state for one camera, as of that camera's last frame."""

    index: int
    stamp_ns: int
    position: np.ndarray
    ranges: LocateSettings
    observed_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    """The mean of its observations'. It is updated only while another camera is active."""
    probe_period_index: int = -1
    frame: Frame | None = None
    """None while the camera is suspended."""


class MapSnapshot(NamedTuple):
    """A copy of the confirmed tracks."""

    tracks: np.ndarray
    """(N,) TRACK_DTYPE."""
    views: np.ndarray
    """(cameras, N) VIEW_DTYPE."""
    camera_names: list[str]
    next_id: int


class Tracker:
    """The map of fruit, for any number of cameras. All methods are thread-safe."""

    def __init__(self, crop: Crop, settings: HarvestSettings, frame_id: str = "") -> None:
        self.crop, self.settings, self.frame_id = crop, settings, frame_id
        self.next_id = 1
        """Never decreases. A restarted process sets it above the ids of its predecessor."""
        self.rejected_map_count = 0
        """The number of restored maps that were discarded, since they did not match the frames."""
        self._lock = RLock()
        self._faults: dict[str, str] = {}
        """The message of each suspended camera."""
        self._mounting = MountingEstimator()
        """It outlives a reset, which does not move the cameras."""
        self.reset()

    def reset(self) -> None:
        """Delete all tracks and camera states, as after a backward jump in time. Ids are not reused."""
        with self._lock:
            self._map = TrackMap()
            self._cameras: dict[str, _CameraState] = {}
            self._odometry_jump_ns: int | None = None
            self._verification: MapVerification | None = None
            self.stamp_ns: int | None = None
            """Of the newest frame of any camera."""
            self.deleted_fruits: list[Fruit] = []
            """The confirmed fruit that the last `update` found to be removed."""

    def update(
        self,
        frame: Frame,
        fruits: list[Fruit],
        ranges: LocateSettings = DEFAULT_RANGES,
        camera_name: str = "",
    ) -> list[Fruit]:
        """Fuse the observations `fruits` of `frame`, and return them with their ids (0 if unconfirmed).

        `ranges` are the depth limits of the camera `camera_name`. Frames of different cameras may interleave
        in any order. A frame that is older than the previous one of the same camera resets the map.
        """
        with self._lock:
            camera = self._update_camera(camera_name, frame, ranges)
            if self._mounting.update_correction(camera_name):
                self._map.discard_views(camera.index)
            frame, fruits = self._mounting.correct_frame(camera_name, frame, fruits)
            camera.frame = frame
            self._faults.pop(camera_name, None)
            self.deleted_fruits = []
            if self._odometry_jump_ns is not None and frame.stamp_ns < self._odometry_jump_ns:
                # Another camera has since translated the map, and this frame's pose may predate the jump.
                return self._label_fruits(fruits, [0] * len(fruits), camera_name)
            observations = create_observations(frame, fruits, camera.index)
            rows_in_view = self._map.find_rows_in_view(frame, ranges.max_range, camera.index)
            if self._verification is not None and not self._verify_map(camera, rows_in_view, observations):
                return self._label_fruits(fruits, [0] * len(fruits), camera_name)
            rows, is_new = self._assign_observations(camera, observations, rows_in_view)
            assigned_rows, assigned = rows[rows >= 0], observations[rows >= 0]
            if len(assigned_rows):
                self._compare_cameras(camera, frame, assigned_rows, assigned)
            self._fuse_observations(camera, assigned_rows, assigned)
            if is_new.any():
                self._mark_lost_tracks(camera, frame, observations[is_new])
                rows[is_new] = self._create_tracks(camera, observations[is_new], rows[rows >= 0])
            camera.observed_rows = rows[rows >= 0]
            self._update_unobserved_tracks(camera, frame, rows_in_view)
            self._confirm_tracks(camera.observed_rows)
            ids = np.where(rows >= 0, self._map.table["id"][rows], 0).tolist()
        return self._label_fruits(fruits, ids, camera_name)

    def _label_fruits(self, fruits: list[Fruit], ids: list[int], camera_name: str) -> list[Fruit]:
        return [
            replace_fields(fruit, id=fruit_id, camera_name=camera_name)
            for fruit, fruit_id in zip(fruits, ids, strict=True)
        ]

    @property
    def is_verified(self) -> bool:
        """False from `restore_snapshot` until the frames have confirmed or rejected that map."""
        return self._verification is None

    def create_snapshot(self) -> MapSnapshot:
        """Return a copy of the confirmed tracks, including the picked ones."""
        with self._lock:
            rows, names = np.flatnonzero(self._map.table["id"] > 0), list(self._map.camera_names)
            views = np.array([each[rows] for each in self._map.views], VIEW_DTYPE).reshape(
                len(names), len(rows)
            )
            # The mounting corrections are not stored, since a camera may be calibrated before the next start.
            views[[self._mounting.get_correction(name).any() for name in names]] = 0
            return MapSnapshot(self._map.table.take(rows), views, names, self.next_id)

    def restore_snapshot(self, snapshot: MapSnapshot) -> None:
        """Replace the map. It is not used until a frame matches it, since odometry may have been reset."""
        with self._lock:
            self.reset()
            rows = self._map.add_tracks(snapshot.tracks)
            for name, views in zip(snapshot.camera_names, snapshot.views, strict=True):
                index = self._map.register_camera(name)
                self._map.views[index][rows] = views
            self._map.table["miss_count"][rows] = np.maximum(snapshot.tracks["miss_count"], STALE_MISS_COUNT)
            self.next_id = max(self.next_id, snapshot.next_id)
            self._verification = MapVerification() if len(rows) else None

    def _verify_map(self, camera: _CameraState, rows_in_view: np.ndarray, observations: np.ndarray) -> bool:
        """Return whether `observations` confirm the restored map. Reset it if the frames contradict it."""
        assert self._verification is not None
        tracks = self._get_offset_tracks(camera, rows_in_view)
        is_valid = self._verification.check_frame(tracks, observations, self.settings.max_sway)
        if is_valid:
            self._verification, table = None, self._map.table
            # Simulated time restarts from zero.
            for name in ("stamp_ns", "anchor_stamp_ns", "created_ns"):
                table[name] = np.minimum(table[name], camera.stamp_ns - 1)
        elif is_valid is not None:
            self.rejected_map_count += 1
            self.reset()
        return bool(is_valid)

    def suspend_camera(self, camera_name: str, message: str) -> None:
        """Suspend `camera_name` until its next `update`. The tracks that it anchors become stale."""
        with self._lock:
            if camera_name not in self._faults:
                self._invalidate_tracks(camera_name)
            self._faults[camera_name] = message
            if camera_name in self._cameras:
                self._cameras[camera_name].frame = None
            self.deleted_fruits = []

    def correct_ranges(self, camera_name: str, inverse_range_change: float) -> None:
        """Move a camera's recent tracks along their rays, after its calibration changed by that many 1/m."""
        with self._lock:
            if len(rows := self._invalidate_tracks(camera_name)):
                table = self._map.table
                ranges = np.linalg.norm(table["position"][rows] - self._cameras[camera_name].position, axis=1)
                steps = ranges / (1 + inverse_range_change * ranges) - ranges
                for field_name in ("position", "last_position"):
                    table[field_name][rows] += steps[:, None] * table["view_direction"][rows]

    def get_fault_message(self) -> str:
        """Return why the cameras are suspended; empty unless all the active ones are."""
        with self._lock:
            active = self._get_active_cameras()
            is_any_valid = any(
                camera in active and name not in self._faults for name, camera in self._cameras.items()
            )
            return "" if is_any_valid else "; ".join(self._faults.values())

    def get_mounting_correction(self, camera_name: str) -> np.ndarray:
        """Return the (6,) rotation vector and translation that `update` removes from a camera's pose."""
        with self._lock:
            return self._mounting.get_correction(camera_name)

    def is_confirmed_by_other_camera(self, camera_name: str) -> bool:
        """Return whether another camera, not suspended, found confirmed tracks in its recent last frame."""
        with self._lock:
            return any(
                np.count_nonzero(self._map.table["id"][camera.observed_rows]) >= MIN_CONFIRMING_TRACKS
                for camera, _ in self._get_recent_frames()
                if camera is not self._cameras.get(camera_name)
            )

    def _invalidate_tracks(self, camera_name: str) -> np.ndarray:
        """Return the recent rows that a camera anchors. Their next observation replaces them."""
        if (camera := self._cameras.get(camera_name)) is None:
            return np.zeros(0, int)
        table = self._map.table
        is_recent = (table["stamp_ns"] > camera.stamp_ns - FAULT_LATENCY_NS) & (
            table["observation_count"] > 0
        )
        rows = np.flatnonzero(is_recent & np.isin(table["anchor_camera"], (camera.index, NO_ANCHOR)))
        table["miss_count"][rows] = np.maximum(table["miss_count"][rows], STALE_MISS_COUNT)
        table["is_position_invalid"][rows], table["weight"][rows] = 1, 0.0
        table["covariance"][rows] = INVALID_SIGMA_M**2 * np.eye(3)
        return rows

    def get_fruits(self, include_picked: bool = False) -> list[Fruit]:
        """Return the fused state of every confirmed fruit, sorted by id."""
        with self._lock:
            return self.convert_tracks(self._select_tracks(True, include_picked))

    def convert_tracks(self, tracks: np.ndarray) -> list[Fruit]:
        """Convert (N,) `tracks` of this map to fruit."""
        # After a concurrent reset, the names of the cameras are no longer known.
        names = self._map.camera_names + [""] * (int(tracks["camera_index"].max(initial=0)) + 1)
        return to_fruits(tracks, self.crop, names)

    def get_fruits_in_range(self) -> list[Fruit]:
        """As `get_fruits`, but only those within an active camera's max_range of that camera."""
        with self._lock:
            cameras = self._get_active_cameras()
            masks = [self._map.is_within(camera.position, camera.ranges.max_range) for camera in cameras]
            return self.convert_tracks(self._select_tracks(np.any(masks, axis=0)))

    def get_tracks(self, points: np.ndarray, radius: float) -> np.ndarray:
        """Return the confirmed, unpicked tracks within `radius` metres of any of the (K, 3) `points`."""
        with self._lock:
            return self._select_tracks(np.any([self._map.is_within(each, radius) for each in points], axis=0))

    def get_track(self, fruit_id: int) -> np.ndarray:
        """Return the (1,) track with `fruit_id`, even if it is picked; empty if there is none."""
        with self._lock:
            return self._select_tracks(self._map.table["id"] == fruit_id, include_picked=True)

    def get_frames(self) -> list[Frame]:
        """Return the last frame of each camera that is not suspended, unless it is older than max_age."""
        with self._lock:
            return [frame for _, frame in self._get_recent_frames()]

    def get_target_views(self, fruit_id: int) -> list[TargetView]:
        """As `get_frames`, but for the cameras that have observed `fruit_id`, with its position in each."""
        with self._lock:
            target_views = []
            for row in np.flatnonzero(self._map.table["id"] == fruit_id):
                for camera, frame in self._get_recent_frames():
                    view = self._map.views[camera.index][row]
                    if view["is_observed"]:
                        predicted = self._map.table["position"][row] + view["offset"]
                        centre = view["position"].copy() if view["stamp_ns"] == frame.stamp_ns else predicted
                        target_views.append(TargetView(frame, centre))
            return target_views

    def compute_obstacles(self, camera_name: str) -> np.ndarray | None:
        """Return (N, 3) obstacle points of a camera's last frame, without fruit; None if it has no frame."""
        with self._lock:
            camera = self._cameras.get(camera_name)
            if camera is None or (frame := camera.frame) is None:
                return None
            rows = self._map.find_rows_in_view(frame, camera.ranges.max_range, camera.index)
            tracks = self._get_offset_tracks(camera, rows)
        return compute_obstacle_points(frame, tracks, camera.ranges.max_range, self.settings.avoid_leaves)

    def get_camera_positions(self) -> np.ndarray:
        """Return the (K, 3) last positions of the active cameras."""
        with self._lock:
            return np.reshape([camera.position for camera in self._get_active_cameras()], (-1, 3))

    def has_fruit(self, fruit_id: int) -> bool:
        """Return whether a track has the id `fruit_id`."""
        with self._lock:
            return 0 < fruit_id < self.next_id and bool((self._map.table["id"] == fruit_id).any())

    def mark_picked(self, fruit_id: int, is_picked: bool = True) -> None:
        """Exclude a fruit from all queries. Its track remains, so that the fruit cannot get a new id."""
        with self._lock:
            self._map.table["is_picked"][self._map.table["id"] == fruit_id] = is_picked

    def mark_reserved(self, fruit_id: int, is_reserved: bool = True) -> None:
        """Record that an arm has reserved `fruit_id`, so that it keeps its id in a merge, and its anchor."""
        with self._lock:
            self._map.table["is_reserved"][self._map.table["id"] == fruit_id] = is_reserved

    def _select_tracks(self, mask: np.ndarray | bool, include_picked: bool = False) -> np.ndarray:
        """Return a copy of the confirmed tracks in `mask`, sorted by id."""
        table = self._map.table
        rows = np.flatnonzero(mask & (table["id"] > 0))
        rows = rows[include_picked | (table["is_picked"][rows] == 0)]
        return table.take(rows[np.argsort(table["id"][rows])])

    def _get_offset_tracks(self, camera: _CameraState, rows: np.ndarray) -> np.ndarray:
        """Return a copy of `rows`, translated to where `camera` locates them."""
        return offset_tracks(self._map.table.take(rows), self._map.views[camera.index]["offset"][rows])

    def _get_recent_frames(self) -> list[tuple[_CameraState, Frame]]:
        min_stamp_ns = (self.stamp_ns or 0) - self.settings.max_age * 1e9
        cameras = self._cameras.values()
        return [(each, each.frame) for each in cameras if each.frame and each.stamp_ns >= min_stamp_ns]

    def _get_active_cameras(self) -> list[_CameraState]:
        min_stamp_ns = (self.stamp_ns or 0) - CAMERA_TIMEOUT_NS
        return [camera for camera in self._cameras.values() if camera.stamp_ns > min_stamp_ns]

    def _update_camera(self, name: str, frame: Frame, ranges: LocateSettings) -> _CameraState:
        """Record `frame` as the last one of camera `name`, after a reset if its time jumped back."""
        if name in self._cameras and frame.stamp_ns < self._cameras[name].stamp_ns:
            self.reset()
        position = frame.pose[:3, 3].copy()
        if name not in self._cameras:
            self._cameras[name] = _CameraState(
                self._map.register_camera(name), frame.stamp_ns, position, ranges
            )
        camera = self._cameras[name]
        camera.stamp_ns, camera.position, camera.ranges = frame.stamp_ns, position, ranges
        self.stamp_ns = max(each.stamp_ns for each in self._cameras.values())
        return camera

    def _assign_observations(
        self, camera: _CameraState, observations: np.ndarray, rows_in_view: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each observation's row or -1, and whether it is new. The map follows an odometry jump."""
        table, max_sway = self._map.table, self.settings.max_sway
        tracks, indices_in_view = self._get_offset_tracks(camera, rows_in_view), np.arange(len(rows_in_view))
        views = self._map.views[camera.index].take(rows_in_view)
        lever_arms = compute_lever_arms(tracks, views, camera.position)
        offsets, is_ambiguous = register_tracks(tracks, lever_arms, observations, max_sway)
        registered_tracks = offset_tracks(tracks.copy(), offsets) if offsets.any() else tracks
        indices = associate_observations(registered_tracks, indices_in_view, observations, max_sway)
        assigned_count = np.count_nonzero(indices >= 0)
        unassigned_count = min(len(observations), len(rows_in_view)) - assigned_count
        if unassigned_count >= max(MIN_TRANSLATION_INLIERS, assigned_count / 2):
            translation = estimate_translation(observations, tracks[views["is_observed"] > 0])
            if translation is not None and np.linalg.norm(translation) > max_sway / 2:
                offset_tracks(table, translation)["anchor_shift"] += translation
                self._odometry_jump_ns, is_ambiguous[:] = camera.stamp_ns, False
                registered_tracks = offset_tracks(tracks, translation)
                indices = associate_observations(registered_tracks, indices_in_view, observations, max_sway)
        is_new = (indices < 0) & ~is_ambiguous
        is_ambiguous |= find_ambiguous_observations(registered_tracks, indices_in_view, observations, indices)
        return np.append(rows_in_view, -1)[np.where(is_ambiguous, -1, indices)], is_new

    def _compare_cameras(
        self, camera: _CameraState, frame: Frame, rows: np.ndarray, observations: np.ndarray
    ) -> None:
        """Estimate the mounting errors from those of `rows` that another camera has just observed."""
        names = self._map.camera_names
        for other, other_frame in self._get_recent_frames():
            if other is camera:
                continue
            camera.covariance = observations["covariance"].mean(axis=0)
            views = self._map.views[other.index].take(rows)
            is_shared = (views["stamp_ns"] == other.stamp_ns) & (self._map.table["id"][rows] > 0)
            if is_shared.any() and abs(camera.stamp_ns - other.stamp_ns) < CONCURRENT_NS:
                self._mounting.compare_observations(
                    camera.stamp_ns,
                    CameraObservations(names[camera.index], frame.pose, observations["position"][is_shared]),
                    CameraObservations(names[other.index], other_frame.pose, views["position"][is_shared]),
                    camera.covariance + other.covariance,
                )

    def _fuse_observations(self, camera: _CameraState, rows: np.ndarray, observations: np.ndarray) -> None:
        table, max_age_ns = self._map.table, int(self.settings.max_age * 1e9)
        anchored = anchor_observations(
            table, self._map.views, rows, observations, camera.position, max_age_ns
        )
        fuse_observations(table, rows, anchored)
        table["class_name"][rows] = observations["class_name"]

    def _mark_lost_tracks(self, camera: _CameraState, frame: Frame, new_observations: np.ndarray) -> None:
        """Mark as stale the tracks that `camera` lost just as `new_observations` appeared near them.

        Those fruit have probably moved. If it lost most of its tracks, the whole map has probably moved.
        """
        table = self._map.table
        previous_rows = camera.observed_rows[table["id"][camera.observed_rows] > 0]
        previous_rows = previous_rows[is_in_image(table["position"][previous_rows], frame)]
        lost_rows = previous_rows[table["stamp_ns"][previous_rows] < camera.stamp_ns]
        if 2 * len(lost_rows) > len(previous_rows):
            lost_rows = np.flatnonzero((table["id"] > 0) & (table["stamp_ns"] < camera.stamp_ns))
        else:
            distances = cdist(table["position"][lost_rows], new_observations["position"]).min(axis=1)
            lost_rows = lost_rows[distances < SEARCH_RADIUS_M]
        table["miss_count"][lost_rows] = np.maximum(table["miss_count"][lost_rows], STALE_MISS_COUNT)
        for row in lost_rows[table["is_reserved"][lost_rows] > 0]:
            table["is_position_invalid"][row] |= not is_occluded(table[row], frame, camera.ranges)

    def _create_tracks(
        self, camera: _CameraState, observations: np.ndarray, observed_rows: np.ndarray
    ) -> np.ndarray:
        """Start tentative tracks and return their rows; -1 for a second observation of the same fruit."""
        is_duplicate = find_overlaps(observations, self._get_offset_tracks(camera, observed_rows)).any(axis=1)
        is_duplicate |= np.tril(find_overlaps(observations, observations), -1).any(axis=1)
        rows = np.full(len(observations), -1)
        rows[~is_duplicate] = self._map.add_tracks(observations[~is_duplicate])
        record_views(
            self._map.views[camera.index], rows[~is_duplicate], observations[~is_duplicate], camera.position
        )
        return rows

    def _confirm_tracks(self, rows: np.ndarray) -> None:
        """Give an id to each tentative track in `rows` that has `confirm_looks` observations."""
        ids, counts = self._map.table["id"], self._map.table["observation_count"]
        confirmed_rows = rows[(ids[rows] == 0) & (counts[rows] >= self.settings.confirm_looks)]
        ids[confirmed_rows] = self.next_id + np.arange(len(confirmed_rows))
        self.next_id += len(confirmed_rows)

    def _update_unobserved_tracks(self, camera: _CameraState, frame: Frame, rows_in_view: np.ndarray) -> None:
        """Count misses of the tracks that `frame` did not observe, and delete the false and removed ones."""
        table = self._map.table
        unobserved_rows = rows_in_view[table["stamp_ns"][rows_in_view] < frame.stamp_ns]
        is_confirmed = table["id"][unobserved_rows] > 0
        if len(rows := unobserved_rows[~is_confirmed]):
            # Only the camera that last observed a tentative track counts its misses, while it is active.
            for other in self._get_other_active_cameras(camera):
                rows = rows[table["camera_index"][rows] != other.index]
            table["miss_count"][rows] += 1
            self._map.remove_tracks(rows[table["miss_count"][rows] >= TENTATIVE_DELETION_MISSES])

        period_index = frame.stamp_ns // PROBE_PERIOD_NS
        if period_index == camera.probe_period_index or not is_confirmed.any():
            return
        camera.probe_period_index, rows = period_index, unobserved_rows[is_confirmed]
        tracks, is_missed = table.take(rows), np.ones(len(rows), bool)
        # A fruit that another camera observed in its last frame is occluded from this one, not missing.
        for other in self._get_other_active_cameras(camera):
            is_missed &= self._map.views[other.index]["stamp_ns"][rows] != other.stamp_ns
        probed = offset_tracks(tracks.copy(), self._predict_offsets(camera, rows))
        probe_tracks(probed, is_missed, frame, camera.ranges, period_index)
        for name in ("miss_count", "free_space_count"):
            table[name][rows] = tracks[name] = probed[name]
        is_deleted = is_removed(tracks)
        if is_deleted.any():
            self.deleted_fruits = self.convert_tracks(tracks[is_deleted])
        self._merge_tracks(tracks, is_deleted, camera.observed_rows)
        self._map.remove_tracks(rows[is_deleted])

    def _predict_offsets(self, camera: _CameraState, rows: np.ndarray) -> np.ndarray:
        """Return the (N, 3) offsets of `camera` for `rows`; the nearest neighbour's for unobserved ones."""
        views, positions = self._map.views[camera.index], self._map.table["position"]
        source_rows, is_new = rows.copy(), views["is_observed"][rows] == 0
        if is_new.any() and len(camera.observed_rows):
            distances = cdist(positions[rows[is_new]], positions[camera.observed_rows])
            source_rows[is_new] = camera.observed_rows[distances.argmin(axis=1)]
        return views["offset"][source_rows]

    def _get_other_active_cameras(self, camera: _CameraState) -> list[_CameraState]:
        return [other for other in self._get_active_cameras() if other is not camera]

    def _merge_tracks(self, tracks: np.ndarray, is_deleted: np.ndarray, observed_rows: np.ndarray) -> None:
        """Merge each of the unobserved `tracks` into an observed one that it overlaps, and set `is_deleted`.

        The merged track keeps the id that was offered to an arm, or else the older id.
        """
        table = self._map.table
        for index, other in zip(*np.nonzero(find_overlaps(tracks, table.take(observed_rows))), strict=True):
            source, target = tracks[index], table[observed_rows[other]]
            are_both_reserved = source["is_reserved"] and target["is_reserved"]
            if is_deleted[index] or source["is_picked"] or target["is_picked"] or are_both_reserved:
                continue
            is_deleted[index] = True
            if source["is_reserved"] or not (target["is_reserved"] or 0 < target["id"] < source["id"]):
                target["id"], target["is_reserved"] = source["id"], source["is_reserved"]
