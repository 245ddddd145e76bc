"""Declares the settings as ROS parameters, those of plugin methods included."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter

from fruit_perception.config import CameraListSettings, Settings, is_foreign_parameter
from fruit_perception.errors import InputError
from fruit_perception.util.records import Record, describe_unknown_name

FIELDS = Settings.get_fields()
DEFAULTS = {
    name: None if field.is_required() else to_jsonable_python(field.get_default(call_default_factory=True))
    for name, field in FIELDS.items()
} | {"cameras": ""}
"""As ROS parameter values. None leaves a parameter unset. An empty list has no ROS type."""


def create_settings(values: Mapping[str, Any]) -> Settings:
    """Validate ROS parameter values as settings, or raise an `InputError`."""
    return Settings.checked({name: _coerce_value(name, value) for name, value in values.items()})


def _coerce_value(name: str, value: Any) -> Any:
    """Convert an integer for a string setting, since ROS parses `classes:=47` as an integer."""
    field = FIELDS.get(name.rpartition(".")[2])
    return str(value) if type(value) is int and field and field.annotation is str else value


def _check_value(name: str, value: Any) -> None:
    """Raise an `InputError` unless `value` has the type and the range of the setting `name`."""
    if (field := FIELDS.get(name.rpartition(".")[2])) is None:
        raise InputError(describe_unknown_name("key", name, FIELDS))
    if name == "cameras":
        CameraListSettings.checked({name: value})
        return
    fields: dict[str, Any] = {name: (Annotated[field.annotation, field], ...)}
    create_model(name, __base__=Record, **fields).checked({name: _coerce_value(name, value)})


def _create_descriptor(field: FieldInfo) -> ParameterDescriptor:
    # Dynamic typing accepts an integer for a float, as in `max_range:=2`. The settings check the type.
    descriptor = ParameterDescriptor(description=field.description or "", dynamic_typing=True)
    bounds = {
        key: getattr(rule, key) for rule in field.metadata for key in ("ge", "gt", "le") if hasattr(rule, key)
    }
    minimum, maximum = bounds.get("ge", bounds.get("gt")), bounds.get("le")
    if get_origin(field.annotation) is Literal:
        descriptor.additional_constraints = "One of: " + ", ".join(map(str, get_args(field.annotation)))
    elif minimum is not None and maximum is not None:
        if field.annotation is int:
            descriptor.integer_range = [IntegerRange(from_value=minimum, to_value=maximum)]
        else:
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=float(minimum), to_value=float(maximum))
            ]
    return descriptor


class SettingsParameters:
    """Declares every setting on `node`, which needs `automatically_declare_parameters_from_overrides`.

    It also needs `allow_undeclared_parameters`: CAMERA.SETTING exists only while it overrides a shared value.

    Invalid start-up values do not stop the node: `get_settings` raises until they are fixed, which can be
    done one at a time. Once it has succeeded, a change must keep the settings valid. The change is then
    passed to `apply_settings`, which may refuse it with an `InputError`.
    """

    def __init__(self, node: Node, apply_settings: Callable[[Settings], None]) -> None:
        self._apply_settings = apply_settings
        overrides = {name: node.get_parameter(name).value for name in node.get_parameters_by_prefix("")}
        self._values = {name: value for name, value in overrides.items() if not is_foreign_parameter(name)}
        self._listed_cameras: set[str] = set()
        """Every name that `cameras` has had, so that a camera's parameters may outlast it."""
        self._has_valid_values = False
        for name in self._values:
            node.undeclare_parameter(name)
            if name not in FIELDS:  # only a dynamically typed parameter can be deleted
                node.declare_parameter(name, None, ParameterDescriptor(dynamic_typing=True))
        for name, field in FIELDS.items():
            try:
                node.declare_parameter(name, DEFAULTS[name], _create_descriptor(field))
            except ParameterException:
                node.declare_parameter(name, DEFAULTS[name], _create_descriptor(field), ignore_override=True)
        with suppress(InputError):
            self.get_settings()
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def get_settings(self) -> Settings:
        """Return the current settings, or raise an `InputError` that names an invalid parameter."""
        settings = self._create_settings(self._values)
        self._has_valid_values = True
        return settings

    def _create_settings(self, values: Mapping[str, Any]) -> Settings:
        cameras = CameraListSettings.checked({"cameras": values.get("cameras") or ()}).cameras
        removed = self._listed_cameras - set(cameras)
        settings = create_settings(
            {
                name: value
                for name, value in values.items()
                if value is not None and name.rpartition(".")[0] not in removed
            }
        )
        self._listed_cameras.update(cameras)
        return settings

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {each.name: each.value for each in parameters if not is_foreign_parameter(each.name)}
        try:
            if not self._has_valid_values:
                for name, value in changes.items():
                    if value is not None:  # None deletes a parameter
                        _check_value(name, value)
            elif changes:
                self._apply_settings(self._create_settings(self._values | changes))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._values |= changes
        return SetParametersResult(successful=True)
