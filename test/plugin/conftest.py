import os
from pathlib import Path

import pytest

PACKAGE_DIRECTORY = Path(__file__).parent / "package"


@pytest.fixture(autouse=True)
def install_plugin(monkeypatch):
    """Make the plugin importable, in this process and in those that it starts."""
    monkeypatch.syspath_prepend(PACKAGE_DIRECTORY)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE_DIRECTORY), prepend=os.pathsep)
