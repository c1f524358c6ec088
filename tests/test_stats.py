"""Quantile transforms, period detection and masking, against known values."""

import numpy as np
import pytest
from scipy.stats import expon, norm

from tsgen.data.series import Series
from tsgen.stats.autocorrelation import sum_lagged_products
from tsgen.stats.masking import sample_block_mask, sample_run_mask, sample_shifted_gaps
from tsgen.stats.periods import find_lag_periods, find_spectral_periods, select_candidate_periods
from tsgen.stats.quantile_transform import make_probability_grid, match_distribution, merge_tied_knots


def test_the_probability_grid_is_even_in_normal_scores():
    assert make_probability_grid(norm.cdf(-2), 5) == pytest.approx(norm.cdf([-2, -1, 0, 1, 2]))


def test_a_point_mass_gets_the_score_of_its_middle_probability():
    knots, scores = merge_tied_knots(np.array([0, 0, 0, 3, 7]), np.array([0.1, 0.2, 0.5, 0.6, 0.9]))
    assert knots.tolist() == [0, 3, 7]
    assert scores == pytest.approx(norm.ppf([0.3, 0.6, 0.9]))


def test_matching_a_distribution_gives_its_quantiles_and_keeps_the_order():
    values, scores = np.random.default_rng(0).normal(size=20_000), np.linspace(-5, 5, 201)
    matched = match_distribution(values, expon.ppf(norm.cdf(scores)), scores)
    probabilities = [0.1, 0.5, 0.9, 0.99]
    assert np.quantile(matched, probabilities) == pytest.approx(expon.ppf(probabilities), rel=0.01)
    assert (np.diff(matched[values.argsort()]) >= 0).all()


def get_run_lengths(mask):
    return np.diff(np.flatnonzero(np.diff(np.r_[0, mask, 0])))[::2]


def test_a_block_mask_selects_whole_blocks_at_the_given_rate():
    mask = sample_block_mask(100_000, 0.3, 10, np.random.default_rng(0))
    assert mask.mean() == pytest.approx(0.3, abs=0.015)
    assert (get_run_lengths(mask) % 10 == 0).all()


def test_a_run_mask_covers_about_the_given_rate():
    mask = sample_run_mask(1_000_000, 0.05, 100, np.random.default_rng(0))
    assert mask.mean() == pytest.approx(0.05, rel=0.1)
    assert np.median(get_run_lengths(mask)) == pytest.approx(10, abs=2)


def test_shifted_gaps_hide_observed_cells_in_the_pattern_of_the_real_gaps():
    observed = np.ones((200_000, 2), bool)
    observed[:, 0] = ~sample_block_mask(200_000, 0.2, 7, np.random.default_rng(1))
    hidden = sample_shifted_gaps(observed, 0.03, 200, np.random.default_rng(0))
    assert not (hidden & ~observed).any()
    assert not hidden[:, 1].any()
    assert hidden.sum() / observed.sum() == pytest.approx(0.03, rel=0.15)
    assert np.median(get_run_lengths(hidden[:, 0])) == 7


def make_noisy_wave(times, period, amplitude):
    noise = np.random.default_rng(0).normal(size=len(times))
    return (amplitude * np.sin(2 * np.pi * times / period) + noise)[:, None]


def test_lagged_products_equal_the_direct_sums():
    values = np.random.default_rng(0).normal(size=50)
    assert sum_lagged_products(values, 100)[:50] == pytest.approx(np.correlate(values, values, "full")[49:])


@pytest.mark.parametrize(("amplitude", "expected"), [(3, [12]), (0, [])])
def test_lag_periods_are_pooled_over_short_series_with_gaps(amplitude, expected):
    times = np.tile(np.arange(40), 60)
    series = Series(make_noisy_wave(times, 12, amplitude), times * 1.0, np.arange(61) * 40)
    observed = np.random.default_rng(1).random((1, len(times))) > 0.3
    assert find_lag_periods(series.values.T * observed, observed, series, times) == expected


@pytest.mark.parametrize(("amplitude", "expected"), [(1, [29.53]), (0, [])])
def test_a_spectral_period_is_fractional_and_omits_its_harmonics(amplitude, expected):
    times = np.arange(3000)
    values = make_noisy_wave(times, 29.53, amplitude) + amplitude * np.sin(4 * np.pi * times / 29.53)[:, None]
    assert find_spectral_periods(values, 8) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("amplitude", "expected"), [(1, [7]), (0, [])])
def test_a_candidate_period_is_selected_at_irregular_times(amplitude, expected):
    times = np.random.default_rng(1).uniform(0, 2000, 400)
    values = make_noisy_wave(times, 7, amplitude)
    assert select_candidate_periods(times, values, np.array([5, 7, 12, 365.25]), 2000) == expected
