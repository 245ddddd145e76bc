import pickle

from fruit_perception.locate.rejection import Rejection


def test_rejection_descriptions_are_released_summary_keys():
    assert {reason.value: reason.description for reason in Rejection} == {
        "low_confidence": "not surely a fruit",
        "occluded": "too little of it is visible",
        "no_depth": "no trustworthy depth",
        "uncertain_depth": "depth too uncertain",
        "too_near": "nearer than min_range",
        "too_far": "beyond max_range",
        "too_small": "smaller than the crop grows",
        "too_large": "larger than the crop grows",
        "duplicate": "the same fruit as another detection",
        "rectification_fault": "the stereo rig is at fault",
        "inconsistent": "the camera disagrees with odometry",
        "lens_contamination": "blurred in one camera only: a lens may be wet or dirty",
        "blur": "no depth in a blurred image: check the focus and the exposure time",
        "compression": "no depth in a heavily compressed image: raise the JPEG quality",
        "no_parallax": "fixed in the image while the camera moves: lens flare or dirt",
    }


def test_rejection_round_trips_by_value_and_by_pickle():
    assert Rejection("no_depth") is pickle.loads(pickle.dumps(Rejection.NO_DEPTH)) is Rejection.NO_DEPTH
