"""Draw paths after the last reading of real tables, and print their mean absolute step over the real one.

python benchmarks/path_steps.py DIRECTORY [--tables NAME ...]

`forecast` fits at each origin. `impute` uses one `stacked`, which is fitted before the first origin.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pandas as pd
from filling import TABLES, read_table

import tsgen

HORIZONS = {"melb_walkers": 14, "gafa_stock": 10, "bank_calls": 169, "nyc_weather": 24, "vic_elec": 48}
ORIGIN_COUNT, DRAW_COUNT, MAX_TIMES, CONTEXT_TIMES = 20, 8, 4000, 1200


def compare_steps(directory, name):
    (table, columns), (time_column, id_column, unscored, _) = read_table(directory, name), TABLES[name]
    times, horizon = pd.Index(table[time_column].unique()).sort_values()[-MAX_TIMES:], HORIZONS[name]
    table, keys = table.drop(columns=unscored), {"time": time_column, "id": id_column}
    origins = np.linspace(len(times) // 2, len(times) - horizon, ORIGIN_COUNT).astype(int)
    model = tsgen.fit(table[table[time_column].isin(times[: origins[0]])], model="stacked", **keys)
    steps = []
    for origin in origins:
        truth = table[table[time_column].isin(times[max(origin - CONTEXT_TIMES, 0) : origin + horizon])]
        is_past = truth[time_column] < times[origin]
        visible = truth.assign(**{column: truth[column].where(is_past) for column in columns})
        results = {
            "real": truth.assign(draw=1),
            "forecast": tsgen.forecast(truth[is_past], horizon, draws=DRAW_COUNT, **keys),
            "impute": model.impute(visible, draws=DRAW_COUNT),
        }
        for method, paths in results.items():
            groups = paths[paths[time_column] >= times[origin]].groupby(["draw", *filter(None, [id_column])])
            steps.append(groups[columns].diff().abs().mean().rename(method))
    means = pd.DataFrame(steps).groupby(level=0).mean()
    return (means.drop("real") / means.loc["real"]).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains data/tables/*.csv.gz")
    parser.add_argument("--tables", nargs="+", default=list(HORIZONS), choices=HORIZONS)
    options = parser.parse_args()
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    print(pd.concat({name: compare_steps(options.directory, name) for name in options.tables}).round(2))
