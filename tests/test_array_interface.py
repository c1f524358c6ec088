"""Intervals and flags for arrays, and `TableImputer` on arrays and frames."""

import numpy as np
import pandas as pd
import pytest
from table_support import make_panel

import tsgen

FAST = {"model": "stacked", "overrides": ["model.effort=0.1"]}
COMPLETE = 10 * np.sin(np.arange(40)[:, None] / [8, 11] + np.arange(3)[:, None, None])
IS_MISSING = np.arange(COMPLETE.size).reshape(COMPLETE.shape) % 80 % 13 == 6
ARRAY = np.where(IS_MISSING, np.nan, COMPLETE)


def test_array_gets_intervals_and_flags():
    noisy = (ARRAY + np.random.default_rng(0).normal(size=ARRAY.shape)).astype(np.float32)
    filled, low, high, was_filled = tsgen.impute(noisy, intervals=True, flags=True, **FAST)
    assert filled.dtype == low.dtype == np.float32
    np.testing.assert_array_equal(was_filled, IS_MISSING)
    np.testing.assert_array_equal(low < filled, IS_MISSING)
    np.testing.assert_array_equal(filled < high, IS_MISSING)


@pytest.mark.parametrize("index", [None, pd.date_range("2025", periods=40, freq="h")])
def test_estimator_transforms_either_type_after_fitting_on_either(index):
    frame = pd.DataFrame(ARRAY[0], index, ["a", "b"])
    for training in (ARRAY, frame):
        imputer = tsgen.TableImputer(**FAST).fit(training)
        np.testing.assert_allclose(imputer.transform(ARRAY), COMPLETE, atol=1)
        np.testing.assert_allclose(imputer.transform(ARRAY[0]), COMPLETE[0], atol=1)
        pd.testing.assert_frame_equal(
            imputer.transform(frame), pd.DataFrame(COMPLETE[0], index, ["a", "b"]), atol=1
        )
        with pytest.raises(ValueError, match="expecting"):
            imputer.transform(ARRAY[..., :1])


def test_estimator_fitted_to_a_panel_transforms_arrays_with_or_without_its_keys():
    frame = make_panel(3, 40).assign(a=ARRAY[..., 0].ravel(), b=ARRAY[..., 1].ravel())
    imputer = tsgen.TableImputer(id="id", time="t", **FAST).fit(frame)
    expected = imputer.transform(frame).to_numpy()
    np.testing.assert_array_equal(imputer.transform(frame.to_numpy()), expected)
    np.testing.assert_array_equal(imputer.transform(ARRAY), expected[:, 2:].reshape(ARRAY.shape))
