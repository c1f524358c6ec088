"""Moving through a model's phases, by step counts or by the clock."""

import time
from typing import Any

from lightning import Callback, Trainer

from tsgen.models.base import Model
from tsgen.models.seeding import seed_generators


class Schedule(Callback):
    """With a `budget` in seconds, each phase gets its fraction of the time in place of its step count."""

    def __init__(self, model: Model, seed: int, budget: float | None) -> None:
        self.model, self.seed, self.budget = model, seed, budget
        self.phases = [phase for phase in model.phases() if phase.iterations]
        self.counts = [0] * len(self.phases)
        self.index = 0
        self.seconds = 0.0
        self.phase_began = 0.0
        self.progress = 0.0

    @property
    def is_finished(self) -> bool:
        return self.index == len(self.phases)

    @property
    def overall_progress(self) -> float:
        if self.is_finished:
            return 1.0
        weights = [phase.share for phase in self.phases]
        return (sum(weights[: self.index]) + self.progress * weights[self.index]) / sum(weights)

    @property
    def step_counts(self) -> dict[str, int]:
        return {phase.setting: count for phase, count in zip(self.phases, self.counts, strict=True)}

    def on_train_start(self, *_: Any) -> None:
        self.phase_began = self.model.agreed(self.phase_began)
        self.origin = time.perf_counter() - self.seconds

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        model = self.model
        seed_generators(self.seed, model.iteration, 0)
        model.phase, model.phase_iteration = self.phases[self.index], self.counts[self.index]
        model.progress = self.progress
        if model.phase_iteration == 0 and model.phase.begin:
            model.phase.begin()
        model.before_step()
        if trainer.global_rank:
            seed_generators(self.seed, model.iteration, trainer.global_rank)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.model.iteration += 1
        self.counts[self.index] += 1
        self.seconds = self.model.agreed(time.perf_counter() - self.origin)
        self.progress = self._compute_progress()
        if self.progress >= 1 or self.model.agreed(float(self.model.is_overfitted)) > 0:
            self.end_phase(trainer)

    def end_phase(self, trainer: Trainer) -> None:
        self.index, self.progress, self.phase_began = self.index + 1, 0.0, self.seconds
        trainer.should_stop |= self.is_finished

    def _compute_progress(self) -> float:
        phase = self.phases[self.index]
        if self.budget is None:
            return self.counts[self.index] / phase.iterations
        fraction_of_remaining_time = phase.share / sum(later.share for later in self.phases[self.index :])
        return (self.seconds - self.phase_began) / max(
            fraction_of_remaining_time * (self.budget - self.phase_began), 1e-9
        )

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("counts", "index", "seconds", "phase_began", "progress")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
