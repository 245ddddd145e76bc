import pytest

from fruit_perception.crop import CROPS_DIRECTORY, load_crop
from fruit_perception.detectors.registry import BUILT_IN_METHODS
from fruit_perception.errors import InputError

MINIMAL_CROP = "colour: orange\ndiameter: [0.05, 0.1]\n"


@pytest.mark.parametrize("name", sorted(path.stem for path in CROPS_DIRECTORY.glob("*.yaml")))
def test_shipped_crop_has_method_and_model_files(name):
    crop = load_crop(name)
    assert crop.method in BUILT_IN_METHODS
    assert all(path.is_file() for path in crop.models.values())


def test_get_shipped_model_prefers_the_crops_own_and_skips_a_users(tmp_path):
    (tmp_path / "orange.yaml").write_text(MINIMAL_CROP + "models: {fruit_net: net.onnx}\n")
    crops = map(load_crop, ("tomato", "cotton", str(tmp_path / "orange.yaml")))
    names = [crop.get_shipped_model("fruit_net").name for crop in crops]
    assert names == ["tomato.fruit_net.onnx", "apple.fruit_net.onnx", "apple.fruit_net.onnx"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_crop_derives_name_and_model_paths_from_file(tmp_path, encoding):
    path = tmp_path / "blood orange.yaml"
    path.write_bytes(
        (MINIMAL_CROP + "models: {fruit_net: net.onnx}\n").replace("\n", "\r\n").encode(encoding)
    )
    crop = load_crop(str(path))
    assert (crop.name, crop.models) == ("blood orange", {"fruit_net": tmp_path / "net.onnx"})
    assert crop.compute_radius_range((500, 1000, 3)) == (10, 300)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colur: red\ncolour: red\ndiameter: [0.05, 0.1]", "did you mean 'colour'"),
        (MINIMAL_CROP + "color: red", "both color and colour"),
        ("colour: reddish\ndiameter: [0.05, 0.1]", "one of red, orange.*reddish"),
        ("colour:\ndiameter: [0.05, 0.1]", "colour: expected"),
        ("colour: [1, 0, 0]\ndiameter: [0.05, 0.1]", "colour: .*scale of 0 to 1"),
        (MINIMAL_CROP + "ripe_colour: [0.7, 0.2, 0.2]", "ripe_colour: .*scale of 0 to 1"),
        (MINIMAL_CROP + "ripe_colour: [300, 0, 0]", "0 to 255"),
        (MINIMAL_CROP + "ripe_colour: [-5, 0, 0]", "0 to 255"),
        ("colour: red\ndiameter: [50, 100]", "metres"),
        ("colour: red\ndiameter: [0.1, 0.05]", "minimum, maximum"),
        (MINIMAL_CROP + "min_ripeness: 50", "min_ripeness"),
        (MINIMAL_CROP + "shape: elongated", "needs length"),
        (MINIMAL_CROP + "image_share: [2, 60]", "image_share"),
        (MINIMAL_CROP + "version: 2\nnew_key: 1", "upgrade"),
    ],
)
def test_load_crop_rejects_invalid_file_with_cause(tmp_path, text, message):
    (tmp_path / "crop.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_crop(str(tmp_path / "crop.yaml"))


def test_load_crop_suggests_nearest_name():
    with pytest.raises(InputError, match="did you mean 'green_apple'"):
        load_crop("green-apple")


def load_text(directory, text, encoding="utf-8"):
    path = directory / "crop.yaml"
    path.write_text(f"diameter: [0.05, 0.1]\n{text}\n", encoding)
    return load_crop(str(path))


@pytest.mark.parametrize("text", ["colour: Red", "color: red", "colour: red\nshape: Round\nversion: '1'"])
def test_load_crop_accepts_case_and_spelling_variants(tmp_path, text):
    assert load_text(tmp_path, text) == load_text(tmp_path, "colour: red")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("value", ["[175, 45, 50]", "'#AF2D32'", "#af2d32", "#af2d32  # skin"])
def test_load_crop_accepts_rgb_notations(tmp_path, value, encoding):
    crop = load_text(tmp_path, f"colour: {value}\nripe_color: {value}", encoding)
    assert (crop.colour, crop.ripe_colour) == ("#af2d32", (175, 45, 50))


@pytest.mark.parametrize("colour", ["red", "orange", "yellow", "green", "purple", "white"])
def test_load_crop_defaults_keep_behaviour_of_released_files(tmp_path, colour):
    crop = load_text(tmp_path, f"version: 1\ncolour: {colour}")
    assert (crop.remove_sky, crop.reject_bark) == (colour == "white", colour == "red")


def test_load_crop_prefers_explicit_keys_to_derived_defaults(tmp_path):
    crop = load_text(tmp_path, "colour: red\nreject_bark: false\nremove_sky: true")
    assert (crop.remove_sky, crop.reject_bark) == (True, False)


@pytest.mark.parametrize(
    ("text", "expected_method"),
    [
        ("", "fruit_net"),
        ("version: 1\nmethod:\nmodels:", "fruit_net"),
        ("method: kmeans_hull", "kmeans_hull"),
        ("smooth: false", "kmeans_hull"),
        ("shape: elongated\nlength: [0.1, 0.3]", "kmeans_hull"),
    ],
)
def test_load_crop_defaults_to_shipped_network_for_round_smooth_fruit(tmp_path, text, expected_method):
    crop = load_text(tmp_path, f"colour: orange\n{text}")
    assert (crop.method, crop.min_ripeness) == (expected_method, 0)
    assert [path.is_file() for path in crop.models.values()] == [True] * crop.is_spherical
