import shutil

import pytest
import recordings as rec

from fruit_perception.bags.paths import find_bags
from fruit_perception.errors import InputError
from fruit_perception.replay.batch import create_jobs
from fruit_perception.replay.settings import ReplaySettings


def test_batch_continues_after_failed_bag_and_resumes(reference_results, clean_bag, tmp_path):
    bag_directory, output_directory = tmp_path / "bags", tmp_path / "out"
    shutil.copytree(clean_bag, bag_directory / "monday")
    (bag_directory / "=tuesday.mcap").write_text("not a bag")
    result = rec.run_replay(bag_directory, output_directory, "--jobs", 2)
    assert result.exit_code == 1 and "1 of 2 bags failed" in result.output
    table = [
        (row["name"], row["status"], row["fruits"])
        for row in rec.read_csv_rows(output_directory / "season.csv")
    ]
    assert table == [("'=tuesday", "failed", ""), ("monday", "done", str(rec.FRUIT_COUNT))]
    first_contents = rec.read_directory(output_directory / "monday")

    shutil.copy(clean_bag / "clean.mcap", bag_directory / "=tuesday.mcap")
    (output_directory / "=tuesday/.partial-of-a-killed-run").mkdir(parents=True)
    result = rec.run_replay(bag_directory, output_directory, "--jobs", 2)
    assert result.exit_code == 0 and result.output.count("already done") == 1
    assert rec.read_directory(output_directory / "monday") == first_contents and not list(
        output_directory.glob("*/.*")
    )
    assert rec.read_csv_rows(output_directory / "=tuesday/observations.csv") == rec.read_csv_rows(
        reference_results / "observations.csv"
    )

    earlier_rows, more_bags = rec.read_csv_rows(output_directory / "season.csv"), tmp_path / "more_bags"
    more_bags.mkdir()
    for name in ("thursday.mcap", "wednesday.bag"):
        (more_bags / name).write_text("not a bag")
    rec.run_replay(more_bags, output_directory)
    assert (
        rec.read_csv_rows(output_directory / "season.csv")[:2] == earlier_rows
        and len(rec.read_csv_rows(output_directory / "season.csv")) == 4
    )


def test_create_jobs_gives_each_bag_a_unique_directory(tmp_path):
    files = (
        "may/row/metadata.yaml may/row/row_0.db3 june/row/row_0.mcap june/row/row_1.mcap a.bag b.mcap c.mcap"
    )
    for name in [*files.split(), "out/results.mcap", "out/observations.csv"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    bags = find_bags([tmp_path, tmp_path / "may/row/metadata.yaml"])
    jobs = create_jobs(bags, tmp_path / "out", ReplaySettings.checked({"method": "kmeans_hull"}), False)
    assert sorted(job.output_directory.name for job in jobs) == ["a", "b", "c", "june_row", "may_row"]


def test_cluster_results_survive_a_killed_worker(tmp_path):
    pytest.importorskip("distributed")
    from benchmarks.cluster import compare_local_and_cluster

    comparison = compare_local_and_cluster(tmp_path, bag_count=2, frame_count=30, method="kmeans_hull")
    assert (
        comparison.was_interrupted
        and comparison.equal_file_count == comparison.file_count == 7
        and comparison.observation_count > 0
    )


def test_batch_keeps_a_table_that_no_replay_wrote(clean_bag, tmp_path):
    (tmp_path / "season.csv").write_text("row,tonnes\n")
    with pytest.raises(InputError, match="no replay wrote it"):
        create_jobs([clean_bag], tmp_path, ReplaySettings(), overwrite=True)
