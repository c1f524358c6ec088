import numpy as np
import pandas as pd
import pytest
from support import simulate_autoregression

import tsgen
from tsgen import TsgenError
from tsgen.cli import main

nan = np.nan
FAST_OVERRIDES = ["model.iterations=20", "progress=false"]


def fit_and_impute(data, model="linear", impute_options=None, **options):
    overrides = {"gapfill": FAST_OVERRIDES, "flowmatch": [*FAST_OVERRIDES, "model.solver_steps=4"]}.get(
        model, []
    )
    return tsgen.fit(data, model=model, overrides=overrides, **options).impute(data, **impute_options or {})


def impute_csv_text(tmp_path, text, *flags):
    (tmp_path / "in.csv").write_bytes(text.encode())
    main(
        ["impute", str(tmp_path / "in.csv"), "--out", str(tmp_path / "out.csv"), "--model", "linear", *flags]
    )
    return (tmp_path / "out.csv").read_bytes().decode()


def make_sensor_table(row_count=300):
    values = simulate_autoregression(1, row_count, 2)[0]
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2024-03-01", periods=row_count, freq="h"),
            "a": values[:, 0],
            "b": values[:, 1],
        }
    )
    frame.loc[[0, 1, 50, 51, 52, row_count - 1], "a"] = nan
    return frame


@pytest.mark.parametrize(
    ("input_text", "flags", "expected_text"),
    [
        ("id;t;n;x\r\n007;1;1;0,50\r\n007;2;;\r\n007;4;8;2,0\r\n", [], "id;t;n;x\r\n007;1;1;0,50\r\n007;2;3;1,00\r\n007;4;8;2,0\r\n"),
        ("x\n1.2\n-999\n2.0\n", ["--na", "-999"], "x\n1.2\n1.6\n2.0\n"),
        ("t,x,c,e\n1,NA,7,\n2,4,,\n3,n/a,7,\n", [], "t,x,c,e\n1,4,7,\n2,4,7,\n3,4,7,\n"),
        ("t,x\n1,1\n2,\n3,3\n4,\n5,\n6,9\n", ["--max-gap", "1", "--flags"],
         "t,x,x_was_filled\n1,1,False\n2,2,True\n3,3,False\n4,,False\n5,,False\n6,9,False\n"),
        ("t,x\n1,1\n2,\n3,9\n", ["--past-only"], "t,x\n1,1\n2,1\n3,9\n"),
        ("m,x\n2024-01-31,1\n2024-02-29,2\n2024-04-30,4\n", ["--add-rows"],
         "m,x\n2024-01-31,1\n2024-02-29,2\n2024-03-31,3\n2024-04-30,4\n"),
        ("t,x\n2024-03-31T00:00:00+01:00,0\n2024-03-31T01:00:00+01:00,2\n2024-03-31T04:00:00+02:00,6\n", ["--add-rows"],
         "t,x\n2024-03-31T00:00:00+01:00,0\n2024-03-31T01:00:00+01:00,2\n2024-03-31T03:00:00+02:00,4\n2024-03-31T04:00:00+02:00,6\n"),
        ("t,x\n2024-11-03 00:00 AKDT,0\n2024-11-03 01:00 AKDT,\n2024-11-03 01:00 AKST,4\n2024-11-03 02:00 AKST,6\n", [],
         "t,x\n2024-11-03 00:00 AKDT,0\n2024-11-03 01:00 AKDT,2\n2024-11-03 01:00 AKST,4\n2024-11-03 02:00 AKST,6\n"),
        ("id,t,v,x\na,1,p,2\na,2,p,\na,2,q,5\na,3,p,6\n", ["--variable", "v", "--value", "x", "--add-rows"],
         "id,t,v,x\na,1,p,2\na,2,p,4\na,2,q,5\na,3,p,6\na,1,q,5\na,3,q,5\n"),
    ],
    ids=["style", "code", "ends", "max gap", "past only", "months", "clock change", "named zones", "events"],
)  # fmt: skip
def test_output_file_preserves_the_input_format(tmp_path, input_text, flags, expected_text):
    assert impute_csv_text(tmp_path, input_text, *flags) == expected_text


def test_transition_between_unknown_time_zones_is_rejected(tmp_path):
    text = "t,x\n2024-03-29 00:00 IST,0\n2024-03-29 01:00 IST,\n2024-03-29 02:00 IST,4\n"
    assert impute_csv_text(tmp_path, text) == text.replace(",\n", ",2\n")
    with pytest.raises(SystemExit, match="an unknown zone"):
        impute_csv_text(tmp_path, text.replace("02:00 IST", "03:00 IDT"))


def test_frame_keeps_its_index_and_dtypes():
    index = pd.date_range("2024-10-26 20:00", periods=12, freq="h", tz="Europe/Paris", name="at")
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 4, 6] * 3, "Int32"),
            "on": pd.array([True, None, True, False] * 3, "boolean"),
            "mode": pd.Categorical(["a", "b", None, "c"] * 3),
            7: np.array([0.5, nan, 1.25, 2] * 3, np.float32),
        },
        index,
    )
    result = fit_and_impute(frame, "gapfill")
    assert (result.isna().sum().sum(), frame.isna().sum().sum()) == (0, 12)
    pd.testing.assert_frame_equal(result.mask(frame.isna()), frame)


@pytest.mark.parametrize("model", ["gapfill", "flowmatch", "knn"])
def test_array_input_returns_an_array(model):
    values = simulate_autoregression(5, 10, 2).astype(np.float32)
    values[1, 3:6, 0] = values[2] = nan
    result = fit_and_impute(values, model)
    assert (result.dtype, np.isfinite(result).all()) == (np.float32, True)
    np.testing.assert_array_equal(np.where(np.isnan(values), nan, result), values)


@pytest.mark.parametrize(
    "columns",
    [
        {"x": [1.5, nan, 2.5]},
        {
            "id": ["a", "b", "b", "b"],
            "t": [0, 0, 1, 2],
            "x": [nan, 1.5, nan, 2.5],
            "constant": [3.3, nan, 3.3, 3.3],
        },
        {"t": [0, 1, 1, 2, 3, 4, 5], "x": [1.5, nan, 2, 2.5, 2, nan, 1]},
    ],
    ids=["three rows", "a one-row series", "a repeated time"],
)
def test_tiny_tables_keep_all_their_rows(columns):
    frame = pd.DataFrame(columns)
    result = fit_and_impute(frame, "gapfill")
    pd.testing.assert_frame_equal(result.mask(frame.isna()), frame)
    assert result["x"].between(0.5, 3).all()
    assert "constant" not in frame or (result["constant"] == 3.3).all()


def test_result_is_invariant_to_row_order():
    frame = make_sensor_table()
    shuffled = frame.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(
        fit_and_impute(shuffled, "gapfill"), fit_and_impute(frame, "gapfill").loc[shuffled.index]
    )


def test_signs_and_discrete_codes_are_preserved():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"rain": rng.normal(size=300).clip(min=0), "code": rng.choice([1, 5, 9], 300)})
    result = fit_and_impute(frame.mask(rng.random(frame.shape) < 0.3), "flowmatch")
    assert result["rain"].min() == 0
    assert set(result["code"]) == {1, 5, 9}


@pytest.mark.parametrize(("outlier", "rows"), [(-999, [49, 53, 200]), (735, [49])])
def test_outlier_is_kept_but_does_not_bias_adjacent_imputations(caplog, outlier, rows):
    frame = make_sensor_table()
    frame.loc[rows, "a"] = outlier
    result = fit_and_impute(frame, "gapfill")
    assert (result.loc[rows, "a"] == outlier).all()
    assert result.loc[50:52, "a"].abs().max() < 4
    assert f"--na {outlier}" in caplog.text


@pytest.mark.parametrize("fit_past_only", [False, True])
def test_past_only_ignores_later_rows(fit_past_only):
    frame = make_sensor_table()
    model = tsgen.fit(frame, model="gapfill", overrides=FAST_OVERRIDES, past_only=fit_past_only)
    model.model.blend_weights.fill_(1)
    changed = frame.copy()
    changed.loc[52:, ["a", "b"]] += 0.5
    first, second = (model.impute(table, past_only=True) for table in (frame, changed))
    pd.testing.assert_frame_equal(first[:52], second[:52])


@pytest.mark.parametrize("model", ["gapfill", "flowmatch"])
def test_cumulative_meter_is_interpolated_across_a_gap_longer_than_the_window(model):
    truth = 1e9 + np.random.default_rng(0).uniform(1, 2, 1000).cumsum()
    frame = pd.DataFrame({"meter": np.where(abs(np.arange(1000) - 700) < 100, nan, truth)})
    assert np.abs(fit_and_impute(frame, model)["meter"] - truth).max() < 0.03 * np.ptp(truth)


def test_interval_coverage_is_about_90_percent():
    truth = pd.DataFrame(simulate_autoregression(1, 8000, 1)[0], columns=["x"])
    gaps = np.random.default_rng(1).random(8000) < 0.1
    result = fit_and_impute(truth.mask(gaps[:, None]), impute_options={"intervals": True})
    assert truth["x"].between(result["x_low"], result["x_high"])[gaps].mean() == pytest.approx(0.9, abs=0.04)
    assert result["x_low"][~gaps].isna().all()


def test_saved_model_imputes_a_new_table_and_reports_schema_mismatches(tmp_path, caplog):
    frame = make_sensor_table().assign(mode=["on", "off", "idle"] * 100)
    model = tsgen.fit(frame, model="gapfill", overrides=FAST_OVERRIDES)
    model.save(tmp_path / "model.ckpt")
    loaded = tsgen.load(tmp_path / "model.ckpt")
    pd.testing.assert_frame_equal(loaded.impute(frame[40:60]), model.impute(frame[40:60]))
    with pytest.raises(TsgenError, match="has no column 'b'"):
        loaded.impute(frame.drop(columns="b"))
    assert (loaded.impute(frame.replace("idle", "broken"))["mode"] == "broken").sum() == 100
    assert "'mode' has a category that the model has not learned, as in row 3" in caplog.text
    assert "broken" not in caplog.text


def test_add_rows_rejects_an_outlying_timestamp():
    frame = make_sensor_table()
    frame.loc[5, "time"] = pd.Timestamp("2124-03-01")
    with pytest.raises(TsgenError, match="Is a date mistyped"):
        fit_and_impute(frame, impute_options={"add_rows": True})
