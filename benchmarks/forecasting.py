"""Forecast ten real tables from rolling origins, and print the MAE relative to the seasonal naive forecast.

python benchmarks/forecasting.py DIRECTORY [--method tsgen|saved|chronos] [--development] [--density K] [--tables NAME ...]

`tsgen` fits at every origin. `saved` fits once, before the first origin, and its seconds exclude the fit.
`chronos` needs an environment with `chronos-forecasting`, and downloads amazon/chronos-2.
"""

import argparse
import logging
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from filling import TABLES, read_table

import tsgen

# Each table's horizon, number of origins, and rows between origins.
BACKTESTS = {
    "air_passengers": (12, 3, 12),
    "airquality": (7, 5, 7),
    "melb_walkers": (14, 20, 18),
    "produc": (3, 1, 3),
    "gafa_stock": (10, 5, 50),
    "global_economy": (5, 1, 5),
    "tourism": (8, 2, 8),
    "bank_calls": (169, 12, 338),
    "nyc_weather": (24, 6, 250),
    "vic_elec": (48, 12, 816),
}
CHRONOS_CONTEXT_ROWS = 2048
SUFFIXES = "_low", "", "_high"


def pivot_table(table, name, columns, times):
    """Return (series, columns, times) values, with NaN for absent rows. Series are sorted by id."""
    time_column, id_column, *_ = TABLES[name]
    groups = table.groupby(id_column) if id_column else [(None, table)]
    return np.stack(
        [rows.set_index(time_column)[columns].reindex(times).to_numpy(float).T for _, rows in groups]
    )


def forecast_with_tsgen(forecast, history, name, columns, horizon):
    result = forecast(history, horizon=horizon, intervals=True)
    id_column = TABLES[name][1]
    result = result.sort_values(id_column, kind="stable") if id_column else result
    bounds = [result[[column + suffix for column in columns]].to_numpy(float) for suffix in SUFFIXES]
    return np.reshape(bounds, (3, -1, horizon, len(columns))).swapaxes(2, 3)


@cache
def load_chronos():
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def forecast_with_chronos(past, horizon):
    quantiles, _ = load_chronos().predict_quantiles(
        past[..., -CHRONOS_CONTEXT_ROWS:].astype(np.float32), horizon, [0.05, 0.5, 0.95]
    )
    return np.moveaxis(np.stack(quantiles), -1, 0)


def forecast_seasonal_naive(past, period, horizon):
    """Repeat the last observation at each phase of the period."""
    padded = np.pad(past, [(0, 0), (0, 0), (-past.shape[2] % period, 0)], constant_values=np.nan)
    cycles = padded.reshape(*past.shape[:2], -1, period)
    last = (np.isfinite(cycles) * np.arange(cycles.shape[2])[:, None]).argmax(2, keepdims=True)
    return np.take_along_axis(cycles, last, 2)[:, :, 0, np.arange(horizon) % period]


def score_table(name, method, development):
    table, columns = read_table(ARGUMENTS.data_directory, name)
    (time_column, id_column, unscored, period), (horizon, origin_count, stride) = (
        TABLES[name],
        BACKTESTS[name],
    )
    table, period = table.drop(columns=unscored), period or 1
    times = pd.Index(table[time_column].unique()).sort_values()
    values, keys = pivot_table(table, name, columns, times), {"time": time_column, "id": id_column}
    offsets = np.arange(0, origin_count, 1 / ARGUMENTS.density)[::-1] + development * origin_count
    origins = np.unique(len(times) - horizon - (stride * offsets).astype(int))
    forecast, seconds, parts = partial(tsgen.forecast, **keys) if method == "tsgen" else None, 0.0, []
    for origin in origins:
        history, past = table[table[time_column] < times[origin]], values[..., :origin]
        if method == "saved" and not forecast:
            forecast = tsgen.fit(history, model="stacked", past_only=True, **keys).forecast
        start = time.process_time()
        low, median, high = (
            forecast_with_tsgen(forecast, history, name, columns, horizon)
            if forecast
            else forecast_with_chronos(past, horizon)
        )
        seconds += time.process_time() - start
        truth, naive = values[..., origin : origin + horizon], forecast_seasonal_naive(past, period, horizon)
        # As in MASE, a series' errors are divided by its own in-sample seasonal naive error.
        changes = np.abs(past[..., period:] - past[..., :-period])
        scales = np.nansum(changes, 2, keepdims=True) / np.isfinite(changes).sum(2, keepdims=True).clip(1)
        is_scored = np.isfinite(truth - naive) & (scales > 0)
        scales = np.where(scales > 0, scales, 1)
        cells = {
            "column": np.nonzero(is_scored)[1],
            "error": (np.abs(median - truth) / scales)[is_scored],
            "naive": (np.abs(naive - truth) / scales)[is_scored],
            "covered": ((low <= truth) & (truth <= high))[is_scored],
        }
        parts.append(pd.DataFrame(cells))
    means = pd.concat(parts).groupby("column").mean(skipna=False)
    return {
        "ratio": (means.error / means.naive).mean(skipna=False),
        "coverage": 100 * means.covered.mean(),
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "data_directory", metavar="DIRECTORY", type=Path, help="contains data/tables/*.csv.gz"
    )
    parser.add_argument("--method", choices=["tsgen", "saved", "chronos"], default="tsgen")
    parser.add_argument("--development", action="store_true", help="use earlier origins, to choose settings")
    parser.add_argument("--density", type=int, default=1, help="multiplies the number of origins")
    parser.add_argument("--tables", nargs="+", default=list(BACKTESTS), choices=BACKTESTS)
    ARGUMENTS = parser.parse_args()
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    _ = (
        load_chronos() if ARGUMENTS.method == "chronos" else tsgen.forecast
    )  # exclude imports from the timings
    ratios = []
    for name in ARGUMENTS.tables:
        scores = score_table(name, ARGUMENTS.method, ARGUMENTS.development)
        ratios.append(scores["ratio"])
        print(
            "{:16} ratio {ratio:.3f}  coverage {coverage:3.0f}%  {seconds:5.1f} s".format(name, **scores),
            flush=True,
        )
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.3f}")
