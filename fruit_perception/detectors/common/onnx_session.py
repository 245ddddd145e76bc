"""Opens ONNX models on the execution provider and threads that the settings select."""

import hashlib
import os
from pathlib import Path
from typing import Any

import onnxruntime

from fruit_perception.detectors.settings import NetworkSettings
from fruit_perception.errors import InputError
from fruit_perception.util.threads import resolve_thread_count

_GPU_PACKAGE = (
    "onnxruntime-gpu (on a Jetson, the build for your JetPack from https://pypi.jetson-ai-lab.io, "
    "since PyPI has none)"
)
# For each `provider` setting: its name in ONNX Runtime, and the package that contains it.
PROVIDERS = {
    "cpu": ("CPUExecutionProvider", "onnxruntime"),
    "openvino": ("OpenVINOExecutionProvider", "onnxruntime-openvino"),
    "cuda": ("CUDAExecutionProvider", _GPU_PACKAGE),
    "tensorrt": ("TensorrtExecutionProvider", _GPU_PACKAGE),
}


def _create_tensorrt_options(model: bytes) -> dict[str, Any]:
    """Enable the engine cache. ONNX Runtime never invalidates it, so each model and version has its own."""
    key = hashlib.sha256(onnxruntime.__version__.encode() + model).hexdigest()[:16]
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache_root / "fruit_perception" / "tensorrt" / key
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot create the TensorRT engine cache ({error}): set XDG_CACHE_HOME to a writable directory"
        ) from None
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(directory)}


def open_session(
    path: Path, settings: NetworkSettings, graph: bytes | None = None
) -> onnxruntime.InferenceSession:
    """Create an inference session for the model file `path`, or for the serialised `graph` read from it."""
    provider, package = PROVIDERS[settings.provider]
    if provider not in onnxruntime.get_available_providers():
        raise InputError(
            f"this ONNX Runtime has no {settings.provider} provider: "
            f"uninstall onnxruntime and install {package}, or set provider to cpu"
        )
    providers: list[Any] = [provider]
    if settings.provider == "tensorrt":  # CUDA runs the nodes that TensorRT does not support
        providers = [(provider, _create_tensorrt_options(graph or path.read_bytes())), PROVIDERS["cuda"][0]]
    if package == _GPU_PACKAGE and hasattr(onnxruntime, "preload_dlls"):  # from ONNX Runtime 1.21
        onnxruntime.preload_dlls()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = resolve_thread_count(settings.threads)
    options.log_severity_level = 4
    # Worker threads spin between the layers of a run, which is faster than waking, and sleep between runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime.InferenceSession(
            str(path) if graph is None else graph, options, providers, enable_fallback=False
        )
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        reason = str(error).strip().rpartition("failed:")[2][:200]
        raise InputError(f"{path} is not an ONNX model that can run here ({reason.strip()})") from None
    session.disable_fallback()  # ONNX Runtime 1.16 to 1.20 ignore enable_fallback
    if provider not in session.get_providers():
        raise InputError(
            f"the {settings.provider} provider did not start: check its drivers, or set provider to cpu"
        )
    try:
        _ = session.get_modelmeta().custom_metadata_map
    except (UnicodeDecodeError, TypeError):
        raise InputError(f"{path} is damaged, since its metadata is not text: copy it again") from None
    return session
