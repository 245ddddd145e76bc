"""Bring-up, retraining and respawning, with both real nodes."""

import numpy as np
import pytest
from image_edits import compose_edits, reencode_image
from live import PERIOD_NS, LiveDetector, assert_accurate, render_scene
from std_srvs.srv import Trigger

from fruit_perception.camera.messages import get_stamp_ns
from fruit_perception.detectors.otsu_elm.model import ElmModel
from fruit_perception.msg import ElmModel as ModelMessage
from fruit_perception.nodes.runtime import create_latched_qos
from fruit_perception.simulation.light import DUSK, Light
from fruit_perception.srv import ModelFile


@pytest.fixture(scope="module")
def live(shared_ros):
    live = LiveDetector(shared_ros, method="otsu_elm").start()
    live.models = shared_ros.collect_messages(ModelMessage, "elm_model", create_latched_qos(10))
    return live


def process_frames(live, frame_count, edit=None, **options):
    """Send frames one by one, and yield the result of each."""
    for _ in range(frame_count):
        live.send_frame(edit, **options)
        yield live.ros.wait_until(lambda: live.find_result(live.stamp_ns))


def test_manager_trains_first_model_only_when_fruit_is_visible(live):
    status = live.send_frames_until(
        lambda: live.find_status("no model yet"), shot=render_scene(fruit_count=0)
    )
    assert status.level != status.OK
    for _ in range(4):
        live.send_frame(shot=render_scene(fruit_count=0))
    assert not live.results and not live.models
    assert "no model yet" in live.ros.call_service(ModelFile, "save_model", path="elm").message
    assert_accurate(live.wait_for_result())
    assert live.ros.wait_until(lambda: live.models)[0].crop == "apple"


def test_manager_keeps_model_through_shadow_and_blank_frames(live):
    list(process_frames(live, 15))
    model_count = len(live.models)
    list(process_frames(live, 3, shot=render_scene(light=Light(shadow_x=0.0, shadow_width=2.0))))
    list(process_frames(live, 10))
    for colour in ((0, 0, 0), (255, 255, 255), (40, 110, 50)):
        blank = [
            reencode_image(topic, lambda pixels, colour=colour: np.full_like(pixels, colour))
            for topic in ("image", "right/image")
        ]
        assert not any(result.fruits for result in process_frames(live, 12, compose_edits(*blank)))
    live.ros.spin(0.5)
    assert len(live.models) == model_count


def test_manager_retrains_after_light_shift_without_withholding_frames(live):
    list(process_frames(live, 15))
    model_count, dusk, dusk_stamp_ns = len(live.models), render_scene(light=DUSK), live.stamp_ns + PERIOD_NS
    live.ros.wait_until(lambda: list(process_frames(live, 1, shot=dusk)) and len(live.models) > model_count)
    assert (
        get_stamp_ns(live.models[-1]) >= dusk_stamp_ns
        and live.models[-1].data != live.models[model_count - 1].data
    )
    assert_accurate(list(process_frames(live, 3, shot=dusk))[-1], dusk, max_error_mm=15)
    live.shot = dusk


def test_retrain_service_publishes_new_model(live):
    model_count = len(live.models)
    assert live.ros.call_service(Trigger, "retrain").success
    live.send_frames_until(lambda: len(live.models) > model_count)
    assert "request" in live.models[-1].cause


def test_model_services_save_and_load(live, tmp_path):
    path, notes = tmp_path / "dusk é.elm", tmp_path / "notes.txt"
    notes.write_text("keep me")
    assert live.ros.call_service(ModelFile, "save_model", path=str(path)).success
    assert ElmModel.load(path) == ElmModel.from_bytes(bytes(live.models[-1].data))
    for service, invalid_path in (
        ("save_model", notes),
        ("load_model", notes),
        ("load_model", tmp_path / "none"),
    ):
        response = live.ros.call_service(ModelFile, service, path=str(invalid_path))
        assert not response.success and invalid_path.name in response.message
    assert notes.read_text() == "keep me"
    assert live.ros.call_service(ModelFile, "load_model", path=str(path)).success
    live.ros.wait_until(lambda: str(path) in live.models[-1].cause)


def test_manager_restores_model_after_detector_respawn(live):
    ids, model_count = {fruit.id for fruit in live.wait_for_tracks().fruits}, len(live.models)
    live.detector.kill()
    live.detector.wait()
    result = live.start(manager=False).wait_for_tracks()
    assert_accurate(result, live.shot, max_error_mm=15)
    assert min(fruit.id for fruit in result.fruits) > max(ids)
    assert len(live.models) == model_count


def test_detector_keeps_model_when_new_one_is_corrupt(live):
    publisher = live.ros.node.create_publisher(ModelMessage, "elm_model", create_latched_qos())
    publisher.publish(ModelMessage(crop="apple", data=b"\x80\x04 not a model"))
    live.send_frames_until(lambda: live.find_status("is not an otsu_elm model"))
    assert_accurate(live.wait_for_result(), live.shot, max_error_mm=15)


def test_manager_leaves_deactivated_detector_inactive(live):
    assert live.request_transition("deactivate")
    live.ros.wait_until(lambda: live.find_status("The detector is inactive", node="lifecycle_manager"))
    live.ros.spin(1.0)
    assert live.get_state() == "inactive"
