"""rclpy utilities for all nodes: the main loop, timers, QoS profiles and message construction."""

import array
import signal
import threading
import traceback
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.timer import Timer

from fruit_perception.nodes.stale_ports import reserve_stale_ports


def create_latched_qos(depth: int = 1) -> QoSProfile:
    """Return a reliable, transient-local profile, which also delivers to late subscribers."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@cache
def get_message_class(name: str) -> type:
    """Return the class of a message type such as `sensor_msgs/msg/Image`."""
    module, _, class_name = name.replace("/", ".").rpartition(".")
    return getattr(import_module(module), class_name)


def create_ros_message(name: str, /, **fields: Any) -> Any:
    """Build an rclpy message. An array in `data` becomes an `array.array`, which skips per-byte checks."""
    if isinstance(data := fields.get("data"), np.ndarray):
        fields["data"] = array.array("B")
        fields["data"].frombytes(np.ascontiguousarray(data).data.cast("B"))
    return get_message_class(name)(**fields)


def create_steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Timer:
    """Create a timer on the steady clock, which also runs while simulated time is paused."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def run_node(create_node: Callable[[], Node]) -> None:
    """Spin one node on one thread until SIGINT or SIGTERM. An exception in a callback is logged, not fatal.

    The node needs a timer, whose ticks let the loop notice the signal.
    """
    stop_requested = threading.Event()

    def on_signal(signal_number: int, _: object) -> None:
        stop_requested.set()
        signal.signal(signal_number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, on_signal)
    signal.signal(signal.SIGTERM, on_signal)
    with reserve_stale_ports():
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        node = create_node()
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop_requested.is_set():
        try:
            executor.spin_once()
        except Exception:
            node.get_logger().error(traceback.format_exc(), throttle_duration_sec=5.0)
    node.destroy_node()
    rclpy.shutdown()
