"""Runs the nodes over DDS on a simulated orchard: the default method, then online retraining."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from sensor_msgs.msg import Image

from fruit_perception.camera.decoding import decode_colour
from fruit_perception.camera.messages import get_stamp_ns
from fruit_perception.detectors.registry import resolve_method_name
from fruit_perception.evaluation.positions import PositionScore
from fruit_perception.messages.fruits import read_fruit
from fruit_perception.msg import ElmModel, FruitArray
from fruit_perception.nodes.runtime import create_latched_qos
from fruit_perception.simulation.demo_drive import FRAME_COUNT, RATE_HZ, SPEED_M_S, plant_demo_orchard
from fruit_perception.simulation.light import BLUE_CAST, NOON, Light
from fruit_perception.simulation.shots import Shot
from fruit_perception.srv import NextFruit
from fruit_perception.testing.sandbox import Sandbox
from fruit_perception.testing.simulated_robot import SimulatedRobot
from fruit_perception.util.files import write_atomically

ELM_FRAME_COUNT, MAX_STALE_FRAME_COUNT = 15, 120
OVERLAY_TIMEOUT_S = 2.0


def score_fruit_array(score: PositionScore, fruit_array: FruitArray, shot: Shot) -> None:
    """Add `fruit_array` to `score`. Fruit that the image border truncates are not counted as missed."""
    score.add(
        [read_fruit(fruit) for fruit in fruit_array.fruits],
        np.array([fruit.position for fruit in shot.truth]),
        np.array([fruit.diameter for fruit in shot.truth]),
        np.array([fruit.visible * fruit.whole_in_frame for fruit in shot.truth]),
    )


@dataclass
class DemoPhaseResult:
    """The results of a part of the demo with constant illumination and model."""

    score: PositionScore = field(default_factory=PositionScore)
    overlay: np.ndarray | None = None
    """The last overlay image."""


class DemoRobot(SimulatedRobot):
    """A simulated robot that scores each frame as it drives."""

    def __init__(self, sandbox: Sandbox, **parameters: object) -> None:
        self._overlays = sandbox.collect_messages(Image, "fruit_overlay")
        super().__init__(sandbox, plant_demo_orchard(), **parameters)

    def drive_along_row(
        self, frame_count: int, light: Light, until: Callable[[], object] = lambda: False
    ) -> DemoPhaseResult:
        """Drive for `frame_count` frames, or until `until()` is true, and return the results."""
        phase = DemoPhaseResult()
        for _ in range(frame_count):
            self.x += SPEED_M_S / RATE_HZ
            shot, fruit_array = self.capture_frame(light)
            score_fruit_array(phase.score, fruit_array, shot)
            self._sandbox.spin(OVERLAY_TIMEOUT_S, partial(self._has_overlay, get_stamp_ns(fruit_array)))
            if self._overlays:
                phase.overlay = decode_colour(self._overlays[-1])
                self._overlays.clear()
            if until():
                break
        return phase

    def _has_overlay(self, stamp_ns: int) -> bool:
        return bool(self._overlays) and get_stamp_ns(self._overlays[-1]) == stamp_ns


def _run_default_method(print_line: Callable[[str], None]) -> dict[str, DemoPhaseResult]:
    method = resolve_method_name({})
    print_line("Starting fruit_detector and lifecycle_manager. The first start compiles for about a minute.")
    with Sandbox() as sandbox:
        robot = DemoRobot(sandbox)
        print_line(
            f"The detector is active with {method}, the default. Driving along the row at {SPEED_M_S} m/s."
        )
        phase = robot.drive_along_row(FRAME_COUNT, NOON)
        offer = sandbox.call_service(NextFruit, "next_fruit")
    if offer.success:
        centre = read_fruit(offer.fruit).position
        error_mm = 1000 * np.linalg.norm(robot.orchard.fruit.centre - centre, axis=1).min()
        print_line(f"next_fruit offers the apple at {centre.round(3)} m, {error_mm:.1f} mm from the truth.")
    else:
        print_line(f"next_fruit: {offer.message}")
    return {method: phase}


def _run_retraining(print_line: Callable[[str], None]) -> dict[str, DemoPhaseResult]:
    print_line("\nRestarting with otsu_elm, which trains itself and retrains when the illumination changes.")
    with Sandbox() as sandbox:
        models = sandbox.collect_messages(ElmModel, "elm_model", create_latched_qos(10))
        robot = DemoRobot(sandbox, method="otsu_elm")
        sandbox.wait_until(lambda: models)
        phases = {"otsu_elm, noon": robot.drive_along_row(ELM_FRAME_COUNT, NOON)}
        print_line("The illumination changes to a blue cast.")
        model_count, start_x = len(models), robot.x
        stale_phase = robot.drive_along_row(
            MAX_STALE_FRAME_COUNT, BLUE_CAST, until=lambda: models[model_count:]
        )
        phases["otsu_elm, blue cast, noon's model"] = stale_phase
        if models[model_count:]:
            print_line(
                f"{(robot.x - start_x) / SPEED_M_S:.1f} s later the ELM is retrained: {models[-1].cause}."
            )
            phases["otsu_elm, blue cast, retrained"] = robot.drive_along_row(ELM_FRAME_COUNT, BLUE_CAST)
    return phases


def run_demo(output_path: Path, print_line: Callable[[str], None]) -> dict[str, PositionScore]:
    """Run the demo, and return the score of each phase by name.

    The last overlay of each phase is saved in the image `output_path`. `print_line` receives the progress.
    """
    phases = _run_default_method(print_line) | _run_retraining(print_line)
    overlays = np.hstack([phase.overlay for phase in phases.values() if phase.overlay is not None])
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(output_path.suffix, overlays)[1].tobytes())
    return {name: phase.score for name, phase in phases.items()}
