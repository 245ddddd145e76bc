"""Times the ELM lookup table, the histogram clustering and the colour methods, against baselines."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

from benchmarks.timing import measure_median_ms, print_table
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.kmeans_hull.clustering import YELLOWNESS_BIN_WIDTH, cluster_colours
from fruit_perception.detectors.kmeans_hull.detector import KmeansHull
from fruit_perception.detectors.otsu_elm.detector import OtsuElm
from fruit_perception.detectors.otsu_elm.model import ElmModel
from fruit_perception.lighting.monitor import measure_light, small_sample
from fruit_perception.lighting.retraining import Retrainer
from fruit_perception.simulation import rig, scenes

APPLE = load_crop("apple")
RADIUS_RANGE_PX = (4, 400)


def train_elm(image: np.ndarray) -> ElmModel:
    retrainer = Retrainer(APPLE, Settings().lighting)
    retrainer.offer(0, small_sample(image))
    assert retrainer.model is not None
    return retrainer.model


def time_stages() -> Iterator[list[object]]:
    image = scenes.still(20, rig.Rig(720, 720, depth_source="depth")).frame.image
    model = train_elm(image)
    our_ms, baseline_ms = measure_median_ms(
        {"table": lambda: model.classify_pixels(image), "numpy": lambda: model.forward(image) > 0}
    ).values()
    yield ["ELM table, against its numpy forward pass", our_ms, baseline_ms, baseline_ms / our_ms]

    # OpenCV gets the same precomputed features and one attempt, and stops when no centre moves by 1.
    clusters = cluster_colours(image, "red")
    points = np.column_stack(
        [clusters.colour_index.ravel(), YELLOWNESS_BIN_WIDTH * clusters.yellowness.ravel()]
    ).astype(np.float32)
    criteria = cv2.TERM_CRITERIA_COUNT + cv2.TERM_CRITERIA_EPS, 50, 1.0
    our_ms, baseline_ms = measure_median_ms(
        {
            "histogram": lambda: cluster_colours(image, "red").get_labels(),
            "pixels": lambda: cv2.kmeans(points, 3, None, criteria, 1, cv2.KMEANS_PP_CENTERS),  # type: ignore[call-overload]
        }
    ).values()
    yield ["Clustering, against cv2.kmeans", our_ms, baseline_ms, baseline_ms / our_ms]


def time_methods() -> Iterator[list[object]]:
    for width, height in (640, 480), (1280, 720), (1920, 1080):
        image = scenes.still(20, rig.Rig(width, height, depth_source="depth")).frame.image
        elm = OtsuElm(APPLE, Settings(method="otsu_elm").detection)
        elm.model = train_elm(image)
        calls: dict[str, Callable[[], object]] = {
            "otsu_elm": partial(elm.detect, image, RADIUS_RANGE_PX),
            "kmeans_hull": partial(
                KmeansHull(APPLE, Settings(method="kmeans_hull").detection).detect, image, RADIUS_RANGE_PX
            ),
            "light": partial(measure_light, image),
            "retraining": partial(train_elm, image),
        }
        yield [f"{width}x{height}", *measure_median_ms(calls).values()]


def main() -> None:
    print_table(["720x720", "Ours, ms", "Baseline, ms", "Ratio"], time_stages())
    print_table(
        ["20 apples, ms", "otsu_elm with a model", "kmeans_hull", "Light", "Retraining"], time_methods()
    )


if __name__ == "__main__":
    main()
