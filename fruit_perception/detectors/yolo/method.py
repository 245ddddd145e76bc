"""The settings and the registry entry of yolo."""

from pydantic import Field, field_validator

from fruit_perception.detectors.method import Method
from fruit_perception.detectors.settings import NetworkSettings


class YoloSettings(NetworkSettings):
    """The settings of yolo."""

    classes: str = Field("", description="The classes that are fruit, by name or index, separated by commas.")

    @field_validator("classes", mode="before")
    @classmethod
    def _join_classes(cls, value: object) -> object:
        """Accept the YAML forms `classes: 0` and `classes: [ripe, unripe]` as well as a string."""
        items = value if isinstance(value, list | tuple) else [value]
        return ",".join(map(str, items)) if all(type(item) in (str, int) for item in items) else value


METHOD = Method("fruit_perception.detectors.yolo.detector:Yolo", YoloSettings, is_thread_safe=True)
