"""Configures and activates the detector, at start-up and after each respawn."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import GetParameters
from rclpy.node import Node
from rclpy.parameter import parameter_value_to_python
from std_msgs.msg import Empty

from fruit_perception.config import Settings
from fruit_perception.errors import InputError
from fruit_perception.nodes.diagnostics import WARN, DiagnosticsPublisher
from fruit_perception.nodes.parameters import DEFAULTS, create_settings
from fruit_perception.nodes.runtime import create_steady_timer
from fruit_perception.nodes.service_client import AsyncServiceClient

POLL_PERIOD_S = 0.1
HEARTBEAT_PERIOD_S = 0.5
REQUEST_TIMEOUT_S = 0.3  # a killed detector stays in the graph for a while, so requests go unanswered
HEARTBEAT_TIMEOUT_S = 5.0  # without a response
RETRY_DELAY_S = 2.0  # after a failed transition
HEARTBEAT_TOPIC = "manager_heartbeat"  # in the detector's private namespace


class Supervisor:
    """Polls the detector's state and settings. A detector that a user deactivated stays inactive."""

    def __init__(
        self,
        node: Node,
        detector_name: str,
        autostart: bool,
        diagnostics: DiagnosticsPublisher,
        apply_settings: Callable[[Settings], None],
    ) -> None:
        self.state = "unknown"
        self._node, self._detector_name, self._autostart = node, detector_name, autostart
        self._diagnostics, self._apply_settings = diagnostics, apply_settings
        self._get_state_client = AsyncServiceClient(
            node, GetState, f"{detector_name}/get_state", REQUEST_TIMEOUT_S
        )
        self._change_state_client = AsyncServiceClient(node, ChangeState, f"{detector_name}/change_state")
        self._get_parameters_client = AsyncServiceClient(
            node, GetParameters, f"{detector_name}/get_parameters"
        )
        self._is_starting = True
        self._applied_values: dict[str, Any] | None = None
        self._response_time_s = self._next_poll_time_s = monotonic()
        create_steady_timer(node, POLL_PERIOD_S, self._poll_state)
        heartbeat_publisher = node.create_publisher(Empty, f"{detector_name}/{HEARTBEAT_TOPIC}", 1)
        create_steady_timer(node, HEARTBEAT_PERIOD_S, lambda: heartbeat_publisher.publish(Empty()))

    def _poll_state(self) -> None:
        if monotonic() - self._response_time_s > HEARTBEAT_TIMEOUT_S:
            self.state = "unknown"
            cause = "it is not running, or is compiling at its first start"
            self._diagnostics.report_fault(
                "detector", f"{self._detector_name} does not respond: {cause}", WARN
            )
        if monotonic() >= self._next_poll_time_s and not self._change_state_client.is_pending:
            self._get_state_client.send_request(GetState.Request(), self._on_state)

    def _on_state(self, response: GetState.Response) -> None:
        state, self.state = response.current_state.id, response.current_state.label
        self._response_time_s, self._next_poll_time_s = monotonic(), monotonic() + HEARTBEAT_PERIOD_S
        if state == State.PRIMARY_STATE_UNCONFIGURED:
            self._is_starting = True
            self._request_transition(Transition.TRANSITION_CONFIGURE, "configure")
            return
        self._get_parameters_client.send_request(
            GetParameters.Request(names=list(DEFAULTS)), self._on_parameters
        )
        if state == State.PRIMARY_STATE_INACTIVE and self._is_starting:
            self._request_transition(Transition.TRANSITION_ACTIVATE, "activate")
        elif state == State.PRIMARY_STATE_ACTIVE:
            self._is_starting = False

    def _request_transition(self, transition: int, name: str) -> None:
        if self._autostart:
            request = ChangeState.Request(transition=Transition(id=transition))
            self._change_state_client.send_request(
                request, partial(self._on_transition_result, transition, name)
            )

    def _on_transition_result(self, transition: int, name: str, response: ChangeState.Response) -> None:
        if response.success:
            self._node.get_logger().info(f"{self._detector_name} is {name}d.")
            self._is_starting = transition == Transition.TRANSITION_CONFIGURE
            self._get_state_client.send_request(GetState.Request(), self._on_state)
        else:
            self._next_poll_time_s = monotonic() + RETRY_DELAY_S
            self._diagnostics.report_fault(
                "detector", f"{self._detector_name} failed to {name}: see its status in /diagnostics"
            )

    def _on_parameters(self, response: GetParameters.Response) -> None:
        parameters = zip(DEFAULTS, map(parameter_value_to_python, response.values), strict=True)
        values = {name: value for name, value in parameters if value != DEFAULTS[name]}
        values.pop("cameras", None)  # the online trainer uses only the shared settings
        try:
            if values != self._applied_values:
                self._apply_settings(create_settings(values))
                self._applied_values = values
        except InputError as error:
            self._diagnostics.report_fault(
                "settings", f"the manager cannot apply {self._detector_name}'s settings: {error}"
            )


class ManagerWatchdog:
    """The detector's side of the supervision: it reports a manager whose heartbeat has stopped."""

    def __init__(self, node: Node, diagnostics: DiagnosticsPublisher) -> None:
        self._diagnostics = diagnostics
        self._has_had_heartbeat = False
        self.restart_timeout()
        node.create_subscription(Empty, f"~/{HEARTBEAT_TOPIC}", self._on_heartbeat, 1)

    def restart_timeout(self) -> None:
        """Call this after the executor was blocked, and so could not receive a heartbeat."""
        self._heartbeat_time_s = monotonic()

    def check_heartbeat(self, is_manager_required: bool) -> None:
        """Report a timeout. A manager that never ran is a fault only if `is_manager_required`."""
        silence_s = monotonic() - self._heartbeat_time_s
        if silence_s > HEARTBEAT_TIMEOUT_S and (self._has_had_heartbeat or is_manager_required):
            self._diagnostics.report_fault(
                "manager",
                f"lifecycle_manager has sent no heartbeat for {silence_s:.0f} s. Start it: it activates the "
                "detector, also after a respawn, and retrains the online model.",
                WARN,
            )

    def _on_heartbeat(self, _: Empty) -> None:
        self._has_had_heartbeat = True
        self.restart_timeout()
