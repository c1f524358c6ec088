"""`select_checkpoint=true`. The tests of resuming, DDP and CUDA graphs have cases of their own."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import energy_distance
from support import make_short_run_overrides, prepare_data, train_model

from tsgen.models.base import Model
from tsgen.training.early_stopping import RestoreBestWeights
from tsgen.training.trainer import fit
from tsgen.training.validation import compute_energy_distance


def test_energy_distance_matches_scipy():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=40), rng.exponential(size=70)
    actual = compute_energy_distance(
        torch.tensor(x)[:, None].repeat(1, 3), torch.tensor(y)[:, None].repeat(1, 3)
    )
    assert actual.item() == pytest.approx(energy_distance(x, y) ** 2, rel=1e-5)


@pytest.mark.parametrize("case", ["tforcing", "tforcing +model.average=0.9", "grud"])
def test_training_runs_to_its_end_and_keeps_the_best_checkpoint(monkeypatch, case):
    def measure_error(callback):
        checkpoints.append({name: value.clone() for name, value in callback.model.state_dict().items()})
        return 1 + abs(len(checkpoints) - 2)

    checkpoints, (name, *extras) = [], case.split()
    monkeypatch.setattr(RestoreBestWeights, "_measure_error", measure_error)
    model, _ = train_model(*make_short_run_overrides(name, 8), *extras, "select_checkpoint=true")
    assert len(checkpoints) == 8
    torch.testing.assert_close(model.state_dict(), checkpoints[1], atol=0, rtol=0)


def test_validation_windows_are_never_in_a_training_batch(monkeypatch):
    starts = set()
    monkeypatch.setattr(Model, "training_step", lambda _, batch: starts.update(batch.rows[:, 0].tolist()))
    _, data = train_model(
        *make_short_run_overrides("tforcing", 3), "data.batch_size=500", "select_checkpoint=true"
    )
    validation_starts = set(data.hold_out_windows()[1].rows[:, 0].tolist())
    assert len(validation_starts) == 6
    assert starts == set(data.train.starts) - validation_starts
    assert data.batch_indices is None  # a sweep's jobs share this object


@pytest.mark.parametrize("name", ["tforcing", "grud"])
def test_validation_error_ignores_dropped_cells_and_the_test_split(name):
    overrides = [*make_short_run_overrides(name), "drop=0.3", "select_checkpoint=true"]
    config, data = prepare_data(*overrides)
    is_secret = ~data.visible.observed
    if data.test:
        is_secret |= (data.parts == 2)[:, None]
    changed = replace(data.complete, values=data.complete.values + 5 * is_secret)
    expected = fit(config, data).curves["held-out error"]
    assert fit(*prepare_data(*overrides, series=changed)).curves["held-out error"] == expected


def test_fewer_than_ten_windows_train_without_validation():
    config, data = prepare_data(
        *make_short_run_overrides("tforcing"), "data.series=9", "select_checkpoint=true"
    )
    result = fit(config, data)
    assert result.step_counts == {"iterations": 3}
    assert "held-out error" not in result.curves
