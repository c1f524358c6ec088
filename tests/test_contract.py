"""Contract tests for every model in conf/model/."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import MODELS, make_short_run_overrides, prepare_data, simulate_autoregression, train_model

from tsgen.data.series import Series
from tsgen.models.base import Generator, Imputer
from tsgen.serialization.archive import read_records, write_records
from tsgen.serialization.model_record import ModelRecord

RECURRENT_MODELS = ["timegan", "rcgan", "crnngan", "tforcing", "pforcing"]
COMPLETE_DATA_MODELS = ["wavenet", "wavegan"]
pytestmark = pytest.mark.parametrize(
    "name", MODELS + [f"{name} model.cell=gru_d" for name in RECURRENT_MODELS]
)


def make_edge_case_series():
    """Return series with unequal lengths and irregular times, a constant channel, an empty one and an empty series."""
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 1, *rng.integers(2, 20, 39)])
    values = simulate_autoregression(1, offsets[-1], 4)[0] * [1, 50, 0, np.nan] + 3
    values[offsets[5] : offsets[6]] = np.nan
    return Series(values, rng.uniform(0.2, 2, offsets[-1]).cumsum(), offsets)


def make_training_inputs(name):
    """Return the overrides and the training series."""
    model, *extra_overrides = name.split()
    if model in COMPLETE_DATA_MODELS:
        return make_short_run_overrides(model), Series.from_values(simulate_autoregression(30, 11, 3))
    return [
        *make_short_run_overrides(model),
        *extra_overrides,
        "data.channels=4",
        "drop=0.3",
        "drop_mode=cells",
    ], make_edge_case_series()


@torch.no_grad()
def compute_output(model, batch):
    torch.manual_seed(0)
    batch = batch.to(model.device)
    return (
        model.sample(batch.make_template()) if isinstance(model, Generator) else model.impute(batch)[0]
    ).cpu()


def test_output_is_finite_and_unchanged_after_save_and_load(name, tmp_path):
    overrides, series = make_training_inputs(name)
    model, data = train_model(*overrides, series=series)
    batch = data.train[:]
    result = compute_output(model.cpu(), batch)
    assert result.shape == batch.values.shape
    assert result.isfinite().all()
    write_records(tmp_path / "model.ckpt", [ModelRecord.from_model(model.serializable_model)])
    loaded = read_records(tmp_path / "model.ckpt")[0].build("cpu")
    if model.serializable_model is not model:
        model.fitted = loaded
        assert torch.equal(compute_output(model, batch), result)
        return
    if isinstance(model, Imputer):
        assert torch.equal(model.impute(batch)[0][batch.mask], batch.values[batch.mask])
        imputations = [imputer.fill(data.visible, [0.5], False, 0) for imputer in (model, loaded)]
        np.testing.assert_array_equal(*imputations)
    assert torch.equal(compute_output(loaded, batch), compute_output(model, batch))


def test_output_is_reproducible_and_independent_of_masked_values(name):
    overrides, series = make_training_inputs(name)
    _, data = prepare_data(*overrides, series=series)
    changed = replace(series, values=np.where(data.visible.observed, series.values, series.values + 1e6))
    first, second = (train_model(*overrides, series=variant)[0] for variant in (series, changed))
    assert first.schema == second.schema
    assert torch.equal(compute_output(first, data.train[:]), compute_output(second, data.train[:]))
