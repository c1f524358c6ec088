"""With `past_only`, no imputer reads a later row, of any series."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MODELS, get_model_defaults, make_short_run_overrides, simulate_autoregression, train_model

from tsgen.config import resolve_class
from tsgen.data.series import Series
from tsgen.models.base import Imputer
from tsgen.models.protocols import INTERVAL

IMPUTERS = [name for name in MODELS if issubclass(resolve_class(get_model_defaults(name)), Imputer)]
FAST_OVERRIDES = {"flowmatch": ["model.solver_steps=2", "model.draws=5", "model.calibrate=false"]}


def make_incomplete_series(series_count, seed, offset):
    values = simulate_autoregression(series_count, 30, 3, seed=seed) + offset
    values[np.random.default_rng(seed).random(values.shape) < 0.25] = np.nan
    return Series.from_values(values)


@cache
def train_imputer(name):
    return train_model(
        *make_short_run_overrides(name),
        *FAST_OVERRIDES.get(name, []),
        "data.task=impute",
        series=make_incomplete_series(20, 0, 6),
    )[0]


@pytest.mark.parametrize("name", IMPUTERS)
@settings(max_examples=4)
@given(seed=st.integers(1, 1000), cutoff=st.integers(3, 28))
def test_later_rows_do_not_affect_earlier_imputations_or_intervals(name, seed, cutoff):
    # Large negative values widen the clipping range of the imputations, but only for later rows.
    series, other = make_incomplete_series(4, seed, 1.5), make_incomplete_series(4, seed + 1, -20)
    is_past = series.times <= cutoff
    series = replace(series, values=np.abs(series.values) / 20)
    changed = replace(series, values=np.where(is_past[:, None], series.values, other.values))
    expected, from_changed, from_truncated = (
        train_imputer(name).fill(variant, [0.5, *INTERVAL], True, 0)
        for variant in (series, changed, series.select_rows(is_past))
    )
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(from_changed[:, is_past], expected[:, is_past], atol=1e-3)
    np.testing.assert_allclose(from_truncated, expected[:, is_past], atol=1e-3)


def test_imputing_and_sampling_preserve_the_global_rng_state():
    initial_state, series = torch.get_rng_state(), make_incomplete_series(4, 1, 6)
    model = train_imputer.__wrapped__("flowmatch")
    for run_inference in (
        lambda seed: model.fill(series, [0.5], False, seed),
        lambda seed: model.generate(series, seed),
    ):
        assert np.array_equal(run_inference(0), run_inference(0))
        assert not np.array_equal(run_inference(0), run_inference(1))
    assert torch.equal(torch.get_rng_state(), initial_state)
