"""Subjects without events: a row with an id and static values, and no time."""

import logging

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tsgen
from tsgen.pipelines.sample import _sample_template
from tsgen.tables.codec import Codec
from tsgen.tables.io.frames import from_frame
from tsgen.tables.options import TableOptions

KEYS = {"id": "patient", "time": "day"}


def simulate_patients(count=400):
    """The young often have no events. Only they are `inactive`, and everybody else has at least two events."""
    rng = np.random.default_rng(0)
    patients = pd.DataFrame({"patient": range(count), "age": rng.integers(20, 80, count)})
    has_events = rng.random(count) < expit((patients.age - 38) / 8)
    patients["plan"] = np.where(has_events, rng.choice(["basic", "full"], count), "inactive")
    patients["end"] = np.where(has_events, rng.integers(900, 2000, count), rng.integers(1, 900, count))
    events = patients[has_events].loc[lambda table: table.index.repeat(rng.integers(2, 7, len(table)))]
    events = events.assign(
        day=rng.integers(300, events.end),
        event=rng.choice(["mi", "htn", "stroke"], len(events)),
        cost=rng.gamma(3, 50, len(events)).round(2),
    )
    return pd.concat([events, patients[~has_events]]).sort_values(["patient", "day"], ignore_index=True)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    path = tmp_path_factory.mktemp("eventless") / "model.ckpt"
    tsgen.fit(simulate_patients(), model="rowwise", **KEYS).save(path)
    return tsgen.load(path)


@pytest.mark.parametrize("gaps", [False, True])
def test_samples_keep_the_share_and_the_static_values_of_eventless_subjects(fitted, gaps):
    real, sample = simulate_patients(), fitted.sample(gaps=gaps, seed=0)
    expected, actual = (table[table.day.isna()] for table in (real, sample))
    assert sample.patient.nunique() == 400
    # One sample's count has a standard deviation of about 5.
    counts = [len(actual), *(fitted.sample(gaps=gaps, seed=seed).day.isna().sum() for seed in (1, 2))]
    assert np.mean(counts) == pytest.approx(len(expected), abs=6)
    assert actual.age.mean() == pytest.approx(expected.age.mean(), abs=2)
    assert (actual.plan == "inactive").mean() > 0.95
    assert actual[["event", "cost"]].isna().all(axis=None)
    assert sample.patient.value_counts()[actual.patient].eq(1).all()
    events = sample.dropna(subset="day")
    assert events.notna().all(axis=None)
    assert (events.day <= events.end).all()
    assert events.patient.value_counts().ge(2).mean() > 0.98


def test_the_share_of_eventless_subjects_follows_given_values(fitted):
    young, old = (fitted.sample(200, given={"age": age}, length=3, seed=0) for age in (25, 70))
    assert young.day.isna().sum() > 130
    assert old.day.isna().sum() < 20
    assert old.dropna(subset="day").patient.value_counts().eq(3).all()


def test_static_dates_of_eventless_subjects_keep_their_distribution():
    real = simulate_patients().drop(columns="end")
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(real.patient * 7919 % 3000, "D")
    real = real.assign(joined=joined, day=joined + pd.to_timedelta(real.day // 20, "D"))
    sample = tsgen.fit(real, model="rowwise", **KEYS).sample(seed=0)
    expected, actual = (table.joined[table.day.isna()] for table in (real, sample))
    assert abs((actual.mean() - expected.mean()).days) < 200
    assert actual.std() / expected.std() == pytest.approx(1, abs=0.2)
    assert (sample.day - sample.joined).dt.days.dropna().between(0, 130).mean() > 0.97


def test_long_format_keeps_eventless_subjects():
    real = simulate_patients().drop_duplicates(["patient", "day"])
    sample = tsgen.fit(real, model="rowwise", variable="event", value="cost", **KEYS).sample(seed=0)
    assert list(sample) == list(real)
    assert sample.day.isna().sum() == pytest.approx(real.day.isna().sum(), abs=6)
    assert sample.event.isna().equals(sample.day.isna())


def test_the_template_of_a_window_generator_has_eventless_subjects():
    real = simulate_patients()
    options = TableOptions(id=["patient"], time=["day"])
    codec, _ = Codec.fit(from_frame(real), options, "sample", keep_eventless=True)
    template = _sample_template(codec, 400, None, {}, None, np.random.default_rng(0))
    sample = codec.decode(template, np.random.default_rng(0)).frame
    assert sample.day.isna().sum() == pytest.approx(real.day.isna().sum(), abs=6)
    assert sample.age[sample.day.isna()].mean() < real.groupby("patient").age.first().mean() - 8


def test_too_few_eventless_subjects_are_not_modelled(caplog):
    real = simulate_patients(100)
    real = real.drop(real.index[real.day.isna()][2:])
    with caplog.at_level(logging.WARNING, "tsgen"):
        sample = tsgen.fit(real, model="rowwise", **KEYS).sample(seed=0)
    assert sample.day.notna().all()
    assert "2 rows have no time" in caplog.text
