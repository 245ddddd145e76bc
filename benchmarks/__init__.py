"""Benchmarks of speed, memory and accuracy. The telemetry of ONNX Runtime and OpenVINO is disabled."""

import sys

import fruit_perception.detectors  # noqa: F401  # before onnxruntime, whose telemetry it turns off

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
