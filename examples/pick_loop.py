"""A picking loop over real DDS, against the simulated orchard.

Run it with `.venv/bin/python examples/pick_loop.py` after `make setup`. On a robot, `sandbox` becomes your
service clients and `robot` your motion planner and gripper, and the camera publishes continuously.
"""

from collections import Counter

from geometry_msgs.msg import Point, PointStamped, Pose, PoseStamped, Vector3
from std_msgs.msg import Header

from fruit_perception.msg import Box
from fruit_perception.simulation.planting import plant
from fruit_perception.srv import NextFruit, ReportPick
from fruit_perception.testing.sandbox import Sandbox
from fruit_perception.testing.simulated_robot import SimulatedRobot

BASE_HEADER = Header(frame_id="base_link")
SHOULDER = PointStamped(header=BASE_HEADER, point=Point(x=0.1, y=0.2, z=1.4))
REACH_M = 1.1
BIN = Box(
    centre=PoseStamped(header=BASE_HEADER, pose=Pose(position=Point(x=0.1, y=0.4, z=0.6))),
    size=Vector3(x=0.6, y=0.4, z=0.4),
)
STOP_POSITIONS_M = (0.0, 0.4, 0.8, 1.2, 1.6, 2.0)


def pick_reachable_fruit(sandbox: Sandbox, robot: SimulatedRobot) -> Counter[str]:
    """Pick until next_fruit offers no more fruit, and return the counts of picked and missed fruit."""
    counts: Counter[str] = Counter()
    while True:
        robot.capture_frame()
        offer = sandbox.call_service(
            NextFruit, "next_fruit", arm="arm", origin=SHOULDER, reach=REACH_M, keep_out=[BIN]
        )
        if not offer.success:
            print(f"  {offer.message}")
            return counts

        picked = robot.grasp_fruit(offer.pre_grasp, offer.grasp)

        outcome = ReportPick.Request.PICKED if picked else ReportPick.Request.FAILED
        report = sandbox.call_service(
            ReportPick, "report_pick", id=offer.fruit.id, outcome=outcome, arm="arm"
        )
        if not report.success:
            raise RuntimeError(report.message)
        result, position = "picked" if picked else "missed", offer.grasp.pose.position
        print(f"  {result} fruit {offer.fruit.id} at ({position.x:.3f}, {position.y:.3f}, {position.z:.3f})")
        counts[result] += 1


def harvest_row(sandbox: Sandbox, robot: SimulatedRobot) -> Counter[str]:
    """Pick at each stop along the row, and return the counts of picked and missed fruit."""
    counts: Counter[str] = Counter()
    for robot.x in STOP_POSITIONS_M:
        print(f"At {robot.x} m:")
        for _ in range(4):  # a fruit is offered once a few observations have confirmed it
            robot.capture_frame()
        counts += pick_reachable_fruit(sandbox, robot)
    return counts


def main() -> None:
    """Start the nodes, and harvest one row."""
    with Sandbox() as sandbox:
        robot = SimulatedRobot(sandbox, plant("apple", 40))
        counts = harvest_row(sandbox, robot)
    remaining_count = len(robot.orchard.unpicked_indices)
    print(f"Picked {counts['picked']} and missed {counts['missed']}; {remaining_count} remain.")


if __name__ == "__main__":
    main()
