"""Soak test of the live nodes with fault injection. `--minutes 30` is the full run.

The detector is killed and respawned in the first quarter, and once more at the end. In between it runs
continuously, so that a memory leak is measurable. A false positive has no true fruit within 50 mm.

During the faults of `drive_faults`, the robot drives and asks for fruit. An offer is confidently wrong if it
is over 20 mm from every fruit, and also over three times its own sigma. Any such offer gives exit status 1.
"""

from argparse import ArgumentParser
from collections import Counter, defaultdict
from copy import copy
from functools import cache, partial
from itertools import cycle
from time import monotonic

import numpy as np

from benchmarks.drive_faults import DRIVE_FAULTS
from benchmarks.streaming import CameraStream, Messages, read_resident_memory_mb, render_oscillating_shots
from benchmarks.timing import print_table
from fruit_perception.camera.messages import NS_PER_SECOND, get_stamp_ns
from fruit_perception.evaluation.positions import PositionScore
from fruit_perception.messages.fruits import read_fruit
from fruit_perception.msg import FruitArray
from fruit_perception.simulation.light import DUSK, NOON
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.rig import VGA
from fruit_perception.simulation.scenes import in_view
from fruit_perception.simulation.shots import Shot, shoot
from fruit_perception.srv import NextFruit, ReportPick
from fruit_perception.testing.demo import score_fruit_array
from fruit_perception.testing.sandbox import TIMEOUT_S, Sandbox

RATE_HZ = 10.0
FRUIT_COUNT = 12
DRIVE_SPEED_M_PER_S, DRIVE_FAULT_DURATION_S = 0.2, 4.0
MAX_ERROR_M = 0.02
HOLD_TIME_S = 1.0  # so that a skipped fruit is soon offered again


@cache
def _render_drive() -> list[Shot]:
    """Render a seamless loop of shots from a robot that drives 0.6 m forward and back."""
    orchard, step_m = in_view(FRUIT_COUNT, VGA), DRIVE_SPEED_M_PER_S / RATE_HZ
    shots = [shoot(orchard, in_lane(step_m * index - 0.3), seconds=index / RATE_HZ) for index in range(31)]
    return shots + shots[-2:0:-1]


def _truncate_image(messages: Messages) -> Messages:
    image = copy(messages["image"])
    image.data = image.data[:100_000]
    return messages | {"image": image}


class SoakRun:
    """`recovery_times` holds the seconds from the end of each fault to the next poses."""

    def __init__(self, sandbox: Sandbox, method: str = "") -> None:
        self._method = method
        self.score = PositionScore()
        self.recovery_times: dict[str, list[float]] = defaultdict(list)
        self.offer_counts: Counter[str] = Counter()
        self.wrong_offer_counts: Counter[str] = Counter()
        self._fruit_centres = in_view(FRUIT_COUNT, VGA).centres()
        self._unscored_stamps_ns = range(0)
        """Those of a drive fault: its poses may be wrong until it is detected, but no offer may be."""
        self.memory: list[tuple[float, float]] = []
        """Resident memory of the detector and the manager, in MB, after each fault once warmed up."""
        self._sandbox, self._stream = sandbox, CameraStream(sandbox, self._score_result)
        self._lights = cycle([render_oscillating_shots(FRUIT_COUNT, VGA, light) for light in (NOON, DUSK)])
        self._last_pose_time = 0.0
        self._start_detector()
        self._manager = sandbox.start_node("manager")
        self._change_light()
        self._wait_for_poses()

    def run(self, seconds: float, fault_interval_s: float, with_drive_faults: bool = False) -> None:
        """Inject each fault in turn, `fault_interval_s` apart, for `seconds` and at least once."""
        faults = {
            "the camera stops for 3 s": self._pause_camera,
            "time jumps back": lambda: self._offset_stamps(-20),
            "frames are corrupt": lambda: self._stream.publish_frames(
                RATE_HZ, 1.0, transform=_truncate_image
            ),
            "the illumination changes": self._change_light,
            "time jumps ahead": lambda: self._offset_stamps(7),
        }
        if with_drive_faults:
            faults |= {name: partial(self._inject_drive_fault, name) for name in DRIVE_FAULTS}
        respawn = {"the detector is killed": self._respawn}
        start = monotonic()
        while True:
            is_first_quarter = self.recovery_times and monotonic() - start < seconds / 4
            for name, inject_fault in (faults | respawn if is_first_quarter else faults).items():
                inject_fault()
                self.recovery_times[name].append(self._wait_for_poses())
                self._stream.publish_frames(RATE_HZ, fault_interval_s)
                if monotonic() - start > seconds / 3 and not is_first_quarter:
                    self.memory.append(
                        (read_resident_memory_mb(self._detector), read_resident_memory_mb(self._manager))
                    )
            if monotonic() - start > seconds and self.memory:
                break
        self._respawn()
        self.recovery_times[next(iter(respawn))].append(self._wait_for_poses())

    def _score_result(self, fruit_array: FruitArray, shot: Shot, latency: float) -> None:
        if get_stamp_ns(fruit_array) not in self._unscored_stamps_ns:
            score_fruit_array(self.score, fruit_array, shot)
        if fruit_array.fruits:
            self._last_pose_time = monotonic() - latency

    def _inject_drive_fault(self, name: str) -> None:
        """Drive before, during and after the fault `name`, and check an offer after each frame."""
        self._stream.load_shots(_render_drive())
        self._stream.publish_frames(RATE_HZ, DRIVE_FAULT_DURATION_S / 2)
        self._unscored_stamps_ns = range(self._stream.stamp_ns, 2**63)
        check_offer = partial(self._check_offer, name)
        self._stream.publish_frames(RATE_HZ, DRIVE_FAULT_DURATION_S, check_offer, DRIVE_FAULTS[name]())
        self._stream.publish_frames(RATE_HZ, DRIVE_FAULT_DURATION_S, check_offer)
        self._unscored_stamps_ns = range(self._unscored_stamps_ns.start, self._stream.stamp_ns + 1)
        self._change_light()

    def _check_offer(self, fault_name: str) -> None:
        response = self._sandbox.call_service(NextFruit, "next_fruit")
        if not response.success:
            return
        fruit = read_fruit(response.fruit)
        error_m = np.linalg.norm(self._fruit_centres - fruit.position, axis=1).min()
        self.offer_counts[fault_name] += 1
        if error_m > max(MAX_ERROR_M, 3 * (sigma_m := np.trace(fruit.covariance) ** 0.5)):
            self.wrong_offer_counts[fault_name] += 1
            elapsed_s = (self._stream.stamp_ns - self._unscored_stamps_ns.start) / NS_PER_SECOND
            print(
                f"{elapsed_s:.1f} s after {fault_name}: error {error_m:.3f} m, sigma {sigma_m:.3f} m",
                flush=True,
            )
        self._sandbox.call_service(ReportPick, "report_pick", id=fruit.id, outcome=ReportPick.Request.SKIPPED)

    def _wait_for_poses(self) -> float:
        start = monotonic()
        self._stream.publish_frames(RATE_HZ, TIMEOUT_S, until=lambda: self._last_pose_time > start)
        return monotonic() - start if self._last_pose_time > start else float("inf")

    def _start_detector(self) -> None:
        self._detector = self._sandbox.start_node(
            "detector", method=self._method, target_frame="odom", hold_time=HOLD_TIME_S
        )

    def _respawn(self) -> None:
        self._detector.kill()
        self._detector.wait()
        self._start_detector()

    def _pause_camera(self) -> None:
        self._sandbox.spin(3.0)
        self._offset_stamps(3)

    def _offset_stamps(self, seconds: int) -> None:
        self._stream.stamp_ns += seconds * NS_PER_SECOND + 1  # so that no timestamp repeats

    def _change_light(self) -> None:
        self._stream.load_shots(next(self._lights))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=0.6)
    parser.add_argument("--method", default="", help="the crop's own by default")
    arguments = parser.parse_args()
    minutes = arguments.minutes
    with Sandbox() as sandbox:
        soak = SoakRun(sandbox, arguments.method)
        soak.run(60 * minutes, fault_interval_s=min(10.0, 2 * minutes), with_drive_faults=True)
        tracebacks = sandbox.log.count("Traceback")
    rows = ([name, len(times), max(times)] for name, times in soak.recovery_times.items())
    print_table(("fault", "times", "longest wait for poses, s"), rows)
    memory = zip(("detector", "manager"), zip(*soak.memory, strict=True), strict=True)
    rows = (
        [node, samples_mb[0], max(samples_mb), samples_mb[-1], f"{max(samples_mb) / samples_mb[0] - 1:.1%}"]
        for node, samples_mb in memory
    )
    print_table(("node", "MB after warm-up", "maximum", "at the end", "growth"), rows)
    print(f"\n{soak.score}; worst error {soak.score.compute_error_mm(100):.1f} mm; {tracebacks} tracebacks")
    rows = ([name, soak.offer_counts[name], soak.wrong_offer_counts[name]] for name in DRIVE_FAULTS)
    print_table(("fault", "offers", "confidently wrong"), rows)
    if soak.wrong_offer_counts.total():
        raise SystemExit("an offer was confidently wrong")


if __name__ == "__main__":
    main()
