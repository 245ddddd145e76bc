"""Converts fruit and models to messages, for both the node and the bag that replay writes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from fruit_perception.camera.messages import NS_PER_SECOND
from fruit_perception.detectors.contract import Detection
from fruit_perception.fruit import Fruit
from fruit_perception.messages.geometry import (
    MessageFactory,
    create_colour,
    create_header,
    create_pose,
    create_time,
    create_vector,
    read_quaternion,
    read_vector,
)
from fruit_perception.result import Result


def create_size_vector(factory: MessageFactory, fruit: Fruit) -> Any:
    """Return a geometry_msgs/Vector3: the fruit's extent along its own axes."""
    return create_vector(factory, fruit.diameter, fruit.diameter, fruit.length)


def _create_pose_with_covariance(factory: MessageFactory, fruit: Fruit) -> Any:
    covariance = np.zeros((6, 6))
    covariance[:3, :3] = fruit.covariance
    return factory(
        "geometry_msgs/msg/PoseWithCovariance",
        pose=create_pose(factory, fruit.position, fruit.orientation),
        covariance=covariance.ravel(),
    )


def create_fruit_message(factory: MessageFactory, fruit: Fruit) -> Any:
    """Return a fruit_perception/Fruit."""
    left, top, width, height = fruit.box
    return factory(
        "fruit_perception/msg/Fruit",
        id=int(fruit.id),
        score=float(fruit.score),
        pose=_create_pose_with_covariance(factory, fruit),
        size=create_size_vector(factory, fruit),
        visible=float(fruit.visible),
        colour=create_colour(factory, fruit.colour),
        class_name=fruit.class_name,
        ripeness=np.nan if fruit.ripeness is None else float(fruit.ripeness),
        last_seen=create_time(factory, fruit.stamp_ns),
        camera_name=fruit.camera_name,
        box=factory(
            "sensor_msgs/msg/RegionOfInterest", x_offset=left, y_offset=top, width=width, height=height
        ),
    )


def read_fruit(message: Any) -> Fruit:
    """Convert a fruit_perception/Fruit `message` to a `Fruit`. It may be recorded by release 0.1.0."""
    pose, size = message.pose.pose, message.size
    axis = (
        Rotation.from_quat(read_quaternion(pose.orientation)).as_matrix()[:, 2] if size.z != size.x else None
    )
    fruit = Fruit(
        position=read_vector(pose.position),
        covariance=np.reshape(message.pose.covariance, (6, 6))[:3, :3],
        diameter=size.x,
        length=size.z,
        axis=axis,
        visible=message.visible,
        score=message.score,
        colour=(message.colour.r, message.colour.g, message.colour.b),
        id=message.id,
    )
    if not hasattr(message, "last_seen"):
        return fruit
    return replace(
        fruit,
        class_name=message.class_name,
        ripeness=None if np.isnan(message.ripeness) else message.ripeness,
        box=(message.box.x_offset, message.box.y_offset, message.box.width, message.box.height),
        stamp_ns=message.last_seen.sec * NS_PER_SECOND + message.last_seen.nanosec,
        camera_name=message.camera_name,
    )


def create_fruit_array(factory: MessageFactory, stamp_ns: int, frame_id: str, fruits: Sequence[Fruit]) -> Any:
    """Return a fruit_perception/FruitArray."""
    return factory(
        "fruit_perception/msg/FruitArray",
        header=create_header(factory, stamp_ns, frame_id),
        fruits=[create_fruit_message(factory, fruit) for fruit in fruits],
    )


def create_pose_array(factory: MessageFactory, fruit_array: Any) -> Any:
    """Return a geometry_msgs/PoseArray that references the header and poses of `fruit_array`."""
    poses = [fruit.pose.pose for fruit in fruit_array.fruits]
    return factory("geometry_msgs/msg/PoseArray", header=fruit_array.header, poses=poses)


def _create_hypothesis(factory: MessageFactory, class_name: str, score: float, **fields: Any) -> Any:
    hypothesis = factory("vision_msgs/msg/ObjectHypothesis", class_id=class_name, score=float(score))
    return factory("vision_msgs/msg/ObjectHypothesisWithPose", hypothesis=hypothesis, **fields)


def create_detection_2d_array(
    factory: MessageFactory, result: Result, camera_frame_id: str, crop: str
) -> Any:
    """Return a vision_msgs/Detection2DArray of all detections, with or without a pose, with class `crop`."""
    header = create_header(factory, result.stamp_ns, camera_frame_id)

    def create_detection(detection: Detection, outcome: object) -> Any:
        left, top, width, height = map(float, detection.box)
        position = factory("vision_msgs/msg/Point2D", x=left + width / 2, y=top + height / 2)
        center = factory("vision_msgs/msg/Pose2D", position=position)
        return factory(
            "vision_msgs/msg/Detection2D",
            header=header,
            results=[_create_hypothesis(factory, crop, detection.score)],
            bbox=factory("vision_msgs/msg/BoundingBox2D", center=center, size_x=width, size_y=height),
            id=str(outcome.id or "") if isinstance(outcome, Fruit) else "",
        )

    detections = [*map(create_detection, result.detections, result.outcomes)]
    return factory("vision_msgs/msg/Detection2DArray", header=header, detections=detections)


def create_detection_array(factory: MessageFactory, fruit_array: Any, crop: str) -> Any:
    """Return a vision_msgs/Detection3DArray with class `crop`. The id of an untracked fruit is empty."""

    def create_detection(fruit: Any) -> Any:
        return factory(
            "vision_msgs/msg/Detection3D",
            header=fruit_array.header,
            results=[_create_hypothesis(factory, crop, fruit.score, pose=fruit.pose)],
            bbox=factory("vision_msgs/msg/BoundingBox3D", center=fruit.pose.pose, size=fruit.size),
            id=str(fruit.id or ""),
        )

    return factory(
        "vision_msgs/msg/Detection3DArray",
        header=fruit_array.header,
        detections=[*map(create_detection, fruit_array.fruits)],
    )


def create_model_message(factory: MessageFactory, stamp_ns: int, crop: str, cause: str, data: bytes) -> Any:
    """Return a fruit_perception/ElmModel. `data` is the model file, and `cause` why it was created."""
    return factory(
        "fruit_perception/msg/ElmModel",
        header=create_header(factory, stamp_ns, ""),
        crop=crop,
        cause=cause,
        data=np.frombuffer(data, np.uint8),
    )
