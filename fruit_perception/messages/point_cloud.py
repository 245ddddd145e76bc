"""Creates sensor_msgs/PointCloud2 messages."""

from typing import Any

import numpy as np

from fruit_perception.messages.geometry import MessageFactory, create_header

FLOAT32 = 7
"""The constant of sensor_msgs/PointField."""


def create_point_cloud(factory: MessageFactory, stamp_ns: int, frame_id: str, points: np.ndarray) -> Any:
    """Return an unordered cloud of the (N, 3) finite `points`."""
    fields = [
        factory("sensor_msgs/msg/PointField", name=name, offset=4 * index, datatype=FLOAT32, count=1)
        for index, name in enumerate("xyz")
    ]
    return factory(
        "sensor_msgs/msg/PointCloud2",
        header=create_header(factory, stamp_ns, frame_id),
        height=1,
        width=len(points),
        fields=fields,
        point_step=12,
        row_step=12 * len(points),
        data=points.astype("<f4").ravel().view(np.uint8),
        is_dense=True,
    )
