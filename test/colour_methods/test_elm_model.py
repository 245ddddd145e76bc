import json
from pathlib import Path

import numpy as np
import pytest
from drawn_fruit import (
    create_circle,
    create_foliage_image,
    draw_ellipse,
)

from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.otsu_elm.model import ElmModel
from fruit_perception.detectors.otsu_elm.self_training import extract_pseudo_labels, train_on_pseudo_labels
from fruit_perception.detectors.registry import create_detector
from fruit_perception.errors import InputError

RADII_PX = (4, 300)


def build_detector(method, crop="apple", **settings):
    return create_detector(load_crop(crop), Settings(method=method, **settings).detection)


@pytest.fixture(scope="module")
def model():
    image = create_foliage_image()
    draw_ellipse(image, create_circle(160, 120, 30))
    return train_on_pseudo_labels(
        [extract_pseudo_labels(image, RADII_PX, load_crop("apple"))], load_crop("apple")
    )


def test_elm_model_table_matches_network(model):
    image = create_foliage_image()
    expected = draw_ellipse(image, create_circle(100, 100, 60))
    assert np.mean(model.classify_pixels(image) == (model.forward(image) > 0)) > 0.995
    assert np.mean(model.classify_pixels(image) == expected) > 0.99


def test_elm_model_round_trips_and_requires_matching_crop(model, tmp_path):
    model.save(tmp_path / "elm.json")
    loaded = build_detector("otsu_elm", model=str(tmp_path / "elm.json")).model
    assert loaded == model
    assert np.array_equal(loaded.table, model.table)
    with pytest.raises(InputError, match="for red fruit"):
        build_detector("otsu_elm", "cotton", model=str(tmp_path / "elm.json"))


def test_elm_model_serialises_small_weights():
    small_weight_model = ElmModel(colour="red", least_index=0, units=((1e-05, 0, -2e-07, 0, 1),))
    assert ElmModel.from_bytes(small_weight_model.to_bytes()).units == small_weight_model.units


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "upgrade"), ({"format": "x"}, "not an otsu_elm"), ({"units": [[1, 2]]}, "units")],
)
def test_elm_model_rejects_invalid_fields(model, change, message):
    with pytest.raises(InputError, match=message):
        ElmModel.from_bytes(json.dumps(json.loads(model.to_bytes()) | change).encode())


@pytest.mark.parametrize("data", [b"", b"\x80\x04\x95 a pickle", b"[1]", b'{"format": "otsu_elm", "ver'])
def test_elm_model_rejects_other_file_types(data):
    with pytest.raises(InputError, match="not an otsu_elm model"):
        ElmModel.from_bytes(data)


def test_elm_model_reads_and_rewrites_released_file():
    path = Path(__file__).parent / "format_1" / "elm.json"
    released = build_detector("otsu_elm", model=str(path)).model
    assert released.to_bytes() == path.read_bytes()
    assert released.table.sum() == pytest.approx(72587, abs=5)  # as release 0.2.0 computed it
