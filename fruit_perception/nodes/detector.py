"""`fruit_detector`: the lifecycle node that runs the whole pipeline."""

import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn

from fruit_perception.config import Settings
from fruit_perception.errors import InputError
from fruit_perception.msg import ElmModel as ModelMessage
from fruit_perception.nodes.camera_subscriber import CameraSubscriber
from fruit_perception.nodes.diagnostics import WARN, DiagnosticsPublisher
from fruit_perception.nodes.image_backend import select_image_backend
from fruit_perception.nodes.parameters import SettingsParameters
from fruit_perception.nodes.pick_services import PickServices
from fruit_perception.nodes.publishers import ResultPublisher
from fruit_perception.nodes.runtime import create_latched_qos, create_steady_timer, run_node
from fruit_perception.nodes.session import DetectorSession, create_subscribers
from fruit_perception.nodes.supervisor import ManagerWatchdog
from fruit_perception.online_training import parse_model
from fruit_perception.pipeline import Pipeline

HEALTH_CHECK_PERIOD_S = 0.2


class _WarmUp(NamedTuple):
    """A new pipeline that is compiling in the background, to replace the current one."""

    pipeline: Pipeline
    future: Future


def _warm_up_kernels(pipeline: Pipeline, subscribers: Mapping[str, CameraSubscriber]) -> None:
    pipeline.warm_up()
    for subscriber in subscribers.values():
        subscriber.frame_loop.camera.warm_up()


def _get_kernel_settings(pipeline: Pipeline) -> list[object]:
    """Return the settings that determine which models and kernels `pipeline` needs."""
    return [
        (each.settings.detection, each.settings.camera.depth_source) for each in pipeline.observers.values()
    ]


def _get_camera_settings(pipeline: Pipeline) -> dict[str, object]:
    return {name: observer.settings.camera for name, observer in pipeline.observers.items()}


class FruitDetector(LifecycleNode):
    """Configuring loads and compiles; activating subscribes. Parameters may change in any state."""

    def __init__(self) -> None:
        super().__init__(
            "fruit_detector",
            allow_undeclared_parameters=True,
            automatically_declare_parameters_from_overrides=True,
        )
        self._pipeline: Pipeline | None = None
        self._session: DetectorSession | None = None
        self._warm_up: _WarmUp | None = None
        self._warm_up_executor = ThreadPoolExecutor(1)
        self._model_message: ModelMessage | None = None
        self._failure_message = ""
        self._has_transition_started = False
        self._settings_parameters = SettingsParameters(self, self._apply_settings)
        self._diagnostics = DiagnosticsPublisher(self, self._get_status)
        self._manager_watchdog = ManagerWatchdog(self, self._diagnostics)
        self._pick_services = PickServices(self)
        self._result_publisher = ResultPublisher(self, self._pick_services)
        self.create_subscription(ModelMessage, "elm_model", self._on_model, create_latched_qos())
        create_steady_timer(self, HEALTH_CHECK_PERIOD_S, self._check_health)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(self._on_change_state, service.callback)
        self.get_logger().info(f"Image backend: {select_image_backend().name}.")

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("configure", self._configure_pipeline)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("activate", self._start_session)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("deactivate", self._stop_session)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("clean up", self._release_pipeline)

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self._stop_session()
        super().destroy_node()

    def _run_transition(self, name: str, step: Callable[[], None]) -> TransitionCallbackReturn:
        """Run `step`, and report its exception, which rclpy would discard."""
        self._has_transition_started = True
        try:
            step()
        except Exception as error:
            cause = error if isinstance(error, InputError) else traceback.format_exc()
            self._failure_message = f"cannot {name}: {cause}"
            self._diagnostics.report_fault("transition", self._failure_message)
            return TransitionCallbackReturn.FAILURE
        finally:
            self._manager_watchdog.restart_timeout()
        self._failure_message = ""
        return TransitionCallbackReturn.SUCCESS

    def _on_change_state(
        self, change_state: Callable, request: ChangeState.Request, response: ChangeState.Response
    ) -> ChangeState.Response:
        """Report an invalid transition, which is one that rclpy runs no callback for.

        Before Kilted, rclpy raises on it and sends no response. From Kilted on, it returns success=False.
        """
        self._has_transition_started = response.success = False
        with suppress(RuntimeError):
            response = change_state(request, response)
        if not self._has_transition_started:
            name = request.transition.label or request.transition.id
            self._diagnostics.report_fault(
                "request", f"refused transition {name}: this state does not allow it", WARN
            )
        return response

    def _configure_pipeline(self) -> None:
        settings = self._settings_parameters.get_settings()
        pipeline = Pipeline(settings)
        _warm_up_kernels(pipeline, create_subscribers(self, settings))
        self._restore_model(pipeline)
        self._install_pipeline(pipeline)

    def _start_session(self) -> None:
        assert self._pipeline is not None
        self._session = DetectorSession(
            self, self._pipeline, self._result_publisher, self._pick_services, self._diagnostics
        )
        self.get_logger().info(f"{self._get_status()[0]} in {self._session.describe_topics()}.")

    def _stop_session(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def _release_pipeline(self) -> None:
        self._stop_session()
        self._pipeline = self._warm_up = None
        self._pick_services.set_tracker(None)

    def _apply_settings(self, settings: Settings) -> None:
        """Build a pipeline with `settings`. The current one keeps running until the new one has warmed up."""
        if self._pipeline is None:
            return
        subscribers, pipeline = create_subscribers(self, settings), self._pipeline.reconfigure(settings)
        self._failure_message = ""
        is_same_model = settings.detection.model == self._pipeline.settings.detection.model
        if pipeline.crop == self._pipeline.crop and (is_same_model or pipeline.elm is None):
            self._restore_model(pipeline)
        if _get_kernel_settings(pipeline) != _get_kernel_settings(self._pipeline):
            self._warm_up = _WarmUp(
                pipeline, self._warm_up_executor.submit(_warm_up_kernels, pipeline, subscribers)
            )
        else:
            self._warm_up = None
            self._install_pipeline(pipeline)

    def _install_pipeline(self, pipeline: Pipeline) -> None:
        needs_restart = self._session and _get_camera_settings(pipeline) != _get_camera_settings(
            self._session.pipeline
        )
        if needs_restart:
            self._stop_session()
        self._pipeline = pipeline
        self._pick_services.set_tracker(pipeline.tracker)
        if needs_restart:
            self._run_transition("apply the new camera settings", self._start_session)
        elif self._session is not None:
            self._session.pipeline = pipeline

    def _on_model(self, message: ModelMessage) -> None:
        pipelines = self._pipeline, self._warm_up.pipeline if self._warm_up else None
        if all(self._load_model(pipeline, message) for pipeline in pipelines if pipeline):
            self._model_message = message

    def _restore_model(self, pipeline: Pipeline) -> None:
        """Give a new pipeline the latest model from the manager, which publishes each model only once."""
        if self._model_message and not self._load_model(pipeline, self._model_message):
            self._model_message = None

    def _load_model(self, pipeline: Pipeline, message: ModelMessage) -> bool:
        """Set the online model of `pipeline` if `message` applies to it. Return False if it is invalid."""
        method = pipeline.observer.method
        try:
            if method.online_trainer and message.crop == pipeline.crop.name:
                pipeline.elm = parse_model(
                    method, pipeline.crop, bytes(message.data), "the model on elm_model"
                )
        except InputError as error:
            self._diagnostics.report_fault("model", f"{error}. The current model is kept.")
            return False
        return True

    def _check_health(self) -> None:
        for key, message in self._pick_services.get_warnings().items():
            self._diagnostics.report_fault(key, message, WARN)
        if self._warm_up and self._warm_up.future.done():
            (pipeline, future), self._warm_up = self._warm_up, None
            outcome = self._run_transition(f"change to {pipeline.observer.method_name}", future.result)
            if outcome == TransitionCallbackReturn.SUCCESS:
                self._install_pipeline(pipeline)
        if self._failure_message:
            self._diagnostics.report_fault("transition", self._failure_message)
        if self._session is not None:
            self._session.check_health()
        self._manager_watchdog.check_heartbeat(is_manager_required=self._pipeline is None)

    def _get_status(self) -> tuple[str, dict[str, object]]:
        if self._session is None:
            return ("Inactive" if self._pipeline else "Unconfigured"), {}
        crop, method = self._session.pipeline.crop.name, self._session.pipeline.observer.method_name
        selection = {"crop": crop, "method": method, "image backend": select_image_backend().name}
        return f"Detecting {crop} with {method}", selection | self._session.get_statistics()


def main() -> None:
    """Run the `fruit_detector` executable."""
    run_node(FruitDetector)
