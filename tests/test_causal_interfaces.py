"""With `past_only`, changing later values changes no earlier imputation or interval, through any interface."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from table_support import add_gaps, make_panel

import tsgen
from tsgen.cli import main

FAST = {"model": "stacked", "overrides": ["model.effort=0.05"]}
KEYS = {"id": "id", "time": "t"}
STEP_COUNT = 16


def make_table(seed):
    rng, frame = np.random.default_rng(seed), make_panel(3, STEP_COUNT)
    frame["x"] = 20 + rng.integers(-3, 4, len(frame)).cumsum() * 1.0
    frame["y"] = frame["x"] + rng.integers(1, 5, len(frame))
    return add_gaps(frame, ["x", "y"], 0.25, seed)


def to_array(frame):
    return frame[["x", "y"]].to_numpy().reshape(3, STEP_COUNT, 2)


@cache
def load_causal_model():
    with tempfile.TemporaryDirectory() as directory:
        tsgen.fit(make_table(0), past_only=True, **KEYS, **FAST).save(f"{directory}/m.ckpt")
        return tsgen.load(f"{directory}/m.ckpt")


def impute_with_cli(frame, is_saved):
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(Path(directory, "in.csv"), index=False)
        load_causal_model().save(Path(directory, "m.ckpt"))
        flags = f"--model {directory}/m.ckpt" if is_saved else "--past-only --set model.effort=0.05"
        main(
            f"impute {directory}/in.csv --id id --time t --intervals {flags} --out {directory}/out.csv".split()
        )
        return pd.read_csv(Path(directory, "out.csv"), dtype=str)


def impute_long_format(frame):
    result = tsgen.impute(
        frame.melt(["id", "t"]), variable="variable", value="value", past_only=True, **KEYS, **FAST
    )
    return result.pivot(index=["id", "t"], columns="variable", values="value").reset_index()


def impute_array(frame):
    arrays = tsgen.impute(to_array(frame), past_only=True, intervals=True, **FAST)
    return pd.DataFrame(np.concatenate(arrays, -1).reshape(len(frame), -1))


INTERFACES = {
    "function": lambda frame: tsgen.impute(frame, past_only=True, intervals=True, flags=True, **KEYS, **FAST),
    "draws": lambda frame: tsgen.impute(frame, past_only=True, draws=1, **KEYS, **FAST),
    "long format": impute_long_format,
    "array": impute_array,
    "cli": lambda frame: impute_with_cli(frame, is_saved=False),
    "saved cli": lambda frame: impute_with_cli(frame, is_saved=True),
    "saved model": lambda frame: load_causal_model().impute(frame, intervals=True),
    "estimator": lambda frame: tsgen.TableImputer(past_only=True, **KEYS, **FAST).fit_transform(frame),
}


@pytest.mark.parametrize("interface", INTERFACES)
@settings(max_examples=2, phases=[Phase.generate])
@given(cutoff=st.integers(6, STEP_COUNT - 2), seed=st.integers(2, 99))
def test_later_values_do_not_affect_earlier_imputations(interface, cutoff, seed):
    # The later values have another scale, sign and number format, and break the rule x <= y.
    frame, other = make_table(1), make_table(seed).eval("x = x * 7.25").eval("y = y - 100")
    is_past = frame["t"] < cutoff
    expected, result = (
        INTERFACES[interface](table)[is_past] for table in (frame, frame.where(is_past, other))
    )
    # A column COL_unvalidated exists only if it flags a cell, which may be a later one.
    result, expected = (table.loc[:, table.ne(False).any()] for table in (result, expected))
    pd.testing.assert_frame_equal(result, expected)
    assert expected[frame["t"][is_past] > 3].iloc[:, :4].notna().all(axis=None)


def make_daily_table(is_changed):
    """After 400 days, the changed table has other kinds of columns, no sum rule, no holiday and a stuck sensor."""
    rng, dates = np.random.default_rng(0), pd.date_range("2021-06-01", periods=950)
    frame = pd.DataFrame(
        {
            "sales": rng.normal(100, 5, 950) * np.where(dates.strftime("%m-%d") == "12-25", 0.1, 1),
            "rain": rng.gamma(1, 5, 950) * (rng.random(950) < 0.3),
            "meter": rng.gamma(3, 2, 950).cumsum(),
        },
        dates,
    ).round(1)
    frame["total"] = (frame["sales"] + frame["rain"]).round(1)
    if is_changed:
        frame.iloc[400:] = rng.normal(100, 5, (550, 4)).round(3)
        frame.iloc[400:450, 0] = frame.iloc[399, 0]
    is_gap = np.random.default_rng(1).random(frame.shape) < 0.1
    is_gap[dates == "2021-12-25"] = True
    return frame.mask(is_gap)


@pytest.mark.parametrize("is_saved", [False, True])
def test_kinds_rules_and_holidays_of_later_rows_do_not_affect_earlier_imputations(is_saved):
    tables = make_daily_table(is_changed=False), make_daily_table(is_changed=True)
    if is_saved:
        overrides = [*FAST["overrides"], "model.both_directions=false", "model.calibrate_draws=false"]
        model = tsgen.fit(tables[0], model="stacked", past_only=True, overrides=overrides)
        codec = model.parts[0].codec
        assert {column.kind for column in codec.columns} >= {"meter", "mostly-zero"}
        assert codec.time_axis.holidays and "sum" in {rule.kind for rule in codec.rules}
    impute = model.impute if is_saved else partial(tsgen.impute, past_only=True, **FAST)
    for options in [{"intervals": True}, *[{"draws": 1}] * is_saved]:
        expected, result = (impute(table, **options)[:400] for table in tables)
        pd.testing.assert_frame_equal(result, expected)
        assert expected[tables[0].columns][10:].notna().all(axis=None)


@pytest.mark.parametrize("is_array", [False, True])
@settings(max_examples=2, phases=[Phase.generate])
@given(cutoff=st.integers(1, STEP_COUNT - 2), seed=st.integers(2, 99))
def test_estimator_does_not_backfill_cells_before_the_first_value(is_array, cutoff, seed):
    frame = make_table(1)
    is_past = frame["t"] < cutoff
    frame.loc[is_past, "y"] = np.nan
    imputer = tsgen.TableImputer(past_only=True, **({} if is_array else KEYS), **FAST)
    expected, result = (
        imputer.fit_transform(to_array(table)).reshape(-1, 2)
        if is_array
        else imputer.fit_transform(table)[["x", "y"]].to_numpy()
        for table in (frame, frame.where(is_past, make_table(seed).eval("y = y - 100")))
    )
    np.testing.assert_array_equal(result[is_past], expected[is_past])
    assert np.isfinite([result, expected]).all()


def test_estimator_fills_cells_before_the_first_value_with_a_constant_of_their_type():
    frame = pd.DataFrame({"t": range(6), "x": [None, 5.0] * 3, "label": [None, "a", "b"] * 2})
    frame["category"] = frame["label"].astype("category")
    frame["flag"] = pd.array([None, True, False] * 2, "boolean")
    result = tsgen.TableImputer(past_only=True, time="t", **FAST).fit_transform(frame)
    assert result.iloc[0].tolist() == [0, 0, "missing", "missing", False]
    assert result.dtypes.astype(str).equals(frame.dtypes.astype(str))


@pytest.mark.parametrize("is_saved", [False, True])
def test_later_windows_of_an_array_do_not_affect_earlier_ones(is_saved):
    rng = np.random.default_rng(0)
    windows = np.sin(np.arange(12))[:, None] + rng.normal(0, 0.1, (24, 12, 1)) + rng.normal(size=(24, 1, 1))
    windows[rng.random(windows.shape) < 0.2] = np.nan
    changed = np.concatenate([windows[:10], 5 * windows[10:] + 3])
    model = tsgen.fit(windows, past_only=True, **FAST)
    expected, result = (
        model.impute(array) if is_saved else tsgen.impute(array, past_only=True, **FAST)
        for array in (windows, changed)
    )
    np.testing.assert_allclose(result[:10], expected[:10], atol=1e-6)


def test_causal_model_reads_later_rows_only_on_request():
    frame = pd.DataFrame({"id": 0, "t": range(4), "x": [20, np.nan, 40, 40], "y": [22, np.nan, 42, 42]})
    causal, bidirectional = (
        load_causal_model().impute(frame, past_only=value)["x"][1] for value in (None, False)
    )
    assert causal < 25 < bidirectional
