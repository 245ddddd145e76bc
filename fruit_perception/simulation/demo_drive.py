"""The demo's orchard and trajectory. Recording them does not need ROS."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fruit_perception.errors import InputError
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.orchard import Orchard
from fruit_perception.simulation.paths import along_row
from fruit_perception.simulation.planting import plant
from fruit_perception.simulation.shots import film

SPEED_M_S = 0.2
RATE_HZ = 15.0
FRAME_COUNT = 30


def plant_demo_orchard() -> Orchard:
    """Return a 3 m row of 40 apples."""
    return plant("apple", 40)


def record_demo_bag(path: Path) -> None:
    """Write the demo's frames as a ROS 2 bag of JPEG stereo pairs with /tf, in the new directory `path`."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists: give --record a new or empty directory")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    shots = film(plant_demo_orchard(), along_row(FRAME_COUNT, SPEED_M_S, RATE_HZ), rate=RATE_HZ)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as temporary_directory:
        write_bag(Path(temporary_directory, path.name), (shot.frame for shot in shots), jpeg=True).replace(
            path
        )
