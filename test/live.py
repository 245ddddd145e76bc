"""A running detector with a simulated camera, for the tests of the real nodes."""

from dataclasses import replace
from functools import cache

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter

from fruit_perception.camera.messages import NS_PER_SECOND, get_stamp_ns
from fruit_perception.evaluation.positions import PositionScore
from fruit_perception.messages.fruits import read_fruit
from fruit_perception.msg import FruitArray
from fruit_perception.nodes.runtime import create_ros_message
from fruit_perception.simulation.light import NOON
from fruit_perception.simulation.messages import create_frame_messages
from fruit_perception.simulation.rig import VGA
from fruit_perception.simulation.scenes import still
from fruit_perception.simulation.shots import START_NS
from fruit_perception.testing.demo import score_fruit_array
from fruit_perception.testing.simulated_camera import SimulatedCamera

PERIOD_NS = NS_PER_SECOND // 10


@cache
def render_scene(rig=VGA, light=NOON, fruit_count=8):
    return still(fruit_count, rig, light=light, occluded=0.0, touching=0.0, distance=0.8)


def get_centres(result):
    """Return the (N, 3) fruit centres of a FruitArray, sorted."""
    return np.reshape(sorted(tuple(read_fruit(fruit).position) for fruit in result.fruits), (-1, 3))


def assert_accurate(result, shot=None, max_error_mm=10):
    score = PositionScore()
    score_fruit_array(score, result, shot or render_scene())
    assert (
        score.false_positives == 0 and score.recall >= 0.75 and score.compute_error_mm(100) < max_error_mm
    ), score


class LiveDetector:
    """The detector process and a simulated camera. An `edit` changes a frame's messages before sending."""

    def __init__(self, ros, *ros_args, names=None, namespace="", **parameters):
        self.ros, self.shot, self.stamp_ns = ros, render_scene(), START_NS
        self._prefix = f"{namespace}/" if namespace else ""
        self._detector_arguments = "detector", *ros_args
        self._parameters = {"target_frame": "odom", **parameters}
        self.camera = SimulatedCamera(ros.node, names)
        self.results = ros.collect_messages(FruitArray, f"{self._prefix}fruits")
        self._reports = ros.collect_messages(DiagnosticArray, "/diagnostics")

    def start(self, manager=True):
        self.detector = self.ros.start_node(*self._detector_arguments, **self._parameters)
        if manager:
            self.manager = self.ros.start_node("manager", *self._detector_arguments[1:])
        return self

    def create_messages(self, shot=None, jpeg=False):
        self.stamp_ns += PERIOD_NS
        return create_frame_messages(
            create_ros_message, replace((shot or self.shot).frame, stamp_ns=self.stamp_ns), jpeg
        )

    def send_frame(self, edit=None, until=None, **options):
        """Send a frame, and wait briefly for its result or until `until` holds."""
        messages = self.create_messages(**options)
        if edit:
            edit(messages)
        self.camera.publish_messages(messages)
        self.ros.spin(0.25, until or (lambda: self.find_result(self.stamp_ns)))

    def find_result(self, stamp_ns):
        return next((result for result in reversed(self.results) if get_stamp_ns(result) == stamp_ns), None)

    def send_frames_until(self, condition, edit=None, **options):
        """Send frames until `condition` returns a true value, and return it."""
        return self.ros.wait_until(lambda: condition() or self.send_frame(edit, **options))

    def wait_for_result(self, edit=None, **options):
        """Send frames with `edit`, and return the first result."""
        self.results.clear()
        first_stamp_ns = self.stamp_ns + PERIOD_NS

        def get_new_results():
            return [
                result for result in self.results if first_stamp_ns <= get_stamp_ns(result) <= self.stamp_ns
            ]

        return self.send_frames_until(get_new_results, edit, **options)[0]

    def wait_for_tracks(self, **options):
        """Return the first result in which every fruit has an id."""
        while not (
            (result := self.wait_for_result(**options)).fruits and all(fruit.id for fruit in result.fruits)
        ):
            assert self.stamp_ns < START_NS + 3000 * PERIOD_NS
        return result

    def find_status(self, text="", node="fruit_detector"):
        """Return the node's latest status, if its message contains `text`."""
        name = self._prefix + node
        latest = next(
            (status for report in reversed(self._reports) for status in report.status if status.name == name),
            None,
        )
        return latest if latest and text in latest.message else None

    def read_counter(self, key, node="fruit_detector"):
        """Return the value of `key` in the next status."""
        self._reports.clear()
        values = self.ros.wait_until(lambda: self.find_status(node=node)).values
        return int(next((entry.value for entry in values if entry.key == key), 0))

    def assert_frames_refused(self, edit, text, **options):
        """Assert that edited frames give a status with `text` and no result, and that clean ones recover."""
        first_stamp_ns = self.stamp_ns + PERIOD_NS
        self.results.clear()
        status = self.send_frames_until(lambda: self.find_status(text), edit, **options)
        last_stamp_ns = self.stamp_ns
        assert status.level != status.OK
        self.send_frames_until(lambda: self.results and get_stamp_ns(self.results[-1]) > last_stamp_ns)
        assert_accurate(self.results[-1], self.shot)
        assert not [
            result for result in self.results if first_stamp_ns <= get_stamp_ns(result) <= last_stamp_ns
        ]
        return status.message

    def set_parameters(self, **values):
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        service = f"{self._prefix}fruit_detector/set_parameters_atomically"
        return self.ros.call_service(SetParametersAtomically, service, parameters=parameters).result

    def get_state(self):
        return self.ros.call_service(GetState, "fruit_detector/get_state").current_state.label

    def request_transition(self, name):
        request = Transition(id=getattr(Transition, f"TRANSITION_{name.upper()}"))
        return self.ros.call_service(ChangeState, "fruit_detector/change_state", transition=request).success
