"""What the benchmarks of synthetic cohorts share: their options, the real tables, and a timed fit and sample."""

import argparse
import time
from pathlib import Path

import pandas as pd
from derived_cohorts import DERIVED_COHORTS

import tsgen

KEYS = {
    "pbcseq": {"time": "day", "id": "id"},
    "wagepan": {"time": "year", "id": "nr"},
    "cdnow": {"time": "date", "id": "users_id"},
    "respiratory": {"time": "month", "id": "subject"},
    "cgd": {"time": "tstart", "id": "id"},
    "produc": {"time": "year", "id": "state"},
    "global_economy": {"time": "Year", "id": "Country"},
    "tourism": {"time": "Quarter", "id": "series"},
    **{name: {"time": "t", "id": "id"} for name in DERIVED_COHORTS},
}
BENCHMARK_TABLES = ["pbcseq", "wagepan", "cdnow"]


def create_parser(description):
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("directory", type=Path, help="holds data/tables/*.csv.gz")
    options.add_argument("--model", default="auto")
    options.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    return options


def read_table(directory, name):
    def read_file(name):
        return pd.read_csv(
            directory / "data" / "tables" / f"{name}.csv.gz", parse_dates=["date"] * (name == "cdnow")
        )

    table = DERIVED_COHORTS[name](read_file) if name in DERIVED_COHORTS else read_file(name)
    return table.sort_values([KEYS[name]["id"], KEYS[name]["time"]], kind="stable", ignore_index=True)


def fit_and_sample(real, keys, model, seed):
    """Return a sample with the defaults and gaps, and the CPU seconds of the fit and of the sampling."""
    start_time = time.process_time()
    fitted = tsgen.fit(real, model=model, seed=seed, **keys)
    fit_seconds = time.process_time() - start_time
    sample = fitted.sample(gaps=True, seed=seed)
    return sample, {
        "fit seconds": fit_seconds,
        "sample seconds": time.process_time() - start_time - fit_seconds,
    }
