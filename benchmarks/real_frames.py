"""The default method's speed and memory on real frames, beside the peer on the same frames.

Times are per frame, after `Pipeline.warm_up` and with the first frames included. The speed-up is the peer's
median over our mean.
"""

import json
import subprocess
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import TypeVar

import numpy as np

from benchmarks import real_scenes
from benchmarks.data import get_data_directory
from benchmarks.peak_memory import measure_peak_memory
from benchmarks.peer import Peer
from benchmarks.timing import print_table
from fruit_perception.camera.frame import Frame
from fruit_perception.config import Settings
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.evaluation.positions import PositionScore
from fruit_perception.fruit import Fruit
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.orchard import Orchard
from fruit_perception.simulation.shots import WORLD_FRAME, Shot
from fruit_perception.simulation.track_score import TrackScore

Input = TypeVar("Input")
Row = tuple[object, ...]

SECTIONS = ("unrelated", "rotation", "stereo", "replay", "memory")
STAGES = ("detect", "locate", "monitor", "track")
UNRELATED_FRAME_COUNT = 48
BLOCK_SIZE = 12
"""Product and peer alternate after this many frames, so that a drift in the host's speed affects both."""
TIMING_HEADER = (
    "Scene", "Frames", "Fruit per frame", "Mean, ms", "99th percentile", "Peer's mean", "Peer's median",
    "Speed-up",
)  # fmt: skip


def time_calls(function: Callable[[Input], object], inputs: Sequence[Input]) -> tuple[np.ndarray, list]:
    """Call `function` on each of `inputs`, and return the milliseconds and the outputs."""
    milliseconds, outputs = [], []
    for item in inputs:
        start = perf_counter()
        outputs.append(function(item))
        milliseconds.append(1000 * (perf_counter() - start))
    return np.array(milliseconds), outputs


def time_peer(function: Callable[[Input], object], inputs: Sequence[Input]) -> np.ndarray:
    """Return the milliseconds of `function` on each input, after one untimed call. Outputs are freed."""
    function(inputs[0])
    return time_calls(lambda item: function(item) is None, inputs)[0]


def compare_with_peer(
    name: str,
    find_fruit: Callable[[Input], Sequence[object]],
    run_peer: Callable[[Input], object],
    inputs: Sequence[Input],
) -> Row:
    """Time `find_fruit` and `run_peer` on `inputs`, and return a row of TIMING_HEADER."""
    blocks = []
    for start in range(0, len(inputs), BLOCK_SIZE):
        block = inputs[start : start + BLOCK_SIZE]
        blocks.append((*time_calls(lambda item: len(find_fruit(item)), block), time_peer(run_peer, block)))
    our_ms, counts, peer_ms = map(np.concatenate, zip(*blocks, strict=True))
    times = our_ms.mean(), np.percentile(our_ms, 99), peer_ms.mean(), np.median(peer_ms)
    return name, len(inputs), round(np.mean(counts)), *times, np.median(peer_ms) / our_ms.mean()


def create_pipeline(settings: Settings) -> Pipeline:
    """Return a warmed-up pipeline with no tracks."""
    pipeline = Pipeline(settings)
    pipeline.warm_up()
    return pipeline


def score_stream(settings: Settings, orchard: Orchard, shots: Sequence[Shot]) -> Row:
    """Score accuracy in an untimed pass. A false track, deleted or not, matches no true fruit."""
    pipeline, score, map_score = create_pipeline(settings), TrackScore(), PositionScore()
    centres, diameters = orchard.fruit.centre, 2 * np.linalg.norm(orchard.fruit.axes[..., 0], axis=1)
    deleted_fruits: list[Fruit] = []
    for shot in shots:
        visible = np.zeros(len(centres))
        for fruit in shot.truth:
            visible[fruit.index] = fruit.visible * fruit.whole_in_frame
        fruits = pipeline.process(real_scenes.convert_right_to_grey(shot.frame)).fruits
        score.add(fruits, pipeline.tracker.get_fruits(), centres, diameters, visible)
        deleted_fruits += pipeline.tracker.deleted_fruits
    map_score.add(pipeline.tracker.get_fruits() + deleted_fruits, centres, diameters, np.ones(len(centres)))
    observation_score = score.single_frame
    ratios = f"{observation_score.recall:.3f}", f"{observation_score.false_positive_rate:.4f}"
    return (
        observation_score.pose_count,
        *ratios,
        observation_score.compute_error_mm(),
        map_score.pose_count,
        map_score.false_positives,
        score.id_switch_count,
    )


@dataclass
class Benchmark:
    """The scenes, each built when a section first needs it."""

    data_directory: Path
    frame_count: int
    model: str
    peer: Peer = field(default_factory=Peer)
    stage_rows: list[Row] = field(default_factory=list)
    """For each scene that `time_pipeline` has run: the percentage of the time in each of STAGES."""

    def __post_init__(self) -> None:
        self.rgbd_frames = real_scenes.load_bag_frames(self.data_directory / "bags/orchard-rgbd/bag")
        self.untracked = Settings(model=self.model, depth_source="depth")
        self.tracked_rgbd = Settings(model=self.model, depth_source="depth", target_frame=WORLD_FRAME)
        self.tracked_stereo = Settings(model=self.model, target_frame=WORLD_FRAME)

    @cached_property
    def stereo_stream(self) -> tuple[Orchard, list[Shot]]:
        photos = real_scenes.load_photos(self.data_directory / "photos/no-fruit-field/val")
        orchard, shots = real_scenes.build_stereo_stream(photos, self.frame_count)
        return orchard, list(shots)

    @cached_property
    def stereo_frames(self) -> list[Frame]:
        return [real_scenes.convert_right_to_grey(shot.frame) for shot in self.stereo_stream[1]]

    def time_pipeline(self, name: str, settings: Settings, frames: Sequence[Frame]) -> Row:
        """Time `Pipeline.process` on `frames`, with a new pipeline."""
        pipeline, durations_s = create_pipeline(settings), Counter[str]()

        def find_fruit(frame: Frame) -> list[Fruit]:
            result = pipeline.process(frame)
            durations_s.update(result.stage_durations_s)
            return result.fruits

        row = compare_with_peer(name, find_fruit, self.peer.process_frame, frames)
        self.stage_rows.append((name, *(100 * durations_s[stage] / durations_s.total() for stage in STAGES)))
        return row

    def time_unrelated_frames(self) -> Iterator[Row]:
        """Time frames with no temporal continuity, without tracking."""
        resized = [real_scenes.resize_frame(frame, real_scenes.SIZE_720P) for frame in self.rgbd_frames]
        for frames in (self.rgbd_frames, resized):
            name = f"orchard-rgbd, {len(frames[0].image)}p"
            repeated = real_scenes.repeat_frames(frames, UNRELATED_FRAME_COUNT)
            yield self.time_pipeline(name, self.untracked, repeated)
        photos = real_scenes.load_photos(self.data_directory / "photos/apple-tagged/val")
        pipeline = create_pipeline(self.untracked)
        detect = partial(detect_in_photo, pipeline.observer.detector, pipeline.crop)
        repeated_photos = photos * -(-UNRELATED_FRAME_COUNT // len(photos))
        yield compare_with_peer(
            "apple-tagged, detection only", detect, self.peer.segment_image, repeated_photos
        )

    def time_rotation_streams(self) -> Iterator[Row]:
        """Time a tracked RGB-D stream over each frame of orchard-rgbd."""
        for index, source in enumerate(self.rgbd_frames):
            frames = list(real_scenes.generate_rotation_stream(source, self.frame_count))
            yield self.time_pipeline(f"rotation over frame {index}, 720p", self.tracked_rgbd, frames)

    def time_replay(self) -> Row:
        """Time `replay` on raw colour pairs in the page cache, against the peer's computation alone."""
        with TemporaryDirectory() as directory:
            bag = write_bag(Path(directory, "bag"), (shot.frame for shot in self.stereo_stream[1]))
            command = [sys.executable, "-c", "from fruit_perception.cli.main import main; main()", "replay"]
            output = Path(directory, "results")
            options = ["--model", self.model, "--target-frame", WORLD_FRAME, "--output", output]
            peer_ms = time_peer(self.peer.process_frame, self.stereo_frames[::4])
            start = perf_counter()
            subprocess.run([*command, bag, *options], check=True, stdout=subprocess.DEVNULL)
            process_seconds = perf_counter() - start
            summary = json.loads((output / "summary.json").read_text())
        our_ms = 1000 * summary["replay_seconds"] / summary["frames"]
        peer_ms = np.append(peer_ms, time_peer(self.peer.process_frame, self.stereo_frames[2::4]))
        peer_median = np.median(peer_ms)
        return summary["frames"], process_seconds, our_ms, peer_ms.mean(), peer_median, peer_median / our_ms

    def measure_memory(self) -> Iterator[Row]:
        """Yield the peak memory for each type of input."""
        rotation = real_scenes.generate_rotation_stream(self.rgbd_frames[0], self.frame_count)
        for name, settings, frames in (
            ("orchard-rgbd", self.untracked, real_scenes.repeat_frames(self.rgbd_frames, 12)),
            ("rotation over frame 0, 720p", self.tracked_rgbd, rotation),
            ("stereo before foliage, 720p", self.tracked_stereo, self.stereo_frames),
        ):
            create_pipeline(settings)  # fills the kernel cache, so that compilation is not measured
            yield name, round(measure_peak_memory(settings, frames))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="all by default")
    parser.add_argument("--frames", type=int, default=150, help="length of each stream")
    parser.add_argument("--model", default="", help="a model file; the crop's own by default")
    arguments = parser.parse_args()
    sections = arguments.sections or SECTIONS
    benchmark = Benchmark(get_data_directory(), arguments.frames, arguments.model)
    if "unrelated" in sections:
        print_table(TIMING_HEADER, benchmark.time_unrelated_frames())
    if "rotation" in sections:
        print_table(TIMING_HEADER, benchmark.time_rotation_streams())
    if "stereo" in sections:
        name, settings = "stereo before foliage, 720p", benchmark.tracked_stereo
        print_table(TIMING_HEADER, [benchmark.time_pipeline(name, settings, benchmark.stereo_frames)])
        header = "Poses", "Recall", "False positive rate", "Median error, mm", "Tracks", "False tracks"
        print_table((*header, "Id changes"), [score_stream(settings, *benchmark.stereo_stream)])
    if benchmark.stage_rows:
        print_table(("Time in each stage, %", *STAGES), benchmark.stage_rows)
    if "replay" in sections:
        header = "Frames replayed", "Whole process, s", "Mean, ms", *TIMING_HEADER[-3:]
        print_table(header, [benchmark.time_replay()])
    if "memory" in sections:
        print_table(("Scene", "Peak resident memory, MB"), benchmark.measure_memory())


if __name__ == "__main__":
    main()
