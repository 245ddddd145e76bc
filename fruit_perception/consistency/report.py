"""The calibration estimates as users read them."""

from typing import NamedTuple

import numpy as np

from fruit_perception.camera.frame import Misalignment
from fruit_perception.consistency.calibration import UNINFORMATIVE_SIGMAS, OnlineCalibration
from fruit_perception.consistency.regression import CLOCK, HAND_EYE, SCALE, YAW
from fruit_perception.locate import row_offsets

MAX_SIGMA_FRACTION = 0.25
"""Of the prior's. With more left, the motion has not shown the parameter."""
MIN_REPORTED_OFFSET_RAD = 7e-4
"""0.4 px at a focal length of 600 px. A smaller correction gives no warning."""


class ParameterEstimate(NamedTuple):
    """A value with its standard deviation."""

    value: float
    sigma: float


def describe_misalignment(misalignment: Misalignment, focal_length_px: float) -> str:
    """Return the warning for a correction that is in force; empty if it is negligible."""
    if max(map(abs, misalignment)) < MIN_REPORTED_OFFSET_RAD:
        return ""
    return (
        "the stereo rig is out of calibration, and poses are corrected for a vertical offset of "
        f"{focal_length_px * misalignment.pitch:.1f} px, a disparity offset of "
        f"{focal_length_px * misalignment.yaw:.1f} px and a roll of "
        f"{np.degrees(misalignment.roll):.2f} degrees: "
        "calibrate the stereo pair again"
    )


def estimate_calibration(
    calibration: OnlineCalibration, rows: row_offsets.RowOffsetEstimator, focal_length_px: float
) -> dict[str, ParameterEstimate]:
    """Return the observable estimates by name. A name ends in its unit.

    `vertical_offset_px` is how far the right image lies below the left one, and `disparity_offset_px` how
    much disparity the matches lack, both at the image centre. The others are as in `regression`.
    """
    evidence, estimates = rows.estimate_yaw(), {}
    values, sigmas = calibration.estimate_parameters(evidence)
    if np.isfinite(evidence.sigma_rad):
        pitch = np.array([rows.parameters[row_offsets.PITCH], rows.sigmas[row_offsets.PITCH]])
        estimates["vertical_offset_px"] = ParameterEstimate(*(focal_length_px * pitch).tolist())
    outputs = [
        ("disparity_offset_px", YAW, focal_length_px),
        ("clock_offset_s", CLOCK, 1.0),
        *(
            (f"hand_eye_{axis}_deg", HAND_EYE.start + index, np.degrees(1))
            for index, axis in enumerate("xyz")
        ),
    ]
    is_observable = sigmas < MAX_SIGMA_FRACTION * UNINFORMATIVE_SIGMAS
    if is_observable[HAND_EYE].any():  # which needs the same motion as the parallax
        outputs.append(("range_scale_error_percent", SCALE, 100.0))
    for name, index, unit in outputs:
        if is_observable[index]:
            estimates[name] = ParameterEstimate(float(unit * values[index]), float(unit * sigmas[index]))
    return estimates
