"""The settings of a replay, and the format of the config.yaml that stores them."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, model_validator

from fruit_perception.camera.settings import DiscoverySettings
from fruit_perception.config import CameraListSettings, Settings, flatten_names, list_unused_settings
from fruit_perception.detectors.registry import resolve_method_name
from fruit_perception.errors import InputError
from fruit_perception.util.format_version import check_format_version
from fruit_perception.util.records import Record

FORMAT_VERSION = 1
"""The format version of the results that a replay writes."""
CONFIG_VERSION = 2

LEGACY_TOPIC_SETTINGS = {
    "info_topic": {"stereo": "camera_info_topic", "depth": "camera_info_topic"},
    "partner_topic": {"stereo": "right_image_topic", "depth": "depth_image_topic"},
    "partner_info_topic": {"stereo": "right_camera_info_topic", "depth": "depth_camera_info_topic"},
}
"""The topic settings of configuration version 1, and the current name of each for each `depth_source`."""


class PlaybackSettings(Record):
    """The part of the bag to read, and the optional outputs."""

    start: float = Field(0.0, ge=0, le=1e9, description="Seconds into the bag at which to start.")
    end: float = Field(0.0, ge=0, le=1e9, description="Seconds into the bag at which to stop. 0 is its end.")
    recorded_models: bool = Field(
        False, description="Use the online models that the bag recorded, instead of retraining."
    )
    overlays: bool = Field(False, description="Save each frame with its fruit drawn, in overlays/.")

    @model_validator(mode="after")
    def _check_times(self) -> "PlaybackSettings":
        if self.end and self.end <= self.start:
            raise ValueError(f"end ({self.end}) must be after start ({self.start})")
        return self


class ReplaySettings(Settings):
    """The settings of `replay`, which it saves as config.yaml."""

    SECTIONS: ClassVar[Mapping[str, type[Record]]] = {
        **Settings.SECTIONS,
        "camera": DiscoverySettings,
        "playback": PlaybackSettings,
    }
    camera: DiscoverySettings
    playback: PlaybackSettings

    def __init__(self, source: str = "", /, **values: Any) -> None:
        super().__init__(source, **_select_cameras(migrate_config(values, source)))

    def _get_camera_defaults(self, name: str, own_values: Mapping[str, Any]) -> dict[str, Any]:
        """Discover the topics under the prefix `name`, unless the camera has its own `image_topic`."""
        return {} if own_values.get("image_topic") else {"camera": name}


def _select_cameras(values: dict[str, Any]) -> dict[str, Any]:
    """Move `camera` to `cameras` if it has several prefixes, or if it selects among `cameras`."""
    selection = values.get("camera") or ()
    selection = list(selection) if isinstance(selection, list | tuple) else [selection]
    listed = CameraListSettings.checked({"cameras": values.get("cameras") or ()}).cameras
    if not selection or (len(selection) == 1 and not listed):
        return values | {"camera": selection[0] if selection else None}
    listed_by_prefix = {name.strip("/"): name for name in listed}
    cameras = [listed_by_prefix.get(str(prefix).strip("/"), prefix) for prefix in selection]
    unselected = [name for name in listed if name not in cameras]
    kept = {key: value for key, value in values.items() if key.rpartition(".")[0] not in unselected}
    return kept | {"camera": None, "cameras": cameras}


def migrate_config(values: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Return the settings in a configuration of any format version, without `version` and empty values."""
    fields = {*ReplaySettings.get_fields(), *LEGACY_TOPIC_SETTINGS, "version"}
    given = {
        key: value for key, value in flatten_names(values).items() if value is not None or key not in fields
    }
    migrated = _rename_topic_settings(given, source)
    version = migrated.pop("version", CONFIG_VERSION)
    check_format_version(version, CONFIG_VERSION, source or "the configuration")
    if version == 1:  # it stored the settings of all methods, and the selected method ignored the others
        for name in list_unused_settings(resolve_method_name(migrated, source)):
            migrated.pop(name, None)
    return migrated


def _rename_topic_settings(values: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Replace the `LEGACY_TOPIC_SETTINGS` in `values`.

    Without a `depth_source`, a topic is set for both sources, and discovery selects one by its encoding.
    """
    renamed = dict(values)
    for legacy_name, names in LEGACY_TOPIC_SETTINGS.items():
        if not (topic := renamed.pop(legacy_name, "")):
            continue
        for depth_source, name in names.items():
            if values.get("depth_source", depth_source) != depth_source:
                continue
            if values.get(name) and values[name] != topic:
                raise InputError(
                    f"{source}: " * bool(source) + f"{name} is {values[name]!r}, but its former name "
                    f"{legacy_name} is {topic!r}: remove {legacy_name}"
                )
            renamed[name] = topic
    return renamed
