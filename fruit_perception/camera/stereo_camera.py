"""A camera with a left colour image and a right image."""

from dataclasses import replace

import cv2
import numpy as np

from fruit_perception.camera import decoding
from fruit_perception.camera.calibration import (
    Calibration,
    CameraModel,
    check_rectified_pair,
    compute_stereo_baseline,
    create_fisheye_fault,
)
from fruit_perception.camera.camera import Camera, SynchronizedMessages, check_calibration_size
from fruit_perception.camera.faults import CameraFault, DropReason
from fruit_perception.camera.frame import RightView
from fruit_perception.camera.messages import NS_PER_SECOND, Message, get_stamp_ns
from fruit_perception.camera.rectification import needs_rectification, rectify_image, score_row_alignment
from fruit_perception.camera.transforms import TransformBuffer
from fruit_perception.util.compiled import to_read_only

# With k1 = -0.05, or with 0.3 degrees in R, the correct models scored at least 1.4 times as much.
# A yaw can cancel the row error of distortion: the ratio was then 1.04, and the topic name decides.
MIN_SCORE_RATIO = 1.15
MIN_SCORE_MARGIN = 5.0
MIN_CONCLUSIVE_SCORE = 20.0
RETRY_FRAME_COUNT = 100  # scoring takes as long as ten frames, and a view without corners cannot be scored

ModelPair = tuple[CameraModel, CameraModel]


class StereoCamera(Camera):
    """Rectifies both images to the size, fx, fy and cy of the left one."""

    DEFAULT_MAX_SKEW_NS = NS_PER_SECOND // 1000  # 10 ms at 0.25 m/s is a depth error of 40 mm at 1 m
    SECONDARY_CALIBRATION_SETTING = "right_calibration"
    SECONDARY_TRANSPORT = "compressed"
    NEEDS_TRANSFORMS = False
    COMPENSATES_MOTION = False

    _scores: dict[ModelPair, float] | None = None
    """The row alignment under each interpretation of the calibration."""
    _frames_since_scoring = 0

    def lookup_secondary_geometry(
        self, image: Message, secondary_image: Message, transforms: TransformBuffer
    ) -> tuple[Calibration, None]:
        return self.secondary_calibrations.get_calibration(get_stamp_ns(secondary_image)), None

    def _decode_secondary_view(
        self, messages: SynchronizedMessages, image: np.ndarray
    ) -> tuple[CameraModel, RightView]:
        left, right, right_topic = (
            messages.calibration,
            messages.secondary_calibration,
            self.topics.secondary_image,
        )
        assert right is not None
        baseline = compute_stereo_baseline(left, right)
        right_image = self._decode_image(decoding.decode_grey, messages.secondary_image, right_topic)
        check_calibration_size(right_image, right, right_topic)
        left_model, right_model = self._select_models(image, right_image, left, right)
        if left_model is left.rectified and right_model is right.rectified:
            check_rectified_pair(left, right)
        left_pinhole, right_pinhole = left.rectified.pinhole, right.rectified.pinhole
        cx = right_pinhole.cx
        if right_pinhole.fx != left_pinhole.fx:
            cx = (cx + 0.5) * left_pinhole.fx / right_pinhole.fx - 0.5
        target_model = CameraModel(left.rectified.size, left_pinhole._replace(cx=cx))
        return left_model, RightView(
            to_read_only(rectify_image(right_image, right_model, target_model)), baseline, cx
        )

    def _select_models(
        self, left_image: np.ndarray, right_image: np.ndarray, left: Calibration, right: Calibration
    ) -> ModelPair:
        """Return the models that the topic names imply, unless others align the rows clearly better."""
        named_left = self._select_camera_model(self.topics.image, left)
        named_right = self._select_camera_model(self.topics.secondary_image, right)
        raw = named_left or left.raw, named_right or right.raw
        rectified = named_left or left.rectified, named_right or right.rectified
        if self.settings.images != "auto" or not (
            needs_rectification(left.raw, left.rectified) or needs_rectification(right.raw, right.rectified)
        ):
            return rectified
        is_named = raw == rectified
        candidates = [rectified, raw, (left.raw, right.raw), (left.rectified, right.rectified)]
        fisheye = _reinterpret_as_fisheye(left.raw), _reinterpret_as_fisheye(right.raw)
        scores = self._score_models(left_image, right_image, [*candidates, fisheye], left.rectified, is_named)

        def is_better(models: ModelPair, others: list[ModelPair]) -> bool:
            other_score = max((scores[other] for other in others if other != models), default=0.0)
            return scores[models] > MIN_SCORE_MARGIN + MIN_SCORE_RATIO * other_score

        if fisheye not in candidates and is_better(fisheye, candidates):
            raise create_fisheye_fault(self.topics.camera_info, "that model aligns the rows of the images")
        best = max(candidates, key=scores.__getitem__)
        if is_better(best, candidates):
            return best
        if is_named:
            return raw
        raise CameraFault(
            f"Cannot infer from its name or content whether {self.topics.image} is rectified, and "
            "its calibration has distortion: set images to raw or rectified.",
            DropReason.CALIBRATION,
        )

    def _score_models(
        self,
        left_image: np.ndarray,
        right_image: np.ndarray,
        candidates: list[ModelPair],
        target: CameraModel,
        is_named: bool,
    ) -> dict[ModelPair, float]:
        """Return `score_row_alignment` for each candidate. Conclusive scores are computed only once."""
        self._frames_since_scoring += 1
        if self._scores and self._scores.keys() == set(candidates):
            first, second = sorted(self._scores.values(), reverse=True)[:2]
            is_clear = first > MIN_SCORE_MARGIN + MIN_SCORE_RATIO * second
            if is_clear or (is_named and first > MIN_CONCLUSIVE_SCORE):
                return self._scores
            if is_named and self._frames_since_scoring < RETRY_FRAME_COUNT:
                return self._scores
        grey_images = cv2.cvtColor(left_image, cv2.COLOR_BGR2GRAY), right_image
        self._scores = {
            models: score_row_alignment(grey_images, models, target) for models in set(candidates)
        }
        self._frames_since_scoring = 0
        return self._scores


def _reinterpret_as_fisheye(model: CameraModel) -> CameraModel:
    """Return `model` with its coefficients read as the fisheye model's, if it has four."""
    if not model.distortion or any(model.distortion[4:]):
        return model
    return replace(model, distortion=model.distortion[:4], is_fisheye=True)
