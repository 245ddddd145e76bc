"""What a method's trainer receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fruit_perception.crop import Crop
from fruit_perception.evaluation.labels import LabelledPhoto
from fruit_perception.training.settings import TrainingSettings
from fruit_perception.util.progress import Progress


@dataclass(frozen=True)
class ProgressReporter:
    """Receives a job's log lines, and wraps its long loops."""

    log: Callable[[str], None] = print
    track_progress: Progress = lambda items, description, total: items


@dataclass(frozen=True)
class TrainingJob:
    """The argument of a trainer, which fits a model to `photos` and writes it to `output`."""

    photos: Sequence[LabelledPhoto]
    crop: Crop
    settings: TrainingSettings
    """`settings.run` has the time budget and the seed, and `settings.detection` the method's own settings."""
    output: Path
    checkpoint: Path
    """Where a trainer may keep the state from which it resumes. The file is deleted once the job succeeds."""
    reporter: ProgressReporter = field(default_factory=ProgressReporter)
