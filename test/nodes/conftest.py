import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

if not find_spec("rclpy"):  # a plain pip install
    collect_ignore_glob = ["test_*.py"]


def _open_sandbox():
    from fruit_perception.testing.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox
        assert "Traceback" not in sandbox.log, sandbox.log


ros = pytest.fixture(_open_sandbox, name="ros")
shared_ros = pytest.fixture(_open_sandbox, name="shared_ros", scope="module")


@pytest.fixture
def source_directory(monkeypatch):
    """The checkout, appended to sys.path so that its package does not shadow the built one."""
    directory = Path(__file__).parents[2]
    monkeypatch.setattr(sys, "path", [*sys.path, str(directory)])
    return directory
