"""Recall through an illumination change in the simulated orchard, with retraining on and off."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from benchmarks.timing import print_table
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.otsu_elm.detector import OtsuElm
from fruit_perception.lighting.monitor import measure_light, small_sample
from fruit_perception.lighting.retraining import Retrainer
from fruit_perception.simulation import light, paths, planting, rig, shots

RATE_HZ = 15
CHANGE_TIME_S = 0.4
SCENARIOS: dict[str, Callable[[float], light.Light]] = {
    "noon to dusk": lambda t: light.DUSK if t >= CHANGE_TIME_S else light.NOON,
    "dusk to noon": lambda t: light.NOON if t >= CHANGE_TIME_S else light.DUSK,
    "noon to overcast": lambda t: light.OVERCAST if t >= CHANGE_TIME_S else light.NOON,
    "a quarter of the light": lambda t: light.Light(gain=0.25 if t >= CHANGE_TIME_S else 1),
    "blue cast alone": lambda t: light.BLUE_CAST if t >= CHANGE_TIME_S else light.NOON,
    "passing shadow": lambda t: light.passing_shadow(t, CHANGE_TIME_S),
}


def measure_recalls(sequence: Sequence[shots.Shot], retrain: bool) -> tuple[np.ndarray, list[float]]:
    """Return each frame's recall of the half-visible fruit, and the times of model swaps in seconds."""
    crop, settings = load_crop("apple"), Settings(method="otsu_elm", auto_retrain=retrain)
    detector, retrainer = OtsuElm(crop, settings.detection), Retrainer(crop, settings.lighting)
    recalls, swap_times = [], []
    for index, shot in enumerate(sequence):
        image, stamp_ns = shot.frame.image, shot.frame.stamp_ns
        retrainer.observe(stamp_ns, measure_light(image))
        if retrainer.wants_sample:
            retrainer.offer(stamp_ns, small_sample(image))
        if retrainer.model != detector.model:
            detector.model = retrainer.model
            swap_times.append(index / RATE_HZ)
        detections = detector.detect(image, (4, 300))
        centres = np.reshape([detection.ellipse[:2] for detection in detections], (-1, 2))
        truth = [
            fruit.detection.ellipse
            for fruit in shot.truth
            if fruit.whole_in_frame and fruit.visible >= 0.5 and fruit.detection
        ]
        recalls.append(
            np.mean(
                [(np.hypot(*(centres - ellipse[:2]).T) < ellipse.semi_minor / 2).any() for ellipse in truth]
            )
        )
    return np.array(recalls), swap_times[1:]


def measure_scenarios() -> Iterator[list[object]]:
    orchard = planting.plant("apple", fruit=60, seed=1)
    poses = paths.along_row(round((CHANGE_TIME_S + 1.4) * RATE_HZ), 0.3)
    camera = rig.Rig(640, 480, depth_source="depth")
    change_index = round(CHANGE_TIME_S * RATE_HZ)
    for name, get_light in SCENARIOS.items():
        sequence = list(shots.film(orchard, poses, camera, rate=RATE_HZ, light=get_light))
        (recalls_on, swap_times), (recalls_off, _) = (
            measure_recalls(sequence, True),
            measure_recalls(sequence, False),
        )
        later = slice(change_index + RATE_HZ, None)
        swap_delays = ", ".join(f"{t - CHANGE_TIME_S:.2f}" for t in swap_times) or "none"
        yield [
            name,
            float(recalls_on[:change_index].mean()),
            float(recalls_on[later].mean()),
            float(recalls_off[later].mean()),
            swap_delays,
        ]


def main() -> None:
    print_table(
        ["Light", "Recall before", "From 1 s after", "The same, retraining off", "Swaps after (s)"],
        measure_scenarios(),
    )


if __name__ == "__main__":
    main()
