"""Buffers each image pair until its calibration and transforms are available.

It reads no pixels, so it is cheap enough for a subscription callback.
"""

from collections import deque
from contextlib import suppress

import numpy as np

from fruit_perception.camera.camera import Camera, SynchronizedMessages
from fruit_perception.camera.faults import CameraFault, DropReason, FaultLog
from fruit_perception.camera.messages import NS_PER_SECOND, Message, get_frame_id, get_stamp_ns
from fruit_perception.camera.time_synchronizer import ImagePair
from fruit_perception.camera.transforms import TransformBuffer

MAX_PENDING_PAIRS = 32  # 0.5 s at 60 Hz
LATENCY_SAMPLE_COUNT = 10  # a clock offset delays every image, and a stalled process only some


class FrameSynchronizer:
    """Releases the pairs of `camera` in order, and counts timeouts in `faults`. Not thread-safe."""

    def __init__(self, camera: Camera, transforms: TransformBuffer, faults: FaultLog) -> None:
        self._camera, self._transforms, self._faults = camera, transforms, faults
        self.pending_message = ""
        """What the oldest pending pair lacks. Empty if nothing is missing."""
        self.warning = ""
        """Why `target_frame` is unsuitable for tracking. Empty if it is suitable."""
        self._pending_pairs: deque[ImagePair] = deque()
        self._newest_stamp_ns: int | None = None
        self._last_colour_stamp_ns: int | None = None
        self._last_secondary_stamp_ns: int | None = None
        self._latencies_ns: deque[int] = deque(maxlen=LATENCY_SAMPLE_COUNT)

    def measure_latency(self, image: Message) -> None:
        """Record how far TF is ahead of a colour `image` that has just arrived."""
        if target_frame := self._camera.settings.target_frame:
            clock_ns = self._transforms.get_newest_stamp_ns(target_frame, get_frame_id(image))
            if clock_ns is not None:
                self._latencies_ns.append(clock_ns - get_stamp_ns(image))

    def add_pair(self, image: Message, secondary_image: Message) -> None:
        """Add a colour image and its right or depth image. A backward time jump drops the pending pairs."""
        stamp_ns = get_stamp_ns(image)
        if self._newest_stamp_ns is not None and stamp_ns < self._newest_stamp_ns:
            for _ in self._pending_pairs:
                self._faults.add(
                    CameraFault(self.pending_message or "Time jumped back.", DropReason.TRANSFORM)
                )
            self._pending_pairs.clear()
            self._transforms.clear_links_after((stamp_ns + self._newest_stamp_ns) // 2)
            self._latencies_ns.clear()
        self._newest_stamp_ns = stamp_ns
        self._pending_pairs.append((image, secondary_image))

    def pop_ready(self, is_final: bool = False) -> list[SynchronizedMessages]:
        """Return the complete frames, oldest first. With `is_final`, drop the incomplete ones."""
        ready = []
        self.pending_message = ""
        while self._pending_pairs:
            if not is_final and len(self._pending_pairs) == 1 and self._is_camera_info_expected():
                break
            try:
                ready.append(self._synchronize_pair(*self._pending_pairs[0]))
            except CameraFault as fault:
                if not (is_final or self._has_timed_out()):
                    self.pending_message = str(fault)
                    break
                self._faults.add(fault)
            pair = self._pending_pairs.popleft()
            self._last_colour_stamp_ns, self._last_secondary_stamp_ns = map(get_stamp_ns, pair)
        return ready

    def _is_camera_info_expected(self) -> bool:
        if self._camera.colour_calibrations.is_update_expected(self._last_colour_stamp_ns):
            return True
        return self._camera.secondary_calibrations.is_update_expected(self._last_secondary_stamp_ns)

    def _has_timed_out(self) -> bool:
        """Return whether to stop waiting for the calibration or transform of the oldest pair."""
        assert self._newest_stamp_ns is not None
        pairs = self._pending_pairs
        age_ns = self._newest_stamp_ns - get_stamp_ns(pairs[0][0])
        if len(pairs) > MAX_PENDING_PAIRS or age_ns > self._camera.settings.transform_wait * NS_PER_SECOND:
            return True
        with suppress(CameraFault):  # if the next pair is complete, the missing message will not arrive
            return len(pairs) > 1 and bool(self._synchronize_pair(*pairs[1]))
        return False

    def _synchronize_pair(self, image: Message, secondary_image: Message) -> SynchronizedMessages:
        camera, transforms = self._camera, self._transforms
        stamp_ns, camera_frame_id = get_stamp_ns(image), get_frame_id(image)
        calibration = camera.colour_calibrations.get_calibration(stamp_ns)
        secondary_calibration, depth_to_colour = camera.lookup_secondary_geometry(
            image, secondary_image, transforms
        )
        target_frame = camera.settings.target_frame
        frame_id = target_frame or camera_frame_id
        self._check_latency()
        pose = transforms.lookup_transform(frame_id, camera_frame_id, stamp_ns)
        if "optical" not in camera_frame_id:
            self._check_optical_frame(camera_frame_id, frame_id, pose, stamp_ns)
        target_frame_fault = ""
        if target_frame and (ancestor := transforms.find_motion_parent(target_frame)):
            target_frame_fault = self.warning = (
                f"target_frame '{target_frame}' moves in '{ancestor}', so fruit are not tracked or offered "
                "while it does. Set it to a world-fixed frame, such as odom."
            )
        secondary_motion, secondary_stamp_ns = None, get_stamp_ns(secondary_image)
        if camera.COMPENSATES_MOTION and target_frame and secondary_stamp_ns != stamp_ns:
            with suppress(CameraFault):  # waiting for a later transform would delay the frame
                secondary_pose = transforms.lookup_transform(frame_id, camera_frame_id, secondary_stamp_ns)
                secondary_motion = np.linalg.inv(pose) @ secondary_pose
        return SynchronizedMessages(
            stamp_ns=stamp_ns,
            frame_id=frame_id,
            pose=pose,
            image=image,
            calibration=calibration,
            secondary_image=secondary_image,
            secondary_calibration=secondary_calibration,
            depth_to_colour=depth_to_colour,
            secondary_motion=secondary_motion,
            is_pose_static=bool(target_frame)
            and transforms.get_newest_stamp_ns(frame_id, camera_frame_id) is None,
            target_frame_fault=target_frame_fault,
        )

    def _check_latency(self) -> None:
        latency_s = min(self._latencies_ns, default=0) / NS_PER_SECOND
        if latency_s > (max_latency_s := self._camera.settings.max_latency):
            raise CameraFault(
                f"{self._camera.topics.image}: header.stamp is {latency_s:.2f} s behind the transforms that "
                f"arrive with it (max_latency is {max_latency_s:g} s). Synchronize the camera's clock with "
                "the robot's, or raise max_latency if the images are stamped correctly and arrive late.",
                DropReason.CLOCK,
            )

    def _check_optical_frame(self, frame_id: str, target_frame: str, pose: np.ndarray, stamp_ns: int) -> None:
        """Raise a `CameraFault` if `frame_id`, at `pose` in `target_frame`, is a body frame (x forward)."""
        problem = (
            f"{self._camera.topics.image}: header.frame_id '{frame_id}' is not an optical frame (REP 103)"
        )
        if optical_frame_id := self._transforms.find_optical_descendant(frame_id, stamp_ns):
            raise CameraFault(
                f"{problem}. Set the driver's frame_id to its optical frame, such as '{optical_frame_id}'.",
                DropReason.TRANSFORM,
            )
        # At any pitch, a body frame's y axis is level. An optical frame's is level only if it faces the sky.
        is_upright = abs(pose[2, 1]) < 0.25 and pose[2, 2] > 0.5
        if is_upright and frame_id != target_frame and "optical" not in target_frame:
            raise CameraFault(
                f"{problem}: its z axis points up in '{target_frame}'. Publish a child frame with roll -90 "
                "and yaw -90 degrees, and set the driver's frame_id to it. If the camera does face up, put "
                "'optical' in the name of its frame.",
                DropReason.TRANSFORM,
            )
