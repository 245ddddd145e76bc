from dataclasses import replace

import numpy as np
import pytest
from numba.core import event
from recordings import simulate_drive

from benchmarks.bags import BALL_DIAMETER_MM, measure_ball, score_rgbd, score_stereo
from benchmarks.library import CROP_BY_METHOD
from fruit_perception.camera.frame import DepthView
from fruit_perception.config import Settings
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.errors import InputError
from fruit_perception.evaluation.positions import PositionScore
from fruit_perception.lighting.monitor import small_sample
from fruit_perception.lighting.retraining import Retrainer
from fruit_perception.locate.rejection import Rejection
from fruit_perception.overlay import DETECTED_COLOUR, MAX_REJECTED_OUTLINES, draw_overlay
from fruit_perception.pipeline import Pipeline
from fruit_perception.result import Result
from fruit_perception.simulation import paths, scenes, shots
from fruit_perception.simulation.rig import VGA, Rig


def train_online_model(pipeline, frame):
    retrainer = Retrainer(pipeline.crop, pipeline.settings)
    retrainer.offer(frame.stamp_ns, small_sample(frame.image))
    pipeline.elm = retrainer.model
    return pipeline


@pytest.mark.parametrize("source", ["stereo", "depth"])
@pytest.mark.parametrize(("method", "crop"), CROP_BY_METHOD.items())
def test_pipeline_locates_fruit_without_compiling_after_warm_up(method, crop, source):
    pipeline = Pipeline(Settings(crop=crop, method=method, depth_source=source, target_frame="odom"))
    pipeline.warm_up()
    rig, score = Rig(depth_source=source), PositionScore()
    drive = list(shots.film(scenes.in_view(6, rig, crop, seed=3, distance=0.7), paths.along_row(4), rig))
    if pipeline.observer.method.online_trainer:
        train_online_model(pipeline, drive[0].frame)
    with event.install_recorder("numba:compiler_lock") as compilations:
        results = [pipeline.process(shot.frame) for shot in drive]
    assert compilations.buffer == []
    for shot, result in zip(drive, results, strict=True):
        truth = [[getattr(fruit, key) for fruit in shot.truth] for key in ("position", "diameter", "visible")]
        score.add(result.fruits, *map(np.array, truth))
    # The verifier of hough_forest withholds half the centres of this scene.
    assert score.recall >= (0.35 if method == "hough_forest" else 0.6)
    assert score.compute_error_mm() < 10
    assert score.false_positives == 0
    assert any(fruit.id for fruit in results[-1].fruits)


@pytest.mark.parametrize(("method", "crop"), CROP_BY_METHOD.items())
def test_pipeline_gives_no_pose_on_fruitless_frames(method, crop):
    pipeline = train_online_model(
        Pipeline(Settings(crop=crop, method=method)), scenes.still(8, crop=crop).frame
    )
    foliage = scenes.still(0, crop=crop).frame
    for image in (foliage.image, np.zeros_like(foliage.image), np.full_like(foliage.image, 255)):
        result = pipeline.process(replace(foliage, image=image))
        assert (result.fruits, result.withheld) == ([], "")


@pytest.mark.parametrize("method", ["fruit_net", "otsu_elm", "kmeans_hull"])
def test_pipeline_keeps_id_during_approach_to_min_range(method):
    orchard = scenes.in_view(1, occluded=0.0, seed=1)
    centre, ids = orchard.fruit.centre[0], set()
    pipeline = train_online_model(
        Pipeline(Settings(method=method, target_frame="odom")), scenes.still(8).frame
    )
    for shot in shots.film(orchard, paths.approach(centre, 12), VGA):
        (fruit,) = pipeline.process(shot.frame).fruits
        assert np.linalg.norm(fruit.position - centre) < 0.008
        ids.add(fruit.id)
    assert ids == {0, 1}


def test_pipeline_withholds_until_online_model_exists_and_keeps_it_across_methods():
    frame, settings = scenes.still(8).frame, Settings(method="otsu_elm", target_frame="odom")
    pipeline = Pipeline(settings)
    assert "no model" in pipeline.process(frame).withheld
    result = train_online_model(pipeline, frame).process(frame)
    assert len(result.fruits) >= 6
    assert (draw_overlay(frame, result) == DETECTED_COLOUR).all(axis=2).any()
    restored = pipeline.reconfigure(settings.replace(method="kmeans_hull")).reconfigure(settings)
    assert (restored.elm, restored.tracker) == (pipeline.elm, pipeline.tracker)
    other = pipeline.reconfigure(settings.replace(crop="cotton"))
    assert other.elm is None
    assert other.tracker is not pipeline.tracker


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"max_rnage": 2}, "did you mean 'max_range'"),
        ({"min_range": -1}, "min_range: .* 0.03"),
        ({"min_range": 2, "max_range": 1}, "should be below"),
        ({"max_range": float("nan")}, "max_range"),
        ({"depth_source": "lidar"}, "'stereo' or 'depth'"),
        ({"crop": "aple"}, "did you mean 'apple'"),
        ({"method": "kmeans"}, "did you mean 'kmeans_hull'"),
        ({"cameras": ["a", "a"]}, "distinct"),
        ({"cameras": ["a"], "a.crop": "cotton"}, "set crop, which all cameras share"),
        ({"cameras": ["a"], "a": {"max_range": 0.1}}, "camera a: min_range .* should be below"),
    ],
)
def test_settings_error_names_the_fix(values, message):
    with pytest.raises(InputError, match=message):
        Pipeline(Settings.checked(values))


def test_settings_give_each_camera_its_namespace_and_the_shared_values():
    values = {"cameras": "wrist, mast", "max_range": 2, "image_topic": "rgb", "target_frame": None}
    settings = Settings.checked(
        values | {"mast": {"max_range": 4, "depth_source": "depth", "image_topic": "x"}}
    )
    wrist, mast = settings.replace(min_range=0.2).split_by_camera().values()
    assert (wrist.min_range, wrist.max_range, mast.min_range, mast.max_range) == (0.2, 2, 0.2, 4)
    assert wrist.camera.get_node_topics()[::2] == ("wrist/rgb", "wrist/right/image")
    assert mast.camera.get_node_topics() == (
        "x",
        "mast/camera_info",
        "mast/depth/image",
        "mast/depth/camera_info",
    )


@pytest.mark.parametrize(
    ("field", "create_value", "message"),
    [
        ("image", lambda frame: None, "frame.image is None"),
        ("image", lambda frame: frame.image / 255, "frame.image is a float64 array"),
        ("image", lambda frame: frame.image[..., 0], r"frame.image .* shape \(300, 400\)"),
        ("ranging", lambda frame: None, "frame.ranging is None"),
        ("ranging", lambda frame: DepthView(np.ones((150, 200), np.uint16), 0.001), r"\(150, 200\)"),
        ("ranging", lambda frame: DepthView(np.ones((300, 400), np.uint16), 0.0), "metres_per_unit"),
        ("ranging", lambda frame: replace(frame.ranging, image=frame.image[1:]), r"\(299, 400, 3\)"),
        ("ranging", lambda frame: replace(frame.ranging, baseline=np.nan), "baseline is nan"),
        ("pose", lambda frame: frame.pose * np.nan, "frame.pose .*nan"),
        ("camera", lambda frame: frame.camera._replace(cx=np.inf), "frame.camera .*cx=inf"),
        ("camera", lambda frame: frame.camera._replace(fy=0), "frame.camera .*fy=0"),
    ],
)
def test_pipeline_refuses_invalid_frame(field, create_value, message):
    pipeline, frame = Pipeline(Settings(method="kmeans_hull")), simulate_drive()[0].frame
    invalid_frame = replace(frame, **{field: create_value(frame)})
    for detected in (None, Result(0, "odom")):
        with pytest.raises(InputError, match=message):
            pipeline.process(invalid_frame, detected)


def test_pipeline_refuses_none_and_unknown_camera():
    pipeline = Pipeline(Settings(method="kmeans_hull"))
    with pytest.raises(InputError, match="frame is None"):
        pipeline.process(None)
    with pytest.raises(InputError, match="camera_name is 'wrist'"):
        pipeline.process(simulate_drive()[0].frame, camera_name="wrist")


def test_reconfigure_keeps_calibration_and_fault_unless_the_camera_changes():
    settings, frames = (
        Settings(method="kmeans_hull", target_frame="odom"),
        [shot.frame for shot in simulate_drive()],
    )
    frozen = [replace(frames[1], stamp_ns=frame.stamp_ns, pose=frame.pose) for frame in frames[2:]]
    pipeline = Pipeline(settings)
    assert [pipeline.process(frame) for frame in frames[:2] + frozen[:-1]][
        -1
    ].withheld_cause == "image_frozen"
    kept = pipeline.reconfigure(settings.replace(max_range=2, reach=1, transform_wait=1))
    assert kept.observer.estimate_calibration() == pipeline.observer.estimate_calibration() != {}
    assert kept.process(frozen[-1]).withheld_cause == "image_frozen"
    other = kept.reconfigure(settings.replace(image_topic="other"))
    assert other.observer.estimate_calibration() == {}
    assert not other.process(frozen[-1]).withheld


def test_draw_overlay_limits_rejected_outlines():
    frame = simulate_drive()[0].frame
    lefts, mask = range(0, 400, 20), np.ones((10, 10), bool)
    detections = [Detection(mask, left, 200, Ellipse(left + 5, 205, 5, 5, 0), 1) for left in lefts]
    overlay = draw_overlay(frame, Result(0, "odom", detections, [Rejection.NO_DEPTH] * len(detections)))
    is_changed = (overlay != frame.image).any(axis=2)
    assert sum(is_changed[205, left : left + 10].any() for left in lefts) == MAX_REJECTED_OUTLINES


@pytest.mark.parametrize(
    ("method", "recall", "false_positive_rate", "median_mm", "p95_mm"),
    [("fruit_net", 0.95, 0.01, 4, 12), ("otsu_elm", 0.7, 0.03, 6, 20), ("kmeans_hull", 0.7, 0.03, 6, 20)],
)
def test_pipeline_accuracy_on_stereo_bag(data, method, recall, false_positive_rate, median_mm, p95_mm):
    score = score_stereo(data, method=method)
    assert score.recall >= recall
    assert score.false_positive_rate < false_positive_rate
    assert score.compute_error_mm() <= median_mm
    assert score.compute_error_mm(95) <= p95_mm


def test_pipeline_accuracy_on_real_rgbd_bag(data):
    apples, _, error, _, correlation = score_rgbd(data, BALL_DIAMETER_MM / measure_ball(data)[0])
    assert apples == 26
    # These guard what is measured today, which is short of the target: see docs/results.md.
    assert error <= 7.5
    assert correlation >= 0.45
