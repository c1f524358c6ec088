"""Time the paper's E²GAN and the two-stage GAN, each until its best score, in CPU seconds on one thread.

python benchmarks/two_stage_time.py e2gan_paper_kdd|e2gan_paper [overrides]

The score is the MSE on held-out cells of some validation windows. A time covers training up to the best of
several checkpoints, and then imputing the whole data set, for the two-stage GAN with its best number of search steps.
At most TIMED_SERIES series are imputed, and that time is extrapolated to the whole data set.
"""

import sys
import time
from copy import deepcopy
from unittest.mock import patch

import torch

from tsgen.config import compose_config, instantiate_config
from tsgen.models.base import Model
from tsgen.models.inference.window_imputation import impute_series
from tsgen.nn.losses import compute_squared_error
from tsgen.training.trainer import fit

CHECKPOINT_COUNT, WINDOW_COUNT, SEARCH_STEPS = 5, 64, (25, 50, 100, 200, 400, 800)
TIMED_SERIES = 400


def collect_checkpoints(config, data):
    """Return the model, and (training seconds, weights) at evenly spaced points of the last phase."""
    snapshots, step, start = {}, Model.training_step, time.process_time()

    def record_step(model, batch):
        step(model, batch)
        if model.phase.setting == "iterations":
            checkpoint_index = int(model.progress * CHECKPOINT_COUNT)
            snapshots[checkpoint_index] = time.process_time() - start, deepcopy(model.state_dict())

    with patch.object(Model, "training_step", record_step):
        return fit(config, data).model, list(snapshots.values())


@torch.no_grad()
def time_best_checkpoint(overrides):
    config = compose_config(
        [*overrides, "progress=false", "model.early_stopping=false", "select_checkpoint=false"]
    )
    data = instantiate_config(config.data)
    data.prepare_splits(hold_out=True)
    visible, target = (batch[:WINDOW_COUNT] for batch in data.make_validation_batches())
    model, saved = collect_checkpoints(config, data)

    def compute_mse(weights, **settings):
        model.load_state_dict(weights)
        model.settings = model.settings.model_copy(update=settings)
        return float(compute_squared_error(model.estimate(visible), target))

    training_seconds, weights = min(saved, key=lambda pair: compute_mse(pair[1]))
    options = [{"k_search": steps} for steps in SEARCH_STEPS] if "k_search" in config.model else [{}]
    chosen = min(options, key=lambda settings: compute_mse(weights, **settings))
    timed_series = data.visible.select_rows(data.visible.series_index < TIMED_SERIES)
    best, start = compute_mse(weights, **chosen), time.process_time()
    impute_series(model, timed_series)
    imputation_seconds = (time.process_time() - start) * len(data.visible) / len(timed_series)
    print(
        f"{model.name}: MSE {best:.3f}, after {training_seconds:.0f} s of training and {imputation_seconds:.1f} s of imputing",
        chosen or "",
    )
    return training_seconds + imputation_seconds


if __name__ == "__main__":
    torch.set_num_threads(1)
    shared = [f"experiment={sys.argv[1]}", *sys.argv[2:]]
    end_to_end, two_stage = time_best_checkpoint(shared), time_best_checkpoint([*shared, "model=gan2stage"])
    print(f"{two_stage / end_to_end:.1f} times as fast")
