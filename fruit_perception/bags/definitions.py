"""Definitions of the message types that are not among ROS's common interfaces, for use without ROS.

`fields/fruit_perception` is a symlink to `msg/`. The other directories define other projects' types.
"""

from pathlib import Path

FIELDS_DIRECTORY = Path(__file__).parents[1] / "messages" / "fields"


def read_message_definitions() -> dict[str, str]:
    """Return the text of each .msg file by type name, such as `fruit_perception/msg/Fruit`."""
    files = sorted(FIELDS_DIRECTORY.glob("*/*.msg"))
    return {f"{file.parent.name}/msg/{file.stem}": file.read_text(encoding="utf-8") for file in files}
