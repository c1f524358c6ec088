"""The early-stopping rule of every model. The caller decides when to check, and restores `best_weights`."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any


@dataclass
class EarlyStopping:
    """Stops after `patience` consecutive losses above `max_loss_ratio` times the best one.

    A high learning rate makes a held-out loss noisy, so a smaller rise does not count.
    """

    patience: int
    max_loss_ratio: float
    check_count: int = 0
    worse_count: int = 0
    best_loss: float = float("inf")
    best_weights: Any = None

    @property
    def should_stop(self) -> bool:
        return self.worse_count >= self.patience

    def record_loss(self, loss: float, weights: object) -> None:
        """Count one check, and keep a copy of `weights` if `loss` is the lowest so far."""
        self.check_count += 1
        if loss < self.best_loss:
            self.worse_count, self.best_loss, self.best_weights = 0, loss, deepcopy(weights)
        else:
            self.worse_count = self.worse_count + 1 if loss > self.max_loss_ratio * self.best_loss else 0

    def export_state(self, keys: tuple[str, str, str, str]) -> dict[str, Any]:
        """The check count, worse count, best loss and best weights, under a checkpoint's `keys`."""
        return dict(
            zip(keys, (self.check_count, self.worse_count, self.best_loss, self.best_weights), strict=True)
        )

    def load_state(self, state: dict[str, Any], keys: tuple[str, str, str, str]) -> None:
        self.check_count, self.worse_count, self.best_loss, self.best_weights = (state[key] for key in keys)
