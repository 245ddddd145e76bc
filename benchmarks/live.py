"""Benchmarks the live nodes over DDS: throughput, latency, memory, start-up time and overload.

Latency runs from the camera's first publish call to the arrival of `fruits` in the camera's process. The
camera shares the machine's cores with the nodes. Stereo, with 30 fruit in view, tracked in odom.
"""

import os
from argparse import ArgumentParser
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from time import monotonic

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray

from benchmarks.streaming import CameraStream, read_resident_memory_mb, render_oscillating_shots
from benchmarks.timing import print_table
from fruit_perception.simulation.rig import FULL_HD, HD, VGA
from fruit_perception.testing.sandbox import TIMEOUT_S, Sandbox

FRUIT_COUNT = 30


class LiveBenchmark:
    """Starts the detector and the manager while the camera is already streaming."""

    def __init__(self, sandbox: Sandbox, method: str, threads: int = 0) -> None:
        self.latencies: list[float] = []
        self._sandbox, self._reports = sandbox, sandbox.collect_messages(DiagnosticArray, "/diagnostics")
        self.stream = CameraStream(sandbox, lambda fruit_array, shot, latency: self.latencies.append(latency))
        self.stream.load_shots(render_oscillating_shots(FRUIT_COUNT, VGA))
        start = monotonic()
        self.detector = sandbox.start_node("detector", method=method, target_frame="odom", threads=threads)
        self.manager = sandbox.start_node("manager")
        self.wait_for_result()
        self.startup_seconds = monotonic() - start

    def wait_for_result(self) -> None:
        """Publish frames until the detector publishes a result."""
        self.latencies.clear()
        self.stream.publish_frames(30, TIMEOUT_S, until=lambda: self.latencies)
        self._sandbox.wait_until(lambda: self.latencies, 0)  # fails with the nodes' log

    def measure_latencies(self, rate: float, seconds: float) -> tuple[int, np.ndarray]:
        """Publish at `rate` Hz for `seconds`; return the frame count and each result's latency in ms."""
        self._sandbox.spin(0.3)
        self.latencies.clear()
        initial_count = self.stream.sent_count
        self.stream.publish_frames(rate, seconds)
        self._sandbox.spin(0.3)
        return self.stream.sent_count - initial_count, 1000 * np.array(self.latencies)

    def read_diagnostic_value(self, key: str) -> float:
        """Return the value of `key` in the detector's next diagnostic status."""
        self._reports.clear()
        values = self._sandbox.wait_until(
            lambda: [item for report in self._reports for item in report.status[0].values if item.key == key]
        )
        return float(values[-1].value)

    def read_cpu_seconds(self) -> float:
        """Return the CPU time that the detector has used."""
        fields = Path(f"/proc/{self.detector.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_rates(benchmark: LiveBenchmark, seconds: float) -> Iterator[list[object]]:
    """Yield a table row for each image size, transport and rate."""
    shots = {rig: render_oscillating_shots(FRUIT_COUNT, rig) for rig in (VGA, HD)}
    for jpeg, rig, rate in product((False, True), shots, (30, 60)):
        benchmark.stream.load_shots(shots[rig], jpeg)
        benchmark.wait_for_result()
        cpu_time = benchmark.read_cpu_seconds()
        sent_count, latencies = benchmark.measure_latencies(rate, seconds)
        cpu_time = 1000 * (benchmark.read_cpu_seconds() - cpu_time) / max(1, len(latencies))
        yield [
            f"{rig.width}x{rig.height} {'JPEG' if jpeg else 'raw'} at {rate} Hz",
            round(sent_count / seconds),
            f"{len(latencies) / sent_count:.0%}",
            *np.percentile(latencies if len(latencies) else np.nan, (50, 99)).tolist(),
            cpu_time,
            *(round(read_resident_memory_mb(node)) for node in (benchmark.detector, benchmark.manager)),
        ]


def measure_overload(benchmark: LiveBenchmark, seconds: float) -> Iterator[list[object]]:
    """Yield rows for three intervals at three times the detector's maximum rate, with JPEG frames."""
    benchmark.stream.load_shots(render_oscillating_shots(100, FULL_HD), jpeg=True)
    benchmark.wait_for_result()
    benchmark.measure_latencies(30, 2.0)
    rate = 3000 / benchmark.read_diagnostic_value("median ms a frame")
    for interval in range(1, 4):
        dropped = benchmark.read_diagnostic_value("frames dropped")
        sent_count, latencies = benchmark.measure_latencies(rate, seconds)
        dropped = round(benchmark.read_diagnostic_value("frames dropped") - dropped)
        median = float(np.median(latencies))
        yield [
            interval,
            round(rate),
            round(sent_count / seconds),
            sent_count,
            len(latencies),
            dropped,
            median,
            read_resident_memory_mb(benchmark.detector),
        ]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.5, help="duration of each row")
    parser.add_argument("--method", default="", help="the crop's own by default")
    parser.add_argument("--threads", type=int, default=0, help="the detector's parameter")
    parser.add_argument("--default-dds", action="store_true", help="leave the camera's Fast DDS untuned")
    arguments = parser.parse_args()
    large_shm_segment = not arguments.default_dds
    with Sandbox(large_shm_segment) as sandbox:
        benchmark = LiveBenchmark(sandbox, arguments.method, arguments.threads)
        header = (
            "sent per second",
            "processed",
            "median ms",
            "99th percentile ms",
            "detector's CPU ms per frame",
        )
        print_table(
            ("camera", *header, "detector MB", "manager MB"), measure_rates(benchmark, arguments.seconds)
        )
    with Sandbox(large_shm_segment) as sandbox:
        restarted = LiveBenchmark(sandbox, arguments.method, arguments.threads)
        print(f"\nStart-up to the first pose, with cached kernels: {restarted.startup_seconds:.2f} s")
        header = "requested rate", "sent per second", "sent", "processed", "counted as dropped", "median ms"
        print_table(
            ("1080p JPEG, overloaded", *header, "detector MB"), measure_overload(restarted, arguments.seconds)
        )


if __name__ == "__main__":
    main()
