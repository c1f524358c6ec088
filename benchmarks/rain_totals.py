"""Hide each hour of real rain once, impute it with a saved model, and print the imputed total over the true one.

python benchmarks/rain_totals.py DIRECTORY [--seed N]
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pandas as pd

import tsgen

FOLD_COUNT, GAP_LENGTHS = 5, (1, 12, 72)
OVERRIDES = ["model.both_directions=false", "model.calibrate_draws=false"]


def read_series(directory):
    """Return a year of hourly rain at one station of each data set."""
    nyc = pd.read_csv(
        directory / "data" / "tables" / "nyc_weather.csv.gz", index_col="time_hour", parse_dates=True
    )
    beijing = pd.read_csv(max((directory / "data" / "beijing_prsa").glob("*.csv")))
    beijing.index = pd.to_datetime(beijing[["year", "month", "day", "hour"]])
    return {"nyc_weather": nyc.precip[nyc.origin == "LGA"], "beijing_prsa": beijing.RAIN.loc["2016"]}


def compute_total_ratio(rain, gap_length, rng):
    folds, total = rng.integers(FOLD_COUNT, size=len(rain)).repeat(gap_length)[: len(rain)], 0
    for fold in range(FOLD_COUNT):
        is_hidden = (folds == fold) & rain.notna()
        model = tsgen.fit(rain.mask(is_hidden), model="stacked", overrides=OVERRIDES)
        total += model.impute(rain.mask(is_hidden))[is_hidden].sum()
    return total / rain.sum()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains data/tables and data/beijing_prsa")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    rng = np.random.default_rng(options.seed)
    for name, rain in read_series(options.directory).items():
        for gap_length in GAP_LENGTHS:
            print(
                f"{name}, gaps of {gap_length}: {compute_total_ratio(rain, gap_length, rng):.2f}", flush=True
            )
