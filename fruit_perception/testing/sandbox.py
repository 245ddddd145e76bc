"""Runs the nodes as child processes on an unused DDS domain, for the demo and the tests."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any, TypeVar
from xml.etree import ElementTree

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile
from rclpy.signals import SignalHandlerOptions

from fruit_perception.errors import InputError

T = TypeVar("T")

TIMEOUT_S = float(os.environ.get("FRUIT_PERCEPTION_PATIENCE", 300))
"""Default timeout. A first start compiles the kernels, possibly on a loaded machine."""

# prctl(PR_SET_PDEATHSIG, SIGTERM) terminates the node even if its parent is killed.
_NODE_SCRIPT = (
    "import ctypes; ctypes.CDLL(None).prctl(1, 15); from fruit_perception.nodes.{} import main; main()"
)

_FASTRTPS_VARIABLE, _FASTDDS_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
# Kilted renamed the variable, and warns if the old one is set. The wheels set no ROS_DISTRO.
_PROFILE_VARIABLE = (
    _FASTRTPS_VARIABLE if os.environ.get("ROS_DISTRO") in ("humble", "jazzy") else _FASTDDS_VARIABLE
)
# `config` is a symlink to the repository's directory, so that a pip install also contains the profile.
_PROFILE_PATH = Path(__file__).parent / "config/fastdds.xml"
_PROFILE_NAMESPACE = "http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles"


def create_shm_profile() -> str:
    """Return config/fastdds.xml with only its shared memory transport.

    Fast DDS's default segment is smaller than one image. A reader that waits for a CPU core then loses
    messages until the next heartbeat, 3 s later. The profile's UDP transport would use every network
    interface, so it is removed; ROS adds UDP on the loopback interface.
    """
    profile = ElementTree.parse(_PROFILE_PATH).getroot()
    shm_ids = {
        descriptor.findtext("{*}transport_id")
        for descriptor in profile.findall(".//{*}transport_descriptor[{*}type='SHM']")
    }
    for transports in profile.findall(".//{*}userTransports"):
        transports[:] = [transport for transport in transports if transport.text in shm_ids]
    ElementTree.register_namespace("", _PROFILE_NAMESPACE)
    return ElementTree.tostring(profile, encoding="unicode")


def _reserve_domain(exit_stack: ExitStack) -> int:
    """Reserve a domain id with free discovery ports, so that no local robot receives simulated fruit."""
    for domain in range(101, 50, -1):
        first_port = 7400 + 250 * domain
        with ExitStack() as ports, suppress(OSError):
            for offset in (0, *range(10, 250, 2), 249):  # the shared port, each participant's, and a lock
                port = ports.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                port.bind(("127.0.0.1", first_port + offset))
            if str(domain) != os.environ.get("ROS_DOMAIN_ID"):
                exit_stack.enter_context(port.dup())
                return domain
    raise InputError("DDS domains 51 to 101 are all in use on this machine: stop some nodes")


class Sandbox(ExitStack):
    """An rclpy context with one node, `node`, which spins only while a method of this class waits."""

    def __init__(self, large_shm_segment: bool = True) -> None:
        """`large_shm_segment` applies to this process only: the nodes always use the DDS defaults."""
        super().__init__()
        self._large_shm_segment = large_shm_segment

    def __enter__(self) -> "Sandbox":
        domain = _reserve_domain(self)
        discovery = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
        os.environ.update(
            {"ROS_LOCALHOST_ONLY": "1"} if os.environ.get("ROS_DISTRO") == "humble" else discovery
        )
        for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", _FASTRTPS_VARIABLE, _FASTDDS_VARIABLE):
            os.environ.pop(name, None)
        self._directory = Path(self.enter_context(TemporaryDirectory()))
        self.environment = {
            **os.environ,
            "ROS_DOMAIN_ID": str(domain),
            "ROS_LOG_DIR": str(self._directory),
            "ROS_HOME": str(self._directory),
        }
        """The environment variables with which another process joins the domain."""
        if self._large_shm_segment:
            (self._directory / "dds.xml").write_text(create_shm_profile())
            os.environ[_PROFILE_VARIABLE] = str(self._directory / "dds.xml")
        context = rclpy.Context()
        rclpy.init(args=[], context=context, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
        self.callback(context.shutdown)
        self.node = rclpy.create_node("sandbox", context=context)
        os.environ.pop(_PROFILE_VARIABLE, None)
        self.callback(self.node.destroy_node)
        self._executor = SingleThreadedExecutor(context=context)
        self.callback(self._executor.shutdown)
        self._executor.add_node(self.node)
        self._clients: dict[str, Any] = {}
        self._children: list[subprocess.Popen] = []
        self.callback(self._terminate_children)
        return self

    def start_node(self, module: str, *ros_args: str, **parameters: object) -> subprocess.Popen:
        """Start the node of `module` (detector, manager or planning_scene) with ROS `parameters`."""
        parameter_args = [
            part for key, value in parameters.items() for part in ("-p", f"{key}:={json.dumps(value)}")
        ]
        return self.start_process(
            sys.executable, "-c", _NODE_SCRIPT.format(module), "--ros-args", *ros_args, *parameter_args
        )

    def start_process(self, *command: str) -> subprocess.Popen:
        """Start `command` in the domain. It is terminated when the sandbox closes."""
        with (self._directory / "output").open("a") as output:
            child = subprocess.Popen(
                command,
                env=self.environment,
                cwd=self._directory,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._children.append(child)
        return child

    @property
    def log(self) -> str:
        """The combined stdout and stderr of the child processes."""
        return "".join(path.read_text() for path in self._directory.glob("output"))

    def collect_messages(self, message_type: type, topic: str, qos: QoSProfile | int = 100) -> list[Any]:
        """Subscribe to `topic`, and return the list that its messages are appended to."""
        messages: list[Any] = []
        self.node.create_subscription(message_type, topic, lambda message: messages.append(message), qos)
        return messages

    def spin(self, timeout_s: float, until: Callable[[], object] = lambda: False) -> None:
        """Spin for `timeout_s` seconds, or until `until()` is true."""
        deadline = monotonic() + timeout_s
        while not until() and (remaining_s := deadline - monotonic()) > 0:
            self._executor.spin_once(min(remaining_s, 0.02))

    def wait_until(self, condition: Callable[[], T], timeout_s: float = TIMEOUT_S) -> T:
        """Spin until `condition()` is true, and return its value.

        Raise `TimeoutError` after `timeout_s` seconds, or as soon as a child process exits with an error.
        """
        deadline = monotonic() + timeout_s
        while not (value := condition()):
            # A negative exit status means a signal, which the caller sent deliberately.
            if monotonic() > deadline or any((child.poll() or 0) > 0 for child in self._children):
                raise TimeoutError(
                    f"a node failed, or the condition was false for timeout_s={timeout_s:g}. "
                    f"Output of the nodes:\n{self.log[-4000:]}"
                )
            self._executor.spin_once(0.02)
        return value

    def call_service(self, service_type: Any, service: str, **fields: object) -> Any:
        """Wait for `service`, call it with the request `fields`, and return the response."""
        if service not in self._clients:
            self._clients[service] = self.node.create_client(service_type, service)
        self.wait_until(self._clients[service].service_is_ready)
        future = self._clients[service].call_async(service_type.Request(**fields))
        self.wait_until(future.done)
        return future.result()

    def _terminate_children(self) -> None:
        """Signal each process group, since terminating `ros2 launch` alone leaves its nodes running."""
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            running = [child for child in self._children if child.poll() is None]
            for child in running:
                os.killpg(child.pid, signal_number)
            for child in running:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(10)
