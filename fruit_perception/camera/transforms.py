"""A TF buffer that interpolates at the requested stamp, and never falls back to the latest transform."""

import math
from bisect import bisect_left
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median

import numpy as np
from scipy.spatial.transform import Rotation

from fruit_perception.camera.faults import CameraFault, DropReason
from fruit_perception.camera.messages import NS_PER_SECOND, Message, get_frame_id, get_stamp_ns
from fruit_perception.camera.time_synchronizer import MIN_TIME_JUMP_NS

CACHE_DURATION_NS = 10 * NS_PER_SECOND  # the default of tf2
MAX_SAMPLES = 20_000  # twice the cache duration at 1 kHz
MAX_LINKS = 2_000
MAX_SOURCES_PER_FRAME = 4
MAX_UNCHECKED_GAP_NS = NS_PER_SECOND // 4  # a longer gap, if unusual for the link, may hide a turn or a stop
MAX_GAP_NS = 2 * NS_PER_SECOND
# Distances between two `Transform` tuples, in which 1 mm counts about as much as 2 mrad.
MAX_STATIONARY_DISTANCE = 0.002
MIN_MOVING_DISTANCE = 0.01
# A step of 20 mm that is undone within 0.25 s takes over 2.5 m/s² in each direction.
MIN_REVERSAL_DISTANCE = 0.02
MAX_REVERSAL_DURATION_NS = NS_PER_SECOND // 4
CONFLICT_WINDOW_NS = 3 * NS_PER_SECOND // 2  # covers a second publisher at 1 Hz
MAX_STARTUP_INTERVAL_NS = 5 * NS_PER_SECOND  # between the static publishers of one launch

Transform = tuple[float, ...]
"""A translation (x, y, z) in metres, followed by a unit quaternion (x, y, z, w)."""


@dataclass
class _Link:
    """The history of the transform from a child frame to its parent."""

    parent: str
    is_static: bool
    stamps_ns: list[int] = field(default_factory=list)
    transforms: list[Transform] = field(default_factory=list)
    arrivals: deque[tuple[int, Transform]] = field(default_factory=lambda: deque(maxlen=3))
    """The last stamps and transforms, in order of arrival."""
    reversal_stamps_ns: deque[int] = field(default_factory=lambda: deque(maxlen=256))
    """When the transform jumped and then jumped back, as it does with two publishers."""
    is_used: bool = False
    has_static_conflict: bool = False

    @property
    def description(self) -> str:
        return f"a {'static' if self.is_static else 'dynamic'} transform to '{self.parent}'"

    def add_transform(self, stamp_ns: int, transform: Transform) -> None:
        if self.arrivals:
            previous_ns, previous = self.arrivals[-1]
            if sum(a * b for a, b in zip(previous[3:], transform[3:], strict=True)) < 0:
                transform = (*transform[:3], *(-value for value in transform[3:]))  # the same rotation
            # A later static value is an update. Two at the start come from two publishers.
            if self.is_static and not self.is_used and math.dist(previous, transform) > MIN_MOVING_DISTANCE:
                interval_ns = abs(stamp_ns - previous_ns) if stamp_ns and previous_ns else 0
                self.has_static_conflict = interval_ns < MAX_STARTUP_INTERVAL_NS
        self.arrivals.append((stamp_ns, transform))
        if not self.is_static and self._has_reversed():
            self.reversal_stamps_ns.append(stamp_ns)
        self._insert_transform(0 if self.is_static else stamp_ns, transform)

    def _has_reversed(self) -> bool:
        if len(self.arrivals) < 3:
            return False
        (first_ns, first), (_, middle), (last_ns, last) = self.arrivals
        step = min(math.dist(first, middle), math.dist(middle, last))
        is_brief = abs(last_ns - first_ns) < MAX_REVERSAL_DURATION_NS
        return is_brief and step > max(MIN_REVERSAL_DISTANCE, 2 * math.dist(first, last))

    def _insert_transform(self, stamp_ns: int, transform: Transform) -> None:
        stamps_ns = self.stamps_ns
        if stamps_ns and stamp_ns <= stamps_ns[-1]:
            # Samples with later stamps may date from before a backward time jump.
            keep_count = (
                0 if stamps_ns[-1] - stamp_ns > MIN_TIME_JUMP_NS else bisect_left(stamps_ns, stamp_ns)
            )
            del stamps_ns[keep_count:], self.transforms[keep_count:]
        stamps_ns.append(stamp_ns)
        self.transforms.append(transform)
        stale_count = max(
            bisect_left(stamps_ns, stamp_ns - CACHE_DURATION_NS) - 1, len(stamps_ns) - MAX_SAMPLES, 0
        )
        del stamps_ns[:stale_count], self.transforms[:stale_count]


class TransformBuffer:
    """The recent history of a TF tree."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}  # by child frame
        self._sources: dict[str, dict[tuple[str, bool], _Link]] = {}
        """Each (parent, is_static) that was published for a child frame. A valid tree has one."""

    def add_message(self, message: Message, is_static: bool = False) -> None:
        """Store the transforms of a TFMessage, except those with NaN or a quaternion that is not unit."""
        for stamped in message.transforms:
            child, parent = stamped.child_frame_id.lstrip("/"), get_frame_id(stamped)
            if child == parent or (child not in self._links and len(self._links) >= MAX_LINKS):
                continue
            sources = self._sources.setdefault(child, {})
            if (parent, is_static) not in sources:
                if len(sources) >= MAX_SOURCES_PER_FRAME:
                    del sources[next(iter(sources))]
                sources[parent, is_static] = _Link(parent, is_static)
            link = sources[parent, is_static]
            if is_static or not self._links.setdefault(child, link).is_static:
                self._links[child] = link
            if transform := _parse_transform(stamped.transform):
                link.add_transform(get_stamp_ns(stamped), transform)

    def clear_links_after(self, stamp_ns: int) -> None:
        """Handle a backward time jump: clear each dynamic link whose newest sample is after `stamp_ns`."""
        for sources in self._sources.values():
            for link in sources.values():
                if not link.is_static and link.stamps_ns and link.stamps_ns[-1] > stamp_ns:
                    link.stamps_ns, link.transforms = [], []

    def lookup_transform(self, target: str, source: str, stamp_ns: int) -> np.ndarray:
        """Return the (4, 4) matrix that maps points from frame `source` to frame `target` at `stamp_ns`."""
        source_chain, target_chain = self._find_chains(target, source)
        for child in (*source_chain[:-1], *target_chain[:-1]):
            if conflict := self._describe_conflict(child, stamp_ns):
                raise CameraFault(conflict, DropReason.TRANSFORM_CONFLICT)
        if source_chain[-1] != target_chain[-1]:
            known_frames = sorted({*self._links, *(link.parent for link in self._links.values())})
            raise CameraFault(
                f"no transform from '{source}' to '{target}': "
                f"nothing links '{source_chain[-1]}' to '{target_chain[-1]}'. Publish that transform on /tf "
                "or /tf_static, set tf_namespace if TF is on other topics, or choose another target_frame "
                f"(known frames: {', '.join(known_frames[:12]) or 'none'}"
                f"{', ...' * (len(known_frames) > 12)})",
                DropReason.TRANSFORM,
            )
        source_to_ancestor = self._compose_chain(source_chain[:-1], stamp_ns)
        if len(target_chain) == 1:
            return source_to_ancestor
        return np.linalg.inv(self._compose_chain(target_chain[:-1], stamp_ns)) @ source_to_ancestor

    def get_newest_stamp_ns(self, target: str, source: str) -> int | None:
        """Return the newest stamp that all dynamic links between two frames have, or None without any."""
        links = [self._links[child] for chain in self._find_chains(target, source) for child in chain[:-1]]
        stamps_ns = [link.stamps_ns[-1] for link in links if link.stamps_ns and not link.is_static]
        return min(stamps_ns, default=None)

    def get_ancestors(self, frame: str) -> list[str]:
        """Return `frame`, its parent, and so on up to the root."""
        frames = [frame]
        while (link := self._links.get(frames[-1])) and link.parent not in frames:
            frames.append(link.parent)
        return frames

    def find_motion_parent(self, frame: str) -> str:
        """Return the nearest ancestor relative to which `frame` has recently moved, or ""."""
        for child in self.get_ancestors(frame)[:-1]:
            if "odom" in child or child.endswith("map"):  # world-fixed (REP 105): localization corrects them
                break
            link = self._links[child]
            if link.transforms and math.dist(link.transforms[0], link.transforms[-1]) > MIN_MOVING_DISTANCE:
                return link.parent
        return ""

    def find_optical_descendant(self, frame: str, stamp_ns: int) -> str:
        """Return a descendant of `frame` named "optical" whose z axis is the x axis of `frame`, or "".

        Such a descendant shows that `frame` is a body frame (REP 103).
        """
        for child in self._links:
            if "optical" in child and frame in self.get_ancestors(child):
                with suppress(CameraFault):
                    if self.lookup_transform(frame, child, stamp_ns)[0, 2] > 0.9:
                        return child
        return ""

    def _find_chains(self, target: str, source: str) -> tuple[list[str], list[str]]:
        """Return the ancestors of `source` and of `target`, up to the first common one or else the roots."""
        source_chain, target_chain = self.get_ancestors(source), self.get_ancestors(target)
        for index, frame in enumerate(source_chain):
            if frame in target_chain:
                return source_chain[: index + 1], target_chain[: target_chain.index(frame) + 1]
        return source_chain, target_chain

    def _describe_conflict(self, child: str, stamp_ns: int) -> str:
        """Return how the publishers of `child` contradict each other around `stamp_ns`, or ""."""
        link, fix = self._links[child], "Stop one publisher, then restart the detector."
        for other in self._sources[child].values():
            if other is link or not (other.transforms and link.transforms):
                continue
            is_current = other.is_static or other.stamps_ns[-1] > stamp_ns - CONFLICT_WINDOW_NS
            # Some camera drivers repeat their static transforms on /tf.
            is_equal = other.parent == link.parent and np.allclose(
                _convert_to_matrix(other.transforms[-1]),
                _convert_to_matrix(link.transforms[-1]),
                atol=MAX_STATIONARY_DISTANCE,
            )
            if is_current and not is_equal:
                problem = "two parents" if other.parent != link.parent else "two different transforms"
                return f"TF frame '{child}' has {problem}: {link.description} and {other.description}. {fix}"
        if link.has_static_conflict:
            return f"the static transform from '{child}' to '{link.parent}' has two different values. {fix}"
        if sum(abs(stamp_ns - each) < CONFLICT_WINDOW_NS for each in link.reversal_stamps_ns) > 1:
            return (
                f"the transform from '{child}' to '{link.parent}' alternates between two values, so it has "
                "two publishers. Disable TF in one of them, such as the wheel odometry beside an EKF."
            )
        return ""

    def _compose_chain(self, children: list[str], stamp_ns: int) -> np.ndarray:
        matrix = np.eye(4)
        for child in children:
            self._links[child].is_used = True
            matrix = _convert_to_matrix(_sample_link(child, self._links[child], stamp_ns)) @ matrix
        return matrix


def _parse_transform(message: Message) -> Transform | None:
    t, q = message.translation, message.rotation
    norm = math.hypot(q.x, q.y, q.z, q.w)
    if not (abs(norm - 1) < 0.05 and math.hypot(t.x, t.y, t.z) < 1e8):
        return None
    return (t.x, t.y, t.z, q.x / norm, q.y / norm, q.z / norm, q.w / norm)


def _sample_link(child: str, link: _Link, stamp_ns: int) -> Transform:
    """Return the transform of `link` at `stamp_ns`. Raise a `CameraFault` rather than extrapolate."""

    def create_fault(problem: str) -> CameraFault:
        return CameraFault(f"the transform from '{child}' to '{link.parent}' {problem}", DropReason.TRANSFORM)

    stamps_ns = link.stamps_ns
    if not stamps_ns:
        raise create_fault("has no valid value: check its publisher for NaN or a non-unit quaternion")
    if link.is_static:
        return link.transforms[0]
    index = bisect_left(stamps_ns, stamp_ns)
    if index == len(stamps_ns):
        raise create_fault(
            f"ends {(stamp_ns - stamps_ns[-1]) / NS_PER_SECOND:.3f} s before the image: check that it is "
            "still published and uses the camera's clock, or raise transform_wait"
        )
    if stamps_ns[index] == stamp_ns:
        return link.transforms[index]
    if index == 0:
        lead_s = (stamps_ns[0] - stamp_ns) / NS_PER_SECOND
        raise create_fault(f"starts {lead_s:.3f} s after the image: check that both use the same clock")
    gap_ns = stamps_ns[index] - stamps_ns[index - 1]
    before, after = link.transforms[index - 1 : index + 1]
    if gap_ns > MAX_UNCHECKED_GAP_NS and math.dist(before, after) > MAX_STATIONARY_DISTANCE:
        period_ns = median(np.diff(stamps_ns[max(index - 8, 0) : index + 8]).tolist())
        if gap_ns > min(3 * period_ns, MAX_GAP_NS):
            raise create_fault(
                f"has no sample for {gap_ns / NS_PER_SECOND:.2f} s around the image: check its publisher"
            )
    return _interpolate_transforms(before, after, (stamp_ns - stamps_ns[index - 1]) / gap_ns)


def _interpolate_transforms(start: Transform, end: Transform, fraction: float) -> Transform:
    """Interpolate the translation linearly, and the rotation by slerp along the shorter arc.

    This takes 3 µs. scipy's `Slerp` takes 240 µs, which is 1.4 ms per frame for a camera on a 6-joint arm.
    """
    cosine = sum(a * b for a, b in zip(start[3:], end[3:], strict=True))
    angle = max(math.acos(min(abs(cosine), 1.0)), 1e-9)
    start_weight = math.sin((1 - fraction) * angle) / math.sin(angle)
    end_weight = math.copysign(math.sin(fraction * angle) / math.sin(angle), cosine)
    translation = ((1 - fraction) * a + fraction * b for a, b in zip(start[:3], end[:3], strict=True))
    quaternion = (start_weight * a + end_weight * b for a, b in zip(start[3:], end[3:], strict=True))
    return (*translation, *quaternion)


def _convert_to_matrix(transform: Transform) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(transform[3:]).as_matrix()
    matrix[:3, 3] = transform[:3]
    return matrix
