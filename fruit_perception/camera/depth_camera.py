"""A camera with a colour image and a depth image."""

from dataclasses import replace

import cv2
import numpy as np

from fruit_perception.camera import decoding, registration
from fruit_perception.camera.calibration import IDENTITY_ROTATION, Calibration, CameraModel
from fruit_perception.camera.camera import (
    Camera,
    SynchronizedMessages,
    check_calibration_size,
    get_rectification_transform,
)
from fruit_perception.camera.faults import CameraFault, DropReason
from fruit_perception.camera.frame import DepthView
from fruit_perception.camera.messages import Message, get_frame_id, get_stamp_ns
from fruit_perception.camera.rectification import infer_camera_model, rectify_image
from fruit_perception.camera.transforms import TransformBuffer
from fruit_perception.util.compiled import to_read_only

MIN_COMPENSATED_MOTION_M = (
    0.003  # of a point 1 m away. Less is within depth noise, and not worth a registration
)
MAX_NEAREST_DEPTH_M = 100.0  # beyond every depth camera's range, and nearer than its minimum in millimetres


class DepthCamera(Camera):
    """Rectifies both images, and registers the depth image to the colour image if the driver has not."""

    DEFAULT_MAX_SKEW_NS = 0
    SECONDARY_CALIBRATION_SETTING = "depth_calibration"
    SECONDARY_TRANSPORT = "compressedDepth"
    NEEDS_TRANSFORMS = True
    COMPENSATES_MOTION = True

    def warm_up(self) -> None:
        registration.warm_up()

    def lookup_secondary_geometry(
        self, image: Message, secondary_image: Message, transforms: TransformBuffer
    ) -> tuple[Calibration | None, np.ndarray | None]:
        calibrations, depth_stamp_ns = self.secondary_calibrations, get_stamp_ns(secondary_image)
        colour_frame_id, depth_frame_id = get_frame_id(image), get_frame_id(secondary_image)
        calibration = None if calibrations.is_empty else calibrations.get_calibration(depth_stamp_ns)
        if depth_frame_id == colour_frame_id:
            return calibration, None
        try:
            calibration = calibrations.get_calibration(depth_stamp_ns)  # registration requires one
            return calibration, transforms.lookup_transform(
                colour_frame_id, depth_frame_id, get_stamp_ns(image)
            )
        except CameraFault as fault:
            raise self._create_registration_fault(
                f"its frame is '{depth_frame_id}', not '{colour_frame_id}'", f" Or fix this: {fault}"
            ) from None

    def _decode_secondary_view(
        self, messages: SynchronizedMessages, image: np.ndarray
    ) -> tuple[CameraModel, DepthView]:
        colour_calibration, depth_topic = messages.calibration, self.topics.secondary_image
        # Drivers publish raw images, and a node that rectifies them says so in the topic name.
        colour_model = (
            self._select_camera_model(self.topics.image, colour_calibration) or colour_calibration.raw
        )
        depth = self._decode_image(decoding.decode_depth, messages.secondary_image, depth_topic)
        depth = self._apply_depth_unit(depth)
        if messages.secondary_calibration is None and depth.image.shape != image.shape[:2]:
            raise self._create_registration_fault(
                "its size differs, and it has no CameraInfo",
                f" Or publish {self.topics.secondary_camera_info}.",
            )
        calibration = messages.secondary_calibration or colour_calibration
        check_calibration_size(depth.image, calibration, depth_topic)
        is_aligned = self._check_alignment(messages, calibration)
        if is_aligned and self.settings.images != "auto":
            depth_model = colour_model
        else:
            depth_model = (
                infer_camera_model(depth_topic, calibration)
                or self._select_camera_model(depth_topic, calibration)
                or (colour_model if is_aligned else calibration.raw)
            )
        depth = replace(
            depth, image=rectify_image(depth.image, depth_model, calibration.rectified, cv2.INTER_NEAREST)
        )
        motion = np.eye(4) if messages.secondary_motion is None else messages.secondary_motion
        has_moved = np.linalg.norm((motion - np.eye(4)) @ (0, 0, 1, 1)) > MIN_COMPENSATED_MOTION_M
        if has_moved or not (
            is_aligned and colour_model.rotation == depth_model.rotation == IDENTITY_ROTATION
        ):
            extrinsics = np.eye(4) if messages.depth_to_colour is None else messages.depth_to_colour
            transform = (
                get_rectification_transform(colour_model)
                @ motion
                @ extrinsics
                @ get_rectification_transform(depth_model).T
            )
            depth = registration.register_depth(
                depth, calibration.rectified.pinhole, transform, colour_calibration.rectified
            )
        return colour_model, replace(depth, image=to_read_only(depth.image))

    def _apply_depth_unit(self, depth: DepthView) -> DepthView:
        """Return `depth` in the unit that the settings give. Raise if its values cannot be in that unit."""
        depth = replace(depth, metres_per_unit=self.settings.depth_unit or depth.metres_per_unit)
        samples = depth.image[::16, ::16]
        if samples.dtype == np.float32 and (valid := samples[np.isfinite(samples) & (samples > 0)]).size > 50:
            nearest_m = float(valid.min()) * depth.metres_per_unit
            if nearest_m > MAX_NEAREST_DEPTH_M:
                raise CameraFault(
                    f"{self.topics.secondary_image}: the nearest depth is {nearest_m:.0f} m, so its unit is "
                    f"not {depth.metres_per_unit:g} m. Set depth_unit: 0.001 for millimetres.",
                    DropReason.ENCODING,
                )
        return depth

    def _check_alignment(self, messages: SynchronizedMessages, depth: Calibration) -> bool:
        """Return whether both images share a frame and intrinsics. Raise if the extrinsics are unknown."""
        if messages.depth_to_colour is not None:
            return False
        if (depth.raw, depth.rectified) == (messages.calibration.raw, messages.calibration.rectified):
            return True
        if not get_frame_id(messages.image).strip("0123456789"):  # empty or numeric: not a real TF frame
            raise self._create_registration_fault("its intrinsics differ, and no frame_id gives its pose")
        return False

    def _create_registration_fault(self, cause: str, alternative_fix: str = "") -> CameraFault:
        return CameraFault(
            f"{self.topics.secondary_image} is not registered to the colour image: {cause}. "
            "Enable alignment in "
            f"the driver (RealSense: align_depth.enable; OAK: stereo.i_align_depth).{alternative_fix}",
            DropReason.REGISTRATION,
        )
