"""Deserializes recorded messages, including those with the shorter Fruit of release 0.1.0."""

from functools import cache
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from fruit_perception.bags.typestore import get_ros2_typestore

_RELEASED_DEFINITIONS = {
    "fruit_perception/msg/Fruit": "uint64 id\nfloat32 score\ngeometry_msgs/PoseWithCovariance pose\n"
    "geometry_msgs/Vector3 size\nfloat32 visible\nstd_msgs/ColorRGBA colour",
    "fruit_perception/msg/FruitArray": "std_msgs/Header header\nFruit[] fruits",
}


@cache
def _get_released_typestore() -> Typestore:
    store = get_typestore(Stores.ROS2_JAZZY)
    for name, definition in _RELEASED_DEFINITIONS.items():
        store.register(get_types_from_msg(definition, name))
    return store


def deserialize_cdr(data: bytes | memoryview, type_name: str) -> Any:
    """Deserialize `data` with the current definition of `type_name`, or else with that of release 0.1.0."""
    try:
        return get_ros2_typestore().deserialize_cdr(data, type_name)
    except Exception:  # the generated deserializers raise any type for data of another layout
        if type_name not in _RELEASED_DEFINITIONS:
            raise
        return _get_released_typestore().deserialize_cdr(data, type_name)
