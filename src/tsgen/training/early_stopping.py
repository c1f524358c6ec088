"""Checking a model on validation data as it trains, and ending with its best weights."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from lightning import Callback, Trainer

from tsgen.models.early_stopping import EarlyStopping
from tsgen.models.seeding import fork_seeded_rng
from tsgen.training.averaging import WeightAverage
from tsgen.training.schedule import Schedule

HELD_OUT_ERROR = "held-out error"
EARLY_STOPPING_CHECKS, MAX_WORSE_CHECKS, MAX_LOSS_RATIO = 12, 4, 1.02
SELECTION_CHECKS = 50  # a GAN's error oscillates, so more checks find a lower one
STATE_KEYS = "checks", "strikes", "best_error", "best_weights"


class RestoreBestWeights(Callback):
    """With an `average`, which must come earlier among the callbacks, it checks and keeps the averaged weights."""

    def __init__(
        self,
        schedule: Schedule,
        compute_error: Callable[[], torch.Tensor],
        average: WeightAverage | None,
        stops_early: bool,
    ) -> None:
        self.use_weights = average.use_average if average else nullcontext
        self.model, self.schedule = schedule.model, schedule
        self.compute_error, self.stops_early = compute_error, stops_early
        self.rule = EarlyStopping(MAX_WORSE_CHECKS, MAX_LOSS_RATIO)

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        schedule = self.schedule
        check_count = EARLY_STOPPING_CHECKS if self.stops_early else SELECTION_CHECKS
        due = check_count if schedule.is_finished else int(schedule.progress * check_count)
        # Only the last phase counts: a model that stopped in pre-training would be another method.
        if due <= self.rule.check_count or schedule.index < len(schedule.phases) - 1:
            return
        with self.use_weights():
            error = self.model.losses[HELD_OUT_ERROR] = self._measure_error()
            self.rule.record_loss(error, self.model.state_dict())
        self.rule.check_count = due  # one long iteration may span several checks
        if self.stops_early and self.rule.should_stop and not schedule.is_finished:
            self.schedule.end_phase(trainer)

    def _measure_error(self) -> float:
        self.model.eval()
        with fork_seeded_rng(0):  # the same noise in every check, so that only the weights differ
            error = self.compute_error()
        self.model.train()
        return self.model.agreed(error)

    def on_train_end(self, *_: Any) -> None:
        if self.rule.best_weights:
            self.model.load_state_dict(self.rule.best_weights)

    def state_dict(self) -> dict[str, Any]:
        return self.rule.export_state(STATE_KEYS)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rule.load_state(state, STATE_KEYS)
