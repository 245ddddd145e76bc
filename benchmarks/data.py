"""Locates the real photos, stereo pairs and bags that the benchmarks use."""

import os
from pathlib import Path


def get_data_directory() -> Path:
    """Return the directory in FRUIT_PERCEPTION_DATA, or exit with status 0 to skip the benchmark."""
    directory = Path(os.environ.get("FRUIT_PERCEPTION_DATA", ""))
    if not (directory / "photos").is_dir():
        print("Skipped: FRUIT_PERCEPTION_DATA is not set to a directory that contains photos/.")
        raise SystemExit(0)
    return directory
