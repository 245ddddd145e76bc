"""The fruit_net model file: an ONNX model whose graph is the proposal network.

ONNX has one graph to a file, so the metadata holds the networks that run on patches, in base64.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnxruntime import InferenceSession

from fruit_perception.errors import InputError

VERSION = 2
PATCH_NETWORKS = {"1": ("outliner", "examiner"), "2": ("refinement", "verification")}
"""The embedded graphs of each format version. `verification` is optional."""
_CHECKSUM_PLACEHOLDER = b"0" * 64


@dataclass(frozen=True)
class ModelMetadata:
    """What a model file holds beside its main graph."""

    version: int
    threshold: float
    """The minimum score of a detection."""
    graphs: Mapping[str, bytes]
    """The serialized patch networks, by name."""
    class_shapes: Mapping[str, str]
    """`round` or `elongated` for each class name, in the order of the outputs. Empty in version 1."""


def encode_metadata(metadata: ModelMetadata) -> dict[str, str]:
    """Return the ONNX metadata of a new file, which `embed_checksum` then completes."""
    return {
        "fruit_net.version": str(metadata.version),
        "fruit_net.threshold": f"{metadata.threshold:.3f}",
        "fruit_net.classes": json.dumps(metadata.class_shapes),
        **{f"fruit_net.{name}": base64.b64encode(graph).decode() for name, graph in metadata.graphs.items()},
        "fruit_net.sha256": _CHECKSUM_PLACEHOLDER.decode(),
    }


def embed_checksum(content: bytes) -> bytes:
    """Fill in the file's own checksum. Without it a corrupt weight would load and give wrong results."""
    head, _, tail = content.rpartition(_CHECKSUM_PLACEHOLDER)
    return head + hashlib.sha256(content).hexdigest().encode() + tail


def read_metadata(path: Path, session: InferenceSession) -> ModelMetadata:
    """Validate the model file at `path`, which `session` has opened, and return its metadata."""
    entries = session.get_modelmeta().custom_metadata_map
    version = entries.get("fruit_net.version")
    if version is None:
        raise InputError(
            f"{path} is not a fruit_net model: make one with 'fruit-perception train', "
            "or use method yolo for a YOLO export"
        )
    if version not in PATCH_NETWORKS:
        raise InputError(
            f"{path} has fruit_net format {version:.20}, and this release reads up to {VERSION}: "
            "upgrade fruit_perception"
        )
    checksum = entries.get("fruit_net.sha256", "none")
    content = path.read_bytes().replace(checksum.encode(), _CHECKSUM_PLACEHOLDER)
    if hashlib.sha256(content).hexdigest() != checksum:
        raise InputError(f"{path} is damaged, since its checksum does not match: copy or train it again")
    encoded_graphs = {name: entries.get(f"fruit_net.{name}") for name in PATCH_NETWORKS[version]}
    return ModelMetadata(
        int(version),
        float(entries["fruit_net.threshold"]),
        {name: base64.b64decode(text) for name, text in encoded_graphs.items() if text},
        json.loads(entries.get("fruit_net.classes", "{}")),
    )
