"""Checks the format version of a stored file."""

from fruit_perception.errors import InputError


def check_format_version(version: object, newest: int, source: object) -> None:
    """Raise an `InputError` that names `source`, unless `version` is an integer from 1 to `newest`."""
    if not isinstance(version, int) or isinstance(version, bool) or version < 1:
        raise InputError(f"{source} has the invalid format version {version!r:.40}; expected 1 to {newest}")
    if version > newest:
        raise InputError(
            f"{source} has format version {version}, and this release reads up to {newest}: "
            "upgrade fruit_perception"
        )
