"""Looks up the built-in detection methods, and those that other packages add as entry points."""

import logging
from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from pydantic.fields import FieldInfo

from fruit_perception.crop import Crop, load_crop
from fruit_perception.detectors.method import Method, resolve_reference
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.errors import InputError
from fruit_perception.util.records import describe_unknown_name

if TYPE_CHECKING:  # it imports numpy, which `--help` does not need
    from fruit_perception.detectors.contract import Detector

ENTRY_POINT_GROUP = "fruit_perception.methods"
# These are not entry points, since a colcon install has no package metadata to hold them.
BUILT_IN_METHODS = (
    "otsu_elm",
    "kmeans_hull",
    "spectral_hough",
    "fslic_crf",
    "hough_forest",
    "fruit_net",
    "yolo",
)


def list_method_names() -> list[str]:
    """Return the names of the built-in methods, then those of the installed plugins."""
    return list(dict.fromkeys([*BUILT_IN_METHODS, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def load_method(name: str) -> Method:
    """Return the method `name`. A plugin's entry point is a `Method`, or only a detector class."""
    if name in BUILT_IN_METHODS:
        return import_module(f"fruit_perception.detectors.{name}.method").METHOD
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plugins.names:
        raise InputError(describe_unknown_name("method", name, list_method_names()))
    try:
        plugin = plugins[name].load()
    except Exception as error:  # importing runs the other package's code
        raise InputError(f"cannot import method '{name}' from {plugins[name].value}: {error!r}") from error
    return plugin if isinstance(plugin, Method) else Method(plugin, unused_settings=frozenset({"min_score"}))


def load_methods() -> dict[str, Method]:
    """Return all methods by name. A plugin that fails to import is logged and left out."""
    methods = {}
    for name in list_method_names():
        try:
            methods[name] = load_method(name)
        except InputError as error:
            logging.getLogger(__name__).warning(error)
    return methods


def get_detection_fields() -> dict[str, FieldInfo]:
    """Return the settings of all methods by name."""
    fields = [method.settings_type.model_fields for method in load_methods().values()]
    return {name: field for method_fields in fields for name, field in method_fields.items()}


def resolve_method_name(values: Mapping[str, Any], source: str = "") -> str:
    """Return the method that the settings `values` select: `method`, or else the default of `crop`."""
    selection = DetectionSettings.checked(
        {key: values[key] for key in ("crop", "method") if key in values}, source
    )
    return selection.method or load_crop(selection.crop).method


def get_used_settings(method: Method) -> set[str]:
    """Return the names of the detection settings that `method` reads."""
    return method.settings_type.model_fields.keys() - method.unused_settings


def create_detection_settings(values: Mapping[str, Any], source: str = "") -> DetectionSettings:
    """Validate `values` as the settings type of the method that they select.

    A setting that the method does not use is refused, unless it has its default value: a node declares the
    parameters of all methods. `source` names the file in an error message.
    """
    name = resolve_method_name(values, source)
    method = load_method(name)
    unused = values.keys() - get_used_settings(method)
    for key in sorted(unused):
        users = {other: entry for other, entry in load_methods().items() if key in get_used_settings(entry)}
        prefix = f"{source}: " if source else ""
        if not users:
            raise InputError(prefix + describe_unknown_name("key", key, get_detection_fields()))
        if all(values[key] != user.settings_type.model_fields[key].default for user in users.values()):
            raise InputError(
                f"{prefix}{key} is {values[key]!r}, but method {name} does not use it: "
                f"remove it, or set method (--method) to {' or '.join(users)}"
            )
    return method.settings_type.checked({key: values[key] for key in values.keys() - unused}, source)


def create_detector(crop: Crop, settings: DetectionSettings) -> "Detector":
    """Return the detector that `settings` select for `crop`, with its model loaded."""
    values = {**settings.model_dump(exclude_unset=True), "method": settings.method or crop.method}
    return resolve_reference(load_method(values["method"]).detector)(crop, create_detection_settings(values))
