"""The settings and the registry entry of fruit_net."""

from pydantic import Field

from fruit_perception.detectors.method import Method
from fruit_perception.detectors.settings import NetworkSettings


class FruitNetSettings(NetworkSettings):
    """The settings of fruit_net."""

    input_megapixels: float = Field(
        0.15,
        ge=0.02,
        le=4,
        description="The size to which a frame is reduced. Raise it to find smaller fruit.",
    )
    keyframe_interval: float = Field(
        0.25, ge=0, le=2, description="Maximum seconds between whole-frame searches. 0 searches every frame."
    )
    verify_candidates: bool = Field(
        True, description="Give uncertain candidates a third score. Without it, crowded photos are faster."
    )


METHOD = Method(
    "fruit_perception.detectors.fruit_net.factory:create_fruit_net",
    FruitNetSettings,
    trainer="fruit_perception.training.fruit_net.trainer:train_fruit_net",
    can_fine_tune=True,
    is_thread_safe=True,
)
