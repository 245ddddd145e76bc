"""A replay is resumed only by the code, crop file and model that wrote it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import recordings as rec

import fruit_perception
from fruit_perception.version import VERSION

FINGERPRINT_SCRIPT = """
from fruit_perception.crop import load_crop
from fruit_perception.replay.output import compute_fingerprint
from fruit_perception.replay.settings import ReplaySettings
print(compute_fingerprint([], (0, 1), ReplaySettings(method="fruit_net"), load_crop("apple")))
"""


def copy_package(directory):
    source = Path(fruit_perception.__file__).parent
    return shutil.copytree(source, directory / source.name, ignore=shutil.ignore_patterns("__pycache__"))


def compute_package_fingerprint(package):
    return subprocess.check_output([sys.executable, "-c", FINGERPRINT_SCRIPT], cwd=package.parent)


@pytest.fixture(scope="module")
def original_fingerprint(tmp_path_factory):
    return compute_package_fingerprint(copy_package(tmp_path_factory.mktemp("installed")))


def test_fingerprint_is_the_same_after_reinstalling(original_fingerprint, tmp_path):
    assert compute_package_fingerprint(copy_package(tmp_path)) == original_fingerprint


@pytest.mark.parametrize("name", ["locate/locator.py", "crops/apple.yaml", "models/apple.fruit_net.onnx"])
def test_fingerprint_changes_with_code_crop_or_model(original_fingerprint, tmp_path, name):
    package = copy_package(tmp_path)
    with (package / name).open("ab") as file:
        file.write(b"# changed\n")
    assert compute_package_fingerprint(package) != original_fingerprint


def test_replay_keeps_but_does_not_resume_results_of_another_version(
    reference_results, clean_bag, tmp_path, monkeypatch
):
    output_directory = shutil.copytree(reference_results, tmp_path / "results")
    summary = (output_directory / "summary.json").read_text()
    assert json.loads(summary)["package_version"] == VERSION
    assert "already finished" in rec.run_replay(clean_bag, output_directory).output

    monkeypatch.setattr("fruit_perception.replay.output.VERSION", "99.0.0")
    refused = rec.run_replay(clean_bag, output_directory)
    assert refused.exit_code == 1 and "another version" in refused.output
    assert (output_directory / "summary.json").read_text() == summary

    assert rec.run_replay(clean_bag, output_directory, "--overwrite").exit_code == 0
    assert "already finished" in rec.run_replay(clean_bag, output_directory).output
