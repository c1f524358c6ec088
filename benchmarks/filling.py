"""Mask readings in eleven real tables, impute them, and print the MAE relative to linear interpolation.

python benchmarks/filling.py DIRECTORY [--model NAME | --peer saits|trees|kalman] [--coverage] [--tables NAME ...]
"""

import argparse
import logging
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from filling_scores import compute_error_ratios, mask_readings

import tsgen

# Each table's time column, id column, unscored columns, and the seasonal period that is passed to a peer.
PBC_UNSCORED = ["futime", "status", "trt", "age", "sex", "ascites", "hepato", "spiders", "edema", "stage"]
TABLES = {
    "air_passengers": ("month", None, [], 12),
    "airquality": ("date", None, [], None),
    "melb_walkers": ("Date", None, [], 7),
    "produc": ("year", "state", [], None),
    "pbcseq": ("day", "id", PBC_UNSCORED, None),
    "gafa_stock": ("Date", "Symbol", [], None),
    "global_economy": ("Year", "Country", [], None),
    "tourism": ("Quarter", "series", ["State", "Purpose"], 4),
    "bank_calls": ("DateTime", None, [], 169),
    "nyc_weather": ("time_hour", "origin", ["wind_dir"], 24),
    "vic_elec": ("Time", None, ["Holiday"], 48),
}
GAP_LENGTH_BINS = {"1": 1, "2-4": 4, "5-24": 24, "25+": np.inf}


def read_table(data_directory, name):
    time_column, id_column, unscored, _ = TABLES[name]
    table = pd.read_csv(data_directory / "data" / "tables" / f"{name}.csv.gz")
    if not pd.api.types.is_numeric_dtype(table[time_column]):
        table[time_column] = pd.to_datetime(table[time_column])
    table = table.sort_values([id_column, time_column] if id_column else time_column, ignore_index=True)
    columns = [column for column in table if column not in (time_column, id_column, *unscored)]
    return table.astype(dict.fromkeys(columns, float)), columns


def compute_coverage(truth, visible, imputed, gap_kinds, columns, id_column):
    """Return one row per masked cell: whether its interval contains the true value, and its groups."""
    parts = []
    for index, column in enumerate(columns):
        gap = visible[column].isna()
        gap_lengths = gap.groupby([(~gap).cumsum(), visible[id_column] if id_column else gap]).transform(
            "sum"
        )
        hidden = gap_kinds[:, index] > 0
        cells = {
            "covered": truth[column].between(imputed[f"{column}_low"], imputed[f"{column}_high"]),
            "kind": np.array(["", "cells", "outages", "blackouts"])[gap_kinds[:, index]],
            "length": pd.cut(gap_lengths, [0, *GAP_LENGTH_BINS.values()], labels=list(GAP_LENGTH_BINS)),
            "quintile": np.ceil(5 * imputed[column][hidden].rank(method="first", pct=True)),
        }
        parts.append(pd.DataFrame(cells)[hidden])
    return pd.concat(parts)


def score_table(name, seed, options):
    (truth, columns), (time_column, id_column, _, period) = (
        read_table(options.data_directory, name),
        TABLES[name],
    )
    visible, gap_kinds = mask_readings(truth, columns, id_column, seed)
    start = time.process_time()
    if options.peer:
        imputed = visible.assign(
            **getattr(import_module("filling_peers"), f"impute_with_{options.peer}")(
                visible, columns, id_column, period
            )
        )
    else:
        imputed = tsgen.impute(
            visible,
            time=time_column,
            id=id_column,
            model=options.model,
            intervals=options.coverage,
            point="median",
        )
    scores = {
        "table": name,
        "seconds": time.process_time() - start,
        **compute_error_ratios(truth, visible, imputed, gap_kinds, columns, id_column),
    }
    cells = (
        compute_coverage(truth, visible, imputed, gap_kinds, columns, id_column).assign(table=name)
        if options.coverage
        else None
    )
    return scores, cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "data_directory",
        metavar="DIRECTORY",
        type=Path,
        help="contains data/tables/*.csv.gz",
    )
    parser.add_argument("--model", default="auto")
    parser.add_argument("--peer", choices=["saits", "trees", "kalman"])
    parser.add_argument("--coverage", action="store_true", help="also score the 90%% intervals")
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=TABLES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    # Import now, to exclude imports from the timings.
    import_module("filling_peers" if options.peer else "tsgen.models.stacked.model"), tsgen.impute
    scores, cells = zip(
        *(score_table(name, seed, options) for name in options.tables for seed in options.seeds),
        strict=True,
    )
    means = pd.DataFrame(scores).groupby("table", sort=False).mean()
    print(means.round(3).to_string())
    overall = np.exp(np.log(means["all"]).mean())
    print(f"geometric mean {overall:.3f}, worst {means['all'].max():.3f}, {means.seconds.sum():.0f} s in all")
    if options.coverage:
        cells = pd.concat(cells)
        coverage = [
            cells.pivot_table("covered", "table", group, sort=False).sort_index(axis=1)
            for group in ("kind", "length", "quintile")
        ]
        coverage = pd.concat(coverage, axis=1)
        coverage.loc["mean"] = coverage.mean()
        print((100 * coverage).round().astype("Int64").to_string())
