"""The settings of tracking and picking."""

from pydantic import Field

from fruit_perception.util.records import Record


class HarvestSettings(Record):
    """The thresholds for tracking fruit and for offering them to an arm."""

    confirm_looks: int = Field(
        3, ge=1, le=100, description="Number of observations that confirm a track and give it an id."
    )
    max_sway: float = Field(
        0.045,
        ge=0.005,
        le=0.3,
        description="Maximum displacement by wind and odometry at which a fruit keeps its id, in metres.",
    )
    reach: float = Field(1.5, gt=0, le=30, description="An arm's reach if its request gives none, in metres.")
    min_height: float = Field(
        0.1,
        ge=-10_000,
        le=10_000,
        description="Minimum z in target_frame, in metres. Lower fruit count as fallen, and no "
        "approach passes below it.",
    )
    max_age: float = Field(
        2.0,
        gt=0,
        le=86_400,
        description="Maximum time since an offered fruit's last observation, in seconds.",
    )
    max_uncertainty: float = Field(
        0.02,
        gt=0,
        le=1,
        description="Maximum standard deviation of an offered fruit's centre, in metres.",
    )
    min_visible: float = Field(0.3, ge=0, le=1, description="Minimum visible fraction of an offered fruit.")
    min_ripeness: float = Field(
        -1.0,
        ge=-1,
        le=1,
        description="Minimum ripeness of an offered fruit, from 0 for green to 1 for ripe. "
        "A negative value selects the crop's min_ripeness.",
    )
    approach_distance: float = Field(
        0.12, gt=0, le=1, description="Distance from the pre-grasp pose to the fruit's surface, in metres."
    )
    approach_clearance: float = Field(
        0.02,
        ge=0.005,
        le=0.5,
        description="The gripper's radius: minimum distance from the approach path to obstacles, other fruit "
        "and keep_out boxes, in metres.",
    )
    check_obstacles: bool = Field(
        True, description="Offer only approaches that the cameras' depth shows to be free."
    )
    avoid_leaves: bool = Field(
        False,
        description="Treat green surfaces as obstacles. By default the gripper may push them aside; set it "
        "for plants with rigid green stems.",
    )
    max_prediction_time: float = Field(
        15.0,
        gt=0,
        le=86_400,
        description="Time since its last observation for which a hidden, reserved fruit is still offered to "
        "its arm, in seconds.",
    )
    max_attempts: int = Field(
        2, ge=1, le=100, description="Number of failed picks after which a fruit is no longer offered."
    )
    hold_time: float = Field(
        60.0,
        gt=0,
        le=86_400,
        description="Time without a request or report after which a reservation is overdue, and for which a "
        "skipped fruit is not offered, in seconds.",
    )
    map_file: str = Field(
        "",
        description="File in which the live detector keeps its map, reservations and reports across "
        "restarts. Empty keeps them in memory only.",
    )
