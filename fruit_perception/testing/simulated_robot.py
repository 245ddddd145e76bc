"""A simulated robot that publishes frames to the real nodes and grasps fruit."""

from dataclasses import replace

import numpy as np
from geometry_msgs.msg import PoseStamped

from fruit_perception.camera.frame import Frame
from fruit_perception.camera.messages import NS_PER_SECOND, get_stamp_ns
from fruit_perception.msg import FruitArray
from fruit_perception.simulation.demo_drive import RATE_HZ
from fruit_perception.simulation.light import NOON, Light
from fruit_perception.simulation.orchard import Orchard
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.shots import START_NS, WORLD_FRAME, Shot, shoot
from fruit_perception.testing.sandbox import Sandbox
from fruit_perception.testing.simulated_camera import SimulatedCamera

GRASP_TOLERANCE_M = 0.01  # maximum distance from a fruit's centre for a successful grasp


class SimulatedRobot:
    """Captures a frame only after the previous one is processed, so results do not depend on CPU speed."""

    def __init__(self, sandbox: Sandbox, orchard: Orchard, **parameters: object) -> None:
        """Start the manager, and the detector with `parameters`, and wait for the first result."""
        self.orchard = orchard
        self.x = 0.0
        """Position along the row, in metres."""
        self._sandbox = sandbox
        sandbox.start_node("detector", target_frame=WORLD_FRAME, **parameters)
        sandbox.start_node("manager")
        self._camera = SimulatedCamera(sandbox.node)
        self._fruit_arrays = sandbox.collect_messages(FruitArray, "fruits")
        self._stamp_ns = START_NS
        first_frame = shoot(orchard, in_lane()).frame
        sandbox.wait_until(lambda: self._publish_and_wait(first_frame, timeout_s=0.2))

    def capture_frame(self, light: Light = NOON) -> tuple[Shot, FruitArray]:
        """Render and publish a frame, and return it with the detector's result."""
        seconds = (self._stamp_ns - START_NS) / NS_PER_SECOND + 1 / RATE_HZ
        shot = shoot(self.orchard, in_lane(self.x), seconds=seconds, light=light)
        return shot, self._sandbox.wait_until(lambda: self._publish_and_wait(shot.frame, timeout_s=10.0))[0]

    def grasp_fruit(self, pre_grasp: PoseStamped, grasp: PoseStamped) -> bool:
        """Pick the fruit within GRASP_TOLERANCE_M of the pose `grasp`, and return whether there was one."""
        position = grasp.pose.position
        seconds = (self._stamp_ns - START_NS) / NS_PER_SECOND
        return (
            self.orchard.pick(np.array([position.x, position.y, position.z]), GRASP_TOLERANCE_M, seconds)
            is not None
        )

    def _publish_and_wait(self, frame: Frame, timeout_s: float) -> list[FruitArray]:
        self._stamp_ns += round(NS_PER_SECOND / RATE_HZ)
        self._fruit_arrays.clear()
        self._camera.publish_frame(replace(frame, stamp_ns=self._stamp_ns))
        self._sandbox.spin(
            timeout_s, lambda: any(get_stamp_ns(message) == self._stamp_ns for message in self._fruit_arrays)
        )
        return self._fruit_arrays[-1:]
