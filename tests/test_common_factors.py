"""Series that move together on shared dates do so in samples too."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter
from table_support import FAST_OVERRIDES

import tsgen
from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.models.common_factors import CommonFactors

DAYS = 1500
SEASON = 2 * np.sin(2 * np.pi * np.arange(DAYS) / 365)


def simulate_stations(count, correlation, seed, days=DAYS):
    """Return (count, days) AR(1) anomalies with unit variance."""
    noise = lfilter([0.6], [1, -0.8], np.random.default_rng(seed).normal(size=(count + 1, days)))
    return np.sqrt(correlation) * noise[0] + np.sqrt(1 - correlation) * noise[1:]


def get_mean_correlation(values):
    return pd.DataFrame(np.transpose(values)).corr().to_numpy()[np.triu_indices(len(values), 1)].mean()


def to_series(values):
    return Series.from_values(values[..., None])


def couple(real, sample, factor):
    schema = Schema.from_series(to_series(real), 24)
    factors = CommonFactors.fit(to_series(real), schema)
    return factors.apply(to_series(sample), to_series(factor), schema).values.reshape(sample.shape)


@pytest.mark.parametrize(("count", "correlation"), [(2, 0.9), (10, 0.9), (10, 0.4)])
def test_anomalies_get_the_real_correlation_and_keep_season_values_and_autocorrelation(count, correlation):
    real, independent = simulate_stations(6, correlation, 0), SEASON + simulate_stations(count + 1, 0, 1)
    coupled = couple(SEASON + real, independent[1:], independent[:1])
    anomalies = coupled - SEASON
    assert get_mean_correlation(anomalies) == pytest.approx(get_mean_correlation(real), abs=0.07)
    assert np.polyfit(SEASON, coupled.mean(0), 1)[0] == pytest.approx(1, abs=0.1)
    assert np.corrcoef(anomalies[0, 1:], anomalies[0, :-1])[0, 1] == pytest.approx(0.8, abs=0.05)
    np.testing.assert_allclose(
        *np.quantile([coupled, independent[1:]], [0, 0.1, 0.5, 0.9, 1], -1).swapaxes(0, 1), atol=0.1
    )


def test_a_shared_season_alone_changes_nothing():
    real, independent = (SEASON + simulate_stations(8, 0, seed) for seed in (0, 1))
    coupled = couple(real, independent[1:], independent[:1])
    assert get_mean_correlation(coupled - SEASON) == pytest.approx(0, abs=0.06)


def test_independent_series_have_no_factor():
    series = to_series(simulate_stations(8, 0, 0))
    assert CommonFactors.fit(series, Schema.from_series(series, 24)) is None


def test_smooth_series_are_mapped_without_reordering():
    real, independent = (gaussian_filter1d(simulate_stations(6, rho, 0, 100), 5) for rho in (0.9, 0))
    coupled = couple(real, independent[1:], independent[:1])
    assert get_mean_correlation(coupled) > 0.6
    roughness, original = (np.median(np.abs(np.diff(values, 3))) for values in (coupled, independent))
    assert roughness < 8 * original  # reordering each series' values gives 20 times


def test_zeros_and_gaps_stay():
    real, independent = ((simulate_stations(6, rho, 0) - 0.8).clip(min=0) for rho in (0.9, 0))
    independent[1, :700] = independent[2, ::3] = np.nan
    coupled = couple(real, independent[1:], independent[:1])
    np.testing.assert_array_equal(np.isnan(coupled), np.isnan(independent[1:]))
    assert (coupled == 0).sum() == (independent[1:] == 0).sum()
    assert get_mean_correlation(coupled) == pytest.approx(get_mean_correlation(real), abs=0.1)


@pytest.mark.parametrize(
    ("model", "overrides"), [("rowwise", []), ("flowmatch", [*FAST_OVERRIDES, "model.iterations=1"])]
)
def test_a_saved_model_samples_stations_that_move_together(tmp_path, model, overrides):
    wind = 8 + simulate_stations(8, 0.85, 0, 120).round(2)
    station, day = np.divmod(np.arange(wind.size), 120)
    real = pd.DataFrame({"station": station, "day": day, "wind": wind.ravel()})
    tsgen.fit(real, id="station", time="day", model=model, overrides=overrides).save(tmp_path / "model.ckpt")
    sample = tsgen.load(tmp_path / "model.ckpt").sample().pivot(index="station", columns="day", values="wind")
    assert get_mean_correlation(sample.to_numpy()) == pytest.approx(get_mean_correlation(wind), abs=0.1)
