"""Command-line options, generated from the declarations of the settings."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from fruit_perception.config import flatten_names, is_foreign_parameter
from fruit_perception.errors import InputError
from fruit_perception.replay.settings import LEGACY_TOPIC_SETTINGS, ReplaySettings, migrate_config
from fruit_perception.util.records import read_yaml

Command = Callable[..., Any]

DETECTOR_NODE_PATTERNS = "**", "*", "fruit_detector"

label_classes_option = click.option(
    "--label-classes",
    default="",
    help="If the labels have several classes: those that are fruit, separated by commas.",
)


def _create_option(name: str, field: FieldInfo, is_repeatable: bool) -> Callable[[Command], Command]:
    flag = name.replace("_", "-")
    default = field.get_default(call_default_factory=True)
    help_text = (field.description or "") + ("" if default in ("", None, ()) else f"  [default: {default}]")
    if field.annotation is bool:
        return click.option(f"--{flag}/--no-{flag}", name, default=None, help=help_text)
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else None
    value_type = (
        click.Choice(choices) if choices else field.annotation if field.annotation in (int, float) else str
    )
    return click.option(
        f"--{flag}", name, type=value_type, multiple=is_repeatable, default=None, help=help_text
    )


def _find_ros_sections(content: Mapping[str, Any], namespace: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (node name, parameters) for each `ros__parameters` of a ROS parameter file, at any depth."""
    for key, value in content.items():
        if key == "ros__parameters":
            yield namespace, value
        elif isinstance(value, dict):
            yield from _find_ros_sections(value, f"{namespace}/{key}".strip("/"))


def _extract_detector_parameters(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the detector's parameters if `content` is a ROS parameter file, or else `content`."""
    if not (sections := dict(_find_ros_sections(content))):
        return content
    names = [name for name in sections if not name or name.rpartition("/")[2] in DETECTOR_NODE_PATTERNS]
    if not names or sum("*" not in name for name in names) > 1:
        raise InputError(
            f"{path} has parameters for the nodes {', '.join(sections)}; expected /** or one fruit_detector"
        )
    parameters: dict[str, Any] = {}
    for name in names:
        if not isinstance(sections[name] or {}, dict):
            raise InputError(f"{path}: ros__parameters of {name} should contain 'key: value' lines")
        parameters |= flatten_names(sections[name] or {})
    return {name: value for name, value in parameters.items() if not is_foreign_parameter(name)}


def _read_config(path: Path, names: Collection[str]) -> dict[str, Any]:
    """Read a `--config` file, without the replay settings that are not in the command's `names`."""
    values = migrate_config(_extract_detector_parameters(read_yaml(path), path), str(path))
    replay_only = ReplaySettings.get_fields().keys() - names
    has_unused_overrides = "cameras" in values and "cameras" in replay_only
    return {
        name: value
        for name, value in values.items()
        if name not in replay_only and not (has_unused_overrides and "." in name)
    }


def add_settings_options(
    fields: Mapping[str, FieldInfo],
    create_settings: Callable[[dict[str, Any], str], Any],
    exclude: Collection[str] = (),
    repeatable: Collection[str] = (),
) -> Callable[[Command], Command]:
    """Give a command `--config`, and an option for each of `fields` that is not in `exclude`.

    The command receives `create_settings(values, config_path)` as `settings`. `values` holds only what was
    given, and an option overrides the file. An option in `repeatable` gives a tuple.
    """
    option_fields = {name: field for name, field in fields.items() if name not in exclude}
    legacy_names = list(LEGACY_TOPIC_SETTINGS) if "image_topic" in option_fields else []

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(config: Path | None, **arguments: Any) -> Any:
            names = *option_fields, *legacy_names
            options = {name: value for name in names if (value := arguments.pop(name)) not in (None, ())}
            values = (_read_config(config, fields.keys()) if config else {}) | migrate_config(options, "")
            return command(settings=create_settings(values, str(config or "")), **arguments)

        decorated: Command = run_command
        for name, field in reversed(option_fields.items()):
            decorated = _create_option(name, field, name in repeatable)(decorated)
        for name in legacy_names:
            decorated = click.option(f"--{name.replace('_', '-')}", hidden=True)(decorated)
        path_type = click.Path(dir_okay=False, path_type=Path)
        config_help = "YAML file of these options by name, or a ROS parameter file such as a camera preset."
        return click.option("--config", type=path_type, help=config_help)(decorated)

    return decorate_command
