import re
from itertools import islice
from pathlib import Path

import cv2
import pytest

from fruit_perception.config import Settings
from fruit_perception.lighting import monitor, retraining
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation import bag, paths, scenes, shots

EXAMPLES = dict(
    re.findall(
        r"## (\w+)\n\n```python\n(.*?)```", Path(__file__).with_name("examples.md").read_text("utf-8"), re.S
    )
)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_example(name, **variables):
    exec(EXAMPLES[name], variables)
    return variables


def test_harvest_example_gets_an_offer():
    variables = run_example("harvest_0")
    assert isinstance(variables["offer"], variables["Offer"])


def test_library_example_locates_fruit():
    frame = scenes.still(5).frame
    cv2.imwrite("left.png", frame.image)
    cv2.imwrite("right.png", frame.ranging.image)
    assert len(run_example("library_0")["result"].fruits) == 5
    assert "Mine" in run_example("library_1")


def test_lighting_example_trains_a_model():
    settings = Settings(method="otsu_elm")
    pipeline = Pipeline(settings)
    variables = run_example(
        "lighting_0",
        Retrainer=retraining.Retrainer,
        measure_light=monitor.measure_light,
        small_sample=monitor.small_sample,
        crop=pipeline.crop,
        settings=settings,
        pipeline=pipeline,
        frames=[scenes.still(8).frame],
    )
    assert len(variables["result"].fruits) >= 6


def test_replay_example_tracks_fruit():
    bag.write_bag(Path("row7"), (shot.frame for shot in shots.film(scenes.in_view(4), paths.along_row(4))))
    assert run_example("replay_0")["summary"]["fruits"] == 4


def test_simulation_examples_render_and_record(monkeypatch):
    assert len(run_example("simulation_0")["result"].fruits) >= 25
    write_bag = bag.write_bag
    # The example renders 90 frames. Two show that its calls work.
    monkeypatch.setattr(
        bag, "write_bag", lambda path, frames, **options: write_bag(path, islice(frames, 2), **options)
    )
    run_example("simulation_1")
    assert Path("drive/metadata.yaml").is_file()
