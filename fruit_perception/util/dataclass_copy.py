"""A fast `dataclasses.replace`, for the objects that are copied for every fruit of every frame."""

from typing import TypeVar

T = TypeVar("T")


def replace_fields(instance: T, **changes: object) -> T:
    """Return a copy of the dataclass `instance` with `changes`. It does not call `__init__`."""
    copy = object.__new__(type(instance))
    vars(copy).update(vars(instance), **changes)
    return copy
