"""fruit_net on ONNX Runtime and OpenVINO, in float32 and int8: the time of each network, and F1."""

import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import openvino
from onnxruntime.quantization import QuantType, quantize_static

from benchmarks.data import get_data_directory
from benchmarks.real_scenes import load_photos
from benchmarks.timing import measure_median_ms, print_table
from fruit_perception.crop import SHIPPED_MODELS, load_crop
from fruit_perception.detectors.common.onnx_session import open_session
from fruit_perception.detectors.fruit_net.detector import BATCH_SIZE, FruitNet
from fruit_perception.detectors.fruit_net.inputs import PATCH_SIZE
from fruit_perception.detectors.fruit_net.method import FruitNetSettings
from fruit_perception.detectors.fruit_net.model_file import read_metadata
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.evaluation.scoring import evaluate_detector

APPLE, SETTINGS = load_crop("apple"), FruitNetSettings(threads=1)
PHOTO_SETS = ("apple-red", "apple-outlines", "apple-circles")
INPUT_SHAPES = (1, 288, 512, 3), (BATCH_SIZE, PATCH_SIZE, PATCH_SIZE, 3)


class OpenVinoSession:
    """An OpenVINO model with the `run` of an ONNX Runtime session."""

    def __init__(self, path: Path) -> None:
        self._model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": 1})

    def run(self, _: None, feed: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
        return self._model(feed).to_tuple()


class InputRecorder:
    """Wraps a session, and supplies its recorded inputs to the quantizer as calibration data."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session, self._feeds = session, []

    def run(self, names: None, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        self._feeds.append(feed)
        return self._session.run(names, feed)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return self._feeds.pop() if self._feeds else None


def measure_variants(photos: Path, directory: Path) -> Iterator[tuple[object, ...]]:
    """Yield a table row for each runtime and precision. int8 is calibrated on training photos."""
    metadata = read_metadata(SHIPPED_MODELS["fruit_net"], open_session(SHIPPED_MODELS["fruit_net"], SETTINGS))
    files = {name: [directory / f"{name}-{index}.onnx" for index in (0, 1)] for name in ("float32", "int8")}
    recorders = []
    for graph, path in zip(
        (SHIPPED_MODELS["fruit_net"].read_bytes(), metadata.graphs["refinement"]),
        files["float32"],
        strict=True,
    ):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)  # with the normalization fused
        recorders.append(InputRecorder(onnxruntime.InferenceSession(graph, options)))
    recording_detector = FruitNet(APPLE, SETTINGS, metadata, *recorders, None)
    for image in load_photos(photos / "apple-varied/train")[::3]:
        detect_in_photo(recording_detector, APPLE, image)
    for source, target, recorder in zip(*files.values(), recorders, strict=True):
        # Without VNNI, the products of full 8-bit weights saturate.
        quantize_static(
            source, target, recorder, activation_type=QuantType.QUInt8, per_channel=True, reduce_range=True
        )
    feeds = [
        {"pixels": np.random.default_rng(0).normal(0, 0.5, shape).astype(np.float32)}
        for shape in INPUT_SHAPES
    ]
    for runtime, load_session in (
        ("ONNX Runtime", lambda path: open_session(path, SETTINGS)),
        ("OpenVINO", OpenVinoSession),
    ):
        for precision, paths in files.items():
            proposal, refinement = map(load_session, paths)
            times = measure_median_ms(
                {
                    "proposal": lambda session=proposal: session.run(None, feeds[0]),
                    "refinement": lambda session=refinement: session.run(None, feeds[1]),
                },
                45,
            )
            detector = FruitNet(APPLE, SETTINGS, metadata, proposal, refinement, None)
            scores = (
                f"{evaluate_detector(detector, APPLE, read_labels(photos / name / 'val')).f1:.3f}"
                for name in PHOTO_SETS
            )
            yield runtime, precision, *times.values(), *scores


def main() -> None:
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as directory:
        header = "One thread", "Precision", "Proposal, ms", f"{BATCH_SIZE} patches, ms", *PHOTO_SETS
        print_table(header, measure_variants(get_data_directory() / "photos", Path(directory)))


if __name__ == "__main__":
    main()
