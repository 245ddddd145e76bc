"""The training loop. It runs for a given time, and resumes from its checkpoint."""

import pickle
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fruit_perception.errors import InputError
from fruit_perception.training.data.generator import SampleGenerator
from fruit_perception.training.data.samples import Sample
from fruit_perception.training.fruit_net.batches import Batch, stream_batches
from fruit_perception.training.fruit_net.losses import compute_losses
from fruit_perception.training.fruit_net.mining import mine_detections
from fruit_perception.training.fruit_net.networks import Networks
from fruit_perception.training.fruit_net.optimizer import Optimizer
from fruit_perception.util.files import write_atomically
from fruit_perception.util.memory import retain_freed_memory
from fruit_perception.util.threads import count_usable_cores

CHECKPOINT_VERSION = 3
CHECKPOINT_INTERVAL_S = 30
REPORT_INTERVAL_S = 0.5
"""Reading a loss waits for the GPU, so it is not done in every step."""


class Schedule(NamedTuple):
    """The mining times and the learning rate of one run."""

    mining_fractions: tuple[float, ...] = (0.04, 0.15, 0.45)
    """The fractions of the run at which the training photos are mined."""
    learning_rate_scale: float = 1.0


DEFAULT_SCHEDULE = Schedule()


class Hyperparameters(NamedTuple):
    """What depends on the device. `full_count` and `patch_count` are those of `compute_losses`."""

    batch_size: int
    full_count: int
    patch_count: int
    learning_rate: float
    warmup_steps: int


HYPERPARAMETERS = {
    "cpu": Hyperparameters(16, 2, 80, 1.5e-3, 20),
    "cuda": Hyperparameters(96, 48, 1024, 2.5e-3, 100),
}


def _get_float_tensors(networks: Networks) -> list[Tensor]:
    return [tensor for tensor in networks.state_dict().values() if tensor.is_floating_point()]


def _hash_image(source: Sample) -> int:
    return zlib.crc32(source.image[::8, ::8].tobytes())


class TrainingRun:
    """One run. `fingerprint` identifies its photos and settings, so that it resumes only itself."""

    def __init__(
        self, networks: Networks, checkpoint: Path, fingerprint: str, schedule: Schedule = DEFAULT_SCHEDULE
    ) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._networks = networks.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._checkpoint, self._fingerprint = checkpoint, fingerprint
        self._schedule = schedule
        self.elapsed_s = 0.0
        self.step_count = 0
        self._mined: dict[int, list[list[float]]] = {}
        """`Sample.mined` by image hash, since a resumed run may load its photos in another order."""
        if checkpoint.exists():
            self._load_checkpoint()
        self.networks = deepcopy(self._networks).eval()
        """The exponential moving average of the weights."""

    def _load_checkpoint(self) -> None:
        try:
            saved = torch.load(self._checkpoint, map_location="cpu", weights_only=True)
            is_same_run = saved["version"] == CHECKPOINT_VERSION and saved["fingerprint"] == self._fingerprint
            if is_same_run:
                self._networks.load_state_dict(saved["weights"])
                self.elapsed_s, self.step_count = saved["elapsed_s"], saved["step_count"]
                self._mined = saved["mined"]
        except (OSError, RuntimeError, EOFError, LookupError, TypeError, ValueError, pickle.UnpicklingError):
            raise InputError(
                f"the checkpoint {self._checkpoint} is damaged: delete it to start again"
            ) from None
        if not is_same_run:
            raise InputError(
                f"the checkpoint {self._checkpoint} is from a run with other photos, settings or version: "
                "repeat that command to finish it, or delete the file to start again"
            )

    def _save_checkpoint(self) -> None:
        content = {
            "version": CHECKPOINT_VERSION,
            "fingerprint": self._fingerprint,
            "elapsed_s": self.elapsed_s,
            "step_count": self.step_count,
            "weights": self.networks.state_dict(),
            "mined": self._mined,
        }
        with write_atomically(self._checkpoint) as temporary_path:
            torch.save(content, temporary_path)

    def _mine_sources(self, generator: SampleGenerator, batch_size: int) -> None:
        """Mine the sources. Their earlier hard negatives are kept, including those of the checkpoint."""
        sources = [(_hash_image(source), source) for source in generator.sources]
        for key, source in sources:
            source.mined = np.reshape(self._mined.get(key, []), (-1, 4))
        mine_detections(self.networks.proposal, generator.sources, batch_size)
        self._mined = {key: source.mined.tolist() for key, source in sources}
        generator.update_hard_negatives()

    def _iterate_batches(self, generator: SampleGenerator, duration_s: float) -> Iterator[Batch]:
        """Yield batches until `duration_s`, and mine the photos on the schedule."""
        batch_size = HYPERPARAMETERS[self._device].batch_size
        worker_count = count_usable_cores() - 1 if self._device == "cuda" else 0
        for end in (*self._schedule.mining_fractions, 1.0):
            if self.elapsed_s >= end * duration_s:
                continue
            if self.elapsed_s:
                self._mine_sources(generator, batch_size // 2)
            with closing(stream_batches(generator, batch_size, worker_count)) as batches:
                while self.elapsed_s < end * duration_s:
                    yield Batch(*(field.to(self._device, non_blocking=True) for field in next(batches)))

    def train(self, generator: SampleGenerator, duration_s: float) -> Iterator[dict[str, float]]:
        """Train until `duration_s` have been spent in all. Yields the loss terms from time to time."""
        retain_freed_memory()
        networks, options = self._networks.train(), HYPERPARAMETERS[self._device]
        parameters = list(networks.parameters())
        optimizer = Optimizer(networks)
        averaged, current = _get_float_tensors(self.networks), _get_float_tensors(networks)
        first_step, saved_s, reported_s, clock = (
            self.step_count,
            self.elapsed_s,
            self.elapsed_s,
            time.monotonic(),
        )
        try:
            for batch in self._iterate_batches(generator, duration_s):
                step = self.step_count - first_step + 1
                ramp = min(step / options.warmup_steps, 1, (1 - self.elapsed_s / duration_s) / 0.8)
                with torch.autocast(self._device, torch.bfloat16, enabled=self._device == "cuda"):
                    losses = compute_losses(networks, batch, options.full_count, options.patch_count)
                torch.stack(list(losses.values())).sum().backward()
                torch.nn.utils.clip_grad_norm_(parameters, 10)
                optimizer.step(options.learning_rate * self._schedule.learning_rate_scale * ramp)
                torch._foreach_lerp_(averaged, current, max(0.004, 10 / (step + 10)))
                self.step_count += 1
                previous, clock = clock, time.monotonic()
                # Neither the device's start-up nor a suspended laptop counts as training.
                self.elapsed_s += min(clock - previous, 60 if step > 1 else 1)
                if self.elapsed_s - reported_s > REPORT_INTERVAL_S:
                    reported_s = self.elapsed_s
                    if not torch.stack(list(losses.values())).isfinite().all():
                        self.step_count = first_step  # keeps the last valid checkpoint
                        raise InputError("training diverged: check the labels, or try another --seed")
                    if self.elapsed_s - saved_s > CHECKPOINT_INTERVAL_S:
                        self._save_checkpoint()
                        saved_s = self.elapsed_s
                    yield {name: loss.item() for name, loss in losses.items()}
        finally:
            if self.step_count > first_step:
                self._save_checkpoint()
