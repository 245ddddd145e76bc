"""The `planning_scene` node, run as a process."""

from geometry_msgs.msg import Vector3
from moveit_msgs.msg import CollisionObject
from shape_msgs.msg import SolidPrimitive
from std_msgs.msg import Header

from fruit_perception.msg import Fruit, FruitArray


def test_planning_scene_adds_moves_and_removes_objects(ros):
    ros.start_node("planning_scene", "-r", "__ns:=/left")
    publisher = ros.node.create_publisher(FruitArray, "left/fruit_map", 1)
    objects = ros.collect_messages(CollisionObject, "collision_object")

    def publish_and_collect(fruits, operation, fruit_id):
        publisher.publish(FruitArray(header=Header(frame_id="odom"), fruits=fruits))
        ros.spin(0.05)
        return [
            message
            for message in objects
            if (message.operation, message.id) == (operation, f"left/fruit_{fruit_id}")
        ]

    apple = Fruit(id=1, size=Vector3(x=0.08, y=0.08, z=0.08))
    eggplant = Fruit(id=2, size=Vector3(x=0.06, y=0.06, z=0.2))
    added = [
        ros.wait_until(
            lambda fruit_id=fruit_id: publish_and_collect([apple, eggplant], CollisionObject.ADD, fruit_id)
        )[0]
        for fruit_id in (1, 2)
    ]
    shapes = [(shape.type, list(shape.dimensions)) for each in added for shape in each.primitives]
    assert shapes == [(SolidPrimitive.SPHERE, [0.04]), (SolidPrimitive.CYLINDER, [0.2, 0.03])]
    assert added[0].header.frame_id == "odom"

    apple.pose.pose.position.x = 0.01
    (moved,) = ros.wait_until(lambda: publish_and_collect([apple, eggplant], CollisionObject.MOVE, 1))
    assert moved.pose.position.x == 0.01 and not moved.primitives
    ros.wait_until(lambda: publish_and_collect([apple], CollisionObject.REMOVE, 2))
    objects.clear()
    ros.wait_until(lambda: len(objects) > 2)
    assert {(message.id, message.operation) for message in objects} == {("left/fruit_1", CollisionObject.ADD)}


def test_planning_scene_removes_objects_after_crash_and_at_exit(ros):
    publisher = ros.node.create_publisher(FruitArray, "fruit_map", 1)
    objects = ros.collect_messages(CollisionObject, "collision_object")

    def publish_until(fruit_id, expected_id, operation):
        def is_received():
            publisher.publish(FruitArray(fruits=[Fruit(id=fruit_id, size=Vector3(x=0.08, y=0.08, z=0.08))]))
            ros.spin(0.05)
            return any((message.id, message.operation) == (expected_id, operation) for message in objects)

        ros.wait_until(is_received, timeout_s=60)

    process = ros.start_node("planning_scene")
    publish_until(1, "fruit_1", CollisionObject.ADD)
    process.kill()
    process = ros.start_node("planning_scene")
    publish_until(2, "fruit_1", CollisionObject.REMOVE)
    publish_until(2, "fruit_2", CollisionObject.ADD)
    process.terminate()
    publish_until(2, "fruit_2", CollisionObject.REMOVE)
