"""The rosbags typestores with which bags are read and written without ROS."""

from functools import cache
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from fruit_perception.bags.definitions import read_message_definitions
from fruit_perception.camera.image_topics import TRANSFORM_TYPE

_DEFAULT_VALUES = {"string": "", "bool": False, "float32": 0.0, "float64": 0.0}
_NUMPY_DTYPES = {"byte": "uint8", "char": "uint8"}


@cache
def get_ros2_typestore() -> Typestore:
    """Return Jazzy's types and this package's. The input types are the same in every distribution."""
    store = get_typestore(Stores.ROS2_JAZZY)
    extra_types = {}
    for name, definition in read_message_definitions().items():
        if name not in store.types:
            extra_types.update(get_types_from_msg(definition, name))
    store.register(extra_types)
    return store


@cache
def get_ros1_typestore() -> Typestore:
    """Return Noetic's types and TFMessage."""
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TRANSFORM_TYPE))
    return store


def create_bag_message(type_name: str, /, **fields: Any) -> Any:
    """Create a ROS 2 message of type `type_name`. Omitted `fields` are zero or empty."""
    message_class, defaults = _get_class_and_defaults(type_name)
    return message_class(**fields) if len(fields) == len(defaults) else message_class(**(defaults | fields))


@cache
def _get_class_and_defaults(type_name: str) -> tuple[Any, dict[str, Any]]:
    store = get_ros2_typestore()
    return store.types[type_name], {
        name: _create_default_value(*field) for name, field in store.fielddefs[type_name][1]
    }


def _create_default_value(node_type: Nodetype, descriptor: Any) -> Any:
    if node_type == Nodetype.BASE:
        return _DEFAULT_VALUES.get(descriptor[0], 0)
    if node_type == Nodetype.NAME:
        return create_bag_message(descriptor)
    (item_node_type, item), length = descriptor
    length = length if node_type == Nodetype.ARRAY else 0
    if item_node_type == Nodetype.BASE and item[0] != "string":
        return np.zeros(length, _NUMPY_DTYPES.get(item[0], item[0]))
    return [_create_default_value(item_node_type, item)] * length
