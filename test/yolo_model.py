"""Writes ONNX models with constant outputs, in the layout and with the metadata of Ultralytics' exports."""

import numpy as np
import pytest


def write_yolo_model(path, outputs, shape=(1, 3, 320, 320), **metadata):
    onnx = pytest.importorskip("onnx", reason="the train extra is not installed")
    helper = onnx.helper
    tensors = {
        f"output{i}": onnx.numpy_helper.from_array(np.float32(each)[None]) for i, each in enumerate(outputs)
    }
    graph = helper.make_graph(
        [helper.make_node("Constant", [], [name], value=tensor) for name, tensor in tensors.items()],
        "yolo",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, shape)],
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, each.dims)
            for name, each in tensors.items()
        ],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {"names": "{0: 'leaf', 1: 'Red Apple'}", "imgsz": "[320, 320]", **metadata})
    onnx.save(model, path)
    return path
