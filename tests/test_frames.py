"""Tables keep their library and types, and models work with pickle, scikit-learn and notebooks."""

import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import simulate_autoregression
from table_support import add_gaps, make_panel, nan

import tsgen
from tsgen.cli import main


@pytest.mark.parametrize("name", ["level", None, 3])
def test_imputing_a_series_preserves_name_index_and_dtype(name):
    index = pd.date_range("2024", periods=4, freq="h")
    result = tsgen.impute(pd.Series([1, nan, 3, 4], index, "float32", name))
    pd.testing.assert_series_equal(result, pd.Series([1, 2, 3, 4], index, "float32", name))


def test_model_fitted_to_a_series_samples_a_series():
    series = pd.Series(simulate_autoregression(1, 40, 1).ravel(), pd.date_range("2024", periods=40), name="x")
    sample = tsgen.fit(series).sample()
    assert (type(sample), sample.name, sample.index[0]) == (pd.Series, "x", series.index[0])


def make_typed_frame(present):
    return pl.DataFrame(
        {
            "day": [dt.date(2024, 1, day) for day in range(1, 7)],
            "count": pl.Series([1, present and 2, 3, 4, 3, 2], dtype=pl.UInt8),
            "level": pl.Series([0.5, present and 1.0, 1.5, 2, 1, 0], dtype=pl.Float32),
            "price": pl.Series(
                [Decimal("1.5"), present and Decimal("2"), *[Decimal("2.5")] * 4], dtype=pl.Decimal(6, 2)
            ),
            "mode": pl.Series(["a", present and "a", "a", "a", "b", "b"], dtype=pl.Enum(["b", "a", "c"])),
            "on": [True, present and True, True, True, False, False],
            "tags": [[1], [], None, [2], [3], [4]],
        }
    )


def test_polars_and_pyarrow_keep_their_types():
    result = tsgen.impute(make_typed_frame(None), model="linear")
    assert (result.schema, result.to_dicts()) == (
        make_typed_frame(True).schema,
        make_typed_frame(True).to_dicts(),
    )
    assert tsgen.impute(make_typed_frame(None).to_arrow(), model="linear").to_pydict() == make_typed_frame(
        True
    ).to_dict(as_series=False)
    assert (
        tsgen.impute(make_typed_frame(None).to_arrow(), flags=True).schema.types[:7]
        == make_typed_frame(None).to_arrow().schema.types
    )


def make_visits(series_count=40):
    frame = make_panel(series_count, 6).assign(x=simulate_autoregression(series_count, 6, 1).ravel().round(2))
    return frame.assign(y=(2 * frame["x"] + np.random.default_rng(1).normal(size=len(frame)) / 10).round(2))


def test_samples_use_the_input_dataframe_library():
    assert tsgen.fit(pl.from_pandas(make_visits())).sample().schema == pl.from_pandas(make_visits()).schema
    assert isinstance(tsgen.fit(pa.Table.from_pandas(make_visits())).sample(), pa.Table)


def test_stata_keeps_its_labels_and_codes(tmp_path):
    frame = make_visits().assign(sex=lambda f: 1 + f["id"] % 2, who=lambda f: f["id"] + 1)
    frame["t"] = pd.Timestamp("2020-01-01") + frame["t"].map(lambda months: pd.DateOffset(months=months))
    frame["t"] = pd.to_datetime(frame["t"])
    labels = {"sex": {1: "male", 2: "female", 9: "unknown"}, "who": {n: f"Secret {n}" for n in range(1, 41)}}
    options = {"write_index": False, "convert_dates": {"t": "tm"}, "variable_labels": {"x": "Blood level"}}
    add_gaps(frame, ["x", "sex"]).to_stata(tmp_path / "in.dta", value_labels=labels, **options)
    for line in ("impute in.dta --out out.dta", "fit in.dta --out m.ckpt", "sample m.ckpt --out new.dta"):
        main([str(tmp_path / argument) if "." in argument else argument for argument in line.split()])
    for name in ("out", "new"):
        with pd.read_stata(
            tmp_path / f"{name}.dta", iterator=True, convert_categoricals=False, convert_dates=False
        ) as file:
            result = file.read()
            assert file.variable_labels()["x"] == "Blood level"
            assert file.value_labels()["sex"].items() >= {1: "male", 2: "female"}.items()
        assert (result.notna().all().all(), set(result["sex"]), result["t"].min()) == (True, {1, 2}, 720)
    assert pd.read_stata(tmp_path / "out.dta")["who"][0] == "Secret 1"
    assert not any(b"Secret" in (tmp_path / name).read_bytes() for name in ("new.dta", "m.ckpt"))


def test_stata_quarters_from_1960_and_codes_that_share_a_label(tmp_path):
    frame = pd.DataFrame({"t": pd.date_range("1960", periods=8, freq="QS"), "answer": [1, 2, 98, 99] * 2})
    labels = {"answer": {1: "yes", 2: "no", 98: "missing", 99: "missing"}}
    frame.assign(x=[0, 1, nan, 3, 4, 5, 6, 7]).to_stata(
        tmp_path / "in.dta", write_index=False, convert_dates={"t": "tq"}, value_labels=labels
    )
    main(["impute", str(tmp_path / "in.dta"), "--out", str(tmp_path / "out.dta"), "--model", "linear"])
    with pd.read_stata(
        tmp_path / "out.dta", iterator=True, convert_categoricals=False, convert_dates=False
    ) as file:
        result = file.read()
        assert file.value_labels() == labels
    assert result.to_dict("list") == {"t": [*range(8)], "answer": [1, 2, 98, 99] * 2, "x": [*range(8)]}


@pytest.mark.parametrize("name", ["stacked", "linear"])
def test_fitted_model_is_picklable(tmp_path, name):
    incomplete = add_gaps(make_visits(), ["x", "y"])
    fitted = tsgen.fit(incomplete, model=name)
    fitted.save(tmp_path / "model.ckpt")
    for model in (fitted, tsgen.load(tmp_path / "model.ckpt")):
        pd.testing.assert_frame_equal(
            pickle.loads(pickle.dumps(model)).impute(incomplete), fitted.impute(incomplete)
        )


def test_the_transformer_works_in_a_pipeline_under_cross_validation():
    frame = make_visits()
    inputs = add_gaps(frame, ["x"], 0.3).drop(columns="y")
    steps = (
        tsgen.TableImputer(id="id", time="t"),
        make_column_transformer(("passthrough", ["x"])),
        LinearRegression(),
    )
    assert (
        cross_val_score(
            make_pipeline(*steps), inputs, frame["y"], groups=frame["id"], cv=GroupKFold(3)
        ).mean()
        > 0.85
    )
    result = tsgen.TableImputer().set_output(transform="polars").fit_transform(inputs[["x"]].to_numpy())
    assert (result.columns, result["x0"].is_nan().sum()) == (["x0"], 0)


EXPECTED_FAILED_CHECKS = dict.fromkeys(
    ["check_methods_sample_order_invariance", "check_methods_subset_invariance"], "rows are ordered"
)


@parametrize_with_checks([tsgen.TableImputer()], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_importing_tsgen_imports_neither_scikit_learn_nor_torch():
    code = "import sys, tsgen; tsgen.impute; assert not {'sklearn', 'torch', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_html_repr_shows_the_escaped_summary():
    html = tsgen.fit(make_visits().rename(columns={"x": "<b>x"}), model="stacked")._repr_html_()
    assert "&lt;b&gt;x" in html
    assert "40 series by &#x27;id&#x27;" in html
