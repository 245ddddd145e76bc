"""Selects the next fruit for an arm, and records the outcome of each pick."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from threading import RLock

import numpy as np
from scipy.spatial.distance import cdist

from fruit_perception.errors import InputError
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.approach import (
    Approach,
    Box,
    compute_gripper_poses,
    compute_known_clearances,
    is_intersecting,
    plan_approach,
)
from fruit_perception.harvest.carried_fruit import CarriedFruitFilter
from fruit_perception.harvest.fusion import compute_total_covariances, is_displaced
from fruit_perception.harvest.pick_state import Attempt, FruitStatus, PickState
from fruit_perception.harvest.pick_state import Outcome as Outcome
from fruit_perception.harvest.refusal import ExclusionCause, Refusal, RefusalReason
from fruit_perception.harvest.tracking import MapSnapshot, Tracker
from fruit_perception.harvest.tracks import STALE_MISS_COUNT
from fruit_perception.locate.ripeness import complete_ripeness

MAX_KEEP_OUT_BOXES = 100
SEARCH_MARGIN_M = 1.0
"""Fruit up to this far beyond the reach and the approach are obstacles, and are counted as out of reach."""
PREDICTION_AGE_NS = 500_000_000
BLOCKED_MEMORY_NS = 20_000_000_000
"""For this long, a fruit with no clear approach is tried last. Checking one costs about half a frame."""
UNVERIFIED_MESSAGE = (
    "no frame has matched the loaded map yet: point a camera at mapped fruit, or call clear_map"
)
_STATE_CAUSES = {
    PickState.RESERVED: ExclusionCause.RESERVED,
    PickState.OVERDUE: ExclusionCause.OVERDUE,
    PickState.SKIPPED: ExclusionCause.SKIPPED,
    PickState.ABANDONED: ExclusionCause.MAX_ATTEMPTS_REACHED,
}


class UnknownFruitError(InputError):
    """A report names an id that is not in the map and was never offered."""


@dataclass(frozen=True, eq=False)
class Request:
    """An arm's request for a fruit. Coordinates are metres in target_frame."""

    arm: str = ""
    """A named arm reserves one fruit at a time. Each request without a name counts as a different arm."""
    origin: np.ndarray | None = None
    """(3,) the point from which `reach` is measured. None selects the nearest camera."""
    reach: float = 0.0
    """0 selects the `reach` setting."""
    keep_out: Sequence[Box] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.reach < np.inf:
            raise InputError(
                f"reach is {self.reach}; expected a finite distance in metres, or 0 for the default"
            )
        if self.origin is not None and not np.isfinite(self.origin).all():
            raise InputError(f"origin is {self.origin}; expected finite coordinates")
        if len(self.keep_out) > MAX_KEEP_OUT_BOXES:
            raise InputError(
                f"keep_out has {len(self.keep_out)} boxes; expected at most {MAX_KEEP_OUT_BOXES}"
            )
        for index, box in enumerate(self.keep_out):
            if not np.isfinite(box.pose).all():
                raise InputError(f"keep_out[{index}].pose is {box.pose.tolist()}; expected finite values")
            if not (np.isfinite(box.size).all() and min(box.size) > 0):
                raise InputError(f"keep_out[{index}].size is {box.size}; expected finite, positive lengths")


@dataclass(frozen=True, eq=False)
class Offer:
    """A fruit and the gripper poses for picking it, in target_frame."""

    fruit: Fruit
    grasp: np.ndarray
    """(4, 4) pose at the fruit's centre. z points along the approach, and the fingers close along x."""
    pre_grasp: np.ndarray
    """(4, 4) pose with the same orientation, `approach_distance` before the fruit's surface."""
    clearance: float
    """The free radius around the approach path in metres, up to twice `approach_clearance`."""
    is_predicted: bool
    """Whether the fruit is hidden now, so that its pose comes from earlier observations."""


class Picker:
    """Offers the fruit of `tracker`, using the tracker's settings. All methods are thread-safe."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self._lock = RLock()
        self._attempts: dict[int, Attempt] = {}
        """By fruit id."""
        self._reserved_ids: set[int] = set()
        self._blocked_ns: dict[int, int] = {}
        """When each fruit was last found to have no clear approach, by id."""
        self._carried_fruit = CarriedFruitFilter(tracker)

    def next_fruit(self, request: Request, now_ns: int) -> Offer | Refusal:
        """Return the best fruit for `request` and reserve it for that arm, or return a `Refusal`.

        Until it reports, a named arm gets that same fruit or a `Refusal`. `now_ns` is the current time on
        the clock of the frames' stamps.
        """
        with self._lock:
            offer = self.peek_offer(request, now_ns)
            if isinstance(offer, Offer):
                self._reserve_fruit(offer, request.arm, now_ns)
            return offer

    def peek_offer(self, request: Request, now_ns: int) -> Offer | Refusal:
        """Return what `next_fruit` would return, without reserving the fruit."""
        if refusal := self._check_map(now_ns):
            return refusal
        settings = self.tracker.settings
        origins = (
            self.tracker.get_camera_positions() if request.origin is None else np.array([request.origin])
        )
        reach = request.reach or settings.reach
        with self._lock:
            target_id = self.get_target_id(request.arm)
            tracks = self.tracker.get_tracks(origins, reach + settings.approach_distance + SEARCH_MARGIN_M)
            is_eligible = tracks["id"] == target_id if target_id else np.ones(len(tracks), bool)
            if target_id and not is_eligible.any():
                return Refusal(
                    RefusalReason.TARGET_LOST,
                    f"the reserved fruit {target_id} is no longer in the map near the arm: call report_pick",
                )
            if not len(tracks):
                return Refusal(RefusalReason.NO_FRUIT, "no confirmed fruit is left within reach")
            self._carried_fruit.update(self._attempts)
            relative_distances = cdist(tracks["position"], origins).min(axis=1) / reach
            priorities, exclusions = self._score_tracks(tracks, relative_distances, request, now_ns)
            reservation = self._attempts.get(target_id)
            self._blocked_ns = {
                key: each for key, each in self._blocked_ns.items() if abs(now_ns - each) < BLOCKED_MEMORY_NS
            }
            was_blocked = np.isin(tracks["id"], list(self._blocked_ns))

        counts: Counter[ExclusionCause] = Counter()
        for cause, is_excluded in exclusions.items():
            counts[cause] = int(np.count_nonzero(is_eligible & is_excluded))
            is_eligible &= ~is_excluded
        for index in np.flatnonzero(is_eligible)[
            np.lexsort((-priorities[is_eligible], was_blocked[is_eligible]))
        ]:
            track = tracks[index]
            if approach := self._find_approach(track, np.delete(tracks, index), request, reservation):
                poses = compute_gripper_poses(track, approach.direction, settings.approach_distance)
                is_predicted = bool(track["miss_count"] or now_ns - track["stamp_ns"] > PREDICTION_AGE_NS)
                return Offer(
                    self.tracker.convert_tracks(tracks[[index]])[0], *poses, approach.clearance, is_predicted
                )
            counts[ExclusionCause.APPROACH_BLOCKED] += 1
            with self._lock:
                self._blocked_ns[int(track["id"])] = now_ns
        counts = +counts  # drops the zeros
        summary = ", ".join(f"{count} {cause.description}" for cause, count in counts.items())
        if target_id:
            message = (
                f"the reserved fruit {target_id} is not offered: {summary}; ask again or call report_pick"
            )
            return Refusal(RefusalReason.TARGET_UNAVAILABLE, message, counts)
        return Refusal(RefusalReason.ALL_EXCLUDED, f"no fruit to offer: {summary}", counts)

    def report(self, fruit_id: int, outcome: int, now_ns: int, arm: str = "") -> None:
        """Record the `Outcome` of picking `fruit_id`, and release its reservation.

        A second report on the same attempt replaces the first. An invalid report raises `InputError` and
        changes nothing. So does one from a named `arm`, if the fruit has since been offered to another.
        """
        with self._lock:
            if outcome not in list(Outcome):
                raise InputError(f"unknown outcome {outcome}; expected 1 (picked), 2 (failed) or 3 (skipped)")
            # The track of a fruit that the arm has removed may be deleted before the report arrives.
            if fruit_id not in self._attempts and not self.tracker.has_fruit(fruit_id):
                raise UnknownFruitError(
                    f"unknown fruit id {fruit_id}; expected an id that next_fruit returned"
                )
            attempt = self._attempts.get(fruit_id) or Attempt(start_ns=now_ns, stamp_ns=now_ns)
            if arm and attempt.arm not in ("", arm):
                raise InputError(f"arm is '{arm}', but fruit {fruit_id} was last offered to '{attempt.arm}'")
            # Until its first frame, a restarted node does not know the time on the camera's clock.
            stamp_ns = attempt.stamp_ns if self.tracker.stamp_ns is None else now_ns
            self._attempts[fruit_id] = attempt.model_copy(
                update={"outcome": Outcome(outcome), "stamp_ns": stamp_ns}
            )
            if outcome == Outcome.PICKED:
                for successor_id in self._find_successor_ids(self._reserved_ids & {fruit_id}):
                    self.tracker.mark_picked(successor_id, True)
                    self._attempts[successor_id] = self._attempts[fruit_id]
            self._reserved_ids.discard(fruit_id)
            self.tracker.mark_picked(fruit_id, outcome == Outcome.PICKED)
            self.tracker.mark_reserved(fruit_id, False)

    def get_target_id(self, arm: str) -> int:
        """Return the id of the fruit that `arm` has reserved; 0 if it has none or has no name."""
        with self._lock:
            return next((each for each in self._reserved_ids if arm and self._attempts[each].arm == arm), 0)

    def get_reserved_ids(self) -> set[int]:
        """Return the ids of the fruit that were offered and have no report yet, or are in a gripper."""
        with self._lock:
            self._carried_fruit.update(self._attempts)
            return self._reserved_ids.union(
                self._carried_fruit.carried_ids, self._find_successor_ids(self._reserved_ids)
            )

    def get_overdue_arms(self, now_ns: int) -> dict[int, str]:
        """Return the arm of each reservation with no request or report for hold_time, by fruit id."""
        with self._lock:
            overdue_ids = (
                each for each in self._reserved_ids if self._get_state(each, now_ns) is PickState.OVERDUE
            )
            return {fruit_id: self._attempts[fruit_id].arm for fruit_id in overdue_ids}

    def list_fruit(self, now_ns: int) -> list[FruitStatus]:
        """Return every confirmed fruit of the map with its pick state, sorted by id."""
        with self._lock:
            self._carried_fruit.update(self._attempts)
            fruits = self.tracker.get_fruits(include_picked=True)
            return [
                FruitStatus(
                    fruit,
                    state,
                    self._attempts[fruit.id].arm if fruit.id in self._reserved_ids else "",
                    self._get_failure_count(fruit.id),
                )
                for fruit, state in zip(
                    fruits, self._get_states((each.id for each in fruits), now_ns), strict=True
                )
            ]

    def create_snapshot(self) -> tuple[MapSnapshot, dict[int, Attempt]]:
        """Return a consistent copy of the map and of the attempts by fruit id."""
        with self._lock:
            return self.tracker.create_snapshot(), dict(self._attempts)

    def restore_snapshot(self, snapshot: MapSnapshot, attempts: dict[int, Attempt]) -> None:
        """Replace all state with the result of `create_snapshot`."""
        with self._lock:
            self.tracker.restore_snapshot(snapshot)
            self._set_attempts(attempts)

    def adopt_reservations(self, previous: "Picker") -> None:
        """Keep the unreported reservations of a picker whose map this one replaces. Their fruit are lost."""
        with self._lock, previous._lock:
            self._set_attempts({each: previous._attempts[each] for each in previous._reserved_ids})

    def clear_map(self) -> None:
        """Delete all tracks, reservations and reports. Ids are not reused."""
        with self._lock:
            self.tracker.reset()
            self._set_attempts({})

    def _set_attempts(self, attempts: dict[int, Attempt]) -> None:
        self._attempts, self._carried_fruit = dict(attempts), CarriedFruitFilter(self.tracker)
        self._reserved_ids = {fruit_id for fruit_id, each in attempts.items() if each.outcome is None}
        for fruit_id in sorted(attempts, key=lambda fruit_id: attempts[fruit_id].start_ns):
            self._carried_fruit.add_attempt(fruit_id, [])

    def _check_map(self, now_ns: int) -> Refusal | None:
        """Return the refusal that applies to every request, if any."""
        max_age, stamp_ns = self.tracker.settings.max_age, self.tracker.stamp_ns
        if message := self.tracker.get_fault_message():
            return Refusal(RefusalReason.CAMERA_FAULT, message)
        if stamp_ns is None:
            return Refusal(RefusalReason.NO_FRAME, "no frame has been processed yet")
        if abs(age_s := (now_ns - stamp_ns) * 1e-9) > max_age:
            return Refusal(
                RefusalReason.STALE_MAP,
                f"every fruit is stale: the last frame is {age_s:.1f} s old "
                f"(max_age is {max_age:g}); check the camera",
            )
        if not self.tracker.is_verified:
            return Refusal(RefusalReason.MAP_UNVERIFIED, UNVERIFIED_MESSAGE)
        return None

    def _reserve_fruit(self, offer: Offer, arm: str, now_ns: int) -> None:
        """Start an attempt on the fruit of `offer`, or renew the current one."""
        fruit, direction = offer.fruit, offer.grasp[:3, 2]
        current = self._attempts[fruit.id] if fruit.id in self._reserved_ids else None
        if current and np.allclose(current.direction, direction) and current.clearance == offer.clearance:
            self._attempts[fruit.id] = current.model_copy(update={"stamp_ns": now_ns})
            return
        self._attempts[fruit.id] = Attempt(
            arm=arm,
            start_ns=current.start_ns if current else now_ns,
            stamp_ns=now_ns,
            previous_failure_count=self._get_failure_count(fruit.id),
            position=fruit.position.tolist(),
            anchor_shift=self.tracker.get_track(fruit.id)["anchor_shift"].sum(axis=0).tolist(),
            diameter=fruit.diameter,
            direction=direction.tolist(),
            clearance=offer.clearance,
        )
        if current is None:
            self._reserved_ids.add(fruit.id)
            self.tracker.mark_reserved(fruit.id)
            self._carried_fruit.add_attempt(fruit.id, self.tracker.get_frames())

    def _find_approach(
        self, track: np.ndarray, other_tracks: np.ndarray, request: Request, reservation: Attempt | None
    ) -> Approach | None:
        """Return the approach of `reservation` while it is valid, or else plan one."""
        settings = self.tracker.settings
        if reservation is not None:
            # The arm itself now occupies the corridor, so the depth is checked again only if the fruit moved.
            displacement = (
                track["position"] - reservation.position - (track["anchor_shift"] - reservation.anchor_shift)
            )
            direction = np.array(reservation.direction)
            (clearance,) = compute_known_clearances(
                track, direction[None], other_tracks, request.keep_out, settings
            )
            if np.linalg.norm(displacement) < settings.approach_clearance <= clearance:
                return Approach(direction, min(reservation.clearance, float(clearance)))
        views = self.tracker.get_target_views(int(track["id"]))
        return plan_approach(track, other_tracks, request.keep_out, views, settings)

    def _get_failure_count(self, fruit_id: int) -> int:
        return attempt.failure_count if (attempt := self._attempts.get(fruit_id)) else 0

    def _get_state(self, fruit_id: int, now_ns: int) -> PickState:
        if (attempt := self._attempts.get(fruit_id)) is None:
            return PickState.PICKED if fruit_id in self._carried_fruit.carried_ids else PickState.AVAILABLE
        settings = self.tracker.settings
        is_recent = abs(now_ns - attempt.stamp_ns) * 1e-9 < settings.hold_time
        if attempt.outcome is None:
            return PickState.RESERVED if is_recent else PickState.OVERDUE
        if attempt.outcome is Outcome.PICKED:
            return PickState.PICKED
        if attempt.outcome is Outcome.SKIPPED and is_recent:
            return PickState.SKIPPED
        return PickState.ABANDONED if attempt.failure_count >= settings.max_attempts else PickState.AVAILABLE

    def _find_successor_ids(self, fruit_ids: Iterable[int]) -> list[int]:
        """Return the ids of the tracks that have replaced the deleted tracks of the reserved `fruit_ids`."""
        attempts = [self._attempts[each] for each in fruit_ids if not self.tracker.has_fruit(each)]
        nearby = (
            self.tracker.get_tracks(np.array([each.position]), 0.75 * each.diameter) for each in attempts
        )
        return [each for tracks in nearby for each in tracks["id"].tolist() if each not in self._attempts]

    def _get_states(self, fruit_ids: Iterable[int], now_ns: int) -> list[PickState]:
        successor_ids = self._find_successor_ids(self._reserved_ids)
        return [
            PickState.RESERVED if each in successor_ids else self._get_state(each, now_ns)
            for each in fruit_ids
        ]

    def _score_tracks(
        self, tracks: np.ndarray, relative_distances: np.ndarray, request: Request, now_ns: int
    ) -> tuple[np.ndarray, dict[ExclusionCause, np.ndarray]]:
        """Return (N,) priorities, and an (N,) mask for each cause. Distances are relative to the reach."""
        settings, crop, ids = self.tracker.settings, self.tracker.crop, tracks["id"].tolist()
        is_other = tracks["id"] != self.get_target_id(request.arm)
        max_sigmas = np.sqrt(np.linalg.eigvalsh(compute_total_covariances(tracks))[:, -1])
        relative_sigmas = max_sigmas / settings.max_uncertainty
        ripeness = np.nan_to_num(complete_ripeness(tracks["ripeness"], tracks["colour"], crop), nan=1)
        min_ripeness = settings.min_ripeness if settings.min_ripeness >= 0 else crop.min_ripeness
        states = np.array(self._get_states(ids, now_ns))
        is_in_box = np.zeros(len(tracks), bool)
        for box in request.keep_out:
            is_in_box |= is_intersecting(tracks, box)
        ages_s = (now_ns - tracks["stamp_ns"]) * 1e-9
        is_stale = (tracks["free_space_count"] > 0) | np.where(
            is_other,
            (ages_s > settings.max_age) | (tracks["miss_count"] >= STALE_MISS_COUNT),
            (ages_s > max(settings.max_prediction_time, settings.max_age))
            | (tracks["is_position_invalid"] > 0),
        )
        exclusions = {
            ExclusionCause.OUT_OF_REACH: relative_distances > 1,
            ExclusionCause.BELOW_MIN_HEIGHT: tracks["position"][:, 2] < settings.min_height,
            ExclusionCause.IN_KEEP_OUT_BOX: is_in_box,
            ExclusionCause.CARRIED: np.isin(ids, list(self._carried_fruit.carried_ids)),
            ExclusionCause.STALE: is_stale,
            ExclusionCause.MOVING: is_displaced(tracks, settings.max_uncertainty / 2),
            **{cause: is_other & (states == state) for state, cause in _STATE_CAUSES.items()},
            ExclusionCause.BELOW_MIN_RIPENESS: is_other & (ripeness < min_ripeness),
            ExclusionCause.BELOW_MIN_VISIBLE: is_other & (tracks["visible"] < settings.min_visible),
            ExclusionCause.ABOVE_MAX_UNCERTAINTY: relative_sigmas > 1,
        }
        # Each term is from 0 to 1, and a failed fruit ranks last.
        quality = ripeness + tracks["visible"] + tracks["score"] - relative_distances - relative_sigmas
        return quality - 5 * np.array([self._get_failure_count(fruit_id) for fruit_id in ids]), exclusions
