"""The settings of 3D localization."""

from pydantic import Field, model_validator

from fruit_perception.util.records import Record


class LocateSettings(Record):
    """The depth range in which a fruit gets a pose."""

    min_range: float = Field(
        0.15, ge=0.03, le=20, description="Minimum depth of a fruit's centre that is searched, in metres."
    )
    max_range: float = Field(
        3.0, ge=0.1, le=30, description="Maximum depth of a fruit's centre that gets a pose, in metres."
    )

    @model_validator(mode="after")
    def _check_range_order(self) -> "LocateSettings":
        if self.min_range >= self.max_range:
            raise ValueError(f"min_range ({self.min_range}) should be below max_range ({self.max_range})")
        return self
