"""Typed file formats, unusual dtypes, and the checks on an output path."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from table_support import fit_and_impute, fit_codec, impute_with_cli, make_panel, nan

import tsgen
from tsgen.cli import main
from tsgen.tables.io.files import read_tables, write_tables
from tsgen.tables.io.frames import from_array, from_frame

READERS = {"parquet": pd.read_parquet, "xlsx": pd.read_excel, "dta": pd.read_stata}


def impute_file(source, output_path, *flags):
    main(["impute", str(source), "--out", str(output_path), "--model", "linear", *flags])
    return output_path


@pytest.fixture
def forbid_training(monkeypatch):
    monkeypatch.setattr("tsgen.pipelines.imputation_job.fit_pipeline", None)
    monkeypatch.setattr("tsgen.cli.sample.sample_table", None)


def test_categorical_with_one_category_is_kept():
    frame = pd.DataFrame({"x": [1.5, nan, 2.5, 1], "sky": pd.Categorical(["a"] * 4)})
    assert fit_and_impute(frame)["sky"].tolist() == ["a"] * 4


@pytest.mark.parametrize("dtype", ["category", "interval[float64, right]"])
def test_intervals_are_filled_with_intervals(dtype):
    bands = pd.cut(pd.Series([1, 1, 1, 7, 7, 7] * 3), [0, 5, np.inf]).astype(dtype)
    frame = pd.DataFrame({"x": np.sin(np.arange(18)), "band": bands.mask(bands.index == 4)})
    pd.testing.assert_series_equal(fit_and_impute(frame)["band"], bands, check_names=False)


def test_label_with_a_stray_full_stop_is_the_same_category():
    frame = {"x": np.sin(np.arange(21)), "sky": ["rain.", *["rain", "sun"] * 10]}
    codec = fit_codec(frame)
    assert list(codec.columns_by_name["sky"].levels.values()) == ["rain", "sun"]
    assert codec.encode(from_frame(pd.DataFrame(frame))).series.values[:3, 1].tolist() == [0, 0, 1]


@pytest.mark.parametrize("dtype", [pd.SparseDtype(float), ">f8"], ids=str)
def test_sparse_and_big_endian_columns_keep_their_dtype(dtype):
    frame = pd.DataFrame({"t": np.arange(3).astype(">i4"), "x": pd.Series([1, nan, 3]).astype(dtype)})
    imputed = fit_and_impute(frame)
    assert (imputed["x"].tolist(), imputed.dtypes.tolist()) == ([1, 2, 3], frame.dtypes.tolist())


def test_polars_int128_column_is_filled():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"x": polars.Series([1, None, 5, 2], dtype=polars.Int128)})
    imputed = tsgen.impute(frame, model="linear")
    assert (imputed["x"].to_list(), imputed.schema) == ([1, 3, 5, 2], frame.schema)


@pytest.mark.parametrize("suffix", ["csv", *READERS])
def test_period_columns_are_written_to_every_format(tmp_path, suffix):
    months = pd.Series(pd.period_range("2024-01", periods=4, freq="M"))
    pd.DataFrame(
        {"month": months, "due": (months + 2).mask(months.index == 1), "x": [1, nan, 3, 1]}
    ).to_parquet(tmp_path / "in.parquet")
    result = READERS.get(suffix, pd.read_csv)(
        impute_file(tmp_path / "in.parquet", tmp_path / f"out.{suffix}", "--time", "month")
    )
    assert result["due"].astype(str).tolist() == ["2024-03", "2024-04", "2024-05", "2024-06"]


@pytest.mark.parametrize("suffix", READERS)
def test_text_dates_become_dates_in_typed_formats(tmp_path, suffix):
    (tmp_path / "in.csv").write_text(
        "day,seen,x\n11/01/2024,2024-02-01 10:30,1\n12/01/2024,,\n13/01/2024,2024-02-03 10:30,3\n"
    )
    result = READERS[suffix](impute_file(tmp_path / "in.csv", tmp_path / f"out.{suffix}", "--time", "day"))
    assert result["day"].tolist() == list(pd.date_range("2024-01-11", periods=3))
    assert result["seen"].tolist() == list(pd.date_range("2024-02-01 10:30", periods=3))


def test_stata_extended_missing_values_are_kept(tmp_path):
    frame = pd.DataFrame({"t": range(5), "x": [1.0, ".a", nan, 4.0, ".z"], "smokes": [1, ".b", 1, nan, 1]})
    frame["visit"] = [pd.Timestamp("2024-01-01"), ".c", *[pd.Timestamp("2024-01-01")] * 3]
    table = from_frame(frame)
    labels = {"smokes": {0: "no", 1: "yes", 2_147_483_623: "refused"}}
    labeled = replace(table, format=table.format.model_copy(update={"value_labels": labels}))
    write_tables({tmp_path / "in.dta": labeled})
    output_path = impute_file(tmp_path / "in.dta", tmp_path / "out.dta", "--time", "t")
    result = pd.read_stata(
        output_path, convert_missing=True, convert_categoricals=False, convert_dates=False
    ).map(str)
    assert result["x"].tolist() == ["1.0", ".a", "3.0", "4.0", ".z"]
    assert result["smokes"].tolist() == ["1.0", ".b", "1.0", "1.0", "1.0"]
    assert result["visit"][1] == ".c"
    assert read_tables([output_path]).format.value_labels == labels
    assert (
        pd.read_stata(impute_file(tmp_path / "in.dta", output_path, "--time", "t", "--na", ".a"))["x"][1] == 2
    )


def test_stata_missing_code_is_kept_in_event_rows(tmp_path):
    template = "t,test,value\n1,a,1\n2,a,.r\n3,a,{}\n4,a,4\n"
    assert impute_with_cli(
        tmp_path, template.format(""), "--variable", "test", "--value", "value"
    ) == template.format("3")


@pytest.mark.parametrize(("name", "flags"), [("x" * 33, []), ("x" * 30, ["--flags"]), ("a b", [])])
def test_invalid_stata_name_is_rejected_before_training(tmp_path, forbid_training, name, flags):
    with pytest.raises(SystemExit, match="not a valid Stata name"):
        impute_with_cli(tmp_path, f"t,{name}\n1,1\n2,\n3,4\n", *flags, out="out.dta")


def test_formulas_with_placeholder_results_are_rejected(tmp_path):
    for name, results in (("zeros.xlsx", [0, 0]), ("results.xlsx", [0, 4])):
        with xlsxwriter.Workbook(tmp_path / name) as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_row(0, 0, ["t", "x"])
            for row, result in enumerate(results, 1):
                sheet.write(row, 0, row)
                sheet.write_formula(row, 1, f"=4*A{row + 1}-4", None, result)
    with pytest.raises(tsgen.TsgenError, match="formula in B2 has never been calculated"):
        read_tables([tmp_path / "zeros.xlsx"])
    assert read_tables([tmp_path / "results.xlsx"]).frame["x"].tolist() == [0, 4]


def test_partitioned_parquet_directory_is_one_table(tmp_path):
    make_panel(2, 3).assign(x=[1, nan, 3, 7, nan, 5]).to_parquet(tmp_path / "data", partition_cols=["id"])
    result = pd.read_parquet(impute_file(tmp_path / "data", tmp_path / "out.parquet"))
    assert (result["id"].tolist(), result["x"].tolist()) == ([0, 0, 0, 1, 1, 1], [1, 2, 3, 7, 6, 5])
    (tmp_path / "empty").mkdir()
    with pytest.raises(tsgen.TsgenError, match="directory without Parquet files"):
        read_tables([tmp_path / "empty"])


@pytest.mark.parametrize("shape", [(4,), (4, 1), (1, 4, 1)])
def test_npy_file_is_read_and_written_as_an_array(tmp_path, shape):
    np.save(tmp_path / "in.npy", np.array([1, nan, 3, 0], ">f4").reshape(shape))
    result = np.load(impute_file(tmp_path / "in.npy", tmp_path / "out.npy"))
    np.testing.assert_array_equal(result, np.array([1, 2, 3, 0], "f4").reshape(shape), strict=True)


def test_truncated_model_is_not_reported_as_an_encoding_error(tmp_path):
    tsgen.fit(make_panel(2, 5).assign(x=1.5), model="linear").save(tmp_path / "model.ckpt")
    (tmp_path / "model.ckpt").write_bytes((tmp_path / "model.ckpt").read_bytes()[:500])
    with pytest.raises(SystemExit, match="truncated"):
        main(["inspect", str(tmp_path / "model.ckpt")])


@pytest.mark.parametrize("read_only", ["results", "results/out.csv"])
def test_read_only_output_is_rejected_before_training(tmp_path, forbid_training, read_only):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/out.csv").write_text("existing content")
    (tmp_path / read_only).chmod(0o555)
    with pytest.raises(SystemExit, match=f"{read_only} is read-only"):
        impute_with_cli(tmp_path, "t,x\n1,1\n2,\n", out="results/out.csv")
    assert (tmp_path / "results/out.csv").read_text() == "existing content"


def test_excel_row_limit_is_checked_before_sampling(tmp_path, forbid_training):
    tsgen.fit(make_panel(2, 5).assign(x=1.5), model="linear").save(tmp_path / "model.ckpt")
    with pytest.raises(SystemExit, match="Excel holds at most"):
        main(["sample", str(tmp_path / "model.ckpt"), "--n", "300000", "--out", str(tmp_path / "out.xlsx")])


def test_sigterm_while_writing_leaves_no_file(tmp_path):
    program = """
import pathlib, signal, sys
from tsgen.atomic_write import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as path:
    path.write_text("partial")
    signal.raise_signal(signal.SIGTERM)
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "out.csv"], check=False)
    assert (result.returncode, list(tmp_path.iterdir())) == (-signal.SIGTERM, [])


def test_npz_archive_is_read_only_if_it_holds_one_array(tmp_path):
    windows = np.arange(24.0).reshape(2, 6, 2)
    np.savez_compressed(tmp_path / "one.npz", windows=windows)
    np.savez(tmp_path / "two.npz", x=windows, y=windows)
    assert read_tables([tmp_path / "one.npz"]).frame.equals(from_array(windows).frame)
    with pytest.raises(tsgen.TsgenError, match=r"holds the arrays \['x', 'y'\]"):
        read_tables([tmp_path / "two.npz"])


def test_reading_a_legacy_code_page_names_the_assumption(tmp_path, caplog):
    (tmp_path / "in.csv").write_bytes("t,давление\n0,1\n1,2\n".encode("cp1251"))
    read_tables([tmp_path / "in.csv"])
    assert "read as Windows-1252" in caplog.text
