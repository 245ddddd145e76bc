"""Describes a detection method, so that no other code needs to know it by name."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from fruit_perception.detectors.settings import DetectionSettings

Reference = Callable[..., Any] | str
"""A class or function, or its `module:name`, which is imported at first use."""


def resolve_reference(reference: Reference) -> Callable[..., Any]:
    """Return the class or function that `reference` is or names."""
    return resolve_name(reference) if isinstance(reference, str) else reference


@dataclass(frozen=True)
class Method:
    """The registry entry of a detection method."""

    detector: Reference
    """Called with the `Crop` and a `settings_type`; returns a `Detector`."""
    settings_type: type[DetectionSettings] = DetectionSettings
    """Its added fields become node parameters, command-line options and configuration keys."""
    unused_settings: frozenset[str] = frozenset()
    """The fields of `DetectionSettings` that the method ignores. A value for one of them is refused."""
    trainer: Reference | None = None
    """Called with a `TrainingJob`; writes a model to the job's `output`."""
    can_fine_tune: bool = False
    """Whether the trainer starts from the job's `start` model."""
    online_trainer: Reference | None = None
    """A class with the interface of `lighting.retraining.Retrainer`. It updates the detector's `model`."""
    is_thread_safe: bool = False
    """Whether `detect` may run in several threads at once. Replay then gives each core its own frame."""
