import errno
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import simulate_autoregression

from tsgen.cli import main

SPECIAL_COLUMN_NAME = "<b>CO(GT)</b> $x^$"


def make_frame(seed, series_count=60):
    frame = pd.DataFrame(
        simulate_autoregression(series_count, 8, 2, seed=seed).reshape(-1, 2).round(3),
        columns=[SPECIAL_COLUMN_NAME, "y"],
    )
    return frame.assign(id=np.arange(8 * series_count) // 8, t=np.arange(8 * series_count) % 8)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_frame(0).assign(kind=["=1+1", "b", None] * 160).to_csv("real.csv", index=False)


def run_cli(command_line):
    main(command_line.split())


def test_fit_sample_and_evaluate(capsys):
    run_cli("fit real.csv --out model.ckpt --set model.iterations=3")
    run_cli("sample model.ckpt --n 30 --out synthetic.csv")
    run_cli("evaluate real.csv synthetic.csv --out report.html")
    synthetic = pd.read_csv("synthetic.csv")
    assert list(synthetic) == [SPECIAL_COLUMN_NAME, "y", "id", "t", "kind"]
    assert synthetic["id"].unique().tolist() == list(range(101, 131))
    captured, page = capsys.readouterr(), Path("report.html").read_text()
    assert "480 rows in 60 series by 'id'" in captured.err
    assert "Copying: none found" in captured.out
    assert "privacy guarantee" in page
    assert "<b>" not in page


def test_formula_is_written_as_text_in_excel(capsys):
    run_cli("impute real.csv --model last --out filled.xlsx")
    sheet = openpyxl.load_workbook("filled.xlsx").active
    assert (sheet["E2"].value, sheet["E2"].data_type, sheet["B2"].data_type) == ("=1+1", "s", "n")
    assert "linear interpolation" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("impute real.csv --out ./real.csv", "is also an input"),
        ("impute real.csv --out new/../real.csv", "is also an input"),
        ("evaluate real.csv real.csv --out out.html --json new/../real.csv", "is also an input"),
        ("impute absent.csv --out out.csv", "no such file"),
        ("impute real.csv --out out.doc", "End its name in .csv"),
        ("impute real.csv --time when --out out.csv", "has no column 'when'"),
        ("impute real.csv --model gtgan --out out.csv", "only generates"),
        ("impute real.csv --model best --out out.csv", "There is no model 'best'"),
        ("impute real.csv --max-gap soon --out out.csv", "--max-gap soon"),
        ("sample real.csv --out out.csv", "not a saved tsgen model"),
    ],
)
def test_invalid_argument_is_reported_and_nothing_is_written(command_line, message):
    original_bytes = Path("real.csv").read_bytes()
    with pytest.raises(SystemExit, match=message):
        run_cli(command_line)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"real.csv": original_bytes}


def test_full_disk_preserves_existing_output(monkeypatch):
    def raise_disk_full(table, file, separator):
        file.write(b"half a row")
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.csv").write_text("existing")
    monkeypatch.setattr("tsgen.tables.io.files.write_text", raise_disk_full)
    with pytest.raises(SystemExit, match=r"Cannot write out\.csv: No space left"):
        run_cli("impute real.csv --model linear --out out.csv")
    assert Path("out.csv").read_text() == "existing"
    assert len(list(Path().iterdir())) == 2
