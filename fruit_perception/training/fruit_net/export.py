"""Writes the networks to a model file, and reads them back for further training."""

import io
import warnings
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from fruit_perception.detectors.common.onnx_session import open_session
from fruit_perception.detectors.fruit_net import model_file
from fruit_perception.detectors.fruit_net.features import FEATURE_COUNT
from fruit_perception.detectors.fruit_net.inputs import PATCH_SIZE
from fruit_perception.detectors.settings import NetworkSettings
from fruit_perception.errors import InputError
from fruit_perception.training.fruit_net.networks import Networks, create_verifier

HALF_SUFFIX = ".float16"


def _export_graph(
    network: nn.Module, name: str, shape: tuple[int, ...], outputs: list[str], free_axes: dict[int, str]
) -> onnx.ModelProto:
    """Export with one input. The weights keep their names: ONNX Runtime fuses them as it loads."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter that PyTorch recommends renames the weights
        torch.onnx.export(
            network,
            (torch.zeros(shape),),
            buffer,  # type: ignore[arg-type]
            input_names=[name],
            output_names=outputs,
            dynamic_axes={name: free_axes},
            opset_version=17,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    del model.graph.input[1:]
    for tensor in model.graph.initializer:
        if len(tensor.dims) > 1:  # stored in float16, which halves the file, and computed in float32
            key, values = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, key + HALF_SUFFIX))
            model.graph.node.insert(
                0, onnx.helper.make_node("Cast", [tensor.name], [key], to=onnx.TensorProto.FLOAT)
            )
    return model


def export_image_graph(
    network: nn.Module, size: int, outputs: list[str], free_axes: dict[int, str]
) -> onnx.ModelProto:
    """Export `network`, and change its input to channels-last `pixels`. `size` is the example's side."""
    network.register_forward_pre_hook(lambda _, inputs: inputs[0].permute(0, 3, 1, 2))
    return _export_graph(network, "pixels", (1, size, size, 3), outputs, free_axes)


def serialize_model(networks: Networks, threshold: float, verifier: nn.Module | None = None) -> bytes:
    """Return the content of a model file that reports scores from `threshold`.

    `verifier` maps (n, FEATURE_COUNT) ImageNet features to (n, 1) logits.
    """
    networks = deepcopy(networks).cpu().eval()
    model = export_image_graph(networks.proposal, 64, ["cells"], {1: "height", 2: "width"})
    refinement = export_image_graph(networks.refinement, PATCH_SIZE, ["heads", "masks"], {0: "patches"})
    graphs = {"refinement": refinement.SerializeToString()}
    if verifier is not None:
        graph = _export_graph(verifier, "features", (1, FEATURE_COUNT), ["logits"], {0: "patches"})
        graphs["verification"] = graph.SerializeToString()
    metadata = model_file.ModelMetadata(model_file.VERSION, threshold, graphs, networks.class_shapes)
    onnx.helper.set_model_props(model, model_file.encode_metadata(metadata))
    return model_file.embed_checksum(model.SerializeToString())


def _read_weights(graph: bytes, prefix: str = "") -> dict[str, torch.Tensor]:
    return {
        prefix + tensor.name.removesuffix(HALF_SUFFIX): torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load_from_string(graph).graph.initializer
    }


def read_verifier(path: Path) -> nn.Module | None:
    """Load the verification classifier of the model file at `path`, if it has one."""
    graph = model_file.read_metadata(path, open_session(path, NetworkSettings())).graphs.get("verification")
    if graph is None:
        return None
    verifier = create_verifier()
    verifier.load_state_dict(_read_weights(graph))
    return verifier.eval()


def read_networks(path: Path) -> Networks:
    """Load the proposal and refinement networks of the model file at `path`."""
    metadata = model_file.read_metadata(path, open_session(path, NetworkSettings()))
    if metadata.version != model_file.VERSION:
        raise InputError(
            f"--start {path} has fruit_net format {metadata.version}, whose networks this release runs but "
            "does not train: leave --start out, to train on the same photos from the shipped model"
        )
    weights = _read_weights(path.read_bytes(), "proposal.")
    weights |= _read_weights(metadata.graphs["refinement"], "refinement.")
    networks = Networks(metadata.class_shapes)
    networks.load_state_dict(weights)
    return networks
