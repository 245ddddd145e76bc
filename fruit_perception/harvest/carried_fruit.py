"""Recognizes a fruit that an arm has removed when it reappears elsewhere, as in the gripper."""

from collections.abc import KeysView, Mapping, Sequence

import numpy as np

from fruit_perception.camera.frame import Frame
from fruit_perception.harvest.camera_views import MAX_DIAMETER_RATIO
from fruit_perception.harvest.pick_state import Attempt, Outcome
from fruit_perception.harvest.track_deletion import is_in_image
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.locate.depth_probe import probe_depth
from fruit_perception.locate.settings import LocateSettings

MAX_RECENT_ATTEMPTS = 6
"""Each one holds a frame of every camera in memory."""
MAX_TRANSPORT_M = 3.0
MAX_DISPLACEMENT_M = 0.15
"""A new track this near to a lost one may be that fruit, on a branch that rose after a pick."""
MAX_RETREAT_M = 1.0
MAX_RETREAT_SLOPE = 1.2
"""A cone of 50 degrees around the retreat path."""
MAX_GRIPPER_RANGE_M = 0.3
"""A fruit that is first seen this near, in a direction that no camera had observed, is in a gripper."""


class CarriedFruitFilter:
    """Compares the tracks that appear during or after an attempt with the scene at its start."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._frames: dict[int, list[Frame]] = {}
        """By the fruit id of each recent attempt."""
        self._checked_ids: dict[int, set[int]] = {}
        self._source_ids: dict[int, int] = {}
        """The fruit id of the attempt, by the id of each carried track."""

    @property
    def carried_ids(self) -> KeysView[int]:
        """The ids of the tracks that are a reserved or picked fruit, as of the last `update`."""
        return self._source_ids.keys()

    def add_attempt(self, fruit_id: int, frames: list[Frame]) -> None:
        """Record the cameras' `frames` at the start of an attempt on `fruit_id`."""
        self._frames.pop(fruit_id, None)
        self._frames[fruit_id], self._checked_ids[fruit_id] = frames, set()
        if len(self._frames) > MAX_RECENT_ATTEMPTS:
            oldest_id = next(iter(self._frames))
            del self._frames[oldest_id], self._checked_ids[oldest_id]

    def update(self, attempts: Mapping[int, Attempt]) -> None:
        """Check the tracks that are new since the last call. `attempts` are by fruit id."""
        outcomes = None, Outcome.PICKED
        self._source_ids = {
            key: each for key, each in self._source_ids.items() if attempts[each].outcome in outcomes
        }
        for fruit_id, frames in self._frames.items():
            attempt = attempts[fruit_id]
            if attempt.outcome not in outcomes:
                self._checked_ids[fruit_id].clear()
                continue
            tracks = self._tracker.get_tracks(np.array([attempt.position]), MAX_TRANSPORT_M)
            last_seen_ns = self._tracker.get_track(fruit_id)["stamp_ns"].max(initial=attempt.start_ns)
            end_ns = attempt.stamp_ns + self._tracker.settings.hold_time * 1e9 if attempt.outcome else np.inf
            for track in tracks[(tracks["created_ns"] > last_seen_ns) & (tracks["created_ns"] < end_ns)]:
                if (track_id := int(track["id"])) in attempts or track_id in self._checked_ids[fruit_id]:
                    continue
                self._checked_ids[fruit_id].add(track_id)
                if self._is_carried(track, tracks, attempt, frames):
                    self._source_ids[track_id] = fruit_id

    def _is_carried(
        self, track: np.ndarray, tracks: np.ndarray, attempt: Attempt, frames: list[Frame]
    ) -> bool:
        """Return whether `track`, one of `tracks`, has the size of the attempt's fruit where none hung."""
        if not 1 / MAX_DIAMETER_RATIO < attempt.diameter / track["diameter"] < MAX_DIAMETER_RATIO:
            return False
        if _is_on_retreat_path(track, attempt):
            return True
        is_lost = (tracks["stamp_ns"] < track["created_ns"]) & (tracks["is_reserved"] == 0)
        is_lost &= ~np.isin(tracks["id"], list(self._source_ids))
        distances = np.linalg.norm(tracks["position"][is_lost] - track["position"], axis=1)
        if (distances < MAX_DISPLACEMENT_M).any():
            return False
        if frames:
            return _was_space_empty(track, frames)
        # A restored attempt has no frames. In its own map, a new fruit toward the robot is the carried one.
        retreat, lateral_distance = _measure_retreat(track, attempt)
        has_map = (tracks["created_ns"] <= attempt.start_ns).any()
        return bool(
            has_map and retreat > MAX_DISPLACEMENT_M and lateral_distance < MAX_RETREAT_SLOPE * retreat
        )


def _measure_retreat(track: np.ndarray, attempt: Attempt) -> tuple[float, float]:
    """Return the metres from the attempt's fruit to `track`: against the approach, and across it."""
    offset, direction = track["position"] - attempt.position, np.array(attempt.direction)
    retreat = -offset @ direction
    return float(retreat), float(np.linalg.norm(offset + retreat * direction))


def _is_on_retreat_path(track: np.ndarray, attempt: Attempt) -> bool:
    retreat, lateral_distance = _measure_retreat(track, attempt)
    return bool(0 < retreat < MAX_RETREAT_M and lateral_distance < 0.75 * track["diameter"])


def _was_space_empty(track: np.ndarray, frames: Sequence[Frame]) -> bool:
    """Return whether no fruit hung at the position of `track` when `frames` were taken."""
    diameter = track["diameter"]
    was_in_view = False
    for frame in frames:
        point = (track["position"] - frame.pose[:3, 3]) @ frame.pose[:3, :3]
        if point[2] < diameter or not is_in_image(track["position"][None], frame)[0]:
            continue
        pixel, radius_px = frame.camera.project(point), frame.camera.fx * diameter / 2 / point[2]
        was_in_view = True
        pixels = pixel + 0.5 * radius_px * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
        depths = probe_depth(frame, pixels, np.full(len(pixels), 0.3 * radius_px), LocateSettings())
        if (depths > point[2] + diameter).any() and not (depths < point[2] + diameter / 2).any():
            return True
    return bool(not was_in_view and track["anchor_range"] < MAX_GRIPPER_RANGE_M)
