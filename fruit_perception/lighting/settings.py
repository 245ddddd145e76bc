"""The settings of retraining."""

from pydantic import Field

from fruit_perception.util.records import Record


class LightingSettings(Record):
    """When the ELM is retrained."""

    auto_retrain: bool = Field(
        True, description="Retrain the ELM after a sustained shift of the illumination."
    )
    shift_time: float = Field(
        0.6, ge=0, le=60, description="Seconds that a shift must be stable before the ELM is retrained."
    )
