"""The ways in which a camera can disagree with odometry."""

from fruit_perception.util.described_enum import DescribedEnum


class ConsistencyFault(DescribedEnum):
    """Each `description` names the likely causes and the fix. It is a template with one field, `value`."""

    IMAGE_FROZEN = (
        "image_frozen",
        "the camera is frozen: it repeats one image with new stamps while the robot moves; "
        "restart its driver",
    )
    RANGING_IMAGE_FROZEN = (
        "ranging_image_frozen",
        "the {value} camera is frozen: it repeats one image with new stamps while the view changes; "
        "restart its driver",
    )
    IMAGE_STATIC = (
        "image_static",
        "odometry moved {value:.2f} m, but the fruit did not move in the image: the wheels slip, or the "
        "camera is frozen; check odometry and the camera's driver",
    )
    ODOMETRY_STATIC = (
        "odometry_static",
        "the fruit moved {value:.2f} m past the camera, but odometry did not move: odometry is frozen, or "
        "target_frame is not fixed to the ground; check the publisher of the transform",
    )
    TARGET_FRAME_MOVES = (
        "target_frame_moves",
        "target_frame moves with the robot, so fruit are not tracked or offered while it drives: "
        "set target_frame to a frame fixed to the ground, such as odom",
    )
    MOTION_MISMATCH = (
        "motion_mismatch",
        "the motion in the image and odometry differ by {value:.2f} m: check odometry, the camera's "
        "transform (hand-eye calibration), the stereo baseline or depth unit, and the image stamps",
    )
    RANGE_SCALE = (
        "range_scale",
        "the measured range differs by {value:+.1%} from the range from motion parallax: the baseline or "
        "depth scale is wrong, the two cameras are not synchronized, or odometry's scale is off; calibrate "
        "the camera, or raise odometry_scale_sigma",
    )
    STEREO_YAW = (
        "stereo_yaw",
        "the right camera is yawed by {value:.1f} degrees, which is too much to correct: calibrate the "
        "stereo pair again",
    )
    CLOCK_OFFSET = (
        "clock_offset",
        "the image stamps are {value:.3f} s behind odometry's clock: synchronize the clocks, and stamp "
        "images at their exposure",
    )
    EXPOSURE_SKEW = (
        "exposure_skew",
        "the right image is exposed {value:.3f} s after the left, although their stamps match (at a steady "
        "speed, a wrong baseline or odometry scale looks the same): "
        "synchronize the cameras with a hardware trigger",
    )
    HAND_EYE_ROTATION = (
        "hand_eye_rotation",
        "the camera's transform is rotated by {value:.1f} degrees from its motion in the image: "
        "repeat the hand-eye calibration",
    )
