"""Detects in a bag's next frames while the current one is located and written."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from fruit_perception.detectors.registry import load_method, resolve_method_name
from fruit_perception.pipeline import Pipeline
from fruit_perception.replay.frame_source import BagFrame
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.result import Result
from fruit_perception.util.threads import resolve_thread_count

MAX_PENDING_FRAMES, MAX_PENDING_PIXELS = 8, 8_000_000
"""A keyframe takes as long as several other frames. With fewer frames pending, one core then idles."""


def create_replay_pipeline(settings: ReplaySettings) -> tuple[Pipeline, int]:
    """Return the pipeline, and the number of worker threads that detect in it."""
    method = load_method(resolve_method_name(settings.to_dict(exclude_unset=True)))
    if not method.is_thread_safe or method.online_trainer:
        pipeline = Pipeline(settings)
        return pipeline, int(pipeline.observer.is_streaming)
    thread_count = resolve_thread_count(settings.detection.threads)
    pipeline = Pipeline(settings.replace(threads=max(1, thread_count - 1)))  # one core locates and writes
    if pipeline.observer.is_streaming:
        return pipeline, 1  # one worker keeps the frames in order
    # A frame for each core is faster than splitting one frame.
    return Pipeline(settings.replace(threads=1)), thread_count


def prefetch_detections(
    frames: Iterable[BagFrame], pipeline: Pipeline, worker_count: int
) -> Generator[tuple[BagFrame, Result | None], None, None]:
    """Yield the frames in order with their detections. With no worker, detection is left to the caller."""
    if not worker_count:
        yield from ((bag_frame, None) for bag_frame in frames)
        return
    pending: deque[tuple[BagFrame, Future[Result]]] = deque()
    with ThreadPoolExecutor(worker_count, "detect") as pool:
        for bag_frame in frames:
            observer = pipeline.observers[bag_frame.camera_name]
            pending.append((bag_frame, pool.submit(observer.detect, bag_frame.frame)))
            max_count = min(MAX_PENDING_FRAMES, MAX_PENDING_PIXELS // bag_frame.frame.image[..., 0].size)
            if len(pending) > max(worker_count + 1, max_count):
                oldest, future = pending.popleft()
                yield oldest, future.result()
        yield from ((bag_frame, future.result()) for bag_frame, future in pending)
