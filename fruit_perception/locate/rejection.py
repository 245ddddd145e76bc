"""The reasons why a detection gets no pose."""

from fruit_perception.util.described_enum import DescribedEnum


class Rejection(DescribedEnum):
    """Why a detection gets no pose. Each `description` is a key in summary.json and in /diagnostics."""

    LOW_CONFIDENCE = "low_confidence", "not surely a fruit"
    OCCLUDED = "occluded", "too little of it is visible"
    NO_DEPTH = "no_depth", "no trustworthy depth"
    UNCERTAIN_DEPTH = "uncertain_depth", "depth too uncertain"
    TOO_NEAR = "too_near", "nearer than min_range"
    TOO_FAR = "too_far", "beyond max_range"
    TOO_SMALL = "too_small", "smaller than the crop grows"
    TOO_LARGE = "too_large", "larger than the crop grows"
    LENS_CONTAMINATION = "lens_contamination", "blurred in one camera only: a lens may be wet or dirty"
    NO_PARALLAX = "no_parallax", "fixed in the image while the camera moves: lens flare or dirt"
    BLUR = "blur", "no depth in a blurred image: check the focus and the exposure time"
    COMPRESSION = "compression", "no depth in a heavily compressed image: raise the JPEG quality"
    DUPLICATE = "duplicate", "the same fruit as another detection"
    RECTIFICATION_FAULT = "rectification_fault", "the stereo rig is at fault"
    INCONSISTENT = "inconsistent", "the camera disagrees with odometry"
