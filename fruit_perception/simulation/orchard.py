"""The state of a simulated orchard row.

In the world frame, x runs along the row, y points from the lane into the row and z is up.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from fruit_perception.simulation.primitives import Primitives, concatenate_primitives

CAMERA_HEIGHT_M = 1.5
"""Height of the canopy's centre, and of a camera in the lane at y = 0."""


@dataclass(eq=False)
class Orchard:
    """Fruit and foliage. A fruit's index is its row in `fruit`, and stays when others are picked."""

    crop: str
    fruit: Primitives
    foliage: Primitives
    seed: int = 0
    sway: float = 0.0
    """Amplitude of the wind-induced motion along x, in metres. It is smaller along y and z."""
    picked: set[int] = field(default_factory=set)

    @property
    def unpicked_indices(self) -> np.ndarray:
        """Indices of the fruit that have not been picked."""
        return np.setdiff1d(np.arange(len(self.fruit)), list(self.picked))

    def centres(self, seconds: float = 0.0) -> np.ndarray:
        """Return the (N, 3) centres of all fruit at time `seconds`. `fruit.centre` is the rest position."""
        return self._apply_sway(self.fruit.centre, seconds)

    def pick(self, point: np.ndarray, within: float = 0.01, seconds: float = 0.0) -> int | None:
        """Remove the fruit nearest to the (3,) world `point` at time `seconds`, and return its index.

        Return None if no centre is `within` that many metres.
        """
        indices = self.unpicked_indices
        distances = np.linalg.norm(self.centres(seconds)[indices] - point, axis=1)
        if not (distances <= within).any():
            return None
        index = int(indices[distances.argmin()])
        self.picked.add(index)
        return index

    def get_primitives(self, seconds: float, fruit_indices: np.ndarray) -> Primitives:
        """Return the fruit `fruit_indices` followed by the foliage, displaced as at time `seconds`."""
        primitives = concatenate_primitives(self.fruit[fruit_indices], self.foliage)
        return replace(primitives, centre=self._apply_sway(primitives.centre, seconds))

    def _apply_sway(self, points: np.ndarray, seconds: float) -> np.ndarray:
        # A travelling wave: neighbouring fruit move almost in phase, and distant fruit do not.
        phase = 2 * np.pi * np.array([0.7, 0.53, 1.1]) * seconds + (points @ (3.0, 2.0, 2.5))[:, None]
        return points + self.sway * np.array([1.0, 0.6, 0.3]) * np.sin(phase + self.seed)
