"""The current code opens results that release 0.1.0 wrote.

`release_results/` is the output of that release, without report.html, for the `clean_bag` recording and the
options `--method kmeans_hull --target-frame odom`. Only the bag path in summary.json was edited.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import recordings as rec

from fruit_perception.bags.reader import Bag
from fruit_perception.replay.batch import write_table

RELEASE_RESULTS = Path(__file__).parent / "release_results"


def test_release_config_reproduces_release_csv_files(clean_bag, tmp_path):
    result = rec.run_command(
        "replay", clean_bag, "--config", RELEASE_RESULTS / "config.yaml", "--output", tmp_path
    )
    assert result.exit_code == 0, result.output
    for name in ("observations.csv", "fruits.csv"):
        actual, expected = rec.read_csv_rows(tmp_path / name), rec.read_csv_rows(RELEASE_RESULTS / name)
        assert list(actual[0])[: len(expected[0])] == list(expected[0])
        # Stereo matching now models blur and highlights, which moves a few poses by up to 4 mm.
        assert rec.get_positions(actual) == pytest.approx(rec.get_positions(expected), abs=5e-3)
    actual, expected = rec.read_summary(tmp_path), rec.read_summary(RELEASE_RESULTS)
    assert actual.keys() >= expected.keys()
    assert actual["topics"].items() >= expected["topics"].items()


def test_batch_table_lists_release_results(tmp_path):
    shutil.copytree(RELEASE_RESULTS, tmp_path / "row")
    write_table(tmp_path / "season.csv", [])
    (row,) = rec.read_csv_rows(tmp_path / "season.csv")
    assert (row["name"], row["status"], row["frames"], row["fruits"]) == ("row", "done", "6", "4")


def test_replay_replaces_release_results_only_with_overwrite(clean_bag, tmp_path):
    output_directory = shutil.copytree(RELEASE_RESULTS, tmp_path / "out")
    result = rec.run_replay(clean_bag, output_directory)
    assert result.exit_code == 1 and "add --overwrite" in result.output
    assert rec.read_directory(output_directory) == rec.read_directory(RELEASE_RESULTS)
    assert rec.run_replay(clean_bag, output_directory, "--overwrite").exit_code == 0
    assert (
        rec.read_summary(output_directory)["fingerprint"] != rec.read_summary(RELEASE_RESULTS)["fingerprint"]
    )


def test_bag_reads_topics_of_release_results():
    with Bag(RELEASE_RESULTS / "results.mcap") as bag:
        topic_names = {topic.name for topic in bag.topics}
        entries = list(bag.read_messages(topic_names))
    assert topic_names == {"/fruits", "/fruit_poses", "/fruit_detections", "/fruit_markers"}
    assert all(message is not None for _, _, message in entries)
    arrays = rec.select_messages(entries, "/fruits")
    points = [fruit.pose.pose.position for array in arrays for fruit in array.fruits]
    expected = rec.get_positions(rec.read_csv_rows(RELEASE_RESULTS / "observations.csv"))
    assert np.array([(point.x, point.y, point.z) for point in points]) == pytest.approx(expected, abs=1e-6)
