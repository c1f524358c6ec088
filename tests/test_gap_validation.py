"""The held-out error is true of the real gaps, and the imputer falls back to interpolation without evidence."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import tsgen
from tsgen.stats.gap_lengths import compute_gap_lengths, limit_lengths_to_depth

FAST = ["model.effort=0.4", "model.both_directions=false", "model.calibrate_draws=false"]


def make_frame(**columns):
    frame = pd.DataFrame(columns).round(2)
    return frame.set_axis(pd.date_range("2025", periods=len(frame), freq="h"))


def test_gap_length_is_the_run_between_observations_or_the_distance_to_one():
    since, until = np.array([1, 2, 3, 7, np.inf]), np.array([3, 2, 1, np.inf, np.inf])
    assert compute_gap_lengths(since, until).tolist() == [3, 3, 3, 7, np.inf]


def test_cell_at_the_edge_of_a_long_gap_validates_only_a_short_one():
    since, until = np.array([1.0, 1, 2, 3]), np.array([100.0, 3, 2, 1])
    assert limit_lengths_to_depth(since, until, np.array([0, 1, 1, 1])).tolist() == [2, 3, 3, 3]


@pytest.mark.parametrize("stride", [2, 4])
def test_slow_sensor_is_no_worse_than_interpolation_and_its_printed_error_is_true(stride, caplog):
    rng, hours = np.random.default_rng(0), np.arange(1500)
    truth = 4 * np.sin(hours * np.pi / 24) + 3 * np.sin(hours / 53) + rng.normal(0, 0.1, 1500)
    frame = make_frame(slow=np.where(hours % stride, np.nan, truth), related=rng.normal(-3 * truth, 2))
    with caplog.at_level("INFO", "tsgen"):
        imputed = tsgen.impute(frame, overrides=FAST)
    error, linear_error = (
        abs(fill - truth)[frame.slow.isna()].mean() for fill in (imputed.slow, frame.slow.interpolate())
    )
    assert error < 1.05 * linear_error
    printed_error = next(
        float(line.split()[2]) for line in caplog.text.splitlines() if line.startswith("  slow ")
    )
    assert printed_error == pytest.approx(error, rel=0.35)


def test_briefly_observed_column_follows_its_related_columns_and_is_flagged():
    rng = np.random.default_rng(0)
    level = 20 + lfilter([1], [1, -0.9], rng.normal(size=4500))
    frame = make_frame(**{name: rng.normal(level, 0.3) for name in ("first", "second", "reference")})
    truth = frame.reference.copy()
    frame.loc[frame.index[np.r_[:600, 700, 850:4500]], "reference"] = np.nan
    model = tsgen.fit(frame, model="stacked", overrides=FAST)
    imputed = model.impute(frame, flags=True)
    assert abs(imputed.reference - truth)[frame.reference.isna()].mean() < 0.45  # the best possible is 0.29
    assert imputed.reference_unvalidated.iloc[[0, 600, 700, 850, -1]].tolist() == [
        True,
        False,
        False,
        False,
        True,
    ]
    errors = model.errors_by_gap_length.set_index(["column", "gap_length"]).loc["reference"]
    # The mean absolute error of interpolating this process over one row.
    assert errors.baseline_error["1"] == pytest.approx(0.66, rel=0.3)
    assert errors.ratio["16 to 31"] < 0.4


def test_briefly_observed_first_column_follows_its_related_columns():
    rng = np.random.default_rng(3)
    level = 20 + 4 * np.sin(np.arange(2000) * np.pi / 12) + lfilter([1], [1, -0.9], rng.normal(size=2000))
    truth = make_frame(**{name: rng.normal(level, 0.5) for name in ("reference", "second", "third")})
    frame = truth.assign(reference=truth.reference[700:900])
    errors = abs(tsgen.impute(frame, overrides=FAST).reference - truth.reference)
    assert errors[frame.reference.isna()].mean() < 0.7  # a regression on the other columns gives 0.49


def test_printed_error_is_for_the_direction_that_is_imputed(caplog):
    frame = make_frame(walk=np.random.default_rng(0).normal(size=600).cumsum())
    model = tsgen.fit(frame, model="stacked", overrides=["model.effort=0.4", "model.calibrate_draws=false"])
    frame.iloc[5::10] = np.nan
    caplog.clear()
    with caplog.at_level("INFO", "tsgen"):
        model.impute(frame, past_only=True)
    header, row = (
        line.split() for line in caplog.text.splitlines() if line.startswith(("  column", "  walk"))
    )
    assert header[3:5] == ["last", "value"]
    assert float(row[3]) == pytest.approx(np.sqrt(2 / np.pi), rel=0.2)  # the mean absolute step


@pytest.mark.parametrize("seed", range(3))
def test_baseline_is_validated_in_gaps_as_long_as_the_real_ones(seed):
    frame = make_frame(walk=np.random.default_rng(0).normal(size=1500).cumsum())
    frame[np.random.default_rng(1).random(75).repeat(20) < 0.2] = np.nan
    errors = tsgen.fit(frame, model="linear", seed=seed).errors_by_gap_length
    assert {"8 to 15", "16 to 31"} & set(errors.gap_length)
