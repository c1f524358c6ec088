"""The cohort's mixed models, against closed forms and simulated truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.models.cohort.draws import draw_cohort
from tsgen.models.cohort.mixed_model import MixedModel
from tsgen.models.cohort.time_basis import Cells, TimeBasis
from tsgen.models.cohort.transforms import OrdinalTransform, select_transform


def draw_series(values, static_values, static_levels, count=10, base=None, **schema_options):
    """Return (count, N, T, C) draws and (count, N, S) static draws for (N, T, C) `values`."""
    series = Series.from_values(values, static_values=1.0 * np.column_stack(static_values))
    schema = Schema.from_series(series, 4, static_levels=static_levels, **schema_options)
    draws = list(draw_cohort(series, schema, count, np.random.default_rng(0), lambda: base))
    return np.array([each.values.reshape(values.shape) for each in draws]), np.array(
        [each.static_values for each in draws]
    )


def test_draws_of_a_missing_visit_follow_the_posterior_of_a_regression():
    rng, arm = np.random.default_rng(0), np.arange(48) % 2
    values = rng.normal(size=(48, 1)) + rng.normal(size=(48, 2)) + np.outer(arm, [0, 2])
    is_missing = np.arange(48) >= 24
    values[is_missing, 1] = np.nan
    means = (
        draw_series(values[..., None], [arm], [2], count=150)[0][:, is_missing, 1, 0]
        @ (2 * arm[is_missing] - 1)
        / 12
    )
    design = np.column_stack([np.ones(48), arm, values[:, 0]])
    coefficients, (squared_error,), *_ = np.linalg.lstsq(design[~is_missing], values[~is_missing, 1])
    contrast = (2 * arm[is_missing] - 1) @ design[is_missing] / 12
    leverage = contrast @ np.linalg.solve(design[~is_missing].T @ design[~is_missing], contrast)
    assert means.mean() == pytest.approx(contrast @ coefficients, abs=0.2)
    # Half of this variance is the uncertainty of the coefficients.
    assert means.var() == pytest.approx(squared_error / (21 - 2) * (leverage + 2 / 12), rel=0.3)


def test_mixed_model_recovers_the_variances_at_irregular_times():
    rng, series_index = np.random.default_rng(0), np.arange(4000) // 8
    basis = TimeBasis(rng.random(4000), np.array([0.0, 1.0])).evaluate(np.arange(4000))
    cells, covariance = Cells(np.arange(4000), series_index, 500, basis), np.array([[1, 0.5], [0.5, 2]])
    scores = cells.evaluate(rng.multivariate_normal([0, 1], covariance, 500)) + rng.normal(0, 0.5, 4000)
    model = MixedModel(cells, scores, None, is_schedule=False)
    for _ in range(20):
        draw = model.step(np.ones((500, 1)), np.empty((4000, 0)), 0, rng)
    np.testing.assert_allclose(model.covariance, covariance, atol=0.35)
    assert draw.noise_variance == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize(("transform", "expected_power"), [(lambda x: 10 + x, 1), (np.exp, 0)])
def test_power_is_the_one_that_gives_normal_values(transform, expected_power):
    values = transform(np.random.default_rng(0).normal(size=500))
    assert select_transform(values, np.zeros(500), np.ones((500, 1))).power == expected_power


def test_counts_are_ordinal():
    values = 1.0 * np.random.default_rng(0).poisson(2, 500)
    transform = select_transform(values, np.zeros(500), np.ones((500, 1)))
    assert isinstance(transform, OrdinalTransform)
    np.testing.assert_array_equal(transform.inverse(transform.forward(values)), values)


def test_staggered_entry_uses_the_time_since_the_first_row():
    series = Series.from_values(np.zeros((30, 3, 1)))
    basis = TimeBasis.from_series(replace(series, times=7 * series.times + 100 * series.series_index))
    assert basis.knots.tolist() == [0, 7, 14]


def test_binary_draws_keep_the_risks_when_dropout_depends_on_the_outcome():
    rng, arm = np.random.default_rng(0), np.arange(1500) % 2
    latent = 0.8 * rng.normal(size=(1500, 1)) + 0.6 * rng.normal(size=(1500, 2)) - np.outer(arm, [0, 1])
    values = 1.0 * (latent > 0)
    values[rng.random(1500) < 0.7 * values[:, 0], 1] = np.nan
    assert np.nanmean(values[arm == 0, 1]) < 0.42
    draws = draw_series(values[..., None], [arm], [2])[0][:, :, 1, 0]
    # The maximum likelihood estimate gives each dropout the risk of those with the same arm and first value.
    risks = pd.Series(values[:, 1]).groupby([arm, values[:, 0]]).transform("mean")
    assert pd.Series(draws.mean(0)).groupby(arm).mean().tolist() == pytest.approx(
        risks.groupby(arm).mean().tolist(), abs=0.02
    )


def test_one_hot_draws_follow_the_arm():
    rng, arm = np.random.default_rng(0), np.arange(300) % 2
    probabilities = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    values = 1.0 * rng.multinomial(1, probabilities[arm, None], (300, 3))
    values[200:, 2] = np.nan
    draws = draw_series(values, [arm], [2], category_groups=dict.fromkeys(range(3), 0))[0][:, :, 2]
    for each in (0, 1):
        observed_frequencies = values[:200, 2][arm[:200] == each].mean(0)
        assert draws[:, 200 + each :: 2].mean((0, 1)) == pytest.approx(observed_frequencies, abs=0.1)


def test_static_draws_keep_their_relation_with_another_static_column():
    rng, sex = np.random.default_rng(0), np.arange(400) % 2
    height = 165 + 14 * sex + rng.normal(0, 6, 400)
    masked = [np.where(rng.random(400) < 0.3, np.nan, each) for each in (sex, height)]
    static_draws = draw_series(rng.normal(size=(400, 2, 1)), masked, [2, 0])[1]
    assert set(static_draws[..., 0].ravel()) == {0, 1}
    assert np.mean([np.polyfit(*each.T, 1)[0] for each in static_draws]) == pytest.approx(
        np.polyfit(sex, height, 1)[0], abs=0.8
    )


def test_long_histories_keep_the_detail_of_the_base_draws_and_the_effect_of_the_arm():
    rng, arm, season = np.random.default_rng(0), np.arange(80) % 2, 5.0 * (np.arange(28) % 7 == 0)
    truth = season + np.outer(arm, np.arange(28) / 9) + rng.normal(size=(80, 28))
    is_missing = (np.arange(80)[:, None] >= 40) & (np.arange(28) >= 14)
    base = np.where(is_missing, season + rng.normal(size=(5, 80, 28)), truth).reshape(5, -1, 1)
    draws = draw_series(np.where(is_missing, np.nan, truth)[..., None], [arm], [2], 5, base)[0][:, 40:, :, 0]
    assert (draws[:, 1::2] - draws[:, ::2])[..., 22:].mean() == pytest.approx(24.5 / 9, abs=0.4)
    assert (draws[..., 21] - draws[..., 20]).mean() == pytest.approx(5, abs=0.5)


def test_times_after_the_last_observation_keep_the_base_draws():
    values = np.random.default_rng(0).normal(size=(30, 4, 1))
    values[:, 3] = np.nan
    base = np.tile(np.nan_to_num(values, nan=7).reshape(1, -1, 1), (2, 1, 1))
    assert (draw_series(values, [np.arange(30) % 2], [2], 2, base)[0][:, :, 3] == 7).all()
