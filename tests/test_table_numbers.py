"""Numbers with units, flags and bounds, and durations, are read as amounts and written in the column's spelling."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_support import fit_and_impute, fit_codec, impute_with_cli, make_panel, nan, parse_csv

import tsgen
from tsgen.tables.cell_parser import CellParser
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.io.frames import from_frame
from tsgen.tables.numbers.number_format import NumberFormat
from tsgen.tables.options import TableOptions


def make_raw_column(cells, **options):
    parser = CellParser(from_frame(pd.DataFrame({"x": cells})), TableOptions(**options))
    return RawColumn("x", parser, None, "fill")


# The cells, their values, and other values with their expected spelling.
SPELLINGS = [
    (["19.0 °C", "-2.5 °C", "68.0 °F", "3.5 °C"], [19, -2.5, 20, 3.5], {-0.26: "-0.3 °C"}),
    (["779 W", "1.29 kW", "95 W"], [779, 1290, 95], {640: "640 W", 1500: "1.50 kW"}),
    (["20,5 µg/m³", "1,5 mg/m³", "7,0 µg/m³"], [20.5, 1500, 7], {3: "3,0 µg/m³"}),
    (["512 MiB", "1.5 GiB", "64 MiB"], [512, 1536, 64], {2048: "2.0 GiB"}),
    (["950", "1.2K", "3.4M", "15"], [950, 1200, 3.4e6, 15], {20: "20", 45_600: "45.6K"}),
    (["$1,250.50", "-$3.00", "$7.25"], [1250.5, -3, 7.25], {-4000: "-$4,000.00"}),
    (["(1.5)", "2.0", "3.5"], [-1.5, 2, 3.5], {-7: "(7.0)"}),
    (["\u22120.1", "2.5"], [-0.1, 2.5], {-3: "\u22123.0", 3: "3.0"}),
    (["8.4 x10^9/L", "6.1 x10^9/L"], [8.4, 6.1], {7: "7.0 x10^9/L"}),
    (["5%", "<1%", "0"], [5, 0.5, 0], {7: "7%"}),
    (["$5.5", "€6.5"], [5.5, 6.5], {6: "6.0"}),
    (["82.7 e", "84.1", ": c", ":", "85.0 bu", "84.2 b"], [82.7, 84.1, nan, nan, 85, 84.2], {83: "83.0"}),
    (["1.5*", "2.5 (p)", "3.5", "4.5M"], [1.5, 2.5, 3.5, 4.5], {2: "2.0"}),
    (["145 mg/dL H", "1.1 g/L", "90 mg/dL", "120 mg/dL"], [145, 110, 90, 120], {100: "100 mg/dL"}),
    (["Low", "40", "130", "400", "HIGH"], [36, 40, 130, 400, 436], {50: "50"}),
    (["0.00", "T", "0.01", "0.50"], [0, 0.001, 0.01, 0.5], {0.001: "0.00"}),
    (["0.8", "ND", "0.2", "<LOD", "3.0"], [0.8, 0.1, 0.2, 0.1, 3], {1: "1.0"}),
    (["0:51:56", "1:02:03"], [3116, 3723], {59: "0:00:59", 90_000: "25:00:00"}),
    (["51:56", "1:02:03"], [3116, 3723], {3599: "59:59", 3600: "1:00:00"}),
    (["13:45", "13:45:10", "09:00:05"], [49_500, 49_510, 32_405], {60: "00:01:00"}),
    (["1:29.500", "1:31.025"], [89.5, 91.025], {119.9996: "2:00.000"}),
    (["7h 32m", "45m", "8h"], [27_120, 2700, 28_800], {1800: "30m", 3660: "1h 1m"}),
    (["-0:30", "+1:05"], [-30, 65], {-5: "-0:05"}),
    (["PT1H30M", "PT2H5M"], [5400, 7500], {3600: "PT1H0M"}),
    (["1 days 02:00:00", "0 days 00:00:05"], [93_600, 5], {86_461: "1 days 00:01:01"}),
]


@pytest.mark.parametrize(("cells", "values", "expected"), SPELLINGS, ids=[case[0][0] for case in SPELLINGS])
def test_decorated_cells_are_amounts_and_keep_their_spelling(cells, values, expected):
    raw = make_raw_column(cells)
    assert raw.is_numeric
    np.testing.assert_allclose(raw.parsed.values, values)
    style = NumberFormat.from_column(raw.column, raw.cells.decimal)
    assert style.format_numbers(np.array(list(expected), float), raw.cells.decimal).tolist() == list(
        expected.values()
    )


@pytest.mark.parametrize(
    "labels",
    [
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABC"],
        ["12", "12A", "14", "3B", "7"],
        ["1", "2a", "2b", "3", "4"],
        ["1st", "2nd", "3rd", "4th"],
        [f"{rank}th" for rank in range(4, 21)],
        ["1st class", "2nd class"],
        ["E11.9", "I10", "J45.0"],
        ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"],
        ["10 mg", "20 mg", "40 mg"],
        ["2G", "3G", "4G", "5G"],
        ["1M", "3M", "6M", "1Y", "2Y", "5Y", "10Y"],
        ["<=50K", ">50K"],
        ["<18", "18-64", "65+"],
        ["Low", "High"],
        ["08:00", "16:00"],
        ["120/80", "135/90"],
        [f"{dose} {unit}" for dose in range(20) for unit in ("mg", "ml")],
    ],
    ids=lambda labels: labels[1],
)
def test_labels_with_digits_are_not_numbers(labels):
    assert not make_raw_column(labels * 4).is_numeric


@settings(max_examples=15)
@given(
    st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=8),
    st.sampled_from([["$1,250.50", "-$3.00"], ["(1.5)", "2.0"], ["\u22120.1 V"], ["0:51:56", "1:02:03"]]),
)
def test_formatted_values_parse_to_the_same_values(values, cells):
    text = NumberFormat.from_column(pd.Series(cells), ".").format_numbers(np.array(values, float), ".")
    assert make_raw_column(text, decimal=".").parsed.values.tolist() == values


def test_imputation_keeps_observed_cells_and_fills_on_one_scale(tmp_path):
    template = "t,power,glucose,took\n1,800 W,Low,0:59:00\n2,{},{},{}\n3,1.40 kW,44,1:03:00\n4,900 W,40,0:30:10\n5,700 W,High,0:20:00\n6,50 W,400,0:10:00\n"
    assert impute_with_cli(tmp_path, template.format("", "", ""), "--time", "t") == template.format(
        "1.10 kW", "40", "1:01:00"
    )


def test_flagged_cells_of_a_wide_table_are_kept(tmp_path):
    template = (
        "geo\t2020 \t2021 \t2022 \nAT\t1.0 e\t{}\t3.0 p\nBE\t4.0 \t{}\t6.0 p\nCZ\t7.0 b\t8.5 \t9.0 ep\n"
    )
    assert impute_with_cli(tmp_path, template.format(": ", ": c"), name="in.tsv") == template.format(
        "2.0", "5.0"
    )


def test_fitted_model_converts_another_table_to_its_unit():
    model = tsgen.fit(pd.DataFrame({"x": [f"{1 + step % 9 / 10} kW" for step in range(30)]}), model="linear")
    frame = pd.DataFrame({"x": ["500 W", None, "700 W"]})
    encoded = model.parts[0].codec.encode(from_frame(frame))
    np.testing.assert_allclose(encoded.series.values[:, 0], [0.5, nan, 0.7])
    assert model.impute(frame)["x"][1] == "600 W"


def test_fitted_model_reads_single_fields_as_durations():
    codec = fit_codec({"x": [f"{step % 3}h {step}m" for step in range(30)]})
    assert codec.encode(from_frame(pd.DataFrame({"x": ["45m", "2m"]}))).series.values.tolist() == [
        [2700],
        [120],
    ]


def test_typed_durations_and_times_around_midnight_are_filled():
    frame = pd.DataFrame(
        {
            "t": range(4),
            "took": pd.to_timedelta([60, None, 180, 45], "s"),
            "lap": [dt.time(0, 5), None, dt.time(0, 8), dt.time(0, 1, 1)],
            "asleep": ["11:50 PM", None, "12:30 AM", "10:00 PM"],
            "mass": pd.Series(["1,5 kg", None, "2,5 kg", "1,1 kg"], dtype=object),
        }
    )
    imputed = fit_and_impute(frame, time="t")
    assert imputed.iloc[1].tolist() == [1, pd.Timedelta(minutes=2), dt.time(0, 6, 30), "12:10 AM", "2,0 kg"]
    assert imputed.dtypes.equals(frame.dtypes)


def test_sampled_rainfall_has_traces():
    rng = np.random.default_rng(0)
    amounts = pd.Series(rng.exponential(0.3, 600) + 0.01).map("{:.2f}".format)
    frame = make_panel(60, 10).assign(
        rain=amounts.mask(rng.random(600) < 0.8, rng.choice(["0.00"] * 3 + ["T"], 600))
    )
    assert fit_codec(frame).columns_by_name["rain"].kind == "mostly-zero"
    samples = tsgen.fit(frame, model="rowwise").sample(200)["rain"]
    assert samples.str.fullmatch(r"T|\d\.\d\d").all()
    assert (samples == "T").mean() == pytest.approx((frame["rain"] == "T").mean(), abs=0.06)


@pytest.mark.parametrize(
    ("unit", "cell"), [(" kg", "5 V"), ("", "0.7 kW"), ("", "71 pending"), ("", "about 71")]
)
def test_error_never_advises_na_for_a_reading(tmp_path, unit, cell):
    frame = pd.DataFrame({"t": range(30), "x": [f"{70 + step / 10}{unit}" for step in range(29)] + [cell]})
    with pytest.raises(SystemExit, match=r"row 31.*in the unit of the other cells") as error:
        impute_with_cli(tmp_path, frame)
    assert "--na" not in str(error.value)


def test_nd_inside_a_smooth_series_is_not_a_detection_limit(tmp_path):
    frame = pd.DataFrame({"t": range(41), "rate": [f"{1 + step / 100:.2f}" for step in range(41)]})
    frame.loc[30, "rate"] = "ND"
    with pytest.raises(SystemExit, match="--na ND"):
        impute_with_cli(tmp_path, frame)
    assert parse_csv(impute_with_cli(tmp_path, frame, "--na", "ND"))["rate"][30] == 1.3
