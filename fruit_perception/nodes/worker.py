"""A worker thread that runs only the newest jobs, which bounds latency and memory."""

from collections import deque
from collections.abc import Callable, Sequence
from threading import Condition, Thread

Job = Callable[[], None]


class LatestJobWorker:
    """Runs jobs in order. New jobs replace the queued ones, which are counted in `drop_count`."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.drop_count = 0
        self._on_error = on_error
        self._queue: deque[Job] = deque()
        self._is_open = True
        self._condition = Condition()
        self._thread = Thread(target=self._run_jobs, name="frames", daemon=True)
        self._thread.start()

    @property
    def is_overloaded(self) -> bool:
        """Whether a job is queued."""
        return bool(self._queue)

    def submit_jobs(self, jobs: Sequence[Job]) -> None:
        """Replace the queue with all of `jobs`, since one late transform can complete several frames."""
        with self._condition:
            self.drop_count += len(self._queue)
            self._queue = deque(jobs)
            self._condition.notify()

    def close(self) -> None:
        """Wait for the running job, and discard the queued ones."""
        with self._condition:
            self._is_open = False
            self._condition.notify()
        self._thread.join()

    def _run_jobs(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or not self._is_open)
                if not self._is_open:
                    return
                job = self._queue.popleft()
            try:
                job()
            except Exception as error:
                self._on_error(error)
