"""Runs seeded mutations of every input type, under memory and time limits.

Each must be accepted or refused with an `InputError`; a traceback, a hang or a crash fails the run.
`--first N --count 1` repeats one.
"""

import argparse
import copy
import faulthandler
import resource
import sys
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import process_time
from typing import NamedTuple

import numpy as np
import yaml

from benchmarks.mutators import mutate_bytes, mutate_message, mutate_model, mutate_yaml
from benchmarks.timing import print_table
from fruit_perception.bags.reader import Bag
from fruit_perception.bags.typestore import create_bag_message
from fruit_perception.camera.discovery import find_bag_camera
from fruit_perception.camera.frame import Frame
from fruit_perception.camera.frame_loop import FrameLoop
from fruit_perception.camera.messages import CameraTopics
from fruit_perception.crop import CROPS_DIRECTORY, load_crop
from fruit_perception.detectors.registry import load_method
from fruit_perception.errors import InputError
from fruit_perception.pipeline import Pipeline
from fruit_perception.replay.frame_source import BagFrameSource
from fruit_perception.replay.output import serialize_config
from fruit_perception.replay.run import replay_bag
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.simulation import scenes
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.messages import create_frame_messages, create_static_transforms
from fruit_perception.simulation.rig import Rig
from fruit_perception.util.records import read_yaml

MAX_MEMORY_BYTES = 3 << 30
MAX_CPU_TIME_S = 10  # per mutation; the wall-clock limit is six times this
METHODS = ("otsu_elm", "fruit_net", "fslic_crf", "hough_forest")
BASE_SETTINGS = {"method": "kmeans_hull", "target_frame": "odom", "threads": 1}


class MutationResult(NamedTuple):
    """The result of one mutation."""

    seed: int
    input_type: str
    status: str
    """Either "accepted", "refused" or the traceback."""
    seconds: float


class MutationHarness:
    """Holds valid inputs. Each `run_*_case` method processes a mutated copy of one input type."""

    def __init__(self, directory: Path, methods: Sequence[str]) -> None:
        self.directory = directory
        rigs = Rig(256, 192), Rig(256, 192, "depth")
        self.frames = {
            rig.depth_source: scenes.still(2, rig, occluded=0.0, distance=0.5).frame for rig in rigs
        }
        stereo = self.frames["stereo"]
        self.bags = [write_bag(directory / "mcap", [stereo], jpeg=True) / "mcap.mcap"]
        self.bags += [write_bag(directory / "db", [stereo], jpeg=True, storage="sqlite3") / "db.db3"]
        self.pipeline = Pipeline(ReplaySettings.checked(BASE_SETTINGS))
        self.models = {method: self._load_valid_model(method) for method in methods}
        for method in self.models:  # compile now, outside the time limit
            self._run_model(method, *self.models[method])
        for frame in self.frames.values():
            self._process_messages(frame, create_frame_messages(create_bag_message, frame))
        FrameLoop(
            ReplaySettings.checked({"depth_source": "depth"}).camera, CameraTopics(*"abcd")
        ).camera.warm_up()

    def run_message_case(self, rng: Random) -> None:
        frame = rng.choice(list(self.frames.values()))
        messages = copy.deepcopy(create_frame_messages(create_bag_message, frame, jpeg=rng.random() < 0.5))
        for _ in range(rng.choice((1, 1, 3))):
            mutate_message(rng.choice(list(messages.values())), rng)
        self._process_messages(frame, messages)

    def run_bag_case(self, rng: Random) -> None:
        valid_path, settings = rng.choice(self.bags), self.pipeline.settings
        with Bag(self._write_file(valid_path.name, mutate_bytes(valid_path.read_bytes(), rng))) as bag:
            assert isinstance(settings, ReplaySettings)
            topics, _ = find_bag_camera(bag, settings.camera)
            for bag_frame in BagFrameSource(bag, topics, settings).read_frames():
                _assert_finite_poses(self.pipeline, bag_frame.frame)

    def run_calibration_case(self, rng: Random) -> None:
        frame = self.frames["stereo"]
        messages = create_frame_messages(create_bag_message, frame)
        info = messages["right/camera_info"]
        matrices = {"camera_matrix": info.k, "rectification_matrix": info.r, "projection_matrix": info.p}
        values = {
            name: {"data": matrix.tolist()}
            for name, matrix in (matrices | {"distortion_coefficients": info.d}).items()
        }
        text = yaml.dump(
            {"image_width": info.width, "image_height": info.height, **values}, default_flow_style=None
        )
        self._process_messages(
            frame,
            messages,
            right_calibration=str(self._write_file("c.yaml", mutate_yaml(text.encode(), rng))),
        )

    def run_configuration_case(self, rng: Random) -> None:
        file = self._write_file(
            "c.yaml", mutate_yaml(serialize_config(ReplaySettings.checked(BASE_SETTINGS)).encode(), rng)
        )
        replay_bag(
            self.bags[0], self.directory / "out", ReplaySettings.checked(read_yaml(file)), overwrite=True
        )

    def run_crop_case(self, rng: Random) -> None:
        valid_path = rng.choice(sorted(CROPS_DIRECTORY.glob("*.yaml")))
        file = self._write_file("c.yaml", mutate_yaml(valid_path.read_bytes(), rng))
        _assert_finite_poses(
            Pipeline(ReplaySettings.checked({**BASE_SETTINGS, "crop": str(file)})), self.frames["stereo"]
        )

    def run_model_case(self, rng: Random) -> None:
        method = rng.choice(list(self.models))
        file_name, data = self.models[method]
        self._run_model(method, file_name, mutate_model(data, rng))

    def _write_file(self, name: str, data: bytes) -> Path:
        (self.directory / name).write_bytes(data)
        return self.directory / name

    def _load_valid_model(self, method: str) -> tuple[str, bytes]:
        """Return the file name and the content of a valid model of `method`."""
        if not load_method(method).online_trainer:
            crops = map(load_crop, ("apple", "green_apple", "eggplant", "cotton"))
            path = next(crop.models[method] for crop in crops if method in crop.models)
            return path.name, path.read_bytes()
        replay_bag(self.bags[0], self.directory / "trained", ReplaySettings.checked({"method": method}))
        with Bag(self.directory / "trained/results.mcap") as results:
            return "online_model.npz", bytes(next(results.read_first_messages("/elm_model", 1)).data)

    def _run_model(self, method: str, file_name: str, data: bytes) -> None:
        file = self._write_file(file_name, data)
        _assert_finite_poses(
            Pipeline(ReplaySettings.checked({**BASE_SETTINGS, "method": method, "model": str(file)})),
            self.frames["stereo"],
        )

    def _process_messages(self, frame: Frame, messages: dict, **values: str) -> None:
        source = "stereo" if "right/camera_info" in messages else "depth"
        settings = ReplaySettings.checked({**BASE_SETTINGS, "depth_source": source, **values})
        topics = CameraTopics("image_raw", "camera_info", "other/image_raw", "other/camera_info")
        loop = FrameLoop(settings.camera, topics)
        names = "/tf_static", "/tf", topics[1], topics[0], topics[3], topics[2]
        inputs = create_static_transforms(create_bag_message, frame.stamp_ns), *messages.values()
        ready = [each for pair in zip(names, inputs, strict=True) for each in loop.add_message(*pair)]
        for frame in filter(None, map(loop.decode_frame, ready + loop.flush())):
            _assert_finite_poses(self.pipeline, frame)
        for _, _, message in loop.faults.get_entries():
            raise InputError(message)


def _assert_finite_poses(pipeline: Pipeline, frame: Frame) -> None:
    pipeline.reset()
    for fruit in pipeline.process(frame).fruits:
        assert np.isfinite(fruit.position).all() and np.isfinite(fruit.covariance).all()


def run_mutations(
    directory: Path, seeds: Iterable[int], methods: Sequence[str] = METHODS
) -> Iterator[MutationResult]:
    """Run the mutation of each of `seeds`, with its files in `directory`."""
    harness = MutationHarness(directory, methods)
    cases = [
        *[("message", harness.run_message_case)] * 3,
        ("bag", harness.run_bag_case),
        ("calibration", harness.run_calibration_case),
        ("configuration", harness.run_configuration_case),
        ("crop", harness.run_crop_case),
        ("model", harness.run_model_case),
    ]
    for seed in seeds:
        input_type, run_case = cases[seed % len(cases)]
        start_time = process_time()
        try:
            run_case(Random(seed))
            status = "accepted"
        except InputError:
            status = "refused"
        except Exception:
            status = traceback.format_exc(limit=-3)
        yield MutationResult(seed, input_type, status, process_time() - start_time)


def _iterate_with_watchdog(seeds: Iterable[int]) -> Iterator[int]:
    """Print and yield each seed. A hang or a crash ends the process with a stack trace."""
    faulthandler.enable()
    for seed in seeds:
        print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(6 * MAX_CPU_TIME_S, exit=True)
        yield seed
    faulthandler.cancel_dump_traceback_later()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--methods", nargs="+", default=METHODS, help="methods whose models are mutated")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    counts: Counter[tuple[str, str]] = Counter()
    max_seconds: dict[str, float] = {}
    with TemporaryDirectory() as temporary_directory:
        seeds = _iterate_with_watchdog(range(options.first, options.first + options.count))
        for seed, input_type, status, seconds in run_mutations(
            Path(temporary_directory), seeds, options.methods
        ):
            if status not in ("accepted", "refused") or seconds > MAX_CPU_TIME_S:
                print(f"seed {seed} ({input_type}, {seconds:.1f} s): {status}", flush=True)
                status = "failed"
            counts[input_type, status] += 1
            max_seconds[input_type] = max(max_seconds.get(input_type, 0), seconds)
    statuses = ("accepted", "refused", "failed")
    rows = [
        (input_type, *(counts[input_type, status] for status in statuses), max_seconds[input_type])
        for input_type in max_seconds
    ]
    print_table(("input", *statuses, "slowest (s)"), rows)
    sys.exit(any(status == "failed" for _, status in counts))


if __name__ == "__main__":
    main()
