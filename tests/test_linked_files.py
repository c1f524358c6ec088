"""Linked tables on the command line, and their imputation."""

import numpy as np
import pandas as pd
import pytest
from linked_support import make_clinic, select_tables

import tsgen
from tsgen.cli import main
from tsgen.errors import TsgenError
from tsgen.tables.io.files import write_tables
from tsgen.tables.io.frames import from_frame

FILE_NAMES = {
    "labs": "labs.csv.gz",
    "patients": "patients.xlsx",
    "visits": "visits.parquet",
    "surveys": "surveys.dta",
}
TABLE_FLAGS = [f"--table={name}=real/{file_name}" for name, file_name in FILE_NAMES.items()]


@pytest.fixture
def clinic(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (directory := tmp_path / "real").mkdir()
    tables = make_clinic(30)
    tables["labs"].loc[:4, "value"] = np.nan
    tables["labs"].to_csv(directory / "labs.csv.gz", sep=";", decimal=",", index=False)
    with pd.ExcelWriter(directory / "patients.xlsx") as workbook:
        for name in ("allergies", "patients"):
            tables[name].to_excel(workbook, sheet_name=name, index=False)
    tables["visits"].to_parquet(directory / "visits.parquet")
    tables["surveys"].to_stata(directory / "surveys.dta", write_index=False)
    return tables


def read_labs(directory):
    return pd.read_csv(f"{directory}/labs.csv.gz", sep=";", decimal=",", parse_dates=["date"])


def test_each_sampled_table_has_its_input_format(clinic, tmp_path):
    main(["fit", *TABLE_FLAGS, "--model=rowwise", "--set=model.rounds=0", "--out=m.ckpt"])
    for _ in range(2):  # an earlier sample may be replaced
        main(["sample", "m.ckpt", "--out", "copy"])
    assert sorted(path.name for path in (tmp_path / "copy").iterdir()) == sorted(FILE_NAMES.values())
    patients, labs = pd.read_excel("copy/patients.xlsx"), read_labs("copy")
    assert list(patients) == list(clinic["patients"]) and labs["id"].isin(patients["id"]).all()
    assert labs.loc[labs["test"] == "glucose", "value"].mean() == pytest.approx(6, abs=0.5)
    assert (
        pd.read_parquet("copy/visits.parquet").dtypes.astype(str).equals(clinic["visits"].dtypes.astype(str))
    )
    assert list(pd.read_stata("copy/surveys.dta")) == ["id", "score"]
    for output, message in (("real", "may be a real table"), ("copy.csv", "written to a directory")):
        with pytest.raises(SystemExit, match=message):
            main(["sample", "m.ckpt", "--out", output])


@pytest.mark.slow
def test_impute_changes_only_the_gaps_and_never_an_input(clinic):
    main(["impute", *TABLE_FLAGS, "--model=mean", "--flags", "--out=filled"])
    labs = read_labs("filled")
    assert labs["value"].notna().all() and list(np.flatnonzero(labs["value_was_filled"])) == [0, 1, 2, 3, 4]
    pd.testing.assert_frame_equal(labs.loc[5:, :"unit"], read_labs("real").loc[5:])
    assert pd.read_excel("filled/patients.xlsx")["died"].isna().equals(clinic["patients"]["died"].isna())
    with pytest.raises(SystemExit, match="is also an input file"):
        main(["impute", *TABLE_FLAGS, "--out=real"])


@pytest.mark.slow
def test_schema_file_covers_every_table_and_can_be_edited(clinic, tmp_path, capsys):
    main(["inspect", *TABLE_FLAGS, "--out=schema.yaml"])
    description = capsys.readouterr().out.removesuffix("Wrote schema.yaml\n")
    assert "visits: events, by id; time: date; own keys: visit_id." in description
    main(["inspect", *TABLE_FLAGS, "--schema=schema.yaml"])
    assert capsys.readouterr().out == description
    main(["inspect", *TABLE_FLAGS, "--time=visits="])
    assert "visits: events, by id; no time" in capsys.readouterr().out
    path = tmp_path / "schema.yaml"
    path.write_text(path.read_text().replace("ward: category", "ward: ignored").partition("rules:")[0])
    main(["inspect", *TABLE_FLAGS, "--schema=schema.yaml"])
    assert ["ward", "ignored"] in [line.split()[:2] for line in capsys.readouterr().out.splitlines()]


def test_no_file_is_replaced_if_another_cannot_be_written(tmp_path):
    (tmp_path / "first.csv").write_text("earlier")
    tables = {"first.csv": pd.DataFrame({"x": [1]}), "second.csv": pd.DataFrame({"x": [[1, 2]]})}
    with pytest.raises(TsgenError, match="cannot store"):
        write_tables({tmp_path / name: from_frame(frame) for name, frame in tables.items()})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first.csv": "earlier"}


def test_other_tables_are_context_for_imputation():
    tables = select_tables(make_clinic(100), "patients", "labs")
    patients, is_hidden = tables["patients"], np.arange(100) % 5 == 2
    gappy = tables | {"patients": patients.assign(age=patients["age"].mask(is_hidden))}
    filled = tsgen.impute(gappy, overrides=["model.effort=0.02"])
    errors = (filled["patients"]["age"] - patients["age"])[is_hidden].abs()
    assert errors.mean() < (patients["age"].median() - patients["age"])[is_hidden].abs().mean() / 2
    pd.testing.assert_frame_equal(filled["labs"], tables["labs"])


def test_saved_model_imputes_only_its_own_tables():
    tables = select_tables(make_clinic(30), "patients", "visits")
    model = tsgen.fit(tables, model="stacked", overrides=["model.effort=0.02", "model.both_directions=false"])
    visits = tables["visits"].set_axis(tables["visits"].index + 7)
    visits.loc[7, "ward"] = None
    draws = model.impute(tables | {"visits": visits}, draws=2)["visits"]
    assert draws["ward"].notna().all() and list(draws.index) == 2 * list(visits.index)
    for data, message in (
        (visits, "linked tables patients, visits"),
        ({"visits": visits}, "expects the tables"),
    ):
        with pytest.raises(TsgenError, match=message):
            model.impute(data)
