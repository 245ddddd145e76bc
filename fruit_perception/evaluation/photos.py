"""Finds photos on disk."""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from fruit_perception.errors import InputError
from fruit_perception.evaluation.videos import VIDEO_SUFFIXES

SUPPORTED_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pnm",
)  # fmt: skip
UNSUPPORTED_SUFFIXES = (
    ".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".gif", ".exr",
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2",
)  # fmt: skip
"""These files are listed too, so that the decoder's error names each instead of it being skipped silently."""
OVERLAY_SUFFIX = ".overlay.jpg"
ERROR_SHEET_SUFFIX = ".errors.png"


def find_photos(directory: Path, extra_suffixes: tuple[str, ...] = ()) -> list[Path]:
    """Return the sorted paths of the photos under `directory`, except hidden files and our own drawings."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in SUPPORTED_SUFFIXES + UNSUPPORTED_SUFFIXES + extra_suffixes
        and not path.name.endswith((OVERLAY_SUFFIX, ERROR_SHEET_SUFFIX))
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )


def find_labelled_photo(labels_path: Path, *file_names: str) -> Path:
    """Return the first of `file_names` that is where common exports put the photos of `labels_path`."""
    root, split = labels_path.parent, labels_path.stem.partition("_")[2]
    parent = root.absolute().parent
    directories = (
        root,
        root / "images",
        parent / "images" / split,
        parent / split,
        parent / "images",
        parent / "JPEGImages",
        root / "images" / "default",
    )
    for name in map(PureWindowsPath, file_names):
        for relative in (name.as_posix(), name.name):
            for directory in directories:
                if (directory / relative).is_file():
                    return directory / relative
    raise InputError(
        f"{labels_path}: the photo {file_names[-1]} is missing: put it beside the labels or in images/"
    )


def collect_photos_by_name(inputs: Iterable[Path]) -> dict[str, Path]:
    """Return the photos and videos in the files and directories `inputs`, by name.

    A name is the path relative to its input directory. If two names collide, all are the paths as given.
    """
    names: dict[Path, str] = {}
    for input_path in inputs:
        if not input_path.is_dir():
            names[input_path] = input_path.name
        elif paths := find_photos(input_path, VIDEO_SUFFIXES):
            names.update((path, path.relative_to(input_path).as_posix()) for path in paths)
        else:
            suffixes = ", ".join(SUPPORTED_SUFFIXES + VIDEO_SUFFIXES)
            raise InputError(f"{input_path} contains no photos or videos ({suffixes})")
    has_collision = len(set(names.values())) < len(names)
    return {path.as_posix() if has_collision else name: path for path, name in names.items()}
