"""Times `Pipeline.process` against the peer, on rendered scenes."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count, cycle

import cv2

from benchmarks.peer import Peer, compute_dense_disparity
from benchmarks.timing import measure_median_ms, print_table
from fruit_perception.camera.frame import Frame, RightView
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.lighting.monitor import small_sample
from fruit_perception.lighting.retraining import Retrainer
from fruit_perception.locate.locator import Locator
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation import paths, scenes, shots
from fruit_perception.simulation.rig import FULL_HD, HD, VGA, Rig

SEED = 7000  # no method was trained or tuned on seeds from here on
RIGS = {"480p": VGA, "720p": HD, "1080p": FULL_HD}
CROP_BY_METHOD = {
    "fruit_net": "apple",
    "otsu_elm": "apple",
    "kmeans_hull": "apple",
    "fslic_crf": "apple",
    "spectral_hough": "green_apple",
    "hough_forest": "eggplant",
}
# The fastest method needs more repeats for a stable time.
DEFAULT_REPEAT_COUNT, LONG_REPEAT_COUNTS = 9, {"fruit_net": 60}


@cache
def render_scene(fruit_count: int, rig: Rig, crop: str = "apple", grey: bool = True) -> list[shots.Shot]:
    """Render three consecutive shots. `grey` converts the right image to grey, as the decoder does."""
    orchard = scenes.in_view(fruit_count, rig, crop, seed=SEED + fruit_count)
    sequence = list(shots.film(orchard, paths.along_row(3), rig))
    for index, shot in enumerate(sequence):
        if grey and isinstance(right := shot.frame.ranging, RightView):
            right = replace(right, image=cv2.cvtColor(right.image, cv2.COLOR_BGR2GRAY))
            sequence[index] = replace(shot, frame=replace(shot.frame, ranging=right))
    return sequence


def create_frame_stepper(
    sequence: Sequence[shots.Shot], step: Callable[[Frame], object]
) -> Callable[[], object]:
    """Return a function that calls `step` with the next frame of `sequence`, looped at 30 Hz."""
    frames = (
        replace(shot.frame, stamp_ns=index * 33_333_333) for index, shot in zip(count(1), cycle(sequence))
    )
    return lambda: step(next(frames))


def create_warm_pipeline(method: str, first_frame: Frame) -> Pipeline:
    """Return a warmed-up pipeline with tracking. An online model is trained on `first_frame`."""
    pipeline = Pipeline(
        Settings(crop=CROP_BY_METHOD[method], method=method, target_frame=first_frame.frame_id)
    )
    pipeline.warm_up()
    if pipeline.observer.method.online_trainer:
        retrainer = Retrainer(pipeline.crop, pipeline.settings.lighting)
        retrainer.offer(first_frame.stamp_ns, small_sample(first_frame.image))
        pipeline.elm = retrainer.model
    return pipeline


def compare_with_peer(
    peer: Peer, method: str, size: str, fruit_count: int, source: str = "stereo"
) -> tuple[object, ...]:
    """Return a table row with the times of `method` and of the peer on the same frames."""
    sequence = render_scene(fruit_count, replace(RIGS[size], depth_source=source), CROP_BY_METHOD[method])
    pipeline = create_warm_pipeline(method, sequence[0].frame)
    pose_count = len(pipeline.process(sequence[0].frame).fruits)
    functions = {
        "ours": create_frame_stepper(sequence, pipeline.process),
        "peer": create_frame_stepper(sequence, peer.process_frame),
    }
    times_ms = measure_median_ms(functions, repeats=LONG_REPEAT_COUNTS.get(method, DEFAULT_REPEAT_COUNT))
    return (
        method,
        size,
        source,
        fruit_count,
        pose_count,
        times_ms["ours"],
        times_ms["peer"],
        times_ms["peer"] / times_ms["ours"],
    )


def time_stereo() -> Iterator[tuple[object, ...]]:
    """Time all of `Locator.locate` against StereoBM alone."""
    for size, rig in RIGS.items():
        shot, locator = render_scene(30, rig)[0], Locator(load_crop("apple"), Settings().locate)
        detections = shot.detections
        times_ms = measure_median_ms(
            {
                "ours": partial(locator.locate, shot.frame, detections),
                "dense": partial(compute_dense_disparity, shot.frame),
            }
        )
        yield size, times_ms["ours"], times_ms["dense"], times_ms["dense"] / times_ms["ours"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(CROP_BY_METHOD))
    methods, peer = parser.parse_args().methods, Peer()
    print_table(("30 fruit", "Locating, ms", "StereoBM, ms", "Ratio"), time_stereo())
    cases = [("720p", 30), ("720p", 30, "depth"), ("480p", 30), ("1080p", 30), ("720p", 1), ("720p", 300)]
    print_table(
        ("Method", "Size", "Depth from", "Fruit", "Poses", "Ours, ms", "Peer, ms", "Ratio"),
        (compare_with_peer(peer, method, *case) for method in methods for case in cases),
    )


if __name__ == "__main__":
    main()
