"""An enum whose members have a machine-readable value and a description for users."""

from enum import Enum


class DescribedEnum(Enum):
    """Base class. Declare each member as `NAME = "value", "description"`."""

    description: str

    def __new__(cls, value: str, description: str = "") -> "DescribedEnum":
        member = object.__new__(cls)
        member._value_, member.description = value, description
        return member
