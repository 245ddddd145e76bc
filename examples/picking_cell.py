"""The whole pick cycle over real DDS, with a mast and a wrist camera: ask, approach, refresh, grasp, report.

Run it with `.venv/bin/python examples/picking_cell.py` after `make setup`. The wrist camera has 2 degrees of
hand-eye error, and the detector is killed during the second pick.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from fruit_perception.msg import ErrorCode
from fruit_perception.simulation.picking_cell import PickingCell
from fruit_perception.srv import NextFruit, ReportPick
from fruit_perception.testing.sandbox import Sandbox
from fruit_perception.testing.simulated_cell import SimulatedCell

FRUIT_COUNT, MAX_REQUEST_COUNT = 6, 6


def request_fruit(sandbox: Sandbox, robot: SimulatedCell) -> NextFruit.Response:
    """Call next_fruit, and again after new frames while it refuses."""
    for _ in range(MAX_REQUEST_COUNT):
        offer = sandbox.call_service(NextFruit, "next_fruit", arm="arm")
        if offer.error_code in (ErrorCode.NONE, ErrorCode.TARGET_LOST):
            break
        robot.capture_frames()
    return offer


def pick_all_fruit(sandbox: Sandbox, robot: SimulatedCell) -> None:
    """Pick until next_fruit offers no more fruit."""
    attempt_count = 0
    while (offer := request_fruit(sandbox, robot)).success:
        robot.move_to_pre_grasp(offer.pre_grasp)
        if (attempt_count := attempt_count + 1) == 2:
            robot.restart_detector()
        refreshed = request_fruit(sandbox, robot)  # the same fruit, or a refusal
        is_picked = refreshed.success and robot.grasp_fruit(refreshed.grasp)
        outcome = ReportPick.Request.PICKED if is_picked else ReportPick.Request.FAILED
        sandbox.call_service(ReportPick, "report_pick", id=offer.fruit.id, outcome=outcome, arm="arm")
        print(f"Fruit {offer.fruit.id}: {'picked' if is_picked else 'missed'} {refreshed.message}")
        robot.cell.retract_wrist()
        robot.capture_frames()
    print(offer.message)


def main() -> None:
    """Start the nodes, and harvest one tree."""
    cell = PickingCell.create(FRUIT_COUNT)
    with TemporaryDirectory() as directory, Sandbox() as sandbox:
        pick_all_fruit(sandbox, SimulatedCell(sandbox, cell, map_file=str(Path(directory, "map.npz"))))
    print(f"Picked {len(cell.orchard.picked)} of {FRUIT_COUNT}.")


if __name__ == "__main__":
    main()
