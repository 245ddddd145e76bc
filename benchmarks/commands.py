"""Times the `replay` and `detect` commands end to end, against the peer's computation alone."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import cv2

from benchmarks.library import CROP_BY_METHOD, RIGS, create_frame_stepper, render_scene
from benchmarks.peer import Peer
from benchmarks.timing import measure_median_ms, print_table
from fruit_perception.simulation.bag import write_bag

COMMAND = Path(sys.executable).with_name("fruit-perception")
# The faster methods need more input for a stable time.
DEFAULT_FRAME_COUNT, LONG_FRAME_COUNTS = 20, {"fruit_net": 300, "otsu_elm": 300}
DEFAULT_PHOTO_COUNT, LONG_PHOTO_COUNTS = 15, {"fruit_net": 100}


def time_command(*arguments: object) -> float:
    """Run fruit-perception with `arguments`, and return its duration in seconds."""
    start = perf_counter()
    subprocess.run([COMMAND, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return perf_counter() - start


def time_replay(
    peer: Peer, method: str, size: str, fruit_count: int, jpeg: bool, frame_count: int = 0
) -> tuple[object, ...]:
    """Time a replay of colour stereo pairs from the page cache, with tracking and every output."""
    frame_count = frame_count or LONG_FRAME_COUNTS.get(method, DEFAULT_FRAME_COUNT)
    shots = render_scene(fruit_count, RIGS[size], CROP_BY_METHOD[method])
    stream = (
        replace(shot.frame, stamp_ns=shots[0].frame.stamp_ns + index * 33_333_333)
        for index, shot in enumerate(
            islice(
                cycle(render_scene(fruit_count, RIGS[size], CROP_BY_METHOD[method], grey=False)), frame_count
            )
        )
    )
    with TemporaryDirectory() as directory:
        bag = write_bag(Path(directory, "bag"), stream, jpeg=jpeg)
        output = Path(directory, "out")
        options = "--crop", CROP_BY_METHOD[method], "--method", method, "--target-frame", "odom"
        process_seconds = time_command("replay", bag, *options, "--output", output)
        summary = json.loads((output / "summary.json").read_text())
    peer_ms = measure_median_ms({"peer": create_frame_stepper(shots, peer.process_frame)}, 9)["peer"]
    our_ms = 1000 * summary["replay_seconds"] / summary["frames"]
    return (
        method,
        size,
        "JPEG" if jpeg else "raw",
        fruit_count,
        frame_count,
        process_seconds,
        our_ms,
        peer_ms,
        peer_ms / our_ms,
    )


def time_detect(peer: Peer, methods: list[str]) -> Iterator[tuple[object, ...]]:
    """Time `detect` on 720p JPEG photos. The time per photo excludes that of a run on one photo."""
    for method in methods:
        shots = render_scene(30, RIGS["720p"], CROP_BY_METHOD[method])
        count = LONG_PHOTO_COUNTS.get(method, DEFAULT_PHOTO_COUNT)
        with TemporaryDirectory() as directory:
            for index, shot in zip(range(count + 1), cycle(shots)):
                cv2.imwrite(f"{directory}/{index}.jpg", shot.frame.image)
            options = (
                "--crop",
                CROP_BY_METHOD[method],
                "--method",
                method,
                "--output",
                f"{directory}/out.json",
            )
            single_photo_seconds = min(
                time_command("detect", f"{directory}/0.jpg", *options) for _ in range(2)
            )
            our_ms = 1000 * (time_command("detect", directory, *options) - single_photo_seconds) / count
        peer_ms = measure_median_ms({"peer": create_frame_stepper(shots, peer.segment_frame)}, 9)["peer"]
        yield method, single_photo_seconds, our_ms, peer_ms, peer_ms / our_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(CROP_BY_METHOD))
    methods, peer = parser.parse_args().methods, Peer()
    print(f"--help: {measure_median_ms({'help': lambda: time_command('--help')}, 9)['help']:.0f} ms")
    print_table(
        ("detect", "One photo, s", "Each additional, ms", "Peer's network, ms", "Ratio"),
        time_detect(peer, methods),
    )
    cases = [("720p", 30, False, 1), ("720p", 30, False), ("720p", 30, True)]
    extra_cases = [
        ("480p", 30, False),
        ("1080p", 30, False, 150),
        ("720p", 1, False),
        ("720p", 300, False, 100),
    ]
    print_table(
        ("replay", "Size", "Input", "Fruit", "Frames", "Whole run, s", "A frame, ms", "Peer, ms", "Ratio"),
        (
            time_replay(peer, method, *case)
            for method in methods
            for case in (cases + extra_cases if method in LONG_FRAME_COUNTS else cases)
        ),
    )


if __name__ == "__main__":
    main()
