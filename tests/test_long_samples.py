"""Low-frequency components of long samples, tested on series with known seasonality and residuals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import simulate_autoregression, train_model

from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.models.flowmatch.low_frequency.model import LowFrequencyModel
from tsgen.models.flowmatch.model import FlowMatch

HOURS = np.arange(2 * 8766)
YEARLY, DAILY = np.cos(2 * np.pi * HOURS / 8766), np.sin(2 * np.pi * HOURS / 24)


def fit_without_network(series):
    overrides = ["model.iterations=0", "model.solver_steps=1", "model.calibrate=false", "data.channels=null"]
    return train_model("model=flowmatch", "data.steps=24", *overrides, series=series)[0]


@pytest.fixture(scope="module")
def station():
    residuals = simulate_autoregression(1, len(HOURS), 3, 0.985)[0].T
    temperature = 10 * YEARLY + (4 + 2 * YEARLY) * DAILY + 3 * residuals[0] + 20
    smog, rain = np.exp(3 + 0.3 * YEARLY + 0.7 * residuals[1]), (residuals[2] - 1.5).clip(min=0)
    real = Series.from_values(np.column_stack([temperature, smog, rain]).round(2), wall_clock=HOURS * 3600.0)
    model = fit_without_network(real)
    return real, model, pd.DataFrame(real.values), pd.DataFrame(model.generate(real, 0))


def test_sample_matches_mean_std_step_size_and_zero_rate(station):
    *_, real, sample = station
    np.testing.assert_allclose(sample.mean(), real.mean(), rtol=0.05)
    np.testing.assert_allclose(sample.std(), real.std(), rtol=0.05)
    np.testing.assert_allclose(sample.diff().abs().mean()[:2], real.diff().abs().mean()[:2], rtol=0.1)
    assert (sample[2] == 0).mean() == pytest.approx((real[2] == 0).mean(), abs=0.01)


def test_sample_preserves_yearly_and_daily_cycles_and_interaction(station):
    *_, sample = station
    terms = np.column_stack([YEARLY, DAILY, YEARLY * DAILY, np.ones(len(HOURS))])
    np.testing.assert_allclose(np.linalg.lstsq(terms, sample[0])[0], [10, 4, 2, 20], rtol=0.1)


def test_residuals_match_autocorrelation_without_copying(station):
    *_, real, sample = station
    for lag in (24, 168):
        assert sample[1].autocorr(lag) == pytest.approx(real[1].autocorr(lag), abs=0.1)
    changes = [np.log(table[1]).diff(48) for table in (real, sample)]
    assert abs(changes[0].corr(changes[1])) < 0.2


def test_short_sample_matches_seasonal_mean_of_its_dates(station):
    real, model, *_ = station
    winter = model.generate(real.select_rows(np.abs(HOURS - 4383) < 500), 0)
    assert winter[:, 0].mean() == pytest.approx(10, abs=3)


def test_trend_is_preserved_and_bounded_outside_training_range():
    real = Series.from_values(simulate_autoregression(1, 1000, 1, 0.5)[0] + np.linspace(0, 10, 1000)[:, None])
    sample = fit_without_network(real).generate(Series.from_values(np.full((4000, 1), np.nan)), 0)[:, 0]
    assert np.polyfit(np.linspace(0, 1, 1000), sample[:1000], 1)[0] == pytest.approx(10, rel=0.1)
    assert (sample.mean(), sample.std()) == pytest.approx((real.values.mean(), real.values.std()), rel=0.05)


def test_low_frequency_model_is_saved_and_optional_on_restore(station):
    real, model, *_ = station
    template, arrays, settings = real.select_rows(HOURS < 100), model.to_arrays(), model.settings.model_dump()
    restored = FlowMatch.restore(model.schema, settings, arrays)
    np.testing.assert_array_equal(restored.generate(template, 1), model.generate(template, 1))
    legacy_arrays = {name: array for name, array in arrays.items() if not name.startswith("low_frequency.")}
    assert np.isfinite(FlowMatch.restore(model.schema, settings, legacy_arrays).generate(template, 1)).all()


@pytest.mark.parametrize("period", [37, 100.5])
def test_period_is_detected_without_dates(period):
    wave = np.sin(2 * np.pi * np.arange(5000) / period)
    series = Series.from_values(simulate_autoregression(1, 5000, 1, 0.8)[0] + (2 * wave + wave**2)[:, None])
    noise = Series.from_values(simulate_autoregression(1, 5000, 3, 0.95)[0])
    periodic_basis, noise_basis = (
        LowFrequencyModel.fit(s, Schema.from_series(s, 24), np.random.default_rng(0)).basis
        for s in (series, noise)
    )
    assert [rows for rows, _ in periodic_basis.periods] == [pytest.approx(period, rel=0.003)]
    assert not noise_basis.periods


def test_incomplete_panel_preserves_common_trend_and_series_effects():
    rng, common_trend = np.random.default_rng(0), 6 * np.exp(-(((np.arange(200) - 60) / 30) ** 2))
    values = (
        simulate_autoregression(40, 200, 3, 0.5) + 2 * rng.normal(size=(40, 1, 3)) + common_trend[:, None]
    )
    values[rng.random(values.shape) < 0.02], values[:30, :, 1], values[..., 2] = np.nan, np.nan, 7
    real = Series.from_values(values)
    sample = (
        fit_without_network(real).generate(replace(real, values=real.values * np.nan), 0).reshape(40, 200, 3)
    )
    assert np.isfinite(sample).all()
    assert np.corrcoef(sample[..., 0].mean(0), common_trend)[0, 1] > 0.97
    assert sample[..., 0].mean(1).std() == pytest.approx(2, rel=0.3)


def test_flowmatch_stops_early_before_memorizing_training_series():
    all_series = simulate_autoregression(80, 20, 3, 0.5)
    overrides = ["model=flowmatch", "data.steps=20", "model.iterations=200", "model.solver_steps=2"]
    model, _ = train_model(
        *overrides, "data.batch_size=32", "model.calibrate=false", series=Series.from_values(all_series[:40])
    )
    sample = model.generate(Series.from_values(np.full((400, 20, 3), np.nan)), 0).reshape(400, 1, -1)
    nearest = ((sample - all_series.reshape(80, -1)) ** 2).sum(-1).argmin(1)
    assert model.iteration < 100
    assert np.mean(nearest < 40) < 0.65
