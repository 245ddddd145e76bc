"""The arguments that reach ONNX Runtime for GPU providers, which a CPU build cannot start."""

from pathlib import Path
from unittest.mock import Mock

import onnxruntime
import pytest

from fruit_perception.crop import SHIPPED_MODELS
from fruit_perception.detectors.common.onnx_session import open_session
from fruit_perception.detectors.settings import NetworkSettings
from fruit_perception.errors import InputError

MODEL = SHIPPED_MODELS["fruit_net"]


def test_open_session_registers_cuda_behind_tensorrt_with_cache_for_each_graph(tmp_path, monkeypatch):
    providers = ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    runtime = Mock(wraps=onnxruntime, __version__="1.21.0")
    runtime.get_available_providers.return_value = providers
    runtime.InferenceSession.return_value = Mock(get_providers=lambda: providers)
    runtime.preload_dlls = Mock()
    monkeypatch.setattr("fruit_perception.detectors.common.onnx_session.onnxruntime", runtime)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    directories = []
    for graph in (None, None, b"another graph"):
        session = open_session(MODEL, NetworkSettings(provider="tensorrt"), graph)
        (first, options), second = runtime.InferenceSession.call_args.args[2]
        assert [first, second] == providers and options["trt_engine_cache_enable"]
        directories.append(Path(options["trt_engine_cache_path"]))
    assert directories[0] == directories[1] != directories[2]
    assert all(directory.is_dir() and directory.is_relative_to(tmp_path) for directory in directories)
    assert runtime.preload_dlls.call_count == session.disable_fallback.call_count == 3


def test_open_session_names_jetson_build_for_missing_provider(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(InputError, match=r"uninstall onnxruntime.*Jetson"):
        open_session(MODEL, NetworkSettings(provider="cuda"))
