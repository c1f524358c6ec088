"""Compute budget as a function of table size, so that a seed is reproducible on any machine."""

from dataclasses import dataclass

import numpy as np

from tsgen.data.series import Series
from tsgen.errors import TsgenError

MAX_FIT_CELLS = 1_000_000  # observed cells; a larger table is subsampled
MAX_EFFORT = 5
MIN_GAPFILL_CELLS, MIN_GAPFILL_SECONDS = 100_000, 40  # below either, the network does not lower the error
MASKED_FRACTION = 0.14  # of the observed cells, per masking round
EXAMPLE_COUNT_FACTOR, MAX_ROUNDS, STEP_COUNT_FACTOR = 450, 24, 4.2
# Maximum number of observed cells -> (member_count, fold_count, hidden_size, batch_size).
GATE_SIZES = {20_000: (4, 4, 32, 128), 300_000: (2, 6, 64, 384), np.inf: (1, 8, 128, 1024)}


@dataclass(frozen=True)
class GateHyperparameters:
    round_count: int
    step_count: int
    member_count: int
    fold_count: int
    hidden_size: int
    batch_size: int

    @classmethod
    def from_observed_count(cls, observed_count: int, effort: float) -> GateHyperparameters:
        round_count = min(
            EXAMPLE_COUNT_FACTOR * observed_count**0.55 / (MASKED_FRACTION * observed_count + 1), MAX_ROUNDS
        )
        size = next(size for max_observed, size in GATE_SIZES.items() if observed_count <= max_observed)
        return cls(
            int(effort * round_count) + 1, int(effort * STEP_COUNT_FACTOR * observed_count**0.5) + 60, *size
        )


def estimate_fit_seconds(observed_count: float) -> float:
    """Approximate duration of a fit with `effort=1`. The deadline is enforced separately."""
    return 0.3 + 0.003 * min(observed_count, MAX_FIT_CELLS) ** 0.7


def should_train_gapfill(
    requested: bool | None,
    past_only: bool,
    observed_count: float,
    budget: float | None,
    iterations: int | None = None,
) -> bool:
    """`requested` is `model.gapfill`. A replayed run has the network's `iterations` instead of a `budget`."""
    if requested and past_only:
        raise TsgenError("model.gapfill sees both sides of a gap, so it does not go with --past-only.")
    if requested is not None:
        return requested
    has_time = (budget or 0) >= MIN_GAPFILL_SECONDS + 2 * estimate_fit_seconds(observed_count)
    return not past_only and (bool(iterations) or (observed_count >= MIN_GAPFILL_CELLS and has_time))


def compute_effort_for_budget(series: Series, budget: float | None) -> float:
    if budget is None or np.isinf(budget):
        return 1.0
    return float(np.clip(budget / estimate_fit_seconds(series.observed.sum()), 0.01, MAX_EFFORT))
