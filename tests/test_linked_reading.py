"""The links between tables are resolved, or else rejected with the table and the key."""

import numpy as np
import pandas as pd
import pytest
from linked_support import make_clinic, select_tables

import tsgen
from tsgen.api.conversion import convert_to_tables
from tsgen.errors import TsgenError
from tsgen.pipelines.linked import infer_merged_table
from tsgen.tables.linked.split import split_sample
from tsgen.tables.options import TableOptions


def merge_frames(frames, **options):
    return infer_merged_table(convert_to_tables(frames, None), TableOptions(**options), protect=False)


def test_merged_history_is_ordered_by_time_and_then_by_table():
    frames = {
        "drugs": pd.DataFrame({"patient": ["007", "007", "8"], "day": [5, 1, 2], "dose": [10, 20, 30]}),
        "people": pd.DataFrame({"id": [7.0, 8.0, 9.0], "age": [70, 80, 90]}),
        "notes": pd.DataFrame({"id": [7, 7], "dose": ["low", "high"]}),
        "scans": pd.DataFrame({"id": [7, 7], "when": [5, 3], "size": [0.5, 0.3]}),
    }
    merged = merge_frames(frames, id={"drugs": "patient", "people": "id"}, time={"scans": "when"})
    assert merged.table.frame.to_csv(index=False).split() == [
        "id,time,table,drugs.dose,age,notes.dose,size",
        *("0,1.0,notes,,70,low,", "0,1.0,notes,,70,high,", "0,1.0,drugs,20,70,,", "0,3.0,scans,,70,,0.3"),
        *("0,5.0,drugs,10,70,,", "0,5.0,scans,,70,,0.5", "1,2.0,drugs,30,80,,", "2,,,,90,,"),
    ]


@pytest.mark.parametrize("id_name", [None, "id", "patient_id"])
def test_foreign_key_is_preferred_to_a_table_s_own_id(id_name):
    frames = {
        "labs": pd.DataFrame(
            {"id": [1, 2, 3], "patient_id": [2, 2, 1], "day": [1, 2, 3], "level": [4, 5, 7]}
        ),
        "patients": pd.DataFrame({"id": [1, 2], "age": [70, 80]}),
    }
    assert merge_frames(frames, id=id_name).layout.format_summary() == [
        "labs: events, by patient_id; time: day; own keys: id.",
        "patients: the subjects, by id.",
    ]


def test_table_without_rows_stays_empty():
    frames = select_tables(make_clinic(30), "patients", "visits", "allergies")
    merged = merge_frames(frames | {"visits": frames["visits"].head(0)})
    assert split_sample(merged.table, merged.layout)["visits"].frame.shape == (0, 5)


def test_simultaneous_events_share_a_row_for_imputation():
    frames = {
        "people": pd.DataFrame({"id": [1, 2], "age": [70, 80]}),
        "drugs": pd.DataFrame({"id": 1, "day": [5, 5], "dose": [10, 20]}),
        "scans": pd.DataFrame({"id": 1, "day": [5, 3], "size": [0.5, 0.3]}),
    }
    merged = infer_merged_table(convert_to_tables(frames, None), TableOptions(), for_imputation=True)
    assert merged.table.frame.to_csv(index=False).split() == [
        "id,day,age,has_drugs,dose,has_scans,size",
        *("0,3.0,70,no,,yes,0.3", "0,5.0,70,yes,10,yes,0.5", "0,5.0,70,yes,20,no,", "1,3.0,80,no,,no,"),
    ]


def test_ignored_deeper_link_is_accepted_by_the_saved_model_too():
    tables = select_tables(make_clinic(30), "patients", "visits")
    tables["bills"] = pd.concat([tables["visits"][["id", "visit_id", "value"]]] * 2)
    filled = tsgen.fit(tables, model="mean", ignore="bills.visit_id").impute(tables)
    pd.testing.assert_frame_equal(filled["bills"], tables["bills"])


def test_split_inverts_merge_apart_from_the_keys():
    frames = make_clinic(40)
    frames["labs"] = pd.concat([frames["labs"], frames["labs"].head(5)], ignore_index=True)
    frames["labs"]["flag"] = np.where(frames["labs"]["value"] > 140, "high", "normal")
    merged = merge_frames(frames)
    for name, table in split_sample(merged.table, merged.layout).items():
        restored, real = (
            frame.drop(columns="visit_id", errors="ignore") for frame in (table.frame, frames[name])
        )
        restored["id"] -= 100
        restored, real = (frame.sort_values(list(real), ignore_index=True) for frame in (restored, real))
        pd.testing.assert_frame_equal(restored, real)


def test_bound_applies_only_to_the_tables_that_respect_it():
    ids, end = np.arange(10), np.arange(10) + 10
    frames = {
        "people": pd.DataFrame({"id": ids, "end": end}),
        "visits": pd.DataFrame({"id": ids.repeat(2), "day": end.repeat(2) - [1, 0] * 10}),
        "bills": pd.DataFrame({"id": ids.repeat(2), "day": end.repeat(2) + [-5, 5] * 10}),
    }
    merged = merge_frames(frames)
    merged.table.frame["end"] -= 1
    assert [len(table.frame) for table in split_sample(merged.table, merged.layout).values()] == [10, 10, 20]


def replace_cell(frame, column, row, cell):
    return frame.assign(**{column: frame[column].mask(frame.index == row, cell)})


INVALID_TABLES = {
    r"'visits'.*'id' has an id that is not in table 'patients' in row 4 \('999'\)": lambda t: {
        "visits": replace_cell(t["visits"], "id", 3, 999)
    },
    r"'patients'.*'id' has a duplicate subject id in row 4 \('2'\)": lambda t: {
        "patients": replace_cell(t["patients"], "id", 3, 2)
    },
    r"'labs'.*'id' has a missing id in row 8": lambda t: {"labs": replace_cell(t["labs"], "id", 7, np.nan)},
    r"'bills' has no id column 'id'. Its column 'visit_id' refers to table 'visits'": lambda t: {
        "bills": t["visits"][["visit_id", "value"]]
    },
    r"'bills': column 'visit' refers to 'visit_id' of table 'visits'.*--ignore bills.visit": lambda t: {
        "bills": pd.concat([t["visits"]] * 2)[["id", "visit_id"]].rename(columns={"visit_id": "visit"})
    },
    r"'bills': column 'visit_id' refers to 'visit_id' of table 'visits'": lambda t: {"bills": t["visits"]},
    r"dates in table 'labs', but numbers in table 'visits'": lambda t: {"visits": t["visits"].assign(date=3)},
    r"'surveys': column 'score' has non-numeric text in row 6 \('oops'\)": lambda t: {
        "surveys": replace_cell(t["surveys"].astype({"score": str}), "score", 5, "oops")
    },
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_error_names_the_table_and_the_key(message):
    tables = make_clinic(30)
    with pytest.raises(TsgenError, match=message):
        tsgen.fit(tables | INVALID_TABLES[message](tables), id="id", time="date")


def test_unknown_names_in_options_are_rejected():
    tables = select_tables(make_clinic(30), "patients", "visits")
    with pytest.raises(TsgenError, match="names the table 'visit'"):
        tsgen.fit(tables, time={"visit": "date"})
    with pytest.raises(TsgenError, match="No table has the column that --time names"):
        tsgen.fit(tables, time="day")
    with pytest.raises(TypeError, match=r"fit\(\) got an unexpected keyword argument 'times'"):
        tsgen.fit(tables, times="date")
