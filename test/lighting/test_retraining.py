import numpy as np
import pytest
from drawn_fruit import create_fruitless_images

from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.otsu_elm.detector import OtsuElm
from fruit_perception.detectors.otsu_elm.model import ElmModel
from fruit_perception.detectors.otsu_elm.self_training import extract_pseudo_labels
from fruit_perception.errors import InputError
from fruit_perception.lighting.monitor import measure_light, small_sample
from fruit_perception.lighting.retraining import Retrainer
from fruit_perception.lighting.validation import validate_model
from fruit_perception.simulation import light, scenes

APPLE = load_crop("apple")


STEP_NS = 100_000_000


BLUE_GAINS = (1.5, 1.1, 0.6)


@pytest.fixture(scope="module")
def noon_image():
    return scenes.still(12, seed=1).frame.image


def apply_gain(image, gain):
    return (image * np.array(gain)).clip(0, 255).astype(np.uint8)


def run_frames(retrainer, images, start_index=0):
    """Pass `images` to `retrainer` at 10 Hz, and return its results."""
    results = []
    for index, image in enumerate(images, start_index):
        retrainer.observe(index * STEP_NS, measure_light(image))
        if retrainer.wants_sample:
            results.append(retrainer.offer(index * STEP_NS, small_sample(image)))
    return [result for result in results if result]


def create_trained_retrainer(image, **settings):
    retrainer = Retrainer(APPLE, Settings(method="otsu_elm", **settings))
    (first,) = run_frames(retrainer, [image])
    assert first.accepted
    return retrainer


def count_fruit(model, image):
    detector = OtsuElm(APPLE, Settings())
    detector.model = model
    return len(detector.detect(image, (4, 300)))


@pytest.mark.parametrize(
    ("gain", "cause"), [(0.4, "dimmer"), (BLUE_GAINS, "colour"), ((0.7, 0.95, 1.3), "colour")]
)
def test_retrainer_retrains_once_within_one_second_of_sustained_shift(noon_image, gain, cause):
    retrainer = create_trained_retrainer(noon_image)
    baseline_count = count_fruit(retrainer.model, noon_image)
    (retraining,) = run_frames(retrainer, [apply_gain(noon_image, gain)] * 25, start_index=1)
    assert retraining.accepted
    assert cause in retraining.cause
    assert retraining.stamp_ns - STEP_NS <= 9 * STEP_NS
    assert count_fruit(retrainer.model, apply_gain(noon_image, gain)) >= 0.9 * baseline_count > 9


def test_retrainer_without_auto_retrain_loses_fruit_under_colour_cast(noon_image):
    retrainer = create_trained_retrainer(noon_image, auto_retrain=False)
    assert run_frames(retrainer, [apply_gain(noon_image, BLUE_GAINS)] * 25, start_index=1) == []
    assert count_fruit(retrainer.model, apply_gain(noon_image, BLUE_GAINS)) < 0.8 * count_fruit(
        retrainer.model, noon_image
    )


@pytest.mark.parametrize("gains", [[0.4] * 5, [0.8, 0.7, 0.55, 0.45, 0.35, 0.3, 0.35, 0.45, 0.55, 0.7, 0.8]])
def test_retrainer_ignores_transient_shadow(noon_image, gains):
    assert (
        run_frames(
            create_trained_retrainer(noon_image),
            [apply_gain(noon_image, gain) for gain in [*gains, 1, 1] * 3],
            start_index=1,
        )
        == []
    )


def test_retrainer_eventually_retrains_under_flicker(noon_image):
    retrainings = run_frames(
        create_trained_retrainer(noon_image),
        [apply_gain(noon_image, gain) for gain in [0.3, 0.5] * 14],
        start_index=1,
    )
    assert retrainings[0].accepted


@pytest.mark.parametrize("name", [*create_fruitless_images(), "canopy", "canopy at dusk"])
def test_retrainer_accepts_no_model_from_fruitless_frames(noon_image, name):
    image = create_fruitless_images().get(name)
    if image is None:
        image = scenes.still(0, light=light.DUSK if "dusk" in name else light.NOON).frame.image
    assert run_frames(Retrainer(APPLE, Settings()), [image] * 3) == []
    retrainer = create_trained_retrainer(noon_image)
    model = retrainer.model
    assert not any(retraining.accepted for retraining in run_frames(retrainer, [image] * 12, start_index=1))
    assert run_frames(retrainer, [noon_image] * 12, start_index=13) == []
    assert retrainer.model is model


def test_retrainer_retries_when_fruit_reappear(noon_image):
    fruitless_image = apply_gain(scenes.still(0).frame.image, BLUE_GAINS)
    rejected, accepted = run_frames(
        create_trained_retrainer(noon_image),
        [fruitless_image] * 15 + [apply_gain(noon_image, BLUE_GAINS)] * 9,
        start_index=1,
    )
    assert (rejected.accepted, rejected.model, accepted.accepted) == (False, None, True)
    assert "no fruit" in rejected.reason


def test_retrainer_reports_one_result_for_each_forced_attempt(noon_image):
    retrainer = create_trained_retrainer(noon_image, auto_retrain=False)
    for image, accepted in [(noon_image, True), (noon_image * 0, False)]:
        retrainer.force_retraining()
        assert [retraining.accepted for retraining in run_frames(retrainer, [image] * 5, start_index=1)] == [
            accepted
        ]


def test_retrainer_reset_keeps_model_and_reference(noon_image):
    retrainer = create_trained_retrainer(noon_image)
    run_frames(retrainer, [noon_image * 0] * 20, start_index=1000)
    retrainer.reset()
    assert [
        retraining.accepted for retraining in run_frames(retrainer, [apply_gain(noon_image, 0.4)] * 10)
    ] == [True]


@pytest.mark.parametrize(("output", "reason"), [(1, "background"), (-1, "finds 0 of")])
def test_validate_model_rejects_constant_classifier(noon_image, output, reason):
    model = ElmModel(colour="red", least_index=0, units=((0, 0, 0, 0, output),))
    validation = validate_model(
        model, None, noon_image, extract_pseudo_labels(noon_image, (4, 300), APPLE), APPLE
    )
    assert not validation.passed
    assert reason in validation.reason


def test_retrainer_parse_model_requires_matching_crop_colour():
    model = ElmModel(colour="red", least_index=0, units=((0, 0, 0, 0, 1),))
    assert Retrainer.parse_model(model.to_bytes(), APPLE, "elm.json") == model
    with pytest.raises(InputError, match=r"elm\.json is a model for red fruit.*cotton"):
        Retrainer.parse_model(model.to_bytes(), load_crop("cotton"), "elm.json")
