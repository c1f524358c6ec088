"""The progress bar and the logged losses."""

import time
from collections import defaultdict
from typing import Any

from lightning import Callback, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from tsgen.training.early_stopping import HELD_OUT_ERROR
from tsgen.training.schedule import Schedule

LOG_EVERY = 25
SECONDS_BETWEEN_LINES = 30


class LossHistory(Callback):
    """Averages each loss over a few iterations, for the loggers and the report."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.recent: dict[str, list[float]] = defaultdict(list)
        self.curves: dict[str, list[tuple[int, float]]] = {}

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        model = self.schedule.model
        for name, loss in model.losses.items():
            self.recent[name].append(loss)
        model.losses.clear()
        if model.iteration % LOG_EVERY == 0 or self.schedule.is_finished:
            means = {name: sum(losses) / len(losses) for name, losses in self.recent.items()}
            self.recent.clear()
            for name, mean in means.items():
                self.curves.setdefault(name, []).append((model.iteration, mean))
            self._log_losses(trainer, means)

    def _log_losses(self, trainer: Trainer, means: dict[str, float]) -> None:
        """The names under train/ are the same for every model. Each model has its own under loss/."""
        schedule = self.schedule
        metrics = {
            "train/loss": sum(mean for name, mean in means.items() if name != HELD_OUT_ERROR),
            "train/progress": schedule.overall_progress,
            "train/seconds": schedule.seconds,
        }
        for name, mean in means.items():
            metrics["train/held_out_error" if name == HELD_OUT_ERROR else f"loss/{name}"] = mean
        for logger in trainer.loggers:
            logger.log_metrics(metrics, schedule.model.iteration)

    def state_dict(self) -> dict[str, Any]:
        return {"curves": self.curves}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.curves = state["curves"]


class PhaseProgressBar(Callback):
    """A bar with the phase and the time left; a plain line now and then where there is no terminal."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.console = Console(stderr=True, highlight=False)

    def on_train_start(self, *_: Any) -> None:
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
        self.bar = Progress(
            *columns,
            TextColumn("{task.fields[left]}"),
            console=self.console,
            transient=True,
            auto_refresh=False,
            disable=not self.console.is_terminal,
        )
        self.task = self.bar.add_task("", total=1.0, left="")
        self.pause = 0.25 if self.console.is_terminal else SECONDS_BETWEEN_LINES
        self.due = time.monotonic() + min(self.pause, 5)
        self.bar.start()

    def on_train_batch_end(self, *_: Any) -> None:
        if time.monotonic() < self.due:
            return
        self.due = time.monotonic() + self.pause
        done, phase = max(self.schedule.overall_progress, 1e-6), self.schedule.model.phase.name
        minutes, seconds = divmod(round(self.schedule.seconds * (1 - done) / done), 60)
        left = f"{minutes}:{seconds:02} left"
        if self.console.is_terminal:
            self.bar.update(self.task, description=phase, completed=done, left=left, refresh=True)
        else:
            self.console.print(f"{phase}: {done:.0%}, {left}")

    def on_train_end(self, *_: Any) -> None:
        if self.console.is_terminal and hasattr(self, "bar"):
            self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
