"""`doctor` finds each camera fault, under the right check."""

from pathlib import Path

import numpy as np
import pytest
import recordings as rec
import yaml
from recordings import IMAGE, INFO, RIGHT, RIGHT_INFO, create_recording, select_messages

from fruit_perception.camera.messages import Topic
from fruit_perception.camera.settings import DiscoverySettings
from fruit_perception.consistency.report import ParameterEstimate
from fruit_perception.doctor.consistency import describe_estimates
from fruit_perception.doctor.run import diagnose_bag, diagnose_live_source

SETTINGS = DiscoverySettings.checked({"target_frame": "odom"})


def get_problems(findings):
    return {finding.check: finding for finding in findings if finding.level != "ok"}


def edit_topics(topics, edit_message):
    """Return a function that applies `edit_message` to the messages of `topics` in a recording."""

    def edit_recording(entries):
        for message in select_messages(entries, *topics):
            edit_message(message)
        return entries

    return edit_recording


def test_doctor_passes_valid_bag(clean_bag):
    result = rec.run_command("doctor", clean_bag, "--target-frame", "odom")
    assert result.exit_code == 0 and "10.0 Hz" in result.output and "baseline 60.0 mm" in result.output
    assert {line.split()[0] for line in result.output.splitlines()} == {"ok"}


@pytest.mark.parametrize(
    ("edit_recording", "check", "level", "text"),
    [
        (
            edit_topics([RIGHT], lambda message: rec.shift_stamp(message, 10_000_000)),
            "pairing",
            "fault",
            "10.0 ms apart",
        ),
        (edit_topics([INFO], lambda message: message.k.fill(0)), "calibration", "fault", "uncalibrated"),
        (
            edit_topics([RIGHT_INFO], lambda message: message.p.put(3, 0)),
            "calibration",
            "fault",
            "baseline is zero",
        ),
        (edit_topics([IMAGE, RIGHT], lambda message: message.data.fill(3)), "exposure", "fault", "too dark"),
        (
            edit_topics([IMAGE, RIGHT], lambda message: message.data.fill(255)),
            "exposure",
            "fault",
            "overexposed",
        ),
        (
            edit_topics(
                [IMAGE], lambda message: rec.set_pixels(message, rec.get_pixels(message)[..., [1, 1, 1]])
            ),
            "encodings",
            "fault",
            "grey",
        ),
        (
            edit_topics([RIGHT], lambda message: setattr(message, "encoding", "nv99")),
            "encodings",
            "fault",
            "nv99",
        ),
        (lambda entries: rec.remove_topics(entries, "/tf_static"), "transforms", "fault", "nothing links"),
        (lambda entries: entries[:11] + entries[26:], "rates", "warning", "once for 0.40 s"),
        (lambda entries: rec.create_faulty_stereo_recording(swap=True), "rectification", "fault", "swapped"),
        (
            lambda entries: rec.create_faulty_stereo_recording(swap=False),
            "rectification",
            "fault",
            "3.0 px out of line",
        ),
    ],
)
def test_diagnose_bag_reports_fault_under_its_check(tmp_path, edit_recording, check, level, text):
    problems = get_problems(
        diagnose_bag(rec.write_bag(tmp_path / "bag", edit_recording(create_recording())), SETTINGS)
    )
    assert problems[check].level == level and text in problems[check].message
    assert not [name for name, finding in problems.items() if name != check and finding.level == "fault"]


def test_doctor_reports_independent_faults_together(tmp_path):
    entries = edit_topics([RIGHT], lambda message: rec.shift_stamp(message, 10_000_000))(
        edit_topics([INFO], lambda message: message.k.fill(0))(create_recording())
    )
    result = rec.run_command("doctor", rec.write_bag(tmp_path / "bag", entries))
    assert result.exit_code == 1 and "found 2 faults" in result.output


@pytest.mark.parametrize("command", ["doctor", "replay"])
def test_config_option_takes_camera_preset(tmp_path, command):
    preset = Path(__file__).parents[2] / "config/cameras/stereo.yaml"
    names = {
        IMAGE: "/left/image_raw",
        INFO: "/left/camera_info",
        RIGHT: "/right/image_raw",
        RIGHT_INFO: "/right/camera_info",
    }
    entries = create_recording(frame_count=2)
    renamed = [[names[topic], *rest] for topic, *rest in entries if topic in names]
    arguments = command, rec.write_bag(tmp_path / "bag", entries + renamed)
    arguments += "--method", "kmeans_hull"
    if command == "replay":
        arguments += "--output", tmp_path / "out"
    assert "several cameras" in rec.run_command(*arguments).output
    result = rec.run_command(*arguments, "--config", preset)
    assert result.exit_code == 0 and "/left/image_raw with /right/image_raw" in result.output


def test_legacy_topic_option_overrides_legacy_config_key(clean_bag, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump({"version": 1, "info_topic": INFO, "partner_topic": "/missing"}))
    assert "unknown topic '/missing'" in rec.run_command("doctor", clean_bag, "--config", config).output
    assert rec.run_command("doctor", clean_bag, "--config", config, "--partner-topic", RIGHT).exit_code == 0


def test_diagnose_bag_warns_of_corrected_rig(tmp_path):
    entries = edit_topics(
        [RIGHT], lambda message: rec.set_pixels(message, np.roll(rec.get_pixels(message), 1, 0))
    )(create_recording())
    findings = diagnose_bag(
        rec.write_bag(tmp_path / "bag", entries), SETTINGS, None, {"method": "kmeans_hull"}
    )
    assert "fault" not in {finding.level for finding in findings}
    estimate = next(finding for finding in findings if finding.message.startswith("vertical offset"))
    assert estimate.level == "warning" and float(estimate.message.split()[2]) == pytest.approx(1, abs=0.15)


def test_diagnose_bag_checks_root_frame_without_target_frame(tmp_path):
    entries = create_recording(frame_count=2)
    entries.insert(
        0, ["/tf_static", entries[0][1], rec.create_transform_message("tool", "camera_optical_frame")]
    )
    findings = diagnose_bag(
        rec.write_bag(tmp_path / "bag", entries), DiscoverySettings(), None, {"method": "kmeans_hull"}
    )
    assert "two parents" in get_problems(findings)["transforms"].message


def test_describe_estimates_warns_only_of_significant_errors():
    estimates = {
        "clock_offset_s": ParameterEstimate(0.05, 0.03),
        "hand_eye_y_deg": ParameterEstimate(2.0, 0.3),
    }
    clock, hand_eye, missing = describe_estimates(estimates, is_stereo=False)
    assert (clock.level, hand_eye.level) == ("ok", "warning") and "+2.000 +/- 0.300 deg" in hand_eye.message
    assert "motion: hand-eye rotation about x, hand-eye rotation about z." in missing.message


class RecordedSource:
    """Plays a recording as a live source, on which some topics are silent."""

    def __init__(self, *silent_topics):
        types = {topic: message.__msgtype__ for topic, _, message in create_recording()}
        self.topics = [
            Topic(name, message_type, is_best_effort=name == IMAGE) for name, message_type in types.items()
        ]
        self.silent_topics, self.detector_topics = silent_topics, []

    def read_messages(self, names):
        return (
            tuple(entry)
            for entry in rec.remove_topics(create_recording(), *self.silent_topics)
            if entry[0] in names
        )


def test_diagnose_live_source_warns_of_best_effort():
    assert [
        (finding.check, finding.level)
        for finding in get_problems(diagnose_live_source(RecordedSource(), SETTINGS)).values()
    ] == [("QoS", "warning")]


def test_diagnose_live_source_names_silent_topic():
    assert f"{RIGHT} is silent" in diagnose_live_source(RecordedSource(RIGHT), SETTINGS)[0].message
