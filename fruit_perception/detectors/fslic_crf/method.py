"""The registry entry of fslic_crf."""

from fruit_perception.detectors.method import Method

METHOD = Method(
    "fruit_perception.detectors.fslic_crf.detector:FslicCrf",
    trainer="fruit_perception.training.fslic_crf.trainer:train_fslic_crf",
)
