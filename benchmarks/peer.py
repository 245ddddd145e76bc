"""The peer, or baseline system: a YOLO nano segmentation network, and StereoBM for depth.

The comparison favours the peer: it uses the faster of two runtimes and half the disparities that 0.15 m
needs, and its time excludes decoding masks and computing poses.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import measure_median_ms
from fruit_perception.camera.frame import Frame, RightView

INPUT_SIZE = (640, 384)
DISPARITIES_AT_720P = 192


def export_network() -> Path:
    """Export yolo26n-seg to ONNX once, and return the path. Random weights do not affect its speed."""
    path = Path(sys.prefix) / "yolo26n-seg.onnx"
    if not path.exists():
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=sys.prefix)
        from ultralytics import YOLO

        Path(YOLO("yolo26n-seg.yaml").export(format="onnx", imgsz=INPUT_SIZE[::-1])).replace(path)
    return path


class Peer:
    """The network on whichever of ONNX Runtime and OpenVINO is faster on this machine."""

    def __init__(self) -> None:
        import onnxruntime
        import openvino

        path = export_network()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave StereoBM both cores
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        request = openvino.compile_model(path, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
        runtimes: dict[str, Callable[[np.ndarray], object]] = {
            "ONNX Runtime": lambda blob: session.run(None, {"images": blob}),
            "OpenVINO": lambda blob: request.infer([blob], share_inputs=True, share_outputs=True),
        }
        blob = np.random.default_rng(0).random((1, 3, *INPUT_SIZE[::-1]), np.float32)
        times = measure_median_ms({name: lambda run=run: run(blob) for name, run in runtimes.items()})
        self.runtime = min(times, key=times.__getitem__)
        self._run = runtimes[self.runtime]
        print("Peer network: " + ", ".join(f"{ms:.1f} ms on {name}" for name, ms in times.items()))

    def segment_image(self, image: np.ndarray) -> object:
        """Return the network's raw output for a BGR `image`."""
        return self._run(cv2.dnn.blobFromImage(image, 1 / 255, INPUT_SIZE, swapRB=True))

    def segment_frame(self, frame: Frame) -> object:
        """Run only the network on `frame`."""
        return self.segment_image(frame.image)

    def process_frame(self, frame: Frame) -> object:
        """Run the network on `frame`, and dense matching if it is a stereo frame."""
        return self.segment_frame(frame), compute_dense_disparity(frame) if isinstance(
            frame.ranging, RightView
        ) else None


def compute_dense_disparity(frame: Frame) -> np.ndarray:
    """Run StereoBM with the window size of stereo_image_proc."""
    disparities = 16 * round(DISPARITIES_AT_720P * frame.image.shape[1] / 1280 / 16)
    left = cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY)
    return cv2.StereoBM.create(disparities, 15).compute(left, frame.ranging.image)


if __name__ == "__main__":
    export_network()
