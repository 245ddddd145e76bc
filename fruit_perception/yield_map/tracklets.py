"""Collects the observations of each fruit id into tracklets, one for each time that the camera passes it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fruit_perception.fruit import Fruit

MAX_GAP_S = 2.0
"""After a longer gap, odometry may have drifted, and the same id may be another fruit."""


@dataclass(eq=False)
class Tracklet:
    """The means of consecutive observations of one fruit, weighted by their visible fractions."""

    start_s: float
    end_s: float
    position: np.ndarray
    diameter: float = 0.0
    ripeness: float = 0.0
    """NaN if it is unknown."""
    weight: float = 0.0
    deleted_s: float | None = None
    """When the map found the fruit to be gone."""

    def add_observation(self, time_s: float, fruit: Fruit) -> None:
        """Include `fruit` in the means."""
        self.end_s, self.weight = time_s, self.weight + fruit.visible
        gain = fruit.visible / self.weight
        self.position = self.position + gain * (fruit.position - self.position)
        self.diameter += gain * (fruit.diameter - self.diameter)
        self.ripeness += gain * ((np.nan if fruit.ripeness is None else fruit.ripeness) - self.ripeness)


class TrackletCollector:
    """Takes frames in the order of their times."""

    def __init__(self) -> None:
        self.tracklets: list[Tracklet] = []
        """In the order of `start_s`."""
        self._newest: dict[int, Tracklet] = {}

    def add_frame(self, time_s: float, fruits: Iterable[Fruit], deleted_fruits: Iterable[Fruit]) -> None:
        """Add a frame's observations, and the fruit that the map deleted in it. Id 0 is ignored."""
        for fruit in fruits:
            if not fruit.id:
                continue
            tracklet = self._newest.get(fruit.id)
            if tracklet is None or time_s - tracklet.end_s > MAX_GAP_S:
                tracklet = self._newest[fruit.id] = Tracklet(time_s, time_s, fruit.position)
                self.tracklets.append(tracklet)
            tracklet.add_observation(time_s, fruit)
        for fruit in deleted_fruits:
            if tracklet := self._newest.pop(fruit.id, None):
                tracklet.deleted_s = time_s
