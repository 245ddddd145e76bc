"""The demo, the example, the live doctor and short runs of the live benchmarks."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from image_edits import shift_stamps
from live import LiveDetector, render_scene
from rclpy.qos import qos_profile_sensor_data

from fruit_perception.simulation.messages import CAMERA_FRAME
from fruit_perception.simulation.planting import plant
from fruit_perception.simulation.rig import VGA
from fruit_perception.testing.demo import run_demo
from fruit_perception.testing.simulated_camera import SimulatedCamera
from fruit_perception.testing.simulated_robot import SimulatedRobot

COMMAND = sys.executable, "-c", "from fruit_perception.cli.main import main; main()"


def test_demo_runs_default_method_and_retraining_restores_recall(tmp_path):
    output_lines = []
    scores = run_demo(tmp_path / "demo.png", output_lines.append)
    assert any("the ELM is retrained" in line for line in output_lines)
    assert scores["otsu_elm, blue cast, noon's model"].recall < 0.5
    for phase in ("fruit_net", "otsu_elm, noon", "otsu_elm, blue cast, retrained"):
        assert (
            scores[phase].recall > 0.85
            and scores[phase].compute_error_mm() < 6
            and scores[phase].false_positive_rate < 0.03
        )
    assert cv2.imread(str(tmp_path / "demo.png")).shape == (480, 4 * 640, 3)


def test_pick_loop_example_picks_each_reachable_fruit_once(ros, source_directory):
    path = source_directory / "examples/pick_loop.py"
    example, orchard = runpy.run_path(str(path)), plant("apple", 24, seed=3)
    outcome_counts = example["harvest_row"](ros, SimulatedRobot(ros, orchard, max_age=20.0))
    # The simulated base stands 0.1 m behind its camera, so the shoulder is level with each stop.
    shoulders = np.array([[stop, 0.2, 1.4] for stop in example["STOP_POSITIONS_M"]])
    nearest = np.linalg.norm(orchard.fruit.centre[:, None] - shoulders, axis=2).min(axis=1)
    reachable = set(np.flatnonzero(nearest < example["REACH_M"]).tolist())
    assert len(reachable) >= 20 and len(orchard.picked & reachable) >= 0.95 * len(reachable)
    assert outcome_counts == {"picked": len(orchard.picked)}  # a second attempt at a fruit would be a miss
    assert len(path.read_text().splitlines()) < 100


def test_doctor_reads_live_topics(ros):
    live = LiveDetector(ros)
    live.camera = SimulatedCamera(ros.node, qos=qos_profile_sensor_data)
    live.shot = render_scene(replace(VGA, width=320, height=240))
    doctor = ros.start_process(*COMMAND, "doctor", "--seconds", "2")
    while doctor.poll() is None:
        live.send_frame(shift_stamps("right/image", 10_000_000))
    assert doctor.returncode == 1
    assert all(text in " ".join(ros.log.split()) for text in ("/right/image", "10.0 ms", "best effort")), (
        ros.log
    )


@pytest.mark.skipif(
    not Path(sys.prefix, "ros").is_dir(), reason="only the wheel set-up puts nodes in the venv"
)
def test_executables_run_without_sourced_environment(ros):
    ros_variables = [f"{key}={value}" for key, value in ros.environment.items() if key.startswith("ROS_")]
    for name in ("fruit_detector", "lifecycle_manager"):
        ros.start_process("env", "-i", *ros_variables, f"{sys.prefix}/bin/{name}")
    result = LiveDetector(ros).wait_for_result()
    assert result.header.frame_id == CAMERA_FRAME and len(result.fruits) == len(render_scene().truth)


def test_soak_benchmark_recovers_from_every_fault(ros, source_directory):
    from benchmarks.soak import SoakRun

    soak = SoakRun(ros)
    soak.run(seconds=0, fault_interval_s=0.3)
    assert (
        len(soak.recovery_times) == 6 and np.isfinite(np.concatenate([*soak.recovery_times.values()])).all()
    )
    assert soak.score.false_positives == 0 and soak.score.recall > 0.7


def test_live_benchmark_counts_dropped_frames(ros, source_directory):
    from benchmarks.live import LiveBenchmark

    bench = LiveBenchmark(ros, method="")
    sent, latencies = bench.measure_latencies(1000, 1.0)
    assert bench.read_diagnostic_value("frames dropped") > 0 and len(latencies) < sent
