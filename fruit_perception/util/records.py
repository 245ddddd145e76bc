"""Validated, immutable records, and the YAML files that they are read from."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from fruit_perception.errors import InputError

MAX_YAML_BYTES = 1_000_000
_INTEGER_TAG = "tag:yaml.org,2002:int"
_ZERO_PADDED_INTEGER = re.compile(r"[-+]?0\d+$")

RecordT = TypeVar("RecordT", bound="Record")


class Record(BaseModel):
    """An immutable set of named values, each declared once with its range and description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_boolean_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        """Pydantic would read YAML's `yes` as 1."""
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation in (int, float):
            raise ValueError("Input should be a number")
        return value

    @classmethod
    def checked(cls: type[RecordT], values: Mapping[str, Any], source: str = "") -> RecordT:
        """Build the record, or raise an `InputError` that names `source` and the invalid keys."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            message = "; ".join(cls._describe_error(details) for details in error.errors()[:3])
            raise InputError(f"{source}: {message}" if source else message) from None

    @classmethod
    def _describe_error(cls, details: Mapping[str, Any]) -> str:
        key = ".".join(str(part) for part in details["loc"])
        if details["type"] == "extra_forbidden":
            return describe_unknown_name("key", key, cls.model_fields)
        reason = details["msg"].removeprefix("Value error, ")
        if details["type"] == "missing":
            return f"{key} is missing"
        if isinstance(details["input"], str | int | float):
            reason += f", not {details['input']!r:.60}"
        return f"{key}: {reason}" if key else reason


def describe_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return the error message for a `name` that is not in `valid_names`, with the closest match."""
    names = sorted(valid_names)
    nearest = get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}"
    return f"unknown {kind} '{name}': {hint}"


class _Loader(yaml.SafeLoader):
    """Refuses duplicate keys, and reads `010` as ten. PyYAML keeps the last key, and reads that as octal."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        if ":" in node.value:  # YAML 1.1 reads 1:30 as 90
            return node.value
        is_zero_padded = _ZERO_PADDED_INTEGER.match(node.value)
        return int(node.value, 10) if is_zero_padded else self.construct_yaml_int(node)


_Loader.add_implicit_resolver(_INTEGER_TAG, _ZERO_PADDED_INTEGER, list("+-0"))
_Loader.add_constructor(_INTEGER_TAG, _Loader.construct_integer)


def read_small_file(path: Path) -> bytes:
    """Return the bytes of `path`, or raise an `InputError` if there are more than MAX_YAML_BYTES."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_YAML_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_YAML_BYTES:
        raise InputError(f"{path} is larger than the 1 MB limit for a YAML file")
    return data


def parse_yaml(data: bytes | str, source: str) -> dict[str, Any]:
    """Return the mapping in one YAML document. Empty documents, as after a trailing `---`, are ignored."""
    try:
        documents = [document for document in yaml.load_all(data, _Loader) if document is not None]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
    if len(documents) > 1:
        raise InputError(f"{source} has {len(documents)} YAML documents, separated by '---': keep one")
    content = documents[0] if documents else {}
    if not isinstance(content, dict):
        raise InputError(f"{source} should contain 'key: value' lines")
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in the YAML file at `path`."""
    return parse_yaml(read_small_file(path), str(path))
