"""The interface of a detection method.

Pixel coordinates are OpenCV's: the centre of the top left pixel is (0, 0).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from fruit_perception.crop import Crop
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.errors import InputError


class Ellipse(NamedTuple):
    """An outline in pixels. `angle` is that of the major axis, in radians from x toward y."""

    x: float
    y: float
    semi_major: float
    semi_minor: float
    angle: float


@dataclass(frozen=True, eq=False)
class Detection:
    """One fruit in one image."""

    mask: np.ndarray
    """(h, w) bool: the fruit's visible pixels, cropped to their bounding box. Never empty."""
    left: int
    top: int
    """The image position of `mask[0, 0]`. The mask is entirely inside the image."""
    ellipse: Ellipse
    """The outline of the whole fruit, hidden part included."""
    score: float
    """Confidence, from 0 to 1."""
    doubtful: bool = False
    """A low-confidence detection: it is listed for a photo, but gets no pose."""
    class_name: str = ""
    """The kind of fruit, where the method predicts it."""
    ripeness: float | None = None
    """From 0 for green to 1 for ripe, where the method predicts it."""

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of the image that `mask` covers."""
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The left, top, width and height of `mask` in the image."""
        height, width = self.mask.shape
        return int(self.left), int(self.top), width, height

    @property
    def visible(self) -> float:
        """The visible fraction of the ellipse's area."""
        ellipse_area = np.pi * self.ellipse.semi_major * self.ellipse.semi_minor
        return min(1.0, int(np.count_nonzero(self.mask)) / ellipse_area)


def get_circles(detections: Sequence[Detection]) -> np.ndarray:
    """Return the (n, 3) x, y and semi-major axis of `detections`."""
    return np.array([detection.ellipse for detection in detections], float).reshape(-1, 5)[:, :3]


class Detector(Protocol):
    """A detection method, ready to run."""

    def detect(self, image: np.ndarray, radii: tuple[float, float]) -> list[Detection]:
        """Find the fruit in an (H, W, 3) uint8 BGR image, which may be read-only.

        `radii` bounds a fruit's radius in pixels (the semi-minor axis of an elongated one). The result
        depends on the arguments and the model alone, never on earlier images.
        """


class SearchBounds(NamedTuple):
    """The part of an image, and the sizes, in which a fruit could get a pose. All in pixels."""

    left: float = 0.0
    top: float = 0.0
    right: float = np.inf
    bottom: float = np.inf
    max_radius: float = np.inf


class CandidateFilter(Protocol):
    """Excludes the regions and candidates of one frame that cannot yield a pose."""

    def compute_bounds(self) -> SearchBounds:
        """Return the bounds outside which nothing needs to be searched."""

    def filter_candidates(self, circles: np.ndarray, is_likely: np.ndarray) -> np.ndarray:
        """Return (n,) bool: which of the (n, 3) circles could get a pose. `is_likely` marks likely fruit."""


class DetectionStream(Protocol):
    """Detection in the consecutive frames of one camera, which may reuse the work of earlier frames."""

    def detect(
        self, image: np.ndarray, radii: tuple[float, float], stamp_ns: int, candidate_filter: CandidateFilter
    ) -> list[Detection]:
        """As `Detector.detect`, but candidates that `candidate_filter` rejects need not be reported."""


@runtime_checkable
class StreamingDetector(Detector, Protocol):
    """A method that is faster on a stream than on unrelated images."""

    def create_stream(self) -> DetectionStream:
        """Return a stream with no earlier frames."""


@runtime_checkable
class CompiledDetector(Detector, Protocol):
    """A method with compiled kernels that only some images reach."""

    def warm_up(self) -> None:
        """Compile or load those kernels, so that no frame waits for them."""


class OnlineModel(Protocol):
    """A model that an online trainer produces. The detector of such a method holds it as `model`."""

    def to_bytes(self) -> bytes:
        """Return the model as it is published and recorded."""


def resolve_model_path(method: str, crop: Crop, settings: DetectionSettings) -> Path:
    """Return the model file for `method`: `settings.model`, or else the crop's."""
    path = Path(settings.model).expanduser() if settings.model else crop.models.get(method)
    if path is None:
        raise InputError(
            f"crop '{crop.name}' has no {method} model: give one with --model (the node's 'model' "
            "parameter), or choose another --method"
        )
    if not path.is_file():
        raise InputError(f"the {method} model {path} does not exist")
    return path
