"""Updates the online model during a replay, as the lifecycle manager does on a robot."""

from fruit_perception.camera.messages import Message, get_stamp_ns
from fruit_perception.errors import InputError
from fruit_perception.lighting.monitor import LightMeasurement, small_sample
from fruit_perception.lighting.retraining import RetrainingResult
from fruit_perception.online_training import OnlineTraining, PrimaryCameraSelector, parse_model
from fruit_perception.pipeline import Pipeline
from fruit_perception.replay.frame_source import BagFrame


class ReplayRetrainer:
    """Retrains on the bag's frames or, with `use_recorded_models`, loads the models that the bag recorded."""

    def __init__(self, pipeline: Pipeline, use_recorded_models: bool) -> None:
        method = pipeline.observer.method
        if use_recorded_models and not method.online_trainer:
            raise InputError(
                f"recorded_models is set, but method {pipeline.observer.method_name} has no online trainer: "
                "set --method to the method that was recorded"
            )
        self._pipeline = pipeline
        self._training: OnlineTraining | None = None
        if method.online_trainer and not use_recorded_models:
            self._training = OnlineTraining(method, pipeline.crop, pipeline.settings.lighting, pipeline.elm)
        self._model_message: Message | None = None
        self._primary_camera = PrimaryCameraSelector()

    def update_model(self, bag_frame: BagFrame, light: LightMeasurement) -> RetrainingResult | None:
        """Update the pipeline's model before it processes `bag_frame`. Return the result of a retraining."""
        if not self._primary_camera.accept_frame(bag_frame.camera_name, bag_frame.time_ns):
            return None
        frame, result = bag_frame.frame, None
        if self._training:
            if self._training.observe_light(frame.stamp_ns, light):
                result = self._training.add_sample(frame.stamp_ns, small_sample(frame.image))
        elif bag_frame.model_message is not self._model_message:
            self._model_message = bag_frame.model_message
            result = self._load_recorded_model(bag_frame.model_message)
        if result and result.accepted:
            self._pipeline.elm = result.model
        return result

    def _load_recorded_model(self, message: Message) -> RetrainingResult:
        crop, stamp_ns = self._pipeline.crop, get_stamp_ns(message)
        try:
            if message.crop != crop.name:
                raise InputError(f"it is for {message.crop}, not {crop.name}")
            model = parse_model(self._pipeline.observer.method, crop, bytes(message.data), "the message")
        except InputError as error:
            return RetrainingResult(stamp_ns, message.cause, False, f"recorded, but {error}", None)
        return RetrainingResult(stamp_ns, message.cause, True, "recorded in the bag", model)
