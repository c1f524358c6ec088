"""Imputation preserves every row and observed cell, for any pair of input and output formats."""

import datetime as dt
import gzip
import os
import signal
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from table_support import fit_and_impute, impute_with_cli, make_panel, nan, parse_csv

import tsgen
from tsgen.cli import main


def impute_file(source, output_path, *flags):
    main(["impute", str(source), "--out", str(output_path), "--model", "linear", *flags])


def write_columns(columns, path):
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    elif path.suffix == ".csv":
        pd.DataFrame(columns, dtype=object).to_csv(path, index=False)
    else:
        workbook = openpyxl.Workbook()
        for row in [list(columns), *zip(*columns.values(), strict=True)]:
            workbook.active.append(row)
        for cell in (cell for row in workbook.active for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"
        workbook.save(path)


def read_columns(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    if path.suffix == ".csv":
        return pd.read_csv(path, dtype=str, keep_default_na=False).to_dict("list")
    header, *rows = openpyxl.load_workbook(path).active.values
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def make_column_strategy(values):
    return st.lists(st.none() | values, min_size=5, max_size=5)


TEXT_STRATEGY = st.text(' ab"é,;=@\n', min_size=1, max_size=6).map(lambda text: text + "z")
SUFFIX_STRATEGY = st.sampled_from([".csv", ".parquet", ".xlsx"])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    make_column_strategy(st.integers(-(2**63) + 1, 2**63 - 1)),
    make_column_strategy(st.floats(-1e12, 1e12)),
    make_column_strategy(TEXT_STRATEGY),
    SUFFIX_STRATEGY,
    SUFFIX_STRATEGY,
)
def test_no_observed_cell_changes(tmp_path, integers, floats, strings, source, target):
    columns = {
        "t": list(range(5)),
        "x": [1.5, None, 2.5, 0.25, 1.0],
        "whole": integers,
        "real": floats,
        "words": strings,
    }
    write_columns(columns, tmp_path / f"in{source}")
    impute_file(tmp_path / f"in{source}", tmp_path / f"out{target}")
    before, after = read_columns(tmp_path / f"in{source}"), read_columns(tmp_path / f"out{target}")
    assert list(after) == list(before)
    assert float(after["x"][1]) == 2
    for name, column in before.items():
        for old, new in zip(column, after[name], strict=True):
            if old not in (None, ""):
                assert new == old if name == "words" else Decimal(str(new)) == Decimal(str(old))


@pytest.mark.parametrize("source", [".csv", ".parquet"])
@pytest.mark.parametrize("large", [2**53 + 1, -(2**53) - 1, 2**63 - 1])
def test_large_integers_with_missing_values_keep_precision(tmp_path, source, large):
    columns = {"t": [0, 1, 2, 3], "x": [1.5, None, 2.5, 0.25], "whole": [None, 0, None, large]}
    write_columns(columns, tmp_path / f"in{source}")
    impute_file(tmp_path / f"in{source}", tmp_path / "out.parquet")
    assert read_columns(tmp_path / "out.parquet")["whole"][3] == large


def test_values_whose_squares_underflow_are_imputed():
    imputed = tsgen.impute(pd.DataFrame({"x": [1.5e-200, None, 3.5e-200, 0.7e-200, 2e-200]}), model="linear")
    assert 1.5e-200 <= imputed["x"][1] <= 3.5e-200


def test_parquet_keeps_its_types(tmp_path):
    table = pa.table(
        {
            "t": [1, 2, 3],
            "price": pa.array([Decimal("1.10"), None, Decimal("1.30")], pa.decimal128(10, 2)),
            "count": pa.array([1, None, 3], pa.int16()),
            "trade": [2**62 + 1, None, 2**62 + 3],
            "tags": pa.array([[1, None], None, []], pa.list_(pa.int32())),
            "on": [dt.date(1850, 1, 1)] * 3,
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    impute_file(tmp_path / "in.parquet", tmp_path / "out.parquet")
    result = pq.read_table(tmp_path / "out.parquet")
    assert result.schema.types == pq.read_table(tmp_path / "in.parquet").schema.types
    assert result.to_pydict() == table.to_pydict() | {
        "price": [Decimal(x) for x in ("1.1", "1.2", "1.3")],
        "count": [1, 2, 3],
    }
    with pytest.raises(SystemExit, match="'tags' has lists"):
        impute_file(tmp_path / "in.parquet", tmp_path / "out.csv")


def test_a_workbook_keeps_durations_old_dates_and_repeated_names(tmp_path):
    rows = [
        ("t", "x", "took", "note", "note"),
        (1, 1.0, dt.timedelta(hours=30), "#N/A", " a"),
        (2, "#DIV/0!", dt.timedelta(minutes=5), "b", None),
        (3, 3.0, dt.timedelta(hours=2), "c", "d"),
    ]
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    impute_file(tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    rows[2] = (2, 2, *rows[2][2:])
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values) == rows

    pd.DataFrame({"day": pd.date_range("1850-01-01", periods=3), "x": [1, nan, 3]}).to_parquet(
        tmp_path / "old.parquet"
    )
    impute_file(tmp_path / "old.parquet", tmp_path / "old.xlsx")
    assert pd.Timestamp(read_columns(tmp_path / "old.xlsx")["day"][0]) == pd.Timestamp("1850-01-01")

    workbook.active["B3"] = "=B2+1"
    workbook.save(tmp_path / "in.xlsx")
    with pytest.raises(SystemExit, match="the formula in B3 has never been calculated"):
        impute_file(tmp_path / "in.xlsx", tmp_path / "out.xlsx")


def test_sigint_propagates_while_reading_a_workbook(tmp_path, monkeypatch):
    write_columns({"t": [1, 2], "x": [1, 2]}, tmp_path / "in.xlsx")
    load = openpyxl.load_workbook

    def load_ignoring_interrupts(*arguments, **options):
        try:
            os.kill(os.getpid(), signal.SIGINT)
            sum(range(10_000))
        except BaseException:
            pass
        return load(*arguments, **options)

    monkeypatch.setattr(openpyxl, "load_workbook", load_ignoring_interrupts)
    with pytest.raises(SystemExit, match="130"):
        impute_file(tmp_path / "in.xlsx", tmp_path / "out.csv")


ROUND_TRIP_CASES = {
    "a note in an unnamed column": "t,a,b,\n1,1,5,\n2,{},6,\n3,3,7,promo day\n4,4,8,\n",
    "leading spaces": "t, a, b\n1, 1,  x\n2,{},  y\n3, 3,  x\n",
    "a logger's header": "TOA5,site,CR1000\nt,a,b\nTS,Deg C,mm\n,Avg,Tot\n1,1,5\n2,{},5\n3,3,4\n",
    "annotations": "#group,false,false\n#datatype,long,double\n#default,,\n,t,a\n,1,1\n,2,{}\n,3,3\n",
    "a header that starts with #": "#t,a\n#s,m\n1,1\n2,{}\n3,3\n",
    "a row of units": "t;a\ns;1/min\n1;1\n2;{}\n3;3\n",
    "a name used twice": "t,a,ok,b,ok\n1,1,N,1,Y\n2,{},Y,2,N\n3,3,N,3,N\n",
    "a line break in a cell": 't,a,note\n1,1,"one\ntwo"\n2,{},\n3,3,"say ""x"""\n',
    "a detection limit": "t,a,b\n1,1,<0.5\n2,{},0.7\n3,3,>200\n",
}


@pytest.mark.parametrize("case", ROUND_TRIP_CASES)
def test_only_the_missing_cell_changes(tmp_path, case):
    assert impute_with_cli(tmp_path, ROUND_TRIP_CASES[case].format("")) == ROUND_TRIP_CASES[case].format("2")


def test_row_with_an_extra_text_cell_is_preserved(tmp_path):
    assert impute_with_cli(tmp_path, "t,a\n1,1\n2,\n3,3,checked\n") == "t,a,\n1,1,\n2,2,\n3,3,checked\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('t,a,note\n1,1,x\n2,2,"open\n3,3,y\n', "a quote opens in row 3"),
        ("t,a\n1,1\n2,2,5\n3,3\n", "row 3 has more cells"),
        ("2024-01-01,5\n2024-01-02,6\n", "Add a header row"),
    ],
)
def test_file_that_would_lose_a_row_is_rejected(tmp_path, text, message):
    with pytest.raises(SystemExit, match=message):
        impute_with_cli(tmp_path, text)


def test_compressed_text_round_trips(tmp_path):
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(b"t;x\n1;1\n2;\n3;3\n"))
    impute_file(tmp_path / "in.csv.gz", tmp_path / "out.csv.zip")
    assert zipfile.ZipFile(tmp_path / "out.csv.zip").read("out.csv") == b"t;x\n1;1\n2;2\n3;3\n"
    impute_file(tmp_path / "out.csv.zip", tmp_path / "out.csv.gz")
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == b"t;x\n1;1\n2;2\n3;3\n"


@pytest.mark.parametrize(
    ("labels", "numbers", "expected"),
    [
        (["NA", "NA", "EU", "EU", "APAC", "APAC"], "1", ["NA", "NA", "EU", "EU", "APAC", "APAC"]),
        (["NA", "", "EU", "EU", "APAC", "APAC"], "NA", ["NA", "NA", "EU", "EU", "APAC", "APAC"]),
        (["EU", "NA", "EU", "EU", "APAC", "APAC"], "1", ["EU", "EU", "EU", "EU", "APAC", "APAC"]),
    ],
)
def test_na_is_a_label_unless_it_marks_missing_values(tmp_path, labels, numbers, expected):
    frame = make_panel(3, 2).assign(region=labels, x=[numbers, *"23456"])
    assert parse_csv(impute_with_cli(tmp_path, frame))["region"].tolist() == expected


def test_censored_value_is_interpolated_beyond_its_limit(tmp_path):
    result = parse_csv(impute_with_cli(tmp_path, "t,x\n1,1.20\n2,<0.5\n3,\n4,<0.5\n5,0.90\n"))
    assert result["x"].tolist() == ["1.20", "<0.5", "0.25", "<0.5", "0.90"]


def test_model_path_with_a_table_extension_is_rejected(tmp_path):
    (tmp_path / "other.csv").write_text("existing content")
    make_panel(2, 5).assign(x=1.5).to_csv(tmp_path / "in.csv")
    with pytest.raises(SystemExit, match=r"End its name in \.ckpt"):
        main(["fit", str(tmp_path / "in.csv"), "--model", "linear", "--out", str(tmp_path / "other.csv")])
    with pytest.raises(tsgen.TsgenError, match=r"End its name in \.ckpt"):
        tsgen.fit(tmp_path / "in.csv", model="linear").save(tmp_path / "other.csv")
    assert (tmp_path / "other.csv").read_text() == "existing content"


def test_excel_row_limit_is_checked_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr("tsgen.tables.io.excel.MAX_SHEET_ROWS", 5)
    monkeypatch.setattr("tsgen.training.trainer.fit", None)
    with pytest.raises(SystemExit, match="Excel holds at most 4 rows, and this table has 5"):
        impute_with_cli(tmp_path, "t,x\n1,1\n2,\n3,3\n5,5\n", "--add-rows", out="out.xlsx")


def test_duplicate_columns_and_string_index_are_preserved():
    frame = pd.DataFrame(np.array([[1, 5], [nan, 6], [3, nan]]), index=list("xyz"), columns=["a", "a"])
    pd.testing.assert_frame_equal(
        fit_and_impute(frame), pd.DataFrame([[1.0, 5.0], [2, 6], [3, 6]], frame.index, frame.columns)
    )
