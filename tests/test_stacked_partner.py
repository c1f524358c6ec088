"""`gapfill` as an expert of `stacked`."""

import numpy as np
import pandas as pd
import pytest
from support import simulate_autoregression

import tsgen
from tsgen.config import compose_config, instantiate_config
from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.models.stacked import neural_expert
from tsgen.models.stacked.neural_expert import NeuralExpert

ROW_COUNT = 20_000


@pytest.fixture
def unweighted_expert():
    schema = Schema.from_series(Series.from_values(simulate_autoregression(4, 24, 2)), 24)
    return NeuralExpert(instantiate_config(compose_config(["model=gapfill"]).model, schema), np.zeros((2, 2)))


def test_blend_weights_match_the_error_precisions_by_channel_and_distance(unweighted_expert):
    gate_errors, network_errors = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
    channels, distances = np.arange(ROW_COUNT) % 2, np.where(np.arange(ROW_COUNT) % 4 < 2, 1, 10)
    # The optimal weights of independent errors are proportional to their precisions.
    error_scales = np.array([[1, 3], [1 / 3, 3]])[channels, (distances > 1) * 1]
    tuned = unweighted_expert.fit_blend_weights(
        gate_errors, error_scales * network_errors, channels, distances, np.zeros(ROW_COUNT)
    )
    np.testing.assert_allclose(tuned.weights, [[0.5, 0.1], [0.9, 0.1]], atol=0.06)


def test_network_that_adds_only_noise_is_rejected(unweighted_expert):
    gate_errors, noise = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
    assert (
        unweighted_expert.fit_blend_weights(
            gate_errors,
            gate_errors + noise,
            np.arange(ROW_COUNT) % 2,
            np.ones(ROW_COUNT),
            np.zeros(ROW_COUNT),
        )
        is None
    )


@pytest.mark.parametrize(
    ("row_count", "overrides", "expects_training"),
    [
        (200_000, ["budget=3min"], True),
        (200_000, ["budget=30s"], False),
        (200_000, [], False),
        (200_000, ["budget=3min", "model.past_only=true"], False),
        (2000, ["budget=3min"], False),
        (2000, ["model.gapfill=true"], True),
        (2000, ["model.iterations=5"], True),
        (2000, ["model.iterations=5", "model.past_only=true"], False),
    ],
)
def test_network_is_trained_only_with_enough_data_and_budget(row_count, overrides, expects_training):
    schema = Schema.from_series(Series.from_values(np.arange(row_count)[:, None] % 7), 24)
    assert (
        bool(instantiate_config(compose_config(["model=stacked", *overrides]).model, schema).phases())
        == expects_training
    )


def test_neural_expert_changes_the_imputations_and_is_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(neural_expert, "BLEND_WEIGHTS", np.array([0.5]))
    monkeypatch.setattr(neural_expert, "MIN_RELATIVE_GAIN", -1)
    values = simulate_autoregression(1, 400, 2)[0].round(3)
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    frame = pd.DataFrame(values, columns=["x", "y"]).assign(time=pd.date_range("2024", periods=400, freq="h"))
    model = tsgen.fit(frame, model="stacked", budget="2s", overrides=["model.gapfill=true", "progress=false"])
    model.save(tmp_path / "model.ckpt")
    loaded = tsgen.load(tmp_path / "model.ckpt")
    imputed = loaded.impute(frame, intervals=True)
    pd.testing.assert_frame_equal(imputed, model.impute(frame, intervals=True))
    pd.testing.assert_frame_equal(imputed[frame.columns].mask(frame.isna()), frame)
    assert imputed.x.between(imputed.x_low, imputed.x_high)[frame.x.isna()].all()
    causal = loaded.impute(frame, past_only=True)

    monkeypatch.setattr(NeuralExpert, "blend_estimates", lambda self, estimates, *_: estimates)
    assert (loaded.impute(frame).x != imputed.x)[frame.x.isna()].mean() > 0.8
    pd.testing.assert_frame_equal(loaded.impute(frame, past_only=True), causal)
