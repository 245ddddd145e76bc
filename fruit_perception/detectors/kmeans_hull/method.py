"""The settings and the registry entry of kmeans_hull."""

from typing import Literal

from pydantic import Field

from fruit_perception.detectors.method import Method
from fruit_perception.detectors.settings import DetectionSettings


class KmeansHullSettings(DetectionSettings):
    """The settings of kmeans_hull."""

    outline_fit: Literal["arcs", "hull", "contour", "trimmed"] = Field(
        "arcs", description="arcs fits the boundary's convex arcs. The others are the paper's circle fits."
    )


METHOD = Method(
    "fruit_perception.detectors.kmeans_hull.detector:KmeansHull",
    KmeansHullSettings,
    unused_settings=frozenset({"model"}),
)
