"""The settings of the `train` command."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from fruit_perception.config import CompositeSettings
from fruit_perception.util.records import Record

DEFAULT_METHOD = "fruit_net"


class RunSettings(Record):
    """The settings of a training run that do not depend on the method."""

    minutes: float = Field(30, gt=0, le=10_000, description="Time budget.")
    start: str = Field(
        "shipped",
        description="For a method that fine-tunes, the initial weights: shipped, none, or a model file.",
    )
    held_out: float = Field(0.1, gt=0, le=0.5, description="Fraction of the photos held out for the score.")
    seed: int = Field(0, ge=0, description="Random seed.")


class TrainingSettings(CompositeSettings):
    """The crop, the method with its own settings, and the run."""

    SECTIONS: ClassVar[Mapping[str, type[Record]]] = {"run": RunSettings}
    run: RunSettings

    def __init__(self, source: str = "", /, **values: Any) -> None:
        super().__init__(source, **values | {"method": values.get("method") or DEFAULT_METHOD})
