"""The settings that all detection methods share. A method declares its own in its `method.py`."""

from typing import Literal

from pydantic import Field

from fruit_perception.util.records import Record


class DetectionSettings(Record):
    """Selects the crop, the method and its model."""

    crop: str = Field(
        "apple",
        description="apple, green_apple, pear, tomato, cotton, eggplant, or the path of a crop YAML file.",
    )
    method: str = Field("", description="Detection method. Empty selects the crop's default.")
    model: str = Field("", description="Model file for the method. Empty selects the crop's model.")
    min_score: float = Field(
        0.0, ge=0, le=1, description="Minimum score of a detection. 0 selects the method's own threshold."
    )
    threads: int = Field(
        0, ge=0, le=256, description="Maximum threads for detection. 0 selects the core count, up to 4."
    )


class NetworkSettings(DetectionSettings):
    """The settings of a method that runs an ONNX model."""

    provider: Literal["cpu", "openvino", "cuda", "tensorrt"] = Field(
        "cpu", description="ONNX Runtime execution provider."
    )
