"""The default model, and the optional outputs of `impute`: draws and a report."""

import doctest
import inspect
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import simulate_autoregression

import tsgen
from tsgen import TsgenError
from tsgen.api import fitted_model, functions
from tsgen.cli import main
from tsgen.pipelines.fit_options import FitOptions

FAST_OVERRIDES = ["model.effort=0.1"]
SPECIAL_COLUMN_NAME = "<b>x</b> $a^$"


@pytest.fixture
def visits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = simulate_autoregression(40, 6, 2).reshape(-1, 2).round(2)
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    frame = pd.DataFrame(values, columns=[SPECIAL_COLUMN_NAME, "y"]).assign(
        id=np.arange(240) // 6, t=np.arange(240) % 6
    )
    frame.to_csv("visits.csv", index=False)
    return frame.set_axis(np.arange(240)[::-1])


def test_one_saved_model_imputes_and_samples(visits, caplog):
    with caplog.at_level(logging.INFO, "tsgen"):
        model = tsgen.fit(visits, overrides=[*FAST_OVERRIDES, "model.rounds=0"])
    assert [line.split()[0] for line in caplog.text.splitlines() if line.startswith("  y ")] == ["y"]
    model.save("model.ckpt")
    loaded = tsgen.load("model.ckpt")
    assert repr(loaded) == "FittedModel(stacked, rowwise)"
    for past_only in (False, True):
        imputed = loaded.impute(visits, past_only=past_only)
        pd.testing.assert_frame_equal(imputed, model.impute(visits, past_only=past_only))
        pd.testing.assert_frame_equal(imputed.mask(visits.isna()), visits)
        assert imputed.notna().all(axis=None)
    pd.testing.assert_frame_equal(loaded.sample(5), model.sample(5))


@pytest.mark.parametrize("module", [functions, fitted_model])
def test_doctests_pass(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


def test_public_signatures_are_introspectable():
    functions = [tsgen.fit, tsgen.impute, tsgen.load, tsgen.evaluate]
    for public_class in (tsgen.FittedModel, tsgen.TableImputer):
        functions += [method for _, method in inspect.getmembers(public_class, inspect.isfunction)]
    assert all(inspect.signature(function).parameters for function in functions)


def test_imputation_imports_no_framework(visits):
    assertion = "assert not {'torch', 'lightning', 'hydra', 'sklearn'} & set(sys.modules)"
    command = f"main('impute visits.csv --out out.csv --set {FAST_OVERRIDES[0]}'.split())"
    subprocess.run(
        [sys.executable, "-c", f"import sys; from tsgen.cli import main; {command}; {assertion}"], check=True
    )


@pytest.mark.parametrize(
    ("options", "expected_imputer", "expected_generator"),
    [
        ({}, "stacked", "auto"),
        ({"overrides": ["model.effort=2", "progress=false"]}, "stacked", "auto"),
        ({"length": 12}, "gapfill", "flowmatch"),
        ({"overrides": ["model.depth=4"]}, "gapfill", "flowmatch"),
        ({"overrides": ["model=knn"]}, "knn", "knn"),
    ],
)
def test_length_or_network_override_selects_window_model(options, expected_imputer, expected_generator):
    assert [FitOptions(**options).resolve_model(task).model for task in ("fill", "sample")] == [
        expected_imputer,
        expected_generator,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "stacked", "length": 5}, "--length does not apply to stacked"),
        ({"model": "stacked", "overrides": ["model.depth=4"]}, "model.depth does not apply"),
        ({"model": "rowwise"}, "only generates"),
        ({"device": "cuda"}, "runs on the CPU"),
        ({"model": "linear", "draws": 2}, "--draws needs"),
        ({"draws": 2, "intervals": True}, "Pass one of them"),
        ({"draws": 0}, "draws=0"),
        ({"report": "visits.csv"}, "End its name in .html"),
        ({"budget": "soon"}, "write a duration"),
    ],
)
def test_unsupported_option_is_rejected(visits, options, message):
    with pytest.raises(TsgenError, match=message):
        tsgen.impute(visits, **options)


def test_invalid_device_is_rejected_before_fitting(visits, monkeypatch):
    monkeypatch.setattr("tsgen.models.stacked.model.Stacked.fit", lambda *_: pytest.fail("Fitting began."))
    with pytest.raises(TsgenError, match="--device cuda: rowwise runs on"):
        tsgen.fit(visits, device="cuda")
    with pytest.raises(TsgenError, match="There is no device 'cuda:99'"):
        tsgen.fit(simulate_autoregression(10, 8, 2), device="cuda:99")


def test_draws_are_concatenated_and_differ_only_in_missing_cells(visits):
    draws = tsgen.impute(visits, draws=3, overrides=FAST_OVERRIDES)
    assert list(draws) == ["draw", *visits]
    assert draws["draw"].tolist() == [1] * 240 + [2] * 240 + [3] * 240
    tables = [table.drop(columns="draw") for _, table in draws.groupby("draw")]
    for table in tables:
        pd.testing.assert_frame_equal(table.mask(visits.isna()), visits)
    assert (tables[0] != tables[1])["y"][visits["y"].isna()].mean() > 0.8
    with pytest.raises(TsgenError, match="has a column 'draw' already"):
        tsgen.impute(visits.rename(columns={"y": "draw"}), draws=2, overrides=FAST_OVERRIDES)


def test_array_draws_add_leading_axis(visits):
    values = visits.to_numpy()[:, :2].reshape(40, 6, 2)
    draws = tsgen.impute(values, draws=2, overrides=FAST_OVERRIDES)
    assert np.isfinite(draws).all()
    np.testing.assert_array_equal(np.where(np.isnan(values), np.nan, draws), [values, values])


def test_report_shows_gaps_errors_and_rules(visits):
    visits.assign(top=visits["y"] + 1).to_csv("visits.csv", index=False)
    main(
        [
            "impute",
            "visits.csv",
            "--out",
            "out.csv",
            "--report",
            "gaps.html",
            "--set",
            *FAST_OVERRIDES,
            "--rule",
            "y <= top",
        ]
    )
    page = Path("gaps.html").read_text()
    assert page.count("<img") == 2
    assert "y is never above top" in page
    assert "<td>&lt;b&gt;x&lt;/b&gt; $a^$</td>" in page
    assert list(pd.read_csv("out.csv")) == [*visits, "top"]


def test_saved_model_omits_individual_extreme_value(tmp_path):
    frame = pd.DataFrame({"id": np.arange(240) // 6, "t": np.arange(240) % 6})
    frame["x"] = np.random.default_rng(0).normal(50, 8, 240).round(2)
    frame.loc[20, "x"] = 93.17
    tsgen.fit(frame, id="id", time="t").save(tmp_path / "cohort.ckpt")
    assert b"93.17" not in np.load(tmp_path / "cohort.ckpt")["manifest"].tobytes()
    imputer = tsgen.load(tmp_path / "cohort.ckpt").parts[0].model
    assert abs(imputer.scaler.inverse(imputer.ensembles[False].ranges[1], np.array([0]))[0] - 93.17) > 1


def test_rare_level_is_not_saved_but_is_imputed_from_input_table(tmp_path):
    frame = pd.DataFrame({"id": np.arange(480) // 12, "t": np.arange(480) % 12})
    frame["dose"] = np.random.default_rng(0).choice([0.0, 50, 100], 120).repeat(4)
    frame.loc[12:23, "dose"] = 137
    tsgen.fit(frame, id="id", time="t", model="stacked").save(tmp_path / "cohort.ckpt")
    model = tsgen.load(tmp_path / "cohort.ckpt")
    assert model.model.schema.channels[0].levels == [0, 50, 100]
    imputed = model.impute(frame.assign(dose=frame.dose.mask(frame.t == 5)))
    assert imputed.dose[17] == 137
    assert set(imputed.dose) == {0, 50, 100, 137}


@pytest.mark.parametrize("model", ["rowwise", "flowmatch"])
def test_samples_preserve_missing_rate_of_optional_date(model):
    rng, series_index = np.random.default_rng(0), np.arange(800) // 4
    starts = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(700, size=200), "D")
    deaths = (starts + pd.to_timedelta(rng.integers(100, 900, 200), "D")).where(np.arange(200) % 4 == 0)
    frame = pd.DataFrame(
        {"id": series_index, "day": starts[series_index] + pd.to_timedelta(np.arange(800) % 4, "W")}
    )
    frame = frame.assign(
        died=deaths[series_index], status=np.where(deaths.isna(), "alive", "dead")[series_index]
    )
    frame["x"] = rng.normal(size=800).round(2)
    overrides = ["model.iterations=0", "model.solver_steps=1"] * (model == "flowmatch")
    samples = tsgen.fit(frame, id="id", time="day", model=model, overrides=overrides).sample(400)
    assert samples.died.notna().mean() == pytest.approx(0.25, abs=0.07)
    if model == "rowwise":
        assert (samples.died.notna() == (samples.status == "dead")).mean() > 0.95
