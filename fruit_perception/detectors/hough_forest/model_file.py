"""The model file: a forest, and from format version 2 an optional verifier."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fruit_perception.detectors.common.array_file import load_arrays, save_arrays
from fruit_perception.detectors.hough_forest.forest import Forest
from fruit_perception.detectors.hough_forest.verifier import Verifier

FORMAT_VERSION = 2
FOREST_KEYS = ("roots", "tests", "children", "fruit", "offsets", "skin")
"""In the order of the fields of `Forest`."""
VERIFIER_KEYS = tuple(
    tuple(f"{name}_classifier{index}" for index in range(layer_count))
    for name, layer_count in (("fruit", 3), ("centre", 3), ("appearance", 1))
)
"""The layers of each field of `Verifier`."""


class Model(NamedTuple):
    """The contents of a model file."""

    forest: Forest
    verifier: Verifier | None = None


def _build_model(**arrays: np.ndarray) -> Model:
    forest = Forest(*(arrays.pop(key) for key in FOREST_KEYS))
    if not arrays:
        return Model(forest)
    return Model(forest, Verifier(*([arrays[key] for key in keys] for keys in VERIFIER_KEYS)))


def load_model(path: Path) -> Model:
    """Read and validate the model file `path`."""
    return load_arrays(path, "hough_forest", FORMAT_VERSION, _build_model)


def save_model(model: Model, path: Path) -> None:
    """Write `model` to `path`."""
    arrays = dict(zip(FOREST_KEYS, vars(model.forest).values(), strict=True))
    if model.verifier:
        for keys, layers in zip(VERIFIER_KEYS, vars(model.verifier).values(), strict=True):
            arrays.update(zip(keys, layers, strict=True))
    save_arrays(path, "hough_forest", FORMAT_VERSION, arrays)
