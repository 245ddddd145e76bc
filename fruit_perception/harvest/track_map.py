"""Stores the tracks, and finds those in a camera's view in a time that does not depend on the map's size."""

from dataclasses import dataclass

import numpy as np

from fruit_perception.camera.frame import Frame
from fruit_perception.harvest.camera_views import CLOSE_RANGE_M, NO_ANCHOR, VIEW_DTYPE
from fruit_perception.harvest.tracks import TRACK_DTYPE

CACHE_MARGIN_M = 0.5
"""A camera can move this far before the whole map is searched again."""
FRUSTUM_MARGIN_M = 0.15
"""An observation at the image border may belong to a track this far outside the view frustum."""


@dataclass
class _Neighbourhood:
    """A cache of the rows within `radius` of `centre`, plus the rows that were added since."""

    centre: np.ndarray
    radius: float
    rows: np.ndarray


class TrackMap:
    """A `table` of TRACK_DTYPE rows with a free list."""

    def __init__(self) -> None:
        self.table = np.zeros(0, TRACK_DTYPE)
        self.camera_names: list[str] = []
        self.views: list[np.ndarray] = []
        """For each of `camera_names`, a VIEW_DTYPE array with the rows of `table`."""
        self._free_rows: list[int] = []
        self._neighbourhoods: dict[int, _Neighbourhood] = {}
        """By camera index."""

    def register_camera(self, name: str) -> int:
        """Return the index of the camera `name`, which is added if it is new."""
        if name not in self.camera_names:
            self.camera_names.append(name)
            self.views.append(np.zeros(len(self.table), VIEW_DTYPE))
        return self.camera_names.index(name)

    def add_tracks(self, tracks: np.ndarray) -> np.ndarray:
        """Store (N,) `tracks` and return their (N,) rows. This may reallocate `table`."""
        if len(tracks) > len(self._free_rows):
            size, increment = len(self.table), max(len(self.table), len(tracks), 64)
            self.table = np.concatenate([self.table, np.zeros(increment, TRACK_DTYPE)])
            self.views = [np.concatenate([views, np.zeros(increment, VIEW_DTYPE)]) for views in self.views]
            self._free_rows += range(size + increment - 1, size - 1, -1)
        rows = np.array([self._free_rows.pop() for _ in tracks], np.intp)
        self.table[rows] = tracks
        for views in self.views:
            views[rows] = np.zeros(1, VIEW_DTYPE)
        for cache in self._neighbourhoods.values():
            cache.rows = np.concatenate([cache.rows, rows])
        return rows

    def remove_tracks(self, rows: np.ndarray) -> None:
        """Free `rows`, which must be distinct."""
        if not len(rows):
            return
        self.table["id"][rows] = self.table["observation_count"][rows] = 0
        self._free_rows += rows.tolist()
        for cache in self._neighbourhoods.values():
            cache.rows = cache.rows[self.table["observation_count"][cache.rows] > 0]

    def discard_views(self, camera_index: int) -> None:
        """Clear the views and anchors of `camera_index`, except the close-ups of reserved fruit."""
        self.views[camera_index][:] = 0
        is_kept = (self.table["is_reserved"] > 0) & (self.table["anchor_range"] < CLOSE_RANGE_M)
        self.table["anchor_camera"][(self.table["anchor_camera"] == camera_index) & ~is_kept] = NO_ANCHOR

    def is_within(self, point: np.ndarray, radius: float) -> np.ndarray:
        """Return a bool for each row: whether it holds a track within `radius` metres of the (3,) `point`."""
        offsets = self.table["position"] - point
        distances = np.sqrt(np.einsum("ni,ni->n", offsets, offsets))
        return (distances <= radius) & (self.table["observation_count"] > 0)

    def find_rows_in_view(self, frame: Frame, max_range: float, camera_index: int) -> np.ndarray:
        """Return the rows of the tracks in the view frustum of `frame`, enlarged by FRUSTUM_MARGIN_M."""
        (height, width), (fx, fy, cx, cy) = frame.image.shape[:2], frame.camera
        left, right, top, bottom = cx / fx, (width - cx) / fx, cy / fy, (height - cy) / fy
        max_depth, camera_position = max_range + FRUSTUM_MARGIN_M, frame.pose[:3, 3]
        max_distance = max_depth * np.sqrt(1 + max(left, right) ** 2 + max(top, bottom) ** 2)
        cache = self._neighbourhoods.get(camera_index)
        if cache is None or np.linalg.norm(camera_position - cache.centre) + max_distance > cache.radius:
            cache = self._update_neighbourhood(camera_index, camera_position, max_distance + CACHE_MARGIN_M)

        normals = np.array([(-1, 0, -left), (1, 0, -right), (0, -1, -top), (0, 1, -bottom), (0, 0, 1)])
        normals = normals @ frame.pose[:3, :3].T
        limits = normals @ camera_position + (*[FRUSTUM_MARGIN_M] * 4, max_depth)
        is_inside = normals @ self.table["position"][cache.rows].T < limits[:, None]
        return cache.rows[is_inside.all(axis=0)]

    def _update_neighbourhood(self, camera_index: int, centre: np.ndarray, radius: float) -> _Neighbourhood:
        """Search the whole map, and remove the camera's tentative tracks that it has moved away from."""
        is_near, table = self.is_within(centre, radius), self.table
        is_tentative = (table["id"] == 0) & (table["observation_count"] > 0)
        self.remove_tracks(np.flatnonzero(is_tentative & ~is_near & (table["camera_index"] == camera_index)))
        self._neighbourhoods[camera_index] = _Neighbourhood(centre.copy(), radius, np.flatnonzero(is_near))
        return self._neighbourhoods[camera_index]
