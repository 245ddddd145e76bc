"""Reports a node's faults on /diagnostics and in a throttled log."""

from collections.abc import Callable, Mapping
from copy import copy
from threading import Lock
from time import monotonic
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from fruit_perception.nodes.runtime import create_steady_timer

WARN, ERROR = DiagnosticStatus.WARN, DiagnosticStatus.ERROR

PUBLISH_PERIOD_S = 0.5
FAULT_LIFETIME_S = 2.0  # so that an aggregator at 1 Hz sees even a single occurrence
LOG_PERIOD_S = 10.0


class _Fault(NamedTuple):
    level: bytes
    message: str
    reported_time_s: float


class DiagnosticsPublisher:
    """Publishes one DiagnosticStatus. `get_status` returns its fault-free message and its values."""

    def __init__(self, node: Node, get_status: Callable[[], tuple[str, Mapping[str, object]]]) -> None:
        self._node, self._get_status = node, get_status
        self._faults: dict[str, _Fault] = {}
        self._log_times_s: dict[str, float] = {}
        self._lock = Lock()
        self._prefix = ""
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        create_steady_timer(node, PUBLISH_PERIOD_S, self._publish_status)

    def with_prefix(self, prefix: str) -> "DiagnosticsPublisher":
        """Return a view of this publisher that prepends `prefix` to the key and the message of each fault."""
        view = copy(self)
        view._prefix = prefix
        return view

    def report_fault(self, key: str, message: str, level: bytes = ERROR) -> None:
        """Set the fault `key`, from any thread. It expires after `FAULT_LIFETIME_S` unless reported again."""
        key, message, now_s = self._prefix + key, self._prefix + message, monotonic()
        with self._lock:
            self._faults[key] = _Fault(level, message, now_s)
            if now_s - self._log_times_s.get(key, -LOG_PERIOD_S) < LOG_PERIOD_S:
                return
            self._log_times_s[key] = now_s
        if level == ERROR:
            self._node.get_logger().error(message)
        else:
            self._node.get_logger().warning(message)

    def _publish_status(self) -> None:
        summary, values = self._get_status()
        with self._lock:
            faults = [
                fault
                for fault in self._faults.values()
                if monotonic() - fault.reported_time_s < FAULT_LIFETIME_S
            ]
        faults.sort(key=lambda fault: fault.level, reverse=True)
        status = DiagnosticStatus(
            level=faults[0].level if faults else DiagnosticStatus.OK,
            name=self._node.get_fully_qualified_name().lstrip("/"),
            message="; ".join(dict.fromkeys(fault.message for fault in faults)) or summary,
            hardware_id=self._node.get_namespace(),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)
