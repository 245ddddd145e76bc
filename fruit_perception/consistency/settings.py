"""The settings of the consistency monitor."""

from pydantic import Field

from fruit_perception.util.records import Record


class ConsistencySettings(Record):
    """The consistency check's switch, and the uncertainty of the robot's transforms."""

    check_consistency: bool = Field(
        True,
        description="Compare the camera's motion with odometry, and withhold poses when they disagree. "
        "Turn it off only where the fruit move, as on a conveyor.",
    )
    hand_eye_sigma: float = Field(
        0.2,
        ge=0,
        le=5,
        description="Standard deviation of the camera's mounting angle on each axis, in degrees. It is added "
        "to every covariance in target_frame.",
    )
    odometry_sigma: float = Field(
        0.002,
        ge=0,
        le=0.1,
        description="Standard deviation of the camera's position in target_frame on each axis, in metres. It "
        "is added to every covariance in target_frame.",
    )
    odometry_scale_sigma: float = Field(
        0.02,
        ge=0.001,
        le=0.2,
        description="Standard deviation of odometry's relative error in distance. Twice this is tolerated "
        "between the measured range and the range from motion parallax.",
    )
