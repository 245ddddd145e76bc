"""`planning_scene`: keeps the tracked fruit in MoveIt's planning scene as collision objects."""

import os
from collections import deque
from pathlib import Path
from time import sleep
from urllib.parse import quote

import numpy as np
from geometry_msgs.msg import Pose
from moveit_msgs.msg import CollisionObject
from rclpy.duration import Duration
from rclpy.node import Node
from shape_msgs.msg import SolidPrimitive
from std_msgs.msg import Header

from fruit_perception.messages.geometry import read_quaternion, read_vector
from fruit_perception.msg import Fruit, FruitArray
from fruit_perception.nodes.runtime import create_steady_timer, run_node
from fruit_perception.util.files import write_atomically

# move_group queues ten messages, so objects are published one per tick.
PUBLISH_PERIOD_S = 0.01
# A smaller change does not justify a scene update.
MIN_CHANGE_M = 0.002
# MoveIt transforms a pose to its planning frame once, on arrival. When idle, one object is republished at
# this interval, which compensates for a moving base and fills the scene of a move_group that started late.
REFRESH_INTERVAL_TICKS = 5
# A removal is sent only once, so it waits until the subscriber has also discovered this publisher.
DISCOVERY_TICKS = 100
EXIT_TIMEOUT_S = 1.0


def _to_pose_vector(fruit: Fruit) -> np.ndarray:
    """Return (5,) metres: the position, and the approximate displacement of the tip by the orientation."""
    pose = fruit.pose.pose
    return np.append(read_vector(pose.position), fruit.size.z * read_quaternion(pose.orientation)[:2])


def _create_primitive(fruit: Fruit) -> SolidPrimitive:
    if fruit.size.z > fruit.size.x:
        return SolidPrimitive(type=SolidPrimitive.CYLINDER, dimensions=[fruit.size.z, fruit.size.x / 2])
    return SolidPrimitive(type=SolidPrimitive.SPHERE, dimensions=[fruit.size.x / 2])


class PlanningScene(Node):
    """Adds, moves and removes objects named `<namespace>/fruit_<id>`, until the scene equals `fruit_map`.

    It removes its objects at exit. A file lists their ids, so that the next process does so after a crash.
    """

    def __init__(self) -> None:
        super().__init__("planning_scene")
        self._frame_id = ""
        self._current_fruits: dict[int, Fruit] = {}
        self._published_fruits: dict[int, Fruit] = {}
        """In order of publication, so the first is the next to refresh."""
        self._pending_changes: deque[tuple[int, bytes]] = deque()
        self._tick_count = self._matched_tick_count = 0
        directory = Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser() / "fruit_perception"
        file_name = quote(f"{self.context.get_domain_id()}{self.get_fully_qualified_name()}", safe="")
        self._id_path = directory / f"{file_name}.v1.txt"
        id_text = self._id_path.read_text(errors="replace") if self._id_path.is_file() else ""
        self._stored_ids = {int(word) for word in id_text.split() if word.isdecimal()}
        self._orphan_ids = set(self._stored_ids)
        """The objects of an earlier process that may still be in the scene."""
        self._publisher = self.create_publisher(CollisionObject, "/collision_object", 100)
        self.create_subscription(FruitArray, "fruit_map", self._queue_changes, 1)
        create_steady_timer(self, PUBLISH_PERIOD_S, self._publish_next_change)

    def _queue_changes(self, message: FruitArray) -> None:
        self._frame_id = message.header.frame_id
        self._current_fruits = {fruit.id: fruit for fruit in message.fruits}
        current_ids, published_ids = self._current_fruits.keys(), self._published_fruits.keys()
        changes = [(each, CollisionObject.REMOVE) for each in published_ids if each not in current_ids]
        changes += [(each, CollisionObject.ADD) for each in current_ids if each not in published_ids]
        for fruit_id, published in self._published_fruits.items():
            fruit = self._current_fruits.get(fruit_id, published)
            if max(abs(fruit.size.x - published.size.x), abs(fruit.size.z - published.size.z)) > MIN_CHANGE_M:
                changes.append((fruit_id, CollisionObject.ADD))
            elif np.linalg.norm(_to_pose_vector(fruit) - _to_pose_vector(published)) > MIN_CHANGE_M:
                changes.append((fruit_id, CollisionObject.MOVE))
        self._pending_changes = deque(changes)
        self._orphan_ids -= published_ids
        self._store_ids(self._orphan_ids | current_ids | published_ids)

    def destroy_node(self) -> None:
        """Remove this node's objects from the scene, and destroy the node."""
        if self._publisher.get_subscription_count():
            for fruit_id in [*self._published_fruits, *self._orphan_ids]:
                self._publish_object(fruit_id, CollisionObject.REMOVE)
                sleep(PUBLISH_PERIOD_S)
            if self._publisher.wait_for_all_acked(Duration(seconds=EXIT_TIMEOUT_S)):
                self._store_ids(set())
        super().destroy_node()

    def _store_ids(self, ids: set[int]) -> None:
        if ids != self._stored_ids:
            self._stored_ids = ids
            with write_atomically(self._id_path) as temporary_path:
                temporary_path.write_text("".join(f"{fruit_id}\n" for fruit_id in sorted(ids)))

    def _publish_next_change(self) -> None:
        self._tick_count += 1
        if self._orphan_ids and self._publisher.get_subscription_count():
            self._matched_tick_count += 1
        if self._orphan_ids and self._matched_tick_count > DISCOVERY_TICKS:
            if (fruit_id := self._orphan_ids.pop()) not in self._published_fruits:
                self._publish_object(fruit_id, CollisionObject.REMOVE)
        elif self._pending_changes:
            self._publish_object(*self._pending_changes.popleft())
        elif self._published_fruits and self._tick_count % REFRESH_INTERVAL_TICKS == 0:
            self._publish_object(next(iter(self._published_fruits)), CollisionObject.ADD)

    def _publish_object(self, fruit_id: int, operation: bytes) -> None:
        object_id = f"{self.get_namespace()}/fruit_{fruit_id}".lstrip("/")
        message = CollisionObject(header=Header(frame_id=self._frame_id), id=object_id, operation=operation)
        in_scene = self._published_fruits.pop(fruit_id, None)
        if operation != CollisionObject.REMOVE:
            fruit = self._current_fruits[fruit_id]
            message.pose = fruit.pose.pose
            if operation == CollisionObject.ADD:
                message.primitives, message.primitive_poses = [_create_primitive(fruit)], [Pose()]
                in_scene = fruit
            assert in_scene is not None
            self._published_fruits[fruit_id] = Fruit(pose=fruit.pose, size=in_scene.size)
        self._publisher.publish(message)


def main() -> None:
    """Run the `planning_scene` node."""
    run_node(PlanningScene)
