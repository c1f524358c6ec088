"""Samples of linked tables have the real tables' form, keys that resolve, and their relations."""

import numpy as np
import pandas as pd
import pytest
from linked_support import QUICK_GENERATOR, START, make_clinic, select_tables
from test_privacy import MAGNITUDES, RARE_LABEL, find_leaks, save_entries

import tsgen


@pytest.fixture(scope="module")
def clinic():
    return make_clinic(150)


@pytest.fixture(scope="module")
def model(clinic):
    return tsgen.fit(clinic, **QUICK_GENERATOR)


@pytest.fixture(scope="module")
def sample(model):
    return model.sample(300)


def test_sample_has_the_same_tables_columns_and_dtypes(clinic, sample):
    assert list(sample) == list(clinic)
    for name, real in clinic.items():
        assert list(sample[name].dtypes.astype(str).items()) == list(real.dtypes.astype(str).items())
        assert len(sample[name]) == pytest.approx(2 * len(real), rel=0.25)
        assert sample[name].drop(columns="died", errors="ignore").notna().all(axis=None)


def test_keys_are_new_and_resolve(clinic, sample):
    ids = sample["patients"]["id"]
    assert len(set(ids) - set(clinic["patients"]["id"])) == 300
    assert all(table["id"].isin(ids).all() for table in sample.values())
    assert len(set(sample["visits"]["visit_id"]) - set(clinic["visits"]["visit_id"])) == len(sample["visits"])
    assert sample["surveys"]["id"].is_unique
    with_events = pd.concat([sample[name]["id"] for name in ("labs", "visits", "allergies")])
    assert 1 - with_events.nunique() / 300 == pytest.approx(0.2, abs=0.06)


def test_no_event_follows_a_death(sample):
    died = sample["patients"].set_index("id")["died"]
    assert died.isna().mean() == pytest.approx(0.5, abs=0.12)
    for name in ("labs", "visits"):
        assert not (sample[name]["date"] > sample[name]["id"].map(died)).any()


def test_each_table_keeps_its_time_resolution(sample):
    assert (sample["visits"]["date"] == sample["visits"]["date"].dt.normalize()).all()
    assert sample["labs"]["date"].dt.hour.between(8, 16).all()


def test_relations_hold_within_and_across_tables(sample):
    labs = sample["labs"].merge(sample["patients"])
    assert set(zip(labs["test"], labs["unit"], strict=True)) == {("sodium", "s/l"), ("glucose", "g/l")}
    sodium = labs[labs["test"] == "sodium"]
    assert np.polyfit(sodium["age"], sodium["value"], 1)[0] == pytest.approx(0.4, abs=0.06)
    assert sample["visits"]["value"].mean() == pytest.approx(45, abs=8)


def test_saved_model_gives_the_same_sample(model, tmp_path):
    model.save(tmp_path / "clinic.ckpt")
    options = {"n": 5, "given": {"patients.sex": "f"}}
    loaded, expected = tsgen.load(tmp_path / "clinic.ckpt").sample(**options), model.sample(**options)
    assert set(loaded["patients"]["sex"]) == {"f"}
    for name, table in expected.items():
        pd.testing.assert_frame_equal(loaded[name], table)


def test_rare_table_comes_out_empty_with_a_warning(caplog):
    tables = select_tables(make_clinic(30), "patients", "visits")
    tables["transplants"] = pd.DataFrame(
        {"id": [1, 1], "date": tables["visits"]["date"][:2], "organ": ["a", "b"]}
    )
    transplants = tsgen.fit(tables, **QUICK_GENERATOR).sample()["transplants"]
    assert transplants.empty and list(transplants) == ["id", "date", "organ"]
    assert "Too few subjects have rows in table 'transplants'" in caplog.text


def test_numeric_day_of_death_and_its_cause_stay_empty_for_the_living():
    tables = select_tables(make_clinic(100), "patients", "visits")
    patients, visits = tables.values()
    patients["died"], visits["date"] = (
        (dates - START).dt.days for dates in (patients["died"], visits["date"])
    )
    patients["cause"] = pd.Series(np.resize(["heart", "lung", "liver"], 100)).where(patients["died"].notna())
    sample = tsgen.fit(tables, time="date", **QUICK_GENERATOR).sample(400)["patients"]
    assert sample["died"].isna().mean() == pytest.approx(patients["died"].isna().mean(), abs=0.04)
    assert sample["cause"].isna().equals(sample["died"].isna())
    pd.testing.assert_frame_equal(tsgen.impute(tables, time="date", model="mean")["patients"], patients)


@pytest.mark.slow
def test_no_discharge_follows_a_death():
    tables = select_tables(make_clinic(100), "patients", "visits")
    visits, died = tables["visits"], tables["patients"].set_index("id")["died"]
    ends = visits["date"] + pd.to_timedelta(visits["value"], "D")
    visits["end"] = ends.mask(ends > visits["id"].map(died), visits["id"].map(died))
    sample = tsgen.fit(tables, **QUICK_GENERATOR).sample(300)
    visits = sample["visits"].merge(sample["patients"])
    assert visits["end"].notna().all() and not (visits["end"] > visits["died"]).any()


@pytest.mark.slow
def test_polars_tables_keep_their_schemas():
    polars = pytest.importorskip("polars")
    tables = {name: polars.from_pandas(table) for name, table in make_clinic(30).items()}
    tables["visits"] = tables["visits"].cast({"date": polars.Date, "id": polars.String})
    sample = tsgen.fit(tables, id="id", **QUICK_GENERATOR).sample()
    assert {name: table.schema for name, table in sample.items()} == {n: t.schema for n, t in tables.items()}


def test_canary_does_not_leak_into_a_linked_model(tmp_path):
    entries = []
    for magnitude in MAGNITUDES:
        tables = select_tables(make_clinic(30), "patients", "labs", "visits", "surveys")
        labs, visits = tables["labs"], tables["visits"].astype({"ward": str})
        rare_rows = labs[labs["id"] == 1].head(2).assign(test=RARE_LABEL, unit=RARE_LABEL, value=magnitude)
        labs.loc[labs["id"] == 1, "value"] = magnitude + 0.1
        visits.loc[visits["id"] == 1, "ward"] = RARE_LABEL
        tables["patients"].loc[0, "age"] = tables["surveys"].loc[0, "score"] = int(magnitude)
        assert len(rare_rows) and (visits["id"] == 1).any()
        tables |= {"labs": pd.concat([labs, rare_rows]), "visits": visits}
        entries.append(save_entries(tsgen.fit(tables, **QUICK_GENERATOR), tmp_path))
    assert find_leaks(*entries) == []
