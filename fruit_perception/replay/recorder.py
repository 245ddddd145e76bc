"""Writes the outputs of each frame on a background thread, while the next frame is processed."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2

from fruit_perception.lighting.retraining import RetrainingResult
from fruit_perception.overlay import draw_overlay
from fruit_perception.replay.frame_source import BagFrame
from fruit_perception.replay.results_bag import ResultsBag, open_results_bag
from fruit_perception.replay.tables import OBSERVATION_COLUMNS, format_observation_rows, open_csv_writer
from fruit_perception.result import Result


@dataclass
class Recorder:
    """Writes observations.csv, results.mcap and the overlays."""

    _csv_writer: Any
    _results_bag: ResultsBag
    _overlay_directory: Path | None
    _executor: ThreadPoolExecutor
    _pending_write: Future[None] | None = None
    _frame_count: int = 0

    def record_frame(self, bag_frame: BagFrame, retraining: RetrainingResult | None, result: Result) -> None:
        """Wait until the previous frame is written, and start writing this one."""
        self.flush()
        self._pending_write = self._executor.submit(self._write_frame, bag_frame, retraining, result)

    def flush(self) -> None:
        """Wait for the pending write, and re-raise its exception if it failed."""
        if self._pending_write:
            self._pending_write.result()

    def _write_frame(self, bag_frame: BagFrame, retraining: RetrainingResult | None, result: Result) -> None:
        self._frame_count += 1
        if retraining:
            self._results_bag.write_model(bag_frame.time_ns, retraining)
        if not result.withheld_reason:  # an empty array would mean that the frame has no fruit
            self._results_bag.write_result(bag_frame.time_ns, result)
            self._csv_writer.writerows(format_observation_rows(result, bag_frame.camera_name))
        if self._overlay_directory:
            jpeg = cv2.imencode(".jpg", draw_overlay(bag_frame.frame, result))[1].ravel()
            (self._overlay_directory / f"{self._frame_count:06d}_{result.stamp_ns}.jpg").write_bytes(
                jpeg.data
            )
            self._results_bag.write_overlay(bag_frame.time_ns, result, jpeg, bag_frame.camera_name)


@contextmanager
def open_recorder(directory: Path, crop_name: str, save_overlays: bool) -> Iterator[Recorder]:
    """Yield a recorder that writes into `directory`. Its files are complete when the block exits."""
    overlay_directory = directory / "overlays" if save_overlays else None
    if overlay_directory:
        overlay_directory.mkdir()
    with (
        open_csv_writer(directory / "observations.csv", OBSERVATION_COLUMNS) as csv_writer,
        open_results_bag(directory / "results.mcap", crop_name) as results_bag,
        ThreadPoolExecutor(1, "writer") as executor,
    ):
        recorder = Recorder(csv_writer, results_bag, overlay_directory, executor)
        yield recorder
        recorder.flush()
