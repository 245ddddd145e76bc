"""Composes the settings of the stages. Users give them under one flat set of names."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pydantic import ConfigDict, Field, field_validator
from pydantic.fields import FieldInfo

from fruit_perception.camera.messages import Stream
from fruit_perception.camera.settings import CameraSettings
from fruit_perception.consistency.settings import ConsistencySettings
from fruit_perception.detectors import registry
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.errors import InputError
from fruit_perception.harvest.settings import HarvestSettings
from fruit_perception.lighting.settings import LightingSettings
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.util.records import Record, describe_unknown_name

SettingsT = TypeVar("SettingsT", bound="CompositeSettings")
PipelineSettingsT = TypeVar("PipelineSettingsT", bound="Settings")

SHARED_SETTINGS = {"crop", "method", "model", "target_frame"}
"""The detection and camera settings that cannot differ between cameras."""
FOREIGN_PARAMETERS = {
    "use_sim_time",
    "start_type_description_service",
    "qos_overrides",
    "autostart",
    "detector",
}
"""The parameters of ROS itself and of this package's other nodes, which a file for "/**" may hold."""


class CameraListSettings(Record):
    """The names of the cameras. Its extra keys, such as `wrist.max_range`, override a shared setting."""

    model_config = ConfigDict(extra="allow")

    cameras: tuple[str, ...] = Field(
        (),
        description="The names of the cameras that feed one map. NAME.SETTING, such as wrist.max_range, "
        "overrides a setting for one of them. Empty is one camera without a name.",
    )

    @field_validator("cameras", mode="before")
    @classmethod
    def _split_names(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("cameras")
    @classmethod
    def _check_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len({name.strip("/") for name in names} - {""}) < len(names):
            raise ValueError(f"expected distinct, non-empty names, not {list(names)}")
        return names


def flatten_names(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Join nested keys with dots, as ROS does: `{"wrist": {"max_range": 1}}` sets `wrist.max_range`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flatten_names(value, f"{name}.") if isinstance(value, Mapping) and value else {name: value}
    return flat


def is_foreign_parameter(name: str) -> bool:
    """Return whether the ROS parameter `name` is valid, but is not a setting."""
    return name.partition(".")[0] in FOREIGN_PARAMETERS


class CompositeSettings:
    """The `detection` settings of the selected method, and one attribute for each of `SECTIONS`.

    It is built from flat names, and a value can also be read under its flat name.
    """

    SECTIONS: ClassVar[Mapping[str, type[Record]]] = {}
    detection: DetectionSettings

    def __init__(self, source: str = "", /, **values: Any) -> None:
        """Validate `values`. An `InputError` names `source`, which is the file that they come from."""
        fields = self.get_fields()
        if unknown := sorted(values.keys() - fields.keys()):
            raise InputError(f"{source}: " * bool(source) + describe_unknown_name("key", unknown[0], fields))
        values = {name: value for name, value in values.items() if value is not None}  # an empty YAML value
        for name, section_type in self.SECTIONS.items():
            section_values = {key: values.pop(key) for key in section_type.model_fields if key in values}
            vars(self)[name] = section_type.checked(section_values, source)
        vars(self)["detection"] = registry.create_detection_settings(values, source)

    @classmethod
    def checked(cls: type[SettingsT], values: Mapping[str, Any], source: str = "") -> SettingsT:
        """Build the settings from a mapping, or raise an `InputError` that names `source` and the key."""
        return cls(source, **{str(key): value for key, value in values.items()})

    @classmethod
    def get_fields(cls) -> dict[str, FieldInfo]:
        """Return every setting by its flat name, those of all methods included."""
        fields = registry.get_detection_fields()
        for section_type in cls.SECTIONS.values():
            fields |= section_type.model_fields
        return fields

    def to_dict(self, exclude_unset: bool = False) -> dict[str, Any]:
        """Return the values by their flat names. `exclude_unset` leaves out those that were not given."""
        dumps = [
            section.model_dump(mode="json", exclude_unset=exclude_unset) for section in vars(self).values()
        ]
        return {name: value for dump in dumps for name, value in dump.items()}

    def replace(self: SettingsT, **changes: Any) -> SettingsT:
        """Return a validated copy with `changes`."""
        return self.checked(self.to_dict(exclude_unset=True) | changes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompositeSettings) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.detection)

    def __repr__(self) -> str:
        values = self.to_dict(exclude_unset=True)
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in values.items())})"

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"settings are immutable: use replace({name}={value!r})")

    if not TYPE_CHECKING:  # so that mypy still reports a misspelt section

        def __getattr__(self, name: str) -> Any:
            for section in vars(self).values():
                if name in type(section).model_fields:
                    return getattr(section, name)
            raise AttributeError(name)


class Settings(CompositeSettings):
    """The settings of a `Pipeline`, for example `Settings(crop="apple", max_range=1.5)`."""

    SECTIONS: ClassVar[Mapping[str, type[Record]]] = {
        "camera": CameraSettings,
        "locate": LocateSettings,
        "consistency": ConsistencySettings,
        "lighting": LightingSettings,
        "harvest": HarvestSettings,
        "camera_list": CameraListSettings,
    }
    camera: CameraSettings
    locate: LocateSettings
    consistency: ConsistencySettings
    lighting: LightingSettings
    harvest: HarvestSettings
    camera_list: CameraListSettings

    def __init__(self, source: str = "", /, **values: Any) -> None:
        values = flatten_names(values)
        overrides = {key: values.pop(key) for key in sorted(values) if "." in key}
        super().__init__(source, **values)
        values = {key: value for key, value in values.items() if value is not None}
        for key, value in self.lighting.model_dump(exclude_defaults=True).items():
            if key in list_unused_settings(name := registry.resolve_method_name(values)):
                raise InputError(
                    f"{source}: " * bool(source) + f"{key} is {value!r}, but method {name} is not retrained "
                    "online and does not use it: remove it, or select another method (--method)"
                )
        if overrides or self.camera_list.cameras:
            try:
                self._set_overrides(overrides)
            except InputError as error:
                raise InputError(f"{source}: " * bool(source) + str(error)) from None

    def split_by_camera(self: "PipelineSettingsT") -> "dict[str, PipelineSettingsT]":
        """Return each camera's own settings by its name. Without `cameras`, that is `{"": self}`."""
        values = self.to_dict(exclude_unset=True)
        shared = {key: value for key, value in values.items() if "." not in key and key != "cameras"}
        split = {}
        for name in self.camera_list.cameras:
            own = {
                key.rpartition(".")[2]: value
                for key, value in values.items()
                if key.rpartition(".")[0] == name
            }
            split[name] = self.checked(shared | self._get_camera_defaults(name, own) | own, f"camera {name}")
        return split or {"": self}

    def _get_camera_defaults(self, name: str, own_values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the shared or default topics, with the relative ones in the namespace `name`."""
        defaults = {}
        for stream in Stream:
            for kind in ("image", "camera_info"):
                key = f"{stream.value}{kind}_topic".replace("/", "_")
                topics = map(str.strip, (getattr(self.camera, key) or f"{stream.value}{kind}").split(","))
                defaults[key] = ",".join(
                    each if each.startswith(("/", "~")) else f"{name}/{each}" for each in topics
                )
        return defaults

    def _set_overrides(self, overrides: Mapping[str, Any]) -> None:
        """Validate and store the settings named CAMERA.SETTING."""
        cameras, fields = self.camera_list.cameras, self.get_fields()
        sections = self.camera, self.locate, self.consistency, self.detection
        camera_keys = {key for each in sections for key in type(each).model_fields} - SHARED_SETTINGS
        for full_key in overrides:
            name, _, key = full_key.rpartition(".")
            if name not in cameras:
                raise InputError(
                    f"unknown key '{full_key}': '{name}' is not in cameras, which is {list(cameras)}"
                )
            if key not in camera_keys and key in fields:
                raise InputError(
                    f"{full_key} cannot be set for one camera: set {key}, which all cameras share"
                )
            if key not in camera_keys:
                raise InputError(
                    describe_unknown_name("key", full_key, [f"{name}.{each}" for each in camera_keys])
                )
        given = {key: value for key, value in overrides.items() if value is not None}
        vars(self)["camera_list"] = CameraListSettings.checked({"cameras": cameras, **given})
        validated = flatten_names({name: each.to_dict() for name, each in self.split_by_camera().items()})
        vars(self)["camera_list"] = self.camera_list.model_copy(update={key: validated[key] for key in given})


def list_unused_settings(method_name: str) -> set[str]:
    """Return the names of the settings that have no effect with the method `method_name`."""
    method = registry.load_method(method_name)
    unused = registry.get_detection_fields().keys() - registry.get_used_settings(method)
    return unused if method.online_trainer else unused | LightingSettings.model_fields.keys()
