"""Writes settings.md from the settings' own declarations: `python docs/settings_page.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from fruit_perception.camera.settings import CameraSettings
from fruit_perception.config import CameraListSettings, Settings
from fruit_perception.consistency.settings import ConsistencySettings
from fruit_perception.detectors.registry import get_detection_fields
from fruit_perception.harvest.settings import HarvestSettings
from fruit_perception.lighting.settings import LightingSettings
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.replay.settings import ReplaySettings

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

A setting has one name everywhere.

| Where | How |
|---|---|
| The node | `--ros-args -p max_range:=1.5`, a parameter file, or `ros2 param set` |
| A command | `--max-range 1.5` |
| A YAML file, given as `--config` | `max_range: 1.5`. An option wins over the file |
| Python | `Settings.checked({"max_range": 1.5})` |

A misspelt name is refused with the nearest valid one, and a bad value with its range. `detect` and `evaluate`
take the detection settings only. [nodes.md](nodes.md) has the node's topic names, and
[training.md](training.md) the options of `train`.
"""
SECTIONS = {
    "Detection": get_detection_fields(),
    "Camera": CameraSettings.model_fields | CameraListSettings.model_fields,
    "Locating": LocateSettings.model_fields,
    "Consistency": ConsistencySettings.model_fields,
    "Lighting": LightingSettings.model_fields,
    "Tracking and picking": HarvestSettings.model_fields,
    "Replay only": {n: f for n, f in ReplaySettings.get_fields().items() if n not in Settings.get_fields()},
}


def _describe_range(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(get_args(field.annotation))
    signs = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
    limits = [(sign, getattr(rule, key, None)) for rule in field.metadata for key, sign in signs.items()]
    return ", ".join(f"{sign} {limit:g}" for sign, limit in limits if limit is not None)


def generate_lines() -> Iterator[str]:
    """Yield the lines of the page."""
    yield INTRODUCTION
    for title, fields in SECTIONS.items():
        yield f"## {title}\n\n| Name | Default | Allowed | Meaning |\n|---|---|---|---|"
        for name, field in fields.items():
            default = "" if field.default in ("", ()) else f"`{str(field.default).lower()}`"
            yield f"| `{name}` | {default} | {_describe_range(field)} | {field.description} |"
        yield ""


if __name__ == "__main__":
    PAGE.write_text("\n".join(generate_lines()), "utf-8")
