"""Early stopping on whole series that are held out from the network's training."""

import numpy as np
import torch
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.windows import Windows
from tsgen.models.early_stopping import EarlyStopping
from tsgen.models.flowmatch.stochastic_em import ImputedTrainingData
from tsgen.models.flowmatch.window_flow import WindowFlow
from tsgen.models.seeding import fork_seeded_rng
from tsgen.privacy.thresholds import is_cohort

HELD_OUT_FRACTION, MAX_SERIES = 0.2, 150
WINDOWS_PER_CHECK = 256  # from each of the held-out and training splits
CHECK_COUNT, PATIENCE, MAX_LOSS_RATIO = 12, 2, 1.1
STATE_KEYS = "checks", "worse", "best", "weights"


class HeldOutSeriesMonitor:
    """Keeps the weights that minimize the held-out loss plus its excess over the training loss."""

    def __init__(self, data: Windows) -> None:
        series_count, rng = len(data.series), np.random.default_rng(0)
        is_held_out = rng.permutation(series_count) < min(
            HELD_OUT_FRACTION * series_count, MAX_SERIES
        ) * is_cohort(series_count)
        self.row_mask = torch.from_numpy(is_held_out[data.series.series_index])
        self.training_fraction = 1 - float(is_held_out[data.series_index].mean())
        splits = (
            np.flatnonzero(is_held_out[data.series_index]),
            np.flatnonzero(~is_held_out[data.series_index]),
        )
        self.batches = [
            data[np.resize(rng.permutation(split), WINDOWS_PER_CHECK)]
            for split in splits
            if is_held_out.any()
        ]
        self.early_stopping = EarlyStopping(PATIENCE, MAX_LOSS_RATIO)

    def drop_held_out(self, batch: Batch) -> Batch:
        """Return the batch's training windows, cut or repeated to their expected count so that shapes are fixed."""
        if not self.batches:
            return batch
        assert batch.rows is not None
        is_held_out = self.row_mask[batch.rows[:, 0]]
        order = is_held_out.to(torch.uint8).argsort(stable=True)
        ranks = torch.arange(max(1, round(self.training_fraction * len(batch))), device=order.device)
        return batch[order[ranks % (~is_held_out).sum().clamp(min=1)]]

    def is_check_due(self, progress: float) -> bool:
        # Small data sets are memorized early, so checks are most frequent at the start.
        return bool(self.batches) and progress >= (self.early_stopping.check_count / CHECK_COUNT) ** 2

    @torch.no_grad()
    def record_validation_loss(self, flow: WindowFlow, imputed_data: ImputedTrainingData) -> None:
        def compute_loss(batch: Batch) -> Tensor:
            batch = batch.to(flow.gaussian.mean.device)
            with fork_seeded_rng(0):
                return flow.compute_loss(imputed_data.get_windows(batch), batch, None)

        held_out_loss, training_loss = map(compute_loss, self.batches)
        self.early_stopping.record_loss(float(2 * held_out_loss - training_loss), flow.network.state_dict())

    def restore_best_weights(self, flow: WindowFlow, imputed_data: ImputedTrainingData) -> None:
        if self.batches:
            self.record_validation_loss(flow, imputed_data)
            flow.network.load_state_dict(self.early_stopping.best_weights)
