"""Short versions of the mutation and bag length benchmarks."""

import tracemalloc

import pytest
import recordings as rec

from benchmarks import mutations
from fruit_perception.replay.run import replay_bag
from fruit_perception.replay.settings import ReplaySettings


def test_mutated_inputs_are_accepted_or_raise_input_error(tmp_path):
    outcomes = list(mutations.run_mutations(tmp_path, range(240), methods=("otsu_elm",)))
    assert [outcome for outcome in outcomes if outcome.status not in ("accepted", "refused")] == []
    assert {outcome.status for outcome in outcomes} == {"accepted", "refused"}


@pytest.mark.usefixtures("reference_results")  # loads the kernels before memory is measured
def test_replay_memory_does_not_grow_with_bag_length(tmp_path):
    settings, peaks = ReplaySettings.checked({"method": "kmeans_hull", "target_frame": "odom"}), []
    for frames in (12, 60):
        bag = rec.write_bag(tmp_path / f"bag{frames}", rec.create_recording(frame_count=frames))
        tracemalloc.start()
        assert replay_bag(bag, tmp_path / f"out{frames}", settings)["frames"] == frames
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.2 * (tmp_path / "bag60/bag60.mcap").stat().st_size
