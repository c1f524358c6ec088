"""Stopping between iterations for a signal, and checkpoints to resume from."""

import signal
import zlib
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from tsgen.atomic_write import write_atomically
from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.models.base import Model
from tsgen.signals import install_stop_handler
from tsgen.training.schedule import Schedule


class StopOnSignal(Callback):
    """Ends training after the iteration in which a signal arrives at any rank."""

    def __init__(self, model: Model) -> None:
        self.model, self.stopped = model, False
        self.received: list[int] = []

    def record_signal(self, number: int, _: Any) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.received.append(number)

    def on_train_start(self, *_: Any) -> None:
        # In place of Lightning's handler, which would save nothing and exit with 0.
        install_stop_handler(self.record_signal)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.model.agreed(len(self.received)):
            self.stopped = trainer.should_stop = True


class Checkpoints(Callback):
    """Saves only between iterations, so a checkpoint never holds a partial or non-finite update."""

    def __init__(self, path: Path, every: float, schedule: Schedule, values: Array) -> None:
        self.path, self.every, self.schedule = path, every, schedule
        self.due = 0.0
        self.fingerprint = zlib.crc32(values.tobytes())

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        # A checkpoint from the very end would leave a resumed run no iteration to finish with.
        if self.schedule.is_finished or not (trainer.should_stop or self.schedule.seconds >= self.due):
            return
        self.due = self.schedule.seconds + self.every
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self.path, weights_only=False)  # writes nothing, but waits for rank 0
            return
        with write_atomically(self.path) as scratch:
            trainer.save_checkpoint(scratch, weights_only=False)
        for logger in trainer.loggers:
            logger.save()

    def state_dict(self) -> dict[str, Any]:
        return {"fingerprint": self.fingerprint}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["fingerprint"] != self.fingerprint:
            raise TsgenError(f"The data has changed since {self.path} was saved. Start a new run.")
