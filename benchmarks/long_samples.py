"""Fit flowmatch to long real series, sample as many rows, and compare their statistics.

python benchmarks/long_samples.py DIRECTORY [--tables NAME ...] [--set model.iterations=500]

Each figure is the ratio of the synthetic statistic to the real one, or their difference for an autocorrelation.
A swing is the range of the hourly or monthly means. It is omitted if it is under half of the column's standard
deviation. `replay` is the median distance from a synthetic subsequence of 48 rows to the nearest real one, divided
by the same distance between the two real halves. A value near 0 indicates copying.
"""

import time

import numpy as np
import pandas as pd
from cohorts import create_parser
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.metrics import pairwise_distances_argmin_min

import tsgen

TABLES = {
    "beijing": ("beijing_prsa/PRSA_Data_Dongsi_20130301-20170228.csv", ["year", "month", "day", "hour"]),
    "vic_elec": ("tables/vic_elec.csv.gz", ["Time"]),
    "bank_calls": ("tables/bank_calls.csv.gz", ["DateTime"]),
    "melb_walkers": ("tables/melb_walkers.csv.gz", ["Date"]),
}
SUBSEQUENCE_LENGTH = 48


def index_by_time(table, time_columns):
    times = pd.to_datetime(table[time_columns] if len(time_columns) > 1 else table[time_columns[0]], utc=True)
    return table.drop(columns=[*time_columns, "No"], errors="ignore").select_dtypes("number").set_index(times)


def compute_statistics(table):
    rows_per_day = round(len(table) / table.index.normalize().nunique())
    swings = {"daily": table.index.hour, "yearly": table.index.month}
    magnitudes = {"mean": table.mean(), "spread": table.std(), "steps": table.diff().abs().mean()}
    magnitudes |= {name: table.groupby(part).mean().apply(np.ptp) for name, part in swings.items()}
    lags = {
        "at a day": table.corrwith(table.shift(rows_per_day)),
        "at a week": table.corrwith(table.shift(7 * rows_per_day)),
    }
    return pd.DataFrame(magnitudes), pd.DataFrame(lags)


def compute_replay_ratio(real, sample):
    def extract_subsequences(table, stride):
        standardized = ((table.interpolate(limit_direction="both") - real.mean()) / real.std()).to_numpy(
            np.float32
        )
        subsequences = sliding_window_view(standardized, SUBSEQUENCE_LENGTH, 0)[::stride]
        return subsequences.reshape(len(subsequences), -1)

    half = len(real) // 2
    first = extract_subsequences(real[:half], 1)
    synthetic_distance, real_distance = (
        np.median(pairwise_distances_argmin_min(extract_subsequences(t, SUBSEQUENCE_LENGTH), first)[1])
        for t in (sample[:half], real[half:])
    )
    return synthetic_distance / real_distance


if __name__ == "__main__":
    arguments = create_parser(__doc__)
    arguments.add_argument("--tables", nargs="+", default=list(TABLES), choices=TABLES)
    arguments.add_argument("--set", action="append", default=[])
    options = arguments.parse_args()
    for name in options.tables:
        path, time_columns = TABLES[name]
        table = pd.read_csv(options.directory / "data" / path)
        model = tsgen.fit(table, model="flowmatch", overrides=["progress=false", *options.set])
        real, samples = (
            index_by_time(table, time_columns),
            [index_by_time(model.sample(seed=seed), time_columns) for seed in options.seeds],
        )
        magnitudes, lags = compute_statistics(real)
        magnitudes[["daily", "yearly"]] = magnitudes[["daily", "yearly"]].where(
            lambda swings, s=magnitudes: swings.gt(s.spread / 2, axis=0)
        )
        comparisons = [
            pd.concat([sample_magnitudes / magnitudes, sample_lags - lags], axis=1)
            for sample_magnitudes, sample_lags in map(compute_statistics, samples)
        ]
        start = time.process_time()
        model.sample(length=10_000)
        seconds = time.process_time() - start
        print(f"{name}: replay {compute_replay_ratio(real, samples[0]):.2f}; 10,000 steps in {seconds:.1f} s")
        print(
            pd.concat(comparisons).groupby(level=0, sort=False).mean().round(2).to_string(), "\n", flush=True
        )
