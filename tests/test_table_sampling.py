import numpy as np
import pandas as pd
import pytest
from support import simulate_autoregression

import tsgen
from tsgen import TsgenError
from tsgen.serialization.archive import read_records

GENERATORS = ["flowmatch", "rowwise"]


def fit_generator(data, iterations=0, model="flowmatch", **options):
    short_run_overrides = [
        f"model.iterations={iterations}",
        "model.solver_steps=6" if iterations else "model.solver_steps=1",
    ]
    return tsgen.fit(
        data,
        model=model,
        overrides=["progress=false", *short_run_overrides * (model == "flowmatch")],
        **options,
    )


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    series_index = np.repeat(np.arange(200), rng.integers(3, 9, 200))
    outcome = (series_index % 4 == 0).astype(int)
    frame = pd.DataFrame(
        {
            "patient": [f"MRN{n:04}" for n in series_index],
            "day": pd.Series(rng.integers(1, 20, len(series_index))).groupby(series_index).cumsum(),
            "outcome": outcome,
            "age": 50 + 20 * outcome + series_index % 17,
            "pulse": (70 + 30 * outcome + 5 * rng.normal(size=len(series_index))).round(1),
            "ward": pd.Categorical(rng.choice(["=1+1", "icu", "day"], len(series_index))),
            "fever": rng.random(len(series_index)) < 0.3,
            "note": [f"secret {n}" for n in range(len(series_index))],
        }
    )
    frame.loc[rng.random(len(frame)) < 0.3, "pulse"] = np.nan
    return frame


@pytest.fixture(scope="module", params=GENERATORS)
def cohort_model(visits, request):
    return fit_generator(visits, 150, request.param)


def test_samples_match_columns_dtypes_and_statistics(visits, cohort_model):
    samples = cohort_model.sample(400)
    assert samples.dtypes.to_dict() == visits.dtypes.to_dict()
    series = samples.groupby("patient")
    assert series.ngroups == 400
    assert set(series.size()) == set(range(3, 9))
    assert series["day"].diff().min() >= 1
    assert series[["age", "outcome"]].nunique().max().max() == 1
    assert samples["pulse"].between(visits["pulse"].min(), visits["pulse"].max()).all()
    assert samples["fever"].mean() == pytest.approx(0.3, abs=0.07)
    assert cohort_model.sample(400, gaps=True)["pulse"].isna().mean() == pytest.approx(0.3, abs=0.05)


def test_given_value_conditions_other_columns(cohort_model):
    positive, negative = (cohort_model.sample(100, given={"outcome": outcome}) for outcome in (1, 0))
    assert set(positive["outcome"]) == {1}
    assert (positive["pulse"].mean(), negative["pulse"].mean()) == pytest.approx((100, 70), abs=5)
    assert positive["age"].mean() > negative["age"].mean() + 10
    for given, message in (({"pulse": 1}, "constant within each series"), ({"outcome": 2}, "one of 0, 1")):
        with pytest.raises(TsgenError, match=message):
            cohort_model.sample(1, given=given)


def test_ids_and_free_text_do_not_leak_into_samples_or_saved_model(cohort_model, tmp_path):
    cohort_model.save(tmp_path / "cohort.ckpt")
    stored = str(read_records(tmp_path / "cohort.ckpt", with_arrays=False))
    samples = tsgen.load(tmp_path / "cohort.ckpt").sample(50)
    pd.testing.assert_frame_equal(samples, cohort_model.sample(50))
    assert not any(word in text for word in ("MRN", "secret") for text in (stored, samples.to_csv()))


@pytest.mark.parametrize("model", GENERATORS)
def test_rare_values_are_neither_sampled_nor_saved(model, tmp_path, caplog):
    rng = np.random.default_rng(0)
    series_index = np.repeat(np.arange(80), [61, *rng.integers(4, 9, 79)])
    frame = pd.DataFrame(
        {
            "patient": series_index,
            "day": pd.Series(series_index).groupby(series_index).cumcount() + 400 * (series_index == 2),
            "age": np.where(series_index == 1, 113, rng.integers(30, 70, 80)[series_index]),
            "site": np.where(series_index < 2, "Svalbard", np.array(["east", "west"])[series_index % 2]),
            "drug": np.where(series_index == 3, "orphan", rng.choice(["a", "b", "c"], len(series_index))),
            "dose": np.where(series_index == 4, 7, rng.choice([0, 5, 10], len(series_index))),
            "weight": (rng.normal(70, 8, len(series_index)) + 60 * (series_index == 5)).round(1),
        }
    )
    fit_generator(frame, model=model, id="patient", time="day").save(tmp_path / "model.ckpt")
    samples = tsgen.load(tmp_path / "model.ckpt").sample(2000)
    assert samples.groupby("patient").size().max() == 8
    assert samples["day"].max() < 100
    assert samples["age"].max() < 70
    assert samples["weight"].max() < 100
    assert [set(samples[name]) for name in ("site", "drug", "dose")] == [
        {"east", "west"},
        set("abc"),
        {0, 5, 10},
    ]
    stored = str(read_records(tmp_path / "model.ckpt", with_arrays=False))
    assert not any(text in stored for text in ("113.0", "61.0", "400.0", f"{frame['weight'].max()},"))
    assert "reveal" not in caplog.text


def test_few_series_log_disclosure_warning_and_samples_approach_extremes(caplog):
    values = simulate_autoregression(3, 200, 1, 0.5)
    samples = fit_generator(values).sample(30)
    assert "reveal the real levels, extremes" in caplog.text
    assert samples.max() == pytest.approx(values.max(), abs=0.15)


@pytest.mark.parametrize("model", GENERATORS)
def test_sample_row_count_matches_table_with_heavy_tailed_lengths(model):
    rng = np.random.default_rng(0)
    series_index = np.repeat(np.arange(3000), np.ceil(rng.lognormal(0, 1.2, 3000)).astype(int))
    day = pd.Series(rng.integers(1, 30, len(series_index))).groupby(series_index).cumsum()
    frame = pd.DataFrame(
        {"customer": series_index, "day": day, "spent": rng.lognormal(size=len(series_index))}
    )
    samples = fit_generator(frame, model=model, id="customer", time="day").sample()
    assert samples["customer"].nunique() == 3000
    assert len(samples) == pytest.approx(len(frame), rel=0.1)


@pytest.mark.parametrize(
    ("step", "zone"),
    [
        ("MS", None),
        ("QE", None),
        ("B", None),
        ("W-MON", None),
        ("D", "Europe/Paris"),
        ("15min", "America/New_York"),
    ],
)
def test_timestamps_preserve_frequency_and_time_zone(step, zone):
    index = pd.date_range("2024-03-04", periods=40, freq=step, tz=zone)
    samples = fit_generator(pd.DataFrame(simulate_autoregression(1, 40, 1)[0], index)).sample(1, length=300)
    assert samples.index.equals(pd.date_range("2024-03-04", periods=300, freq=step, tz=zone))


def test_daily_cycle_stays_in_phase_beyond_window_length():
    times = pd.date_range("2024-01-01 05:00", periods=24 * 60, freq="h")
    load = np.cos(2 * np.pi * (times.hour - 14) / 24) + 0.2 * np.random.default_rng(0).normal(size=len(times))
    samples = fit_generator(pd.DataFrame({"time": times, "load": load})).sample(1, length=500)
    assert np.corrcoef(samples["load"], np.cos(2 * np.pi * (samples["time"].dt.hour - 14) / 24))[0, 1] > 0.85


def test_long_format_input_yields_long_format_samples(visits):
    events = visits.melt(["patient", "day", "outcome"], ["age", "pulse"]).dropna()
    samples = fit_generator(events, variable="variable", value="value").sample(5)
    assert list(samples) == list(events)
    assert (samples["variable"] == "age").sum() == 5
    assert samples.notna().all().all()


@pytest.mark.parametrize("model", ["flowmatch", "gtgan"])
def test_array_input_yields_array_samples(model):
    short_run_overrides = (
        ["model.iterations=3"] if model == "flowmatch" else ["model.k_ae=1", "model.k_joint=2"]
    )
    fitted_model = tsgen.fit(simulate_autoregression(20, 8, 2), model=model, overrides=short_run_overrides)
    assert (fitted_model.sample(7).shape, fitted_model.sample(2, length=50).shape) == ((7, 8, 2), (2, 50, 2))


HOURS = pd.date_range("2024-01-13", periods=40, freq="h")
TIME_COLUMNS = {
    "date objects": {"day": pd.date_range("2024-01-13", periods=40).date},
    "a date and an hour": {"date": HOURS.strftime("%Y-%m-%d"), "hour": HOURS.hour},
    "parts": {"Year": HOURS.year, "Month": HOURS.month, "Day": HOURS.day, "Hour": HOURS.hour},
    "durations": {"elapsed": HOURS - HOURS[0]},
    "Arrow": {"at": pd.Series(HOURS).astype("timestamp[us][pyarrow]")},
    "years, beside a birth date": {"year": 1980 + np.arange(40), "born": pd.Timestamp("1970")},
}


@pytest.mark.parametrize("kind", TIME_COLUMNS)
def test_samples_preserve_time_columns(kind):
    times = pd.DataFrame(TIME_COLUMNS[kind])
    samples = fit_generator(
        times.assign(x=pd.array(simulate_autoregression(1, 40, 1).ravel(), "double[pyarrow]"))
    ).sample()
    time_columns = times.columns.drop("born", errors="ignore")
    pd.testing.assert_frame_equal(samples[time_columns], times[time_columns])
