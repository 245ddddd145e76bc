"""`lifecycle_manager`: keeps the detector active, and runs its method's online trainer in this process."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from std_srvs.srv import Trigger

from fruit_perception.camera.decoding import decode_colour
from fruit_perception.camera.messages import get_stamp_ns
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.registry import load_method
from fruit_perception.errors import InputError
from fruit_perception.lighting.monitor import LightMeasurement
from fruit_perception.messages.fruits import create_model_message
from fruit_perception.msg import ElmModel as ModelMessage
from fruit_perception.msg import ErrorCode
from fruit_perception.msg import Light as LightMessage
from fruit_perception.nodes.diagnostics import WARN, DiagnosticsPublisher
from fruit_perception.nodes.runtime import create_latched_qos, create_ros_message, run_node
from fruit_perception.nodes.service_client import AsyncServiceClient
from fruit_perception.nodes.supervisor import Supervisor
from fruit_perception.online_training import OnlineTraining, parse_model
from fruit_perception.srv import GetSample, ModelFile
from fruit_perception.util.files import write_atomically
from fruit_perception.util.records import read_small_file


class LifecycleManager(Node):
    """It reads the crop, the method and the lighting settings from the detector's parameters."""

    def __init__(self) -> None:
        super().__init__("lifecycle_manager")
        self._method_name = self._model_path = ""
        self._training: OnlineTraining | None = None
        """None unless the detector's method has an online trainer."""
        self._latest_training: OnlineTraining | None = None
        """Keeps the model while the detector uses another method."""
        self._counts = Counter({"models accepted": 0, "models rejected": 0})
        self._diagnostics = DiagnosticsPublisher(
            self, lambda: (f"The detector is {self._supervisor.state}", self._counts)
        )
        detector_name = self._declare_read_only(
            "detector", "fruit_detector", "The name of the node to manage."
        )
        autostart = self._declare_read_only("autostart", True, "Configure and activate the detector.")
        self._supervisor = Supervisor(self, detector_name, autostart, self._diagnostics, self._apply_settings)
        self._sample_client = AsyncServiceClient(self, GetSample, "get_sample")
        self._model_publisher = self.create_publisher(ModelMessage, "elm_model", create_latched_qos())
        self.create_subscription(LightMessage, "light", self._on_light, 100)
        self.create_service(Trigger, "retrain", partial(self._handle_request, self._force_retraining))
        self.create_service(ModelFile, "save_model", partial(self._handle_request, self._save_model))
        self.create_service(ModelFile, "load_model", partial(self._handle_request, self._load_model))

    def _declare_read_only(self, name: str, default: Any, description: str) -> Any:
        descriptor = ParameterDescriptor(description=description, read_only=True)
        return self.declare_parameter(name, default, descriptor).value

    def _apply_settings(self, settings: Settings) -> None:
        crop, model_path = load_crop(settings.detection.crop), settings.detection.model
        self._method_name = settings.detection.method or crop.method
        method = load_method(self._method_name)
        if not method.online_trainer:
            self._training, self._model_path = None, ""
            return
        training = self._latest_training
        if training is None or (training.method, training.crop) != (method, crop):
            training, self._model_path = OnlineTraining(method, crop, settings.lighting), ""
        self._training = self._latest_training = training
        training.trainer.settings = settings.lighting
        if model_path and model_path != self._model_path:
            self._load_model(training, ModelFile.Request(path=model_path))
        self._model_path = model_path

    def _on_light(self, message: LightMessage) -> None:
        light = LightMeasurement(*message.values)
        if self._training and self._training.observe_light(get_stamp_ns(message), light):
            self._sample_client.send_request(GetSample.Request(), self._on_sample)

    def _on_sample(self, response: GetSample.Response) -> None:
        if self._training is None or not response.sample.width:
            return
        result = self._training.add_sample(get_stamp_ns(response.sample), decode_colour(response.sample))
        if result is None:
            return
        self._counts["models accepted" if result.accepted else "models rejected"] += 1
        if result.accepted:
            self._publish_model(self._training, result.stamp_ns, result.cause)
            self.get_logger().info(f"Accepted a new model ({result.cause}): {result.reason}.")
        else:
            message = f"Rejected a retrained model ({result.cause}): {result.reason}"
            self._diagnostics.report_fault("rejected", message, WARN)

    def _publish_model(self, training: OnlineTraining, stamp_ns: int, cause: str) -> None:
        assert training.trainer.model is not None
        data = training.trainer.model.to_bytes()
        self._model_publisher.publish(
            create_model_message(create_ros_message, stamp_ns, training.crop.name, cause, data)
        )

    def _handle_request(
        self, handler: Callable[[OnlineTraining, Any], str], request: Any, response: Any
    ) -> Any:
        """Fill `response` with the message that `handler` returns, or with its error."""
        try:
            if not self._method_name:
                raise InputError("the detector is not configured yet")
            if self._training is None:
                raise InputError(f"the detector's method is {self._method_name}, which has no online trainer")
            response.success, response.message = True, handler(self._training, request)
        except (ValueError, OSError) as error:
            response.message = str(error)
            if isinstance(response, ModelFile.Response):
                has_no_model = self._training is not None and self._training.trainer.model is None
                is_waiting = self._training is None or (has_no_model and handler == self._save_model)
                response.error_code = ErrorCode.NOT_READY if is_waiting else ErrorCode.FILE_ERROR
        return response

    def _force_retraining(self, training: OnlineTraining, _: Trigger.Request) -> str:
        training.trainer.force_retraining()
        return "retraining on the next frames that show fruit; the model will be published on elm_model"

    def _save_model(self, training: OnlineTraining, request: ModelFile.Request) -> str:
        if training.trainer.model is None:
            raise InputError("there is no model yet: it is trained on the first frames that show fruit")
        path = Path(request.path).expanduser().absolute()
        if path.exists():
            try:
                parse_model(training.method, training.crop, read_small_file(path), str(path))
            except InputError:
                raise InputError(
                    f"{path} exists and is not a model for this method and crop: give another path"
                ) from None
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(training.trainer.model.to_bytes())
        return f"saved {path}"

    def _load_model(self, training: OnlineTraining, request: ModelFile.Request) -> str:
        data = read_small_file(Path(request.path).expanduser())
        training.trainer.model = parse_model(training.method, training.crop, data, request.path)
        self._publish_model(training, training.newest_stamp_ns, f"loaded from {request.path}")
        return f"loaded {request.path}"


def main() -> None:
    """Run the `lifecycle_manager` executable."""
    run_node(LifecycleManager)
