import numpy as np
import pytest
import torch
from support import simulate_autoregression, train_model

from tsgen.data.batch import Batch
from tsgen.data.series import Series
from tsgen.models.baselines.imputation.simple import LinearImputer
from tsgen.models.inference.window_imputation import impute_series
from tsgen.stats.batch_masking import sample_training_mask


def compute_gapfill_and_linear_errors(model, held_out):
    imputers = model, LinearImputer(model.schema, name="linear")
    return [
        np.abs(impute_series(imputer, held_out.visible) - held_out.truth.values)[held_out.hidden_mask].mean()
        for imputer in imputers
    ]


@pytest.mark.parametrize("learning_rate", [1e-3, 1.0])
def test_gapfill_validation_error_does_not_exceed_linear(learning_rate):
    series = Series.from_values(simulate_autoregression(10, 12, 3))
    model, data = train_model(
        "model=gapfill", "model.iterations=30", f"model.lr={learning_rate}", "drop_mode=cells", series=series
    )
    gapfill_error, linear_error = compute_gapfill_and_linear_errors(model, data.validation)
    assert gapfill_error <= linear_error + 1e-6


def test_gapfill_imputes_outage_from_correlated_channel():
    values = simulate_autoregression(1, 4000, 1, memory=0.8)[0] * [1, -2]
    model, data = train_model(
        "model=gapfill",
        "model.iterations=200",
        "drop=0.1",
        "drop_mode=blocks",
        series=Series.from_values(values),
    )
    gapfill_error, linear_error = compute_gapfill_and_linear_errors(model, data.test)
    assert gapfill_error < 0.5 * linear_error


def test_training_mask_includes_long_outages_and_masks_duplicate_channels_together():
    hidden = sample_training_mask(Batch.from_values(torch.randn(4000, 24, 3)), 0.15, torch.tensor([0, 1, 0]))
    assert torch.equal(hidden[..., 0], hidden[..., 2])
    assert 0.003 < hidden[..., 1].all(1).float().mean() < 0.05
    assert hidden.float().mean() == pytest.approx(0.15, abs=0.03)
