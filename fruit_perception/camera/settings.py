"""The camera configuration, which the node, `replay` and `doctor` share."""

from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from fruit_perception.camera.messages import CameraTopics, Stream
from fruit_perception.util.records import Record

DepthSource = Literal["stereo", "depth"]

SECONDARY_STREAMS: dict[DepthSource, Stream] = {"stereo": Stream.RIGHT, "depth": Stream.DEPTH}
"""The stream that is paired with the colour image to measure depth."""


class StreamSettings(NamedTuple):
    """The settings of one image stream. An empty string means that the setting was not given."""

    image_topic: str
    camera_info_topic: str
    calibration_path: str

    def list_alternatives(self) -> list[tuple[str, str]]:
        """Return each alternative image topic with its CameraInfo topic, in order of preference."""
        images, infos = ([name.strip() for name in names.split(",")] for names in self[:2])
        return [(image, infos[min(index, len(infos) - 1)]) for index, image in enumerate(images)]


class CameraSettings(Record):
    """One camera's topics, calibration and synchronization, and the frame of its poses.

    For an empty topic setting, the node uses its default name, and `replay` and `doctor` discover the topic.
    A topic setting may list alternatives, separated by commas: the first image topic that exists is used.
    """

    depth_source: DepthSource = Field(
        "stereo", description="Compute depth from a right image (stereo), or read a depth image (depth)."
    )
    target_frame: str = Field(
        "",
        description="A world-fixed frame, such as odom. Empty gives poses in the camera frame, "
        "with no tracking and no picks.",
    )
    images: Literal["auto", "raw", "rectified"] = Field(
        "auto",
        description="Whether the images have lens distortion (raw) or not (rectified). "
        "auto infers it from the topic names and the image content.",
    )
    max_skew: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Maximum difference between the timestamps of an image pair, in seconds. "
        "0 allows 1 ms for stereo, and half a frame period for depth.",
    )
    transform_wait: float = Field(
        0.5, ge=0, le=5, description="Timeout for a frame's transform or calibration, in seconds."
    )
    max_latency: float = Field(
        0.5,
        gt=0,
        le=3600,
        description="How far image stamps may lag the transforms that arrive with them, in seconds. "
        "More is treated as a clock offset, and gives no poses.",
    )
    tf_namespace: str = Field(
        "", description="Namespace of the node's tf and tf_static topics, such as /robot. Empty is /tf."
    )
    depth_unit: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Metres per unit of the depth image, such as 0.0001. "
        "0 follows the encoding: millimetres for 16UC1, and metres for 32FC1.",
    )
    calibration: str = Field(
        "", description="Calibration YAML file of the left or colour camera, used instead of its CameraInfo."
    )
    right_calibration: str = Field("", description="Calibration YAML file of the right camera.")
    depth_calibration: str = Field("", description="Calibration YAML file of the depth camera.")
    image_topic: str = Field("", description="Left or colour Image or CompressedImage. Node default: image.")
    camera_info_topic: str = Field("", description="Left or colour CameraInfo. Node default: camera_info.")
    right_image_topic: str = Field("", description="Right image, for stereo. Node default: right/image.")
    right_camera_info_topic: str = Field("", description="Right CameraInfo. Node default: right/camera_info.")
    depth_image_topic: str = Field("", description="Depth image, for depth. Node default: depth/image.")
    depth_camera_info_topic: str = Field("", description="Depth CameraInfo. Node default: depth/camera_info.")

    @field_validator("target_frame")
    @classmethod
    def _strip_leading_slash(cls, frame_id: str) -> str:
        return frame_id.strip().lstrip("/")  # ROS 1 allowed /odom

    @property
    def streams(self) -> tuple[Stream, Stream]:
        """The colour stream, and the secondary stream that `depth_source` selects."""
        return Stream.COLOUR, SECONDARY_STREAMS[self.depth_source]

    def get_stream_settings(self, stream: Stream) -> StreamSettings:
        """Return the topic and calibration settings of `stream`."""
        values = {
            Stream.COLOUR: (self.image_topic, self.camera_info_topic, self.calibration),
            Stream.RIGHT: (self.right_image_topic, self.right_camera_info_topic, self.right_calibration),
            Stream.DEPTH: (self.depth_image_topic, self.depth_camera_info_topic, self.depth_calibration),
        }
        return StreamSettings(*values[stream])

    def list_node_alternatives(self, stream: Stream) -> list[tuple[str, str]]:
        """Return `StreamSettings.list_alternatives` for `stream`, with the node's default names."""
        return [
            (image_topic or f"{stream.value}image", info_topic or f"{stream.value}camera_info")
            for image_topic, info_topic in self.get_stream_settings(stream).list_alternatives()
        ]

    def get_node_topics(self) -> CameraTopics:
        """Return the topics that a node prefers, before namespace resolution and remapping."""
        colour, secondary = (self.list_node_alternatives(stream)[0] for stream in self.streams)
        return CameraTopics(*colour, *secondary)


class DiscoverySettings(CameraSettings):
    """The camera configuration, and which camera to select if topic discovery finds several."""

    camera: str = Field(
        "",
        description="Among several cameras, select the one whose topics start with this prefix. "
        "It is also the namespace of relative topic names.",
    )
