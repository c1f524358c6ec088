"""A kind or an id is chosen only on evidence, and scattered gaps do not change the choice."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import simulate_autoregression
from table_support import add_gaps, fit_and_impute, fit_codec, infer_kinds, make_hourly_frame, make_panel, nan

from tsgen import TsgenError


def make_rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("past_only", [False, True])
def test_meter_continues_after_a_dropout(past_only):
    complete = make_hourly_frame(200).assign(x=(18_000 + make_rng().exponential(size=200).cumsum()).round(2))
    frame = complete.copy()
    frame.loc[[50, 51, 120, 197], "x"], frame.loc[[52, 53, 119, 198, 199], "x"] = 0, nan
    result = fit_and_impute(frame, how={"past_only": past_only})["x"]
    assert (result[frame["x"] == 0] == 0).all()
    assert (result - complete["x"])[frame["x"].isna()].abs().max() < 6


def test_meter_that_restarts_from_zero_has_reset():
    totals = make_rng().exponential(size=(4, 50)).cumsum(1).round(2)
    frame = make_hourly_frame(200).assign(x=(totals - totals[:, :1]).ravel())
    frame.loc[51, "x"] = nan
    assert 0 <= fit_and_impute(frame)["x"][51] <= frame["x"][52]


@pytest.mark.parametrize(
    ("name", "gap"), [("lon", range(96, 104)), ("x", range(96, 104)), ("Longitude", range(97, 200))]
)
def test_longitude_wraps_at_the_date_line(name, gap):
    track = 170 + (0.1 + make_rng().normal(0, 0.01, 200)).cumsum()
    frame = make_hourly_frame(200).assign(**{name: ((track + 180) % 360 - 180).round(3)})
    frame.loc[gap, name] = nan
    assert infer_kinds(frame) == {name: "angle"}
    assert fit_and_impute(frame)[name][gap].abs().between(179, 180).all()


def test_mean_reverting_column_is_not_a_price():
    noise = simulate_autoregression(1, 90, 20, 0.85)[0]
    frame = pd.DataFrame(np.c_[37 + 0.1 * noise[:, :10], 100 + 5 * noise[:, 10:]].round(2)).add_prefix("x")
    assert set(infer_kinds(frame).values()) == {"number"}


def test_two_waves_are_neither_counter_nor_meter():
    frame = make_panel(48, 2)
    frame = frame.assign(
        cpi=1.076 + 0.448 * frame["t"], cost=make_rng().uniform(80, 120, 96) * 2 ** frame["t"]
    )
    assert infer_kinds(frame.assign(t=1985 + 10 * frame["t"])) == {"cpi": "number", "cost": "number"}


def test_interval_end_and_sort_key_are_not_meters():
    frame, lengths = make_panel(30, 6), make_rng().integers(1, 90, (30, 6))
    frame = frame.drop(columns="t").assign(stop=lengths.cumsum(1).ravel())
    frame["start"] = frame["stop"] - lengths.ravel()
    assert infer_kinds(frame) == {"stop": "number"}
    assert infer_kinds({"size": np.sort(make_rng().lognormal(size=300))}) == {"size": "number"}


def test_static_columns_need_only_a_few_repeats():
    ids = np.r_[np.arange(100), np.arange(18)]
    frame = pd.DataFrame({"id": ids, "t": np.arange(118) // 100, "x": make_rng().normal(size=118)})
    frame = frame.assign(
        arm=make_rng().choice(["drug", "placebo"], 100)[ids], age=make_rng().integers(20, 80, 100)[ids]
    )
    assert [column.name for column in fit_codec(frame).columns if column.static] == ["arm", "age"]


@settings(max_examples=10)
@given(st.integers(0, 9999))
def test_kinds_do_not_change_when_a_tenth_of_the_cells_is_hidden(seed):
    rng, frame = make_rng(seed), make_panel(6, 150)
    noise = simulate_autoregression(6, 150, 3, 0.7, seed).reshape(-1, 3)
    frame = frame.assign(
        number=20 + noise[:, 0],
        angle=(25 * noise[:, 1]).round() % 360,
        zeros=(noise[:, 2] - 1).clip(min=0),
        meter=rng.exponential(size=(6, 150)).cumsum(1).ravel(),
        price=100 * np.exp(rng.normal(0, 0.02, (6, 150)).cumsum(1).ravel()),
        counter=frame["t"] + 3 * frame["id"],
        row=np.arange(1, 901),
        static=rng.normal(size=6)[frame["id"]],
        stage=np.array(list("abcd"))[np.sort(rng.integers(4, size=(6, 150))).ravel()],
    )
    expected = {name: name for name in frame.columns[2:]} | {
        "zeros": "mostly-zero",
        "static": "number",
        "row": "row-number",
    }
    assert infer_kinds(frame, rules=False) == expected
    assert infer_kinds(add_gaps(frame, list(expected), 0.1, seed), rules=False) == expected


def test_gaps_in_row_numbers_are_filled():
    frame = make_panel(3, 10).assign(n=np.arange(1, 31), x=make_rng().normal(size=30))
    assert (
        fit_and_impute(frame.assign(n=frame["n"].mask(frame["t"] % 4 == 0)))["n"].tolist()
        == frame["n"].tolist()
    )


def make_trial(centre_count=2):
    rng, frame = make_rng(), make_panel(40 * centre_count, 4)
    return pd.DataFrame(
        {
            "centre": frame["id"] // 40 + 1,
            "id": frame["id"] % 40 + 1,
            "sex": rng.choice(["f", "m"], 40 * centre_count)[frame["id"]],
            "age": rng.integers(20, 80, 40 * centre_count)[frame["id"]],
            "visit": frame["t"] + 1,
            "score": rng.normal(size=len(frame)).round(1),
        }
    )


@pytest.mark.parametrize("time", ["visit", "day", None])
def test_id_that_is_numbered_per_centre_is_composite(time):
    frame = make_trial()
    if time != "visit":  # irregular days do not coincide, so only the static columns reveal the centre
        frame["day"] = 1000 * frame.pop("visit") + make_rng().integers(1000, size=320)
    codec = fit_codec(frame if time else frame.drop(columns="day"))
    assert (codec.options.id, codec.options.time, codec.series_count) == (
        ["centre", "id"],
        [time] * bool(time),
        80,
    )


def test_static_measurement_does_not_replace_a_composite_id():
    frame = make_panel(18, 4).assign(x=make_rng().normal(size=72))
    beds = frame.pop("id")
    frame = frame.assign(ward=beds // 3, bed=beds % 3, age=20 + 4 * make_rng().permutation(18)[beds])
    assert fit_codec(frame).options.id == ["ward", "bed"]


def test_phase_of_a_crossover_trial_does_not_split_a_series():
    frame = make_panel(30, 8).assign(x=make_rng().normal(size=240))
    frame = frame.assign(phase=frame["t"] // 4, dose=make_rng().integers(1, 9, 60).repeat(4))
    assert fit_codec(frame).options.id == ["id"]


def test_static_year_is_not_the_time():
    frame = make_trial(1).drop(columns=["centre", "visit"])
    frame = frame.assign(year=1990 + frame["id"] / 10, treated=np.arange(160) % 4)
    assert (fit_codec(frame).options.id, fit_codec(frame).options.time) == (["id"], [])
    with pytest.raises(TsgenError, match="the id may be 'treated' or 'id'"):
        fit_codec(frame, time="year")


def test_id_with_more_static_columns_wins():
    frame = make_trial(1).assign(t=range(160), site_id=lambda f: f["id"] // 10).drop(columns="visit")
    assert fit_codec(frame).options.id == ["id"]
    with pytest.raises(TsgenError, match=r"the id may be 'id' or 'site_id'.*--schema"):
        fit_codec(frame.drop(columns=["sex", "age"]))


@pytest.mark.parametrize("has_time", [False, True])
def test_blocks_of_rows_reveal_an_id_with_any_name(has_time):
    frame = make_panel(6, 7).assign(x=make_rng().normal(size=42)).rename(columns={"id": "tree"})
    if has_time:
        frame["t"] = 100 * frame["t"] + frame["tree"]
    assert fit_codec(frame if has_time else frame.rename(columns={"t": "size"})).options.id == ["tree"]
