import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import prepare_data

from tsgen.data.batch import Batch
from tsgen.data.constraints import constrain_imputed, constrain_samples
from tsgen.data.interpolation import interpolate_batch
from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.data.windows import Windows
from tsgen.stats.masking import sample_drop_mask

nan = np.nan


@pytest.mark.parametrize("mode", ["steps", "cells", "blocks"])
@given(rate=st.floats(0, 0.9), seed=st.integers(0, 99))
def test_drop_mask_hides_the_requested_fraction_of_observed_cells(mode, rate, seed):
    observed = np.random.default_rng(seed).random((2000, 4)) < 0.8
    hidden = sample_drop_mask(observed, rate, mode, np.random.default_rng(seed + 1))
    assert not (hidden & ~observed).any()
    assert hidden.sum() / observed.sum() == pytest.approx(rate, abs=0.015)


def test_each_drop_mode_has_its_pattern():
    steps, cells, blocks = (
        sample_drop_mask(np.ones((4000, 3), bool), 0.2, mode, np.random.default_rng(0))
        for mode in ("steps", "cells", "blocks")
    )
    assert (steps.all(1) == steps.any(1)).all()
    assert cells[1:][cells[:-1]].mean() == pytest.approx(0.2, abs=0.03)
    assert blocks[1:][blocks[:-1]].mean() == pytest.approx(1 - 0.8 / 8, abs=0.02)


def test_overlapping_windows_do_not_leak_dropped_steps():
    _, data = prepare_data("drop=0.5", series=Series.from_values(np.arange(200.0)[:, None]))
    assert len(np.unique(data.train.to_array()[~np.isnan(data.train.to_array())])) == 100


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(1, 8))
def test_windows_cover_every_row_and_stay_in_their_series(lengths, stride):
    series_index = np.repeat(np.arange(len(lengths)), lengths)
    series = Series(series_index[:, None] * 1.0, np.arange(len(series_index)) * 1.0, np.cumsum([0, *lengths]))
    windows = Windows(series, Schema.from_series(series, 8), stride)
    assert set(windows.get_row_indices().ravel()) == set(range(len(series_index)))
    assert (np.ptp(series_index[windows.get_row_indices()], axis=1) == 0).all()
    assert torch.equal(windows[:].mask[..., 0], windows[:].valid)


def test_epoch_seconds_and_large_values_keep_precision_in_float32():
    series = Series(1e10 + np.arange(4.0)[:, None], 1.7e9 + np.array([0.0, 1, 2, 5]), np.array([0, 4]))
    schema = Schema.from_series(series, 4)
    batch = Windows(series, schema)[:]
    assert batch.times.tolist() == [[0, 1, 2, 5]]
    np.testing.assert_allclose(
        schema.restore_units(batch.values[0].numpy()), series.values, rtol=0, atol=1e-5
    )


@given(st.integers(0, 999))
def test_interpolation_agrees_with_numpy_across_window_edges(seed):
    rng = np.random.default_rng(seed)
    times, values = rng.uniform(0.1, 2, 40).cumsum(), rng.normal(size=(40, 1))
    observed = (rng.random(40) < 0.2) | (np.arange(40) == seed % 40)
    series = Series(np.where(observed[:, None], values, nan), times, np.array([0, 40]))
    schema = Schema.from_series(series, 8)
    interpolated = schema.restore_units(
        interpolate_batch(Windows(series, schema, 8, edges=True)[:]).numpy()
    ).ravel()
    np.testing.assert_allclose(
        interpolated, np.interp(times, times[observed], values[observed, 0]), atol=1e-4
    )


def test_drop_empty_steps_packs_the_observed_steps():
    values = torch.tensor([[nan, 1, nan, 2], [nan, nan, 3, nan], [nan] * 4])[..., None]
    packed = Batch.from_values(values).drop_empty_steps()
    assert packed.values[..., 0].tolist() == [[1, 2], [3, 0], [0, 0]]
    assert packed.times[:2].tolist() == [[1, 3], [2, 2]]
    assert packed.lengths.tolist() == [2, 1, 0]


def test_output_satisfies_the_schema_constraints():
    rng = np.random.default_rng(0)
    continuous = rng.random(400)
    columns = [continuous, continuous, np.full(400, 0.1), rng.choice([1, 5, 9], 400), 10 * np.arange(400)]
    schema = Schema.from_series(Series.from_values(np.stack(columns, 1)), 8)
    raw = np.array([[0.5, 0.7, 3, 6.5, 5004], [-1, 0.2, 3, -2, 26]])
    assert constrain_samples(raw, schema).tolist() == [
        [0.5, 0.5, 0.1, 5, 3990],
        [continuous.min()] * 2 + [0.1, 1, 30],
    ]
    known = np.array([[nan, 0.25, nan, nan, nan], [nan] * 5])
    assert constrain_imputed(raw, known, schema, (known[0], known[0])).tolist() == [
        [0.25, 0.25, 0.1, 5, 5000],
        [0, 0, 0.1, 1, 30],
    ]
