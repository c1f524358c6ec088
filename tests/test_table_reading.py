"""Format variants of a file parse to the same series, or raise an error that names the cause."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsgen.errors import TsgenError
from tsgen.tables.codec import Codec
from tsgen.tables.columns.sentinels import detect_sentinels
from tsgen.tables.io.files import read_tables
from tsgen.tables.io.frames import from_frame
from tsgen.tables.options import TableOptions

nan = np.nan
CLEAN_CSV = "when,température,rain\n2024-01-30 10:00,1.5,0\n2024-01-30 11:00,,2\n2024-01-30 12:00,1250.25,\n2024-01-30 14:00,-4,1\n"
EXPECTED_VALUES = [[1.5, 0], [nan, 2], [1250.25, nan], [-4, 1]]


def fit_table(table, options):
    return Codec.fit(table, options, "fill")


def fit_file(tmp_path, content, name="a.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return fit_table(read_tables([tmp_path / name], options.get("encoding")), TableOptions(**options))


def fit_frame(frame, **options):
    return fit_table(from_frame(pd.DataFrame(frame)), TableOptions(**options))


FORMAT_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "a title": "Station report\n\n" + CLEAN_CSV,
    "a metadata block": "latitude,longitude,height,zone\n52.5,13.4,38,GMT\n\n" + CLEAN_CSV,
    "a long comment block": "".join(f"#key{index},a,b,c\n#\n" for index in range(50)) + CLEAN_CSV,
    "a commented header": "# made by numpy\n# " + CLEAN_CSV,
    "metadata as wide as the table": "station,12,Berlin\n" + CLEAN_CSV,
    "a repeated header": CLEAN_CSV.replace(",2\n", ",2\nwhen,température,rain\n"),
    "a Unicode minus": CLEAN_CSV.replace("-4", "\u22124"),
    "a padded title": "Station report,,\n,,\n" + CLEAN_CSV,
    "empty rows and columns": CLEAN_CSV.replace("\n", ",,\n") + ",,,,\n\n",
    "an empty row inside": CLEAN_CSV.replace(",2\n", ",2\n,,\n"),
    "a BOM and CRLF": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "UTF-16": CLEAN_CSV.encode("utf-16"),
    "UTF-16 without a byte order mark": CLEAN_CSV.encode("utf-16-le"),
    "Windows-1252": CLEAN_CSV.encode("cp1252"),
    "separate date and time columns": CLEAN_CSV.replace("when", "date,time").replace("-30 ", "-30,"),
    "day first": CLEAN_CSV.replace("2024-01-30", "30/01/2024"),
    "month first": CLEAN_CSV.replace("2024-01-30", "1/30/24"),
    "thousands": CLEAN_CSV.replace("1250.25", '"1,250.25"'),
    "missing-value tokens": CLEAN_CSV.replace(",,", ",n/a,").replace(",\n", ",inf\n"),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "R's write.csv": "".join(
        f'"{index or ""}",{line}\n' for index, line in enumerate(CLEAN_CSV.splitlines())
    ),
    "R's write.table": "".join(
        f"{index}," * bool(index) + line + "\n" for index, line in enumerate(CLEAN_CSV.splitlines())
    ),
    "newest first": "\n".join([CLEAN_CSV.splitlines()[0], *CLEAN_CSV.splitlines()[:0:-1]]),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_every_format_variant_gives_the_same_series(tmp_path, variant):
    codec, encoded = fit_file(tmp_path, FORMAT_VARIANTS[variant])
    assert codec.channel_names == ["température", "rain"]
    np.testing.assert_array_equal(encoded.series.values, EXPECTED_VALUES)
    assert encoded.normalized.rows.times.tolist() == [
        pd.Timestamp(2024, 1, 30, hour) for hour in (10, 11, 12, 14)
    ]


def test_utf8_with_few_non_ascii_characters_is_detected(tmp_path):
    rows = [f"{day},{day % 7 / 4},{'CO₂' if day % 2 else 'other'}" for day in range(40)]
    codec, _ = fit_file(tmp_path, "\n".join(["day,x,gas", *rows]))
    assert set(codec.columns_by_name["gas"].levels.values()) == {"CO₂", "other"}


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "давление"), ("cp1250", "ciśnienie"), ("gbk", "温度")]
)
def test_encoding_option_overrides_detection(tmp_path, encoding, name):
    content = CLEAN_CSV.replace("température", name).encode(encoding)
    assert fit_file(tmp_path, content, encoding=encoding)[0].channel_names == [name, "rain"]


@pytest.mark.parametrize(
    ("encoding", "message"), [("utf-8", "not utf-8 text at byte 9"), ("utf-9", "unknown text")]
)
def test_wrong_encoding_is_rejected(tmp_path, encoding, message):
    with pytest.raises(TsgenError, match=message):
        fit_file(tmp_path, CLEAN_CSV.encode("cp1252"), encoding=encoding)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_typed_formats_give_the_same_values(tmp_path, suffix):
    (tmp_path / "a.csv").write_text(CLEAN_CSV)
    frame, path = pd.read_csv(tmp_path / "a.csv", parse_dates=["when"]), tmp_path / f"a.{suffix}"
    frame.to_excel(path, index=False, startrow=2) if suffix == "xlsx" else frame.to_parquet(path)
    np.testing.assert_array_equal(
        fit_table(read_tables([path]), TableOptions())[1].series.values, EXPECTED_VALUES
    )


def test_long_format_is_pivoted(tmp_path):
    text = "id,time,name,value\nb,0,x,5\na,1,y,2\na,0,x,1\na,0,y,3\na,1,x,\n"
    _, encoded = fit_file(tmp_path, text, variable="name", value="value")
    np.testing.assert_array_equal(encoded.series.values, [[1, 3], [nan, 2], [5, nan]])
    assert encoded.series.offsets.tolist() == [0, 2, 3]


def test_na_as_id_or_variable_name_is_not_missing(tmp_path):
    text = "id,time,name,value\nNA,0,Na,140\nNA,1,Na,NA\nZA,0,K,4\n"
    codec, encoded = fit_file(tmp_path, text, id="id", variable="name", value="value")
    assert (codec.channel_names, encoded.series.offsets.tolist()) == (["K", "Na"], [0, 2, 3])


def test_files_that_cover_the_same_times_are_separate_series(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(CLEAN_CSV)
    codec, encoded = fit_table(read_tables(sorted(tmp_path.glob("*.csv"))), TableOptions())
    assert (codec.options.id, encoded.series.offsets.tolist()) == (["source_file"], [0, 4, 8])


def test_empty_line_in_single_column_file_is_missing(tmp_path):
    np.testing.assert_array_equal(
        fit_file(tmp_path, 'x\n1.5\n\n2\n""\n\n')[1].series.values, [[1.5], [nan], [2], [nan]]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a.csv is empty"),
        ("x,y\n", "no rows"),
        ("1.5,2.5\n3.5,4.5\n", "Add a header row"),
        ("t,temp\n1,2.5\n2,err\n3,4\n", r"'temp' has non-numeric text in row 3 \('err'\). Pass --na err"),
        ("date,x\n01/02/2024,1\n02/02/2024,2\n", "Pass --day-first or --month-first"),
        ("date,x\n2024-01-01,1\n2024-02-31,2\n2024-03-01,2\n", "unreadable date in row 3"),
        ("t;x\n1;1.234\n2;2.345\n", "Pass --decimal"),
        ("start,end,x\n2024-01-01,2024-01-02,1\n2024-01-02,2024-01-05,2\n", "'start' or 'end'. Pass --time"),
        ("t,x\n" + "1,0.5\n2,0.25\n" * 12, "Pass --id"),
        (",".join(f"c{i}" for i in range(2001)) + "\n" + "1," * 2000 + "1\n", "more than 2,000 columns"),
    ],
    ids=lambda value: value[:20],
)
def test_parse_errors_name_the_cause(tmp_path, text, message):
    with pytest.raises(TsgenError, match=message):
        fit_file(tmp_path, text)


def test_day_first_option_sets_date_order(tmp_path):
    _, encoded = fit_file(tmp_path, "date,x\n01/02/2024,1\n02/02/2024,2\n", day_first=True)
    assert encoded.normalized.rows.times.tolist() == [pd.Timestamp("2024-02-01"), pd.Timestamp("2024-02-02")]


def test_column_kinds_are_inferred():
    rng, series_index = np.random.default_rng(0), np.arange(120) // 6
    codec, _ = fit_frame(
        {
            "No": np.arange(120) + 1,
            "who": [f"{n:03}" for n in series_index],
            "day": np.arange(120) % 6,
            "name": [f"Person {n}" for n in series_index],
            "age": 30 + series_index,
            "pulse": rng.normal(size=120),
            "ward": rng.choice(list("abc"), 120),
            "code": rng.integers(3, size=120),
            "note": [f"note {n}" for n in range(120)],
            "nothing": nan,
            "skip": 1.5,
        },
        ignore="skip",
        categorical="code",
    )
    kinds = [column.kind for column in codec.columns]
    assert kinds == [
        "row-number",
        "key",
        "key",
        "identity",
        "number",
        "number",
        "category",
        "category",
        "text",
        "empty",
        "ignored",
    ]
    assert (codec.options.id, [column.name for column in codec.start_columns]) == (["who"], ["age"])


def test_beijing_keys_and_shape_are_inferred(real_data):
    paths = sorted(Path(os.environ["TSGEN_DATA"], "beijing_prsa").glob("*.csv"))
    codec, encoded = fit_table(read_tables(paths), TableOptions())
    assert (codec.options.id, codec.options.time) == (["station"], ["year", "month", "day", "hour"])
    assert (codec.time_axis.step, encoded.series.values.shape) == (3600, (4 * 35_064, 11 + 16))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*np.linspace(6.9, 7.6, 40), 735], [735]),
        ([*np.linspace(100, 10_000, 99), -999, -999], [-999]),
        ([*np.linspace(-2, 45, 99), -200, -200, -200], [-200]),
        ([0, 1, 0, 1, 9999], [9999]),
        ([*np.linspace(219, 221, 50), 0, 0, 0], []),
        ([*np.linspace(0, 1, 200), *np.linspace(500, 501, 8)], []),
        ([*range(-20, 100)], []),
    ],
)
def test_sentinels_and_typos_are_detected(values, expected):
    assert np.unique(np.array(values)[detect_sentinels(np.array(values, float))[1]]).tolist() == expected


@given(st.integers(0, 999))
def test_a_skewed_column_has_no_sentinels(seed):
    assert not detect_sentinels(np.random.default_rng(seed).exponential(size=300))[1].any()
