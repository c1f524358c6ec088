"""Flat runs that a column's own behaviour makes implausible."""

import numpy as np
import pandas as pd
import pytest

import tsgen
from tsgen.tables.codec import Codec
from tsgen.tables.io.frames import from_frame
from tsgen.tables.options import TableOptions

HOURS = np.arange(1200)
TEMPERATURE = (12 + 5 * np.sin(HOURS * np.pi / 12) + np.random.default_rng(0).normal(0, 0.3, 1200)).round(1)
IS_STUCK = (HOURS > 602) & (HOURS < 675)
STUCK_TEMPERATURE = np.where(IS_STUCK, TEMPERATURE[602], TEMPERATURE)


def make_frame(values):
    return pd.DataFrame({"time": pd.date_range("2025", periods=len(values), freq="h"), "value": values})


def find_excluded_rows(values, past_only=False, **options):
    _, encoded = Codec.fit(from_frame(make_frame(values)), TableOptions(**options), "fill", past_only)
    return np.flatnonzero(np.isnan(encoded.series.values[:, 0]))


def test_stuck_run_is_excluded_after_its_first_reading(caplog):
    assert np.array_equal(find_excluded_rows(STUCK_TEMPERATURE), HOURS[IS_STUCK])
    assert "for 72 rows from 2025-01-26 03:00:00" in caplog.text
    assert not len(find_excluded_rows(STUCK_TEMPERATURE, keep=TEMPERATURE[602]))


def test_past_only_excludes_a_run_once_it_is_implausibly_long():
    rows = find_excluded_rows(STUCK_TEMPERATURE, past_only=True)
    assert np.array_equal(rows, np.arange(602 + 9, 675))


@pytest.mark.parametrize(
    "values",
    [
        np.where(IS_STUCK, 0, TEMPERATURE),
        np.where(IS_STUCK, 17.5, TEMPERATURE.clip(max=17.5)),
        np.where(HOURS % 168 >= 120, 11.0, TEMPERATURE),
        np.random.default_rng(0).normal(0, 0.2, 1200).cumsum().round() + 50,
    ],
    ids=["switched off", "saturated", "weekend set point", "coarse rounding"],
)
def test_plausible_flat_runs_are_kept(values):
    assert not len(find_excluded_rows(values))


def test_stuck_run_is_kept_and_does_not_spoil_the_next_gap():
    is_gap = (HOURS >= 675) & (HOURS < 699)
    imputed = tsgen.impute(
        make_frame(np.where(is_gap, np.nan, STUCK_TEMPERATURE)), overrides=["model.effort=0.3"]
    )
    assert np.array_equal(imputed.value[~is_gap], STUCK_TEMPERATURE[~is_gap])
    assert np.abs(imputed.value - TEMPERATURE)[is_gap].mean() < 0.4  # the noise alone gives 0.24


@pytest.mark.parametrize("is_long_format", [False, True])
def test_fill_stuck_replaces_the_stuck_readings(is_long_format):
    frame, options = make_frame(STUCK_TEMPERATURE), {}
    if is_long_format:
        frame, options = frame.assign(name="temperature"), {"variable": "name", "value": "value"}
    imputed = tsgen.impute(frame, fill_stuck=True, flags=True, overrides=["model.effort=0.3"], **options)
    assert np.array_equal(imputed.value_was_filled, IS_STUCK)
    assert np.abs(imputed.value - TEMPERATURE)[IS_STUCK].mean() < 0.4
