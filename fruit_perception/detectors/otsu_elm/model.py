"""The extreme learning machine (ELM) that classifies colours as fruit or background, and its file format."""

import json
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fruit_perception.crop import Colour, Crop
from fruit_perception.detectors.common.colour import (
    apply_colour_table,
    get_bin_colours,
    get_index_table,
    to_log_colours,
)
from fruit_perception.errors import InputError
from fruit_perception.util.files import write_atomically
from fruit_perception.util.format_version import check_format_version
from fruit_perception.util.records import Record, read_small_file

FORMAT_VERSION = 1
HIDDEN_UNIT_COUNT = 10
RIDGE_PENALTY = 1e-5
"""Keeps the output weights small, which bounds the output for colours far from all training samples."""

Weight = Annotated[float, Field(ge=-1e6, le=1e6)]


class ElmModel(Record):
    """The weights of an ELM. They are compiled to a colour table at first use."""

    format: Literal["otsu_elm"] = "otsu_elm"
    version: Literal[1] = 1
    colour: Colour
    min_colour_index: int = Field(ge=0, le=255, alias="least_index")
    """Colours with a lower index are background, whatever the network's output. Files use the alias."""
    units: tuple[tuple[Weight, Weight, Weight, Weight, Weight], ...] = Field(min_length=1, max_length=100)
    """For each hidden unit: its weights for log blue, green and red, its bias, and its output weight."""

    def forward(self, colours: np.ndarray) -> np.ndarray:
        """Return the network's output for (..., 3) BGR `colours`: about 1 for fruit and -1 for background."""
        units = np.array(self.units, np.float32)
        return _apply_sigmoid(to_log_colours(colours) @ units[:, :3].T + units[:, 3]) @ units[:, 4]

    @cached_property
    def table(self) -> np.ndarray:
        """The uint8 colour table that is 1 for fruit."""
        table = (get_index_table(self.colour) >= self.min_colour_index).view(np.uint8)
        bins = np.flatnonzero(table)
        table[bins] = self.forward(get_bin_colours()[bins]) > 0
        return table

    def classify_pixels(self, image: np.ndarray) -> np.ndarray:
        """Return (H, W) uint8: 1 for each pixel of an (H, W, 3) BGR `image` that has a fruit's colour."""
        return apply_colour_table(image, self.table)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ElmModel) and self.to_bytes() == other.to_bytes()

    def __hash__(self) -> int:
        return hash(self.units)

    def to_bytes(self) -> bytes:
        """Serialise the model as about 1 kB of JSON."""
        return self.model_dump_json(by_alias=True).encode()

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "the ELM model") -> "ElmModel":
        """Parse the output of `to_bytes`. `source` names `data` in an error message."""
        try:
            content = json.loads(bytes(data))
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict) or content.get("format") != "otsu_elm":
            raise InputError(
                f"{source} is not an otsu_elm model: use one that the node or replay saved, or none"
            )
        check_format_version(content.get("version"), FORMAT_VERSION, source)
        return cls.checked(content, source)

    def save(self, path: Path) -> None:
        """Write the model to `path` atomically."""
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> "ElmModel":
        """Read the model that `save` wrote to `path`."""
        return cls.from_bytes(read_small_file(Path(path).expanduser()), str(path))


def parse_model(data: bytes, crop: Crop, source: str) -> ElmModel:
    """Parse a serialised model. Raise an `InputError` that names `source` unless it has `crop`'s colour."""
    model = ElmModel.from_bytes(data, source)
    if model.colour != crop.colour:
        raise InputError(
            f"{source} is a model for {model.colour} fruit, but crop '{crop.name}' is {crop.colour}: "
            "select the crop that it was trained on"
        )
    _ = model.table  # computed here, so that no frame waits for it
    return model


def _apply_sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def train_elm(
    fruit: np.ndarray, background: np.ndarray, colour: str, min_colour_index: int, rng: np.random.Generator
) -> ElmModel:
    """Draw random input weights, and fit the output weights to the (n, 3) BGR colours of each class."""
    inputs = to_log_colours(np.concatenate([fruit, background])).astype(float)
    targets = np.repeat([1.0, -1.0], [len(fruit), len(background)])
    # The channels are correlated. Weights drawn in whitened space respond to hue as well as to brightness.
    variances, axes = np.linalg.eigh(np.cov(inputs.T))
    input_weights = rng.uniform(-1, 1, (HIDDEN_UNIT_COUNT, 3)) @ (axes / np.sqrt(variances + 1e-3)).T
    biases = rng.uniform(-1, 1, HIDDEN_UNIT_COUNT) - input_weights @ inputs.mean(axis=0)
    hidden = _apply_sigmoid(inputs @ input_weights.T + biases)
    output_weights = np.linalg.solve(
        hidden.T @ hidden + RIDGE_PENALTY * len(hidden) * np.eye(HIDDEN_UNIT_COUNT), hidden.T @ targets
    )
    units = np.column_stack([input_weights, biases, output_weights]).round(5).tolist()
    return ElmModel.checked({"colour": colour, "least_index": min_colour_index, "units": units})
