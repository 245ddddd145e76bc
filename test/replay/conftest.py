import pytest
import recordings as rec


@pytest.fixture(scope="session")
def clean_bag(tmp_path_factory):
    """A simulated stereo bag without faults."""
    return rec.write_bag(tmp_path_factory.mktemp("bags") / "clean", rec.create_recording())


@pytest.fixture(scope="session")
def reference_results(clean_bag, tmp_path_factory):
    """The output directory of a replay of `clean_bag`."""
    output_directory = tmp_path_factory.mktemp("results")
    result = rec.run_replay(clean_bag, output_directory)
    assert result.exit_code == 0, result.output
    return output_directory


@pytest.fixture
def assert_matches_reference(reference_results, tmp_path):
    """A function that replays a bag into tmp_path/out and compares its observations with the reference."""

    def replay_and_compare(bag, *options):
        result = rec.run_replay(bag, tmp_path / "out", "--overwrite", *options)
        assert result.exit_code == 0, result.output
        assert rec.read_csv_rows(tmp_path / "out/observations.csv") == rec.read_csv_rows(
            reference_results / "observations.csv"
        )
        return result

    return replay_and_compare
