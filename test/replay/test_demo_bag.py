"""`demo --record`, and the README's commands that read its bag."""

import re
import shlex
from pathlib import Path

import numpy as np
import recordings as rec
from scipy.spatial.distance import cdist

from fruit_perception.simulation.demo_drive import plant_demo_orchard

README = Path(__file__).parents[2] / "README.md"


def test_readme_bag_commands_run_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"^fruit-perception ((?:demo|replay|doctor) .*)", README.read_text("utf-8"), re.M)
    assert [line.split()[0] for line in lines] == ["demo", "replay", "doctor"]
    for line in lines:
        result = rec.run_command(*shlex.split(line, comments=True))
        assert result.exit_code == 0, result.output
    assert sum(path.stat().st_size for path in Path("demo-bag").iterdir()) < 10_000_000
    positions = [
        [float(row[axis]) for axis in "xyz"] for row in rec.read_csv_rows(Path("results/fruits.csv"))
    ]
    errors = cdist(positions, plant_demo_orchard().fruit.centre).min(axis=1)
    assert len(errors) >= 15 and np.median(errors) < 0.005 and errors.max() < 0.05


def test_demo_record_does_not_replace_existing_files(tmp_path):
    (tmp_path / "field.mcap").write_text("mine")
    result = rec.run_command("demo", "--record", tmp_path)
    assert result.exit_code == 1 and "already exists" in result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
