"""A simulated camera that streams to the real nodes in real time, shared by the live benchmarks."""

import re
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from subprocess import Popen
from time import monotonic
from typing import Any

from fruit_perception.camera.messages import NS_PER_SECOND, get_stamp_ns
from fruit_perception.msg import FruitArray
from fruit_perception.nodes.runtime import create_ros_message
from fruit_perception.simulation.light import NOON, Light
from fruit_perception.simulation.messages import create_frame_messages
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.scenes import in_view
from fruit_perception.simulation.shots import START_NS, Shot, shoot
from fruit_perception.testing.sandbox import Sandbox
from fruit_perception.testing.simulated_camera import SimulatedCamera

Messages = dict[str, Any]


def render_oscillating_shots(fruit_count: int, rig: Rig, light: Light = NOON) -> list[Shot]:
    """Render a seamless loop of shots from a camera that oscillates along the row."""
    orchard = in_view(fruit_count, rig)
    shots = [
        shoot(orchard, in_lane(0.01 * index), rig, seconds=index / 30, light=light) for index in range(4)
    ]
    return shots + shots[-2:0:-1]


def read_resident_memory_mb(process: Popen) -> float:
    """Return the resident memory of `process` in MB."""
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) / 1024


class CameraStream:
    """Publishes frames, and calls `on_result` with each result, its shot and its latency in seconds."""

    def __init__(self, sandbox: Sandbox, on_result: Callable[[FruitArray, Shot, float], None]) -> None:
        self.stamp_ns = START_NS
        self.sent_count = 0
        self._sandbox, self._on_result = sandbox, on_result
        self._camera = SimulatedCamera(sandbox.node)
        self._pending: dict[int, tuple[Shot, float]] = {}
        self._jpeg = False
        sandbox.node.create_subscription(FruitArray, "fruits", self._handle_result, 100)

    def load_shots(self, shots: Sequence[Shot], jpeg: bool = False) -> None:
        """Build the messages in advance, so that publishing costs no more than in a camera driver."""
        if jpeg != self._jpeg:
            self._camera.close()
            self._camera, self._jpeg = SimulatedCamera(self._sandbox.node), jpeg
        self._message_cycle = cycle(
            [(shot, create_frame_messages(create_ros_message, shot.frame, jpeg)) for shot in shots]
        )

    def publish_frames(
        self,
        rate: float,
        seconds: float,
        until: Callable[[], object] = lambda: False,
        transform: Callable[[Messages], Messages] = lambda messages: messages,
    ) -> None:
        """Publish at `rate` Hz for `seconds`, or until `until()` is true. Missed periods are skipped.

        `transform` may modify each frame's messages.
        """
        next_publish_time = start = monotonic()
        while monotonic() < start + seconds and not until():
            shot, messages = next(self._message_cycle)
            self.stamp_ns += round(NS_PER_SECOND / rate)
            # The images share the header of camera_info.
            for message in (messages["camera_info"], *messages["/tf"].transforms):
                message.header.stamp.sec, message.header.stamp.nanosec = divmod(self.stamp_ns, NS_PER_SECOND)
            self._pending[self.stamp_ns] = shot, monotonic()
            if len(self._pending) > 1000:
                del self._pending[next(iter(self._pending))]
            self._camera.publish_messages(transform(messages))
            self.sent_count += 1
            next_publish_time = max(next_publish_time + 1 / rate, monotonic() + 0.001)
            self._sandbox.spin(next_publish_time - monotonic())

    def _handle_result(self, fruit_array: FruitArray) -> None:
        if pending := self._pending.pop(get_stamp_ns(fruit_array), None):  # `transform` may change a stamp
            shot, publish_time = pending
            self._on_result(fruit_array, shot, monotonic() - publish_time)
