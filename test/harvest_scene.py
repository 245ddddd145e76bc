"""A test harness that gives observations directly to a tracker, with a constant depth image.

That image does not show the observations, so approaches are not checked against it by default.
"""

import numpy as np

from fruit_perception.camera.frame import DepthView, Frame
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.rig import Rig

NS_PER_SECOND = 10**9
RIG = Rig(320, 240)
RED, GREEN = (0.7, 0.18, 0.2), (0.6, 0.72, 0.3)
# The default observation is at a depth of 1 m.
OCCLUDER_DEPTH_M, BACKGROUND_DEPTH_M, NO_DEPTH = 0.6, 2.5, 0.0


def create_observation(x=0.0, y=1.0, z=1.5, sigma=0.002, **fields):
    defaults = {"diameter": 0.07, "length": 0.07, "axis": None, "visible": 1.0, "score": 0.9, "colour": RED}
    return Fruit(np.array([x, y, z]), sigma**2 * np.eye(3), **defaults | fields)


def create_frame(stamp_ns, depth=OCCLUDER_DEPTH_M, camera_x=0.0):
    view = DepthView(np.full((RIG.height, RIG.width), depth, np.float32), 1.0)
    image = np.zeros((RIG.height, RIG.width, 3), np.uint8)
    return Frame(stamp_ns, "odom", image, RIG.camera, view, in_lane(camera_x))


class TrackerHarness:
    def __init__(self, crop="apple", **settings):
        self.tracker = Tracker(
            load_crop(crop), Settings(**{"check_obstacles": False} | settings).harvest, "odom"
        )
        self.now_ns = 100 * NS_PER_SECOND

    def run_frames(self, observations, frame_count=1, depth=OCCLUDER_DEPTH_M, camera_x=0.0):
        """Update the tracker at 10 Hz, and return the ids of the last frame's observations."""
        for _ in range(frame_count):
            self.now_ns += NS_PER_SECOND // 10
            fruits = self.tracker.update(create_frame(self.now_ns, depth, camera_x), observations)
        return [fruit.id for fruit in fruits]

    @property
    def ids(self):
        return [fruit.id for fruit in self.tracker.get_fruits()]
