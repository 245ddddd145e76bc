"""A simulated picking cell that publishes its mast and wrist cameras to the real nodes."""

import numpy as np
from geometry_msgs.msg import PoseStamped
from scipy.spatial.transform import Rotation

from fruit_perception.camera.messages import get_stamp_ns
from fruit_perception.messages.geometry import read_quaternion, read_vector
from fruit_perception.msg import FruitArray
from fruit_perception.nodes.runtime import create_ros_message
from fruit_perception.simulation.messages import create_named_camera_messages
from fruit_perception.simulation.picking_cell import PickingCell
from fruit_perception.simulation.shots import WORLD_FRAME
from fruit_perception.testing.sandbox import Sandbox
from fruit_perception.testing.simulated_camera import SimulatedCamera
from fruit_perception.testing.simulated_robot import GRASP_TOLERANCE_M

STEP_S = 0.1
RESULT_TIMEOUT_S = 3.0


class SimulatedCell:
    """Captures a frame only after the previous one is processed, so results do not depend on CPU speed."""

    def __init__(self, sandbox: Sandbox, cell: PickingCell, **parameters: object) -> None:
        """Start the manager, and the detector with `parameters`, and wait for the first results."""
        self.cell, self._sandbox, self.seconds = cell, sandbox, 0.0
        self._parameters = {"cameras": ["mast", "wrist"], "wrist.depth_source": "depth", **parameters}
        self._camera = SimulatedCamera(sandbox.node)
        self._fruit_arrays = sandbox.collect_messages(FruitArray, "fruits")
        sandbox.start_node("manager")
        self._start_detector()

    def restart_detector(self) -> None:
        """Kill the detector with SIGKILL, start another, and wait for its first results."""
        self._detector.kill()
        self._start_detector()

    def capture_frames(self) -> bool:
        """Publish a frame of each camera, and return whether both got a result."""
        is_answered = []
        for name, render in (("mast", self.cell.render_mast), ("wrist", self.cell.render_wrist)):
            self.seconds += STEP_S
            frame = render(self.seconds).frame
            self._fruit_arrays.clear()
            self._camera.publish_messages(create_named_camera_messages(create_ros_message, name, frame))
            self._sandbox.spin(RESULT_TIMEOUT_S, lambda: self._fruit_arrays)
            is_answered.append(frame.stamp_ns in map(get_stamp_ns, self._fruit_arrays))
        return all(is_answered)

    def move_to_pre_grasp(self, pre_grasp: PoseStamped, hides_target: bool = True) -> None:
        """Move the tool to `pre_grasp`, where the gripper may hide the target from the wrist camera."""
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_quat(read_quaternion(pre_grasp.pose.orientation)).as_matrix()
        pose[:3, 3] = read_vector(pre_grasp.pose.position)
        for _ in self.cell.iterate_approach(pose, hides_target):
            self.capture_frames()

    def grasp_fruit(self, grasp: PoseStamped) -> bool:
        """Pick the fruit within GRASP_TOLERANCE_M of `grasp`, and return whether there was one."""
        return (
            self.cell.orchard.pick(read_vector(grasp.pose.position), GRASP_TOLERANCE_M, self.seconds)
            is not None
        )

    def _start_detector(self) -> None:
        self._detector = self._sandbox.start_node("detector", target_frame=WORLD_FRAME, **self._parameters)
        self._sandbox.wait_until(self.capture_frames)
