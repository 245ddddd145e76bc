import os
from pathlib import Path

import pytest

# These thread pools busy-wait. Beside another test worker, that made PyTorch over ten times slower.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.fixture(scope="session")
def data():
    """The directory of real photos, bags and calibrations."""
    directory = Path(os.environ.get("FRUIT_PERCEPTION_DATA", ""))
    if not (directory / "photos").is_dir():
        pytest.skip("FRUIT_PERCEPTION_DATA does not name the real data")
    return directory
