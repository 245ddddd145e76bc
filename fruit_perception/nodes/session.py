"""The active detector: for each camera, a worker thread decodes frames, runs the pipeline and publishes."""

import traceback
from collections import Counter, deque
from functools import partial
from statistics import median
from time import monotonic_ns, perf_counter

from rclpy.node import Node

from fruit_perception.camera.camera import SynchronizedMessages
from fruit_perception.camera.frame import Frame
from fruit_perception.camera.messages import get_frame_id
from fruit_perception.config import Settings
from fruit_perception.errors import InputError
from fruit_perception.lighting.monitor import small_sample
from fruit_perception.nodes.camera_subscriber import CameraSubscriber
from fruit_perception.nodes.diagnostics import ERROR, PUBLISH_PERIOD_S, WARN, DiagnosticsPublisher
from fruit_perception.nodes.pick_services import PickServices
from fruit_perception.nodes.publishers import ResultPublisher, create_image_message
from fruit_perception.nodes.worker import LatestJobWorker
from fruit_perception.online_training import PrimaryCameraSelector
from fruit_perception.pipeline import Pipeline
from fruit_perception.result import Result, WithheldReason
from fruit_perception.srv import GetSample

CLOCK_TIMEOUT_NS = 2_000_000_000
"""A camera that has been silent for this long no longer sets the pick services' clock."""
OVERLOADED_VISUALIZATION_PERIOD_S = 0.25


def create_subscribers(node: Node, settings: Settings) -> dict[str, CameraSubscriber]:
    """Return a subscriber for each camera name, not yet subscribed, or raise an `InputError`."""
    subscribers, names_by_topic = {}, dict[str, str]()
    for name, camera_settings in settings.split_by_camera().items():
        if name and not all(part.isascii() and part.isidentifier() for part in name.split("/")):
            raise InputError(f"cameras has the name {name!r}; expected a relative ROS name, such as wrist")
        try:
            subscribers[name] = CameraSubscriber(node, camera_settings.camera)
        except InputError as error:
            raise InputError(f"camera {name}: " * bool(name) + str(error)) from None
        topic = subscribers[name].frame_loop.topics.image
        if (other_name := names_by_topic.setdefault(topic, name)) != name:
            raise InputError(f"cameras {other_name} and {name} both read {topic}: set {name}.image_topic")
    return subscribers


class DetectorSession:
    """Runs from construction until `close`. `pipeline` may be replaced if the camera settings are equal."""

    def __init__(
        self,
        node: Node,
        pipeline: Pipeline,
        publisher: ResultPublisher,
        pick_services: PickServices,
        diagnostics: DiagnosticsPublisher,
    ) -> None:
        self.pipeline, self.publisher, self.pick_services = pipeline, publisher, pick_services
        self._node = node
        self._primary_camera = PrimaryCameraSelector()
        self._sample_frame: Frame | None = None
        self._last_frames_ns: dict[str, tuple[int, int]] = {}
        """The stamp and the arrival time of each camera's last frame."""
        subscribers = create_subscribers(node, pipeline.settings)
        publisher.advertise_overlays(subscribers)
        self._sample_service = node.create_service(GetSample, "get_sample", self._on_get_sample)
        # Each subscriber receives all transforms, even while its camera is silent.
        pick_services.transforms = next(iter(subscribers.values())).frame_loop.transforms
        self._cameras = [CameraSession(self, name, each, diagnostics) for name, each in subscribers.items()]

    def close(self) -> None:
        """Stop processing. Nothing is published after this returns."""
        for camera in self._cameras:
            camera.close()
        self.pick_services.transforms = None
        self._node.destroy_service(self._sample_service)

    def describe_topics(self) -> str:
        """Return the image topics of all cameras, for the log."""
        all_topics = (camera.frame_loop.topics for camera in self._cameras)
        return "; ".join(f"{topics.image} and {topics.secondary_image}" for topics in all_topics)

    def check_health(self) -> None:
        """Report the faults of each camera since the last call."""
        for camera in self._cameras:
            camera.check_health()

    def get_statistics(self) -> dict[str, object]:
        """Return the values of all cameras, by their keys in /diagnostics."""
        return {
            camera.prefix + key: value
            for camera in self._cameras
            for key, value in camera.get_statistics().items()
        }

    def update_clock(self, camera_name: str, stamp_ns: int) -> None:
        """Advance the pick services' clock, unless another active camera is already past `stamp_ns`."""
        now_ns = monotonic_ns()
        self._last_frames_ns[camera_name] = stamp_ns, now_ns
        active_frames = (
            each for each in self._last_frames_ns.values() if now_ns - each[1] < CLOCK_TIMEOUT_NS
        )
        if stamp_ns == max(active_frames)[0]:
            self.pick_services.update_clock(stamp_ns)

    def store_sample_frame(self, camera_name: str, frame: Frame) -> bool:
        """Keep `frame` for get_sample and return True, if it is from the primary camera."""
        if is_primary := self._primary_camera.accept_frame(camera_name, monotonic_ns()):
            self._sample_frame = frame
        return is_primary

    def _on_get_sample(self, _: GetSample.Request, response: GetSample.Response) -> GetSample.Response:
        if frame := self._sample_frame:
            response.sample = create_image_message(frame.stamp_ns, "", small_sample(frame.image))
        return response


class CameraSession:
    """One camera of `session`. It has its own worker thread, so that a slow camera delays no other."""

    def __init__(
        self,
        session: DetectorSession,
        name: str,
        subscriber: CameraSubscriber,
        diagnostics: DiagnosticsPublisher,
    ) -> None:
        self.prefix = f"{name}: " if name else ""
        """Of the camera's keys and messages in /diagnostics."""
        self.frame_loop = subscriber.frame_loop
        self._session, self._name, self._subscriber = session, name, subscriber
        self._diagnostics = diagnostics.with_prefix(self.prefix)
        self._counts = Counter({"frames answered": 0, "frames withheld": 0, "fruit located": 0})
        self._frame_durations_s: deque[float] = deque([0.0], maxlen=31)
        self._reported_drop_count = 0
        self._calibration_values: dict[str, str] = {}
        """The worker replaces it as a whole: the estimators may be read only from its thread."""
        self._calibration_time_s = self._visualization_time_s = float("-inf")
        self._worker = LatestJobWorker(self._on_worker_error)
        subscriber.subscribe(self._submit_frames)

    def close(self) -> None:
        """Unsubscribe, and wait for the running frame."""
        self._subscriber.close()
        self._worker.close()

    def check_health(self) -> None:
        """Adapt to changed publishers, and report the faults since the last call."""
        self._subscriber.match_publishers()
        self._subscriber.report_faults(self._diagnostics)
        drop_count = self._worker.drop_count
        if drop_count - self._reported_drop_count > 1:
            self._diagnostics.report_fault(
                "overload",
                "Frames arrive faster than they are processed. Lower the frame rate or the resolution, "
                "or select a faster method.",
                WARN,
            )
        self._reported_drop_count = drop_count

    def get_statistics(self) -> dict[str, object]:
        """Return the counts since activation and the calibration estimates, by their keys in /diagnostics."""
        return {
            "images received": self._subscriber.image_count,
            "frames dropped": self._worker.drop_count,
            **self._counts.copy(),
            **{
                f"frames lost: {reason.value}": count
                for reason, count, _ in self.frame_loop.faults.get_entries()
            },
            "median ms a frame": f"{1000 * median(self._frame_durations_s.copy()):.1f}",
            **self._calibration_values,
        }

    def _submit_frames(self, frames: list[SynchronizedMessages]) -> None:
        self._session.update_clock(self._name, frames[-1].stamp_ns)
        self._worker.submit_jobs([partial(self._process_frame, messages) for messages in frames])

    def _process_frame(self, messages: SynchronizedMessages) -> None:
        start_s, pipeline = perf_counter(), self._session.pipeline
        frame, publisher = self.frame_loop.decode_frame(messages), self._session.publisher
        if frame is None:
            return
        is_primary = self._session.store_sample_frame(self._name, frame)
        result = pipeline.process(frame, camera_name=self._name)
        if result.fruits_before_time_jump is not None:
            self._counts["jumps back in time"] += 1
            self._diagnostics.report_fault(
                "time", "Time jumped back, as in a looped bag. Tracks were reset.", WARN
            )
        if not result.withheld_reason:
            publisher.publish_fruits(result, get_frame_id(messages.image), pipeline.crop.name)
            self._session.pick_services.publish_obstacles(self._name, messages)
            self._session.pick_services.save_map_if_due()
        self._report_result(result)
        self._frame_durations_s.append(perf_counter() - start_s)
        if start_s - self._calibration_time_s >= PUBLISH_PERIOD_S:
            self._calibration_time_s = start_s
            self._update_calibration_values(pipeline)
        if is_primary and pipeline.observer.method.online_trainer:
            publisher.publish_light(frame)
        is_throttled = start_s - self._visualization_time_s < OVERLOADED_VISUALIZATION_PERIOD_S
        if not (self._worker.is_overloaded and is_throttled):
            self._visualization_time_s = start_s
            overlay_names = {self._name, ""} if is_primary else {self._name}
            publisher.publish_visualization(frame, get_frame_id(messages.image), result, overlay_names)

    def _report_result(self, result: Result) -> None:
        if result.warning:
            self._diagnostics.report_fault("warning", result.warning, WARN)
        if result.withheld_reason:
            self._counts.update(["frames withheld", f"frames withheld: {result.withheld_cause}"])
            level = WARN if result.withheld_reason is WithheldReason.NO_MODEL else ERROR
            self._diagnostics.report_fault("withheld", result.withheld, level)
        else:
            self._counts.update({"frames answered": 1, "fruit located": len(result.fruits)})
            for rejection, count in result.rejections.items():
                self._counts[f"no pose: {rejection.description}"] += count

    def _update_calibration_values(self, pipeline: Pipeline) -> None:
        values: dict[str, str] = {}
        for name, (value, sigma) in pipeline.observers[self._name].estimate_calibration().items():
            values |= {name: f"{value:.4f}", f"{name} sigma": f"{sigma:.4f}"}
        self._calibration_values = values

    def _on_worker_error(self, error: Exception) -> None:
        self._counts["frames lost: internal error"] += 1
        trace = "".join(traceback.format_exception(error))
        self._diagnostics.report_fault(
            "internal error", f"An internal error dropped a frame. Please report it:\n{trace}"
        )
