"""The base class of `StereoCamera` and `DepthCamera`, which decode and rectify messages into frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from fruit_perception.camera import decoding
from fruit_perception.camera.calibration import Calibration, CameraModel, check_tangential_distortion
from fruit_perception.camera.calibration_file import has_stereo_pair
from fruit_perception.camera.calibration_history import CalibrationHistory
from fruit_perception.camera.faults import CameraFault, DropReason
from fruit_perception.camera.frame import DepthView, Frame, RightView
from fruit_perception.camera.messages import NS_PER_SECOND, CameraTopics, Message
from fruit_perception.camera.rectification import infer_camera_model, needs_rectification, rectify_image
from fruit_perception.camera.settings import CameraSettings
from fruit_perception.camera.transforms import TransformBuffer
from fruit_perception.errors import InputError
from fruit_perception.util.compiled import to_read_only

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class SynchronizedMessages:
    """The undecoded images of one frame, with their calibration and transforms."""

    stamp_ns: int
    frame_id: str
    pose: np.ndarray
    """(4, 4) transform from the frame of `image` to `frame_id`."""
    image: Message
    calibration: Calibration
    secondary_image: Message
    """The right or depth image."""
    secondary_calibration: Calibration | None
    """None for a depth image without CameraInfo."""
    depth_to_colour: np.ndarray | None
    """(4, 4) transform from the frame of the depth image to that of `image`, if they differ."""
    secondary_motion: np.ndarray | None = None
    """(4, 4) transform from the frame of `image` at the stamp of `secondary_image` to that at `stamp_ns`."""
    is_pose_static: bool = False
    target_frame_fault: str = ""


class Camera(ABC):
    """A colour stream and a secondary stream that measures depth. Subclasses hold all that differs."""

    DEFAULT_MAX_SKEW_NS: ClassVar[int]
    """0 allows half a frame period."""
    SECONDARY_CALIBRATION_SETTING: ClassVar[str]
    SECONDARY_TRANSPORT: ClassVar[str]
    """The image_transport that compresses the secondary stream."""
    NEEDS_TRANSFORMS: ClassVar[bool]
    """Whether TF may be needed even without a `target_frame`."""
    COMPENSATES_MOTION: ClassVar[bool]
    """Whether it uses `SynchronizedMessages.secondary_motion`."""

    def __init__(
        self, settings: CameraSettings, topics: CameraTopics, unpack: decoding.ImageUnpacker
    ) -> None:
        self.settings, self.topics, self._unpack = settings, topics, unpack
        self.max_skew_ns = round(settings.max_skew * NS_PER_SECOND) or self.DEFAULT_MAX_SKEW_NS
        self.colour_calibrations = CalibrationHistory(topics.camera_info, settings.calibration, "calibration")
        path_setting = self.SECONDARY_CALIBRATION_SETTING
        path = getattr(settings, path_setting)
        if settings.depth_source == "stereo" and not path and has_stereo_pair(settings.calibration):
            path = settings.calibration
        self.secondary_calibrations = CalibrationHistory(topics.secondary_camera_info, path, path_setting)
        self.is_rectifying = False
        """Whether the latest colour image was raw, and so had to be rectified."""

    def warm_up(self) -> None:  # noqa: B027
        """Compile or load the kernels that `decode_frame` uses, if there are any."""

    @abstractmethod
    def lookup_secondary_geometry(
        self, image: Message, secondary_image: Message, transforms: TransformBuffer
    ) -> tuple[Calibration | None, np.ndarray | None]:
        """Return `secondary_calibration` and `depth_to_colour` for a pair, or raise a `CameraFault`."""

    def decode_frame(self, messages: SynchronizedMessages) -> Frame:
        """Return the rectified frame, with contiguous read-only images, or raise a `CameraFault`."""
        image = self._decode_image(decoding.decode_colour, messages.image, self.topics.image)
        check_calibration_size(image, messages.calibration, self.topics.image)
        model, view = self._decode_secondary_view(messages, image)
        check_tangential_distortion(model, self.topics.camera_info)
        rectified_model = messages.calibration.rectified
        self.is_rectifying = needs_rectification(model, rectified_model)
        image = to_read_only(rectify_image(image, model, rectified_model))
        # header.frame_id names the axes of the published image, and rectification rotates them.
        pose = messages.pose @ get_rectification_transform(model).T
        return Frame(
            messages.stamp_ns,
            messages.frame_id,
            image,
            rectified_model.pinhole,
            view,
            pose,
            messages.is_pose_static,
            messages.target_frame_fault,
        )

    @abstractmethod
    def _decode_secondary_view(
        self, messages: SynchronizedMessages, image: np.ndarray
    ) -> tuple[CameraModel, RightView | DepthView]:
        """Return the camera model of the decoded colour `image`, and the rectified right or depth view."""

    def _decode_image(
        self, decode: Callable[[Message, decoding.ImageUnpacker], T], message: Message, topic: str
    ) -> T:
        try:
            return decode(message, self._unpack)
        except InputError as error:
            reason = error.reason if isinstance(error, CameraFault) else DropReason.CORRUPT
            raise CameraFault(f"{topic}: {error}", reason) from None

    def _select_camera_model(self, topic: str, calibration: Calibration) -> CameraModel | None:
        """Return the raw or the rectified model, if the setting `images` or the topic name determines it."""
        if self.settings.images == "auto":
            return infer_camera_model(topic, calibration)
        return calibration.raw if self.settings.images == "raw" else calibration.rectified


def get_rectification_transform(model: CameraModel) -> np.ndarray:
    """Return the (4, 4) rotation from the axes of `model` to those of the rectified camera."""
    transform = np.eye(4)
    transform[:3, :3] = np.reshape(model.rotation, (3, 3))
    return transform


def check_calibration_size(image: np.ndarray, calibration: Calibration, topic: str) -> None:
    """Raise a `CameraFault` that names `topic`, unless `image` has the size that `calibration` describes."""
    (height, width), size = image.shape[:2], calibration.raw.size
    if (width, height) != size:
        raise CameraFault(
            f"{topic} is {width}x{height} but its calibration describes {size[0]}x{size[1]}. "
            "Calibrate at this size, or set binning and roi in CameraInfo if the image is scaled or cropped.",
            DropReason.CALIBRATION,
        )
