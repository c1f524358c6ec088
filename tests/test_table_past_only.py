"""With `past_only`, later rows affect no earlier imputation or interval. No option is silently ignored."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from table_support import FAST_OVERRIDES, add_gaps, fit_and_impute, make_panel, nan

import tsgen
from tsgen import TsgenError
from tsgen.cli import main

VALUE_COLUMNS = ["low", "high", "total", "meter", "wind", "rain", "stage", "mode", "age", "outcome", "size"]


def make_mixed_type_table(seed):
    rng, frame = np.random.default_rng(seed), make_panel(12, 30)
    row_count, series_ids = len(frame), frame["id"]
    frame["low"] = rng.normal(size=row_count).round(2)
    frame["high"] = frame["low"] + rng.exponential(0.5, row_count).round(2)
    frame["total"] = (frame["low"] + frame["high"]).round(2)
    frame["meter"] = pd.Series(rng.exponential(size=row_count)).groupby(series_ids).cumsum().round(2)
    frame["wind"] = (rng.normal(size=row_count) * 40).round() % 360
    frame["rain"] = (rng.normal(size=row_count) - 1).clip(min=0).round(2)
    frame["stage"] = np.array(["new", "paid", "gone"])[np.sort(rng.integers(3, size=(12, 30))).ravel()]
    frame["mode"] = rng.choice(list("abc"), row_count)
    frame["age"] = 30 + 2 * series_ids + frame["t"]
    frame["outcome"] = pd.Series(np.array(["lived", "died"])[(series_ids + seed) % 2]).where(frame["t"] > 10)
    frame["size"] = rng.normal(size=12).round(2)[series_ids]
    return add_gaps(frame, VALUE_COLUMNS, 0.3, seed)


@cache
def fit_model(name):
    overrides = {"flowmatch": FAST_OVERRIDES, "gapfill": ["model.iterations=10", "progress=false"]}.get(
        name, []
    )
    return tsgen.fit(
        make_mixed_type_table(0), model=name, overrides=overrides, length=8 if overrides else None
    )


@pytest.mark.parametrize("name", ["linear", "gapfill", "flowmatch"])
@settings(max_examples=4, phases=[Phase.generate])
@given(st.integers(1, 28), st.integers(2, 99), st.sampled_from([None, 2]), st.booleans())
def test_later_rows_do_not_affect_earlier_imputations(name, cutoff, seed, max_gap, should_truncate):
    first, other = make_mixed_type_table(1), make_mixed_type_table(seed)
    other[["low", "meter", "wind"]] *= [-50, 0.01, 0.5]
    other.loc[other.index % 9 == 0, ["high", "rain"]] = [-999, 1e7]
    is_past = first["t"] < cutoff
    second = first[is_past] if should_truncate else first.where(is_past, other)
    results = (
        fit_model(name).impute(table, past_only=True, intervals=True, max_gap=max_gap)
        for table in (first, second)
    )
    pd.testing.assert_frame_equal(
        *(result[result["t"] < cutoff] for result in results), check_dtype=False, atol=0.011
    )


def test_static_outcome_is_not_backfilled():
    frame = make_panel(12, 6).assign(
        x=0.5, outcome=[None, None, None, "died", None, "died", *[None] * 3, *["lived"] * 3] * 6
    )
    result = fit_and_impute(frame, how={"past_only": True}, past_only=True)
    assert result["outcome"].fillna("")[:6].tolist() == ["", "", "", "died", "died", "died"]


@pytest.fixture(scope="module")
def frame_and_model():
    frame = make_panel(3, 6).assign(a=[1, nan, 3, 4, 2, 1] * 3, b=[5, 6, nan, 8, 5, 5] * 3)
    return frame, tsgen.fit(frame, model="linear")


def test_fitted_model_adapts_to_more_decimals_and_negative_values():
    integer_frame = pd.DataFrame(np.random.default_rng(0).poisson(50, (100, 2)), columns=["a", "b"]).eval(
        "c = a + b"
    )
    decimal_frame = pd.DataFrame({"a": [-1.25, nan, -3], "b": [1, 0.5, 1], "c": [-0.25, -2.25, -2]})
    assert tsgen.fit(integer_frame, model="linear").impute(decimal_frame)["a"][1] == -2.75


def test_fitted_model_applies_compatible_table_options(frame_and_model):
    frame, model = frame_and_model
    assert model.impute(frame, ignore="b")[["a", "b"]].isna().sum().tolist() == [0, 3]
    assert model.impute(frame.drop(columns="b"), ignore="b")["a"][1] == 2
    renamed = frame.rename(columns={"id": "unit", "t": "step"}).assign(a=[nan, *range(5)] * 3)
    assert model.impute(renamed, id="unit", time="step")["a"][6] == 0


@pytest.mark.parametrize("option", [{"categorical": "a"}, {"kinds": {"a": "meter"}}, {"variable": "a", "value": "b"}, {"wide": True}, {"id": "none"}, {"ignore": "t"}])  # fmt: skip
def test_fitted_model_rejects_incompatible_table_options(frame_and_model, option):
    with pytest.raises(TsgenError):
        frame_and_model[1].impute(frame_and_model[0], **option)


@pytest.mark.parametrize("flags", ["--budget 5s", "--length 4", "--set seed=1"])
def test_saved_model_rejects_training_options(frame_and_model, tmp_path, flags):
    frame_and_model[1].save(tmp_path / "m.ckpt")
    frame_and_model[0].to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(SystemExit, match="trained already"):
        main(f"impute {tmp_path}/in.csv --model {tmp_path}/m.ckpt --out {tmp_path}/out.csv {flags}".split())


@pytest.mark.parametrize("key", ["data.channels=1", "data.split=[0.5,0.25,0.25]", "data.options.id=a"])
def test_config_keys_that_do_not_apply_to_a_table_are_rejected(frame_and_model, key):
    with pytest.raises(TsgenError, match=key.partition("=")[0]):
        tsgen.fit(frame_and_model[0], model="linear", overrides=[key])


def test_flood_and_price_spikes_are_treated_as_valid_values():
    flow = 2 + np.random.default_rng(0).normal(size=300).round(2) / 10
    flow[100:106], flow[103] = 50, nan
    assert fit_and_impute(pd.DataFrame({"flow": flow}))["flow"][103] == 50
    price = 40 + 3 * np.random.default_rng(0).normal(size=600)
    price[25::50] = np.linspace(400, 3000, 12)
    samples = tsgen.fit(pd.DataFrame({"price": price}), model="flowmatch", overrides=FAST_OVERRIDES).sample(
        10
    )
    assert (samples["price"] > 300).mean() == pytest.approx(0.02, abs=0.01)
