"""Cut outages into real tables and draw them. Print the coverage of their totals, and the size of the drawn steps.

python benchmarks/gap_totals.py DIRECTORY [--tables NAME ...] [--seed N]
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pandas as pd
from filling import TABLES, read_table

import tsgen

DRAW_COUNT, MAX_ROWS = 39, 6000


def score_draws(name, options):
    """Return, for each column, the drawn over the real mean absolute step, and the coverage of totals."""
    (truth, columns), (time_column, id_column, *_) = read_table(options.directory, name), TABLES[name]
    truth, rng = truth[:MAX_ROWS], np.random.default_rng(options.seed)
    gap_ids = {}
    for column in columns:
        lengths = rng.integers(4, 49, len(truth))
        runs = np.arange(len(lengths)).repeat(lengths)[: len(truth)]
        gap_ids[column] = pd.Series(runs).where(runs % 6 == rng.integers(6)).where(truth[column].notna())
    visible = truth.assign(**{column: truth[column].mask(ids.notna()) for column, ids in gap_ids.items()})
    draws = tsgen.impute(visible, time=time_column, id=id_column, draws=DRAW_COUNT, overrides=options.set)
    for column, ids in gap_ids.items():
        paths = pd.DataFrame(draws[column].to_numpy().reshape(DRAW_COUNT, -1).T)
        totals, real_totals = paths.groupby(ids).sum(), truth[column].groupby(ids).sum()
        low, high = np.quantile(totals, [0.05, 0.95], 1, method="weibull")
        real_steps, steps = truth[column].groupby(ids).diff(), paths.groupby(ids).diff()
        yield {
            "table": name,
            "column": column,
            "gaps": len(totals),
            "covered": real_totals.between(low, high).mean(),
            "mean_step": steps.abs().mean().mean() / real_steps.abs().mean(),
            "rms_step": np.sqrt((steps**2).mean().mean() / (real_steps**2).mean()),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="holds data/tables/*.csv.gz")
    parser.add_argument(
        "--tables", nargs="+", default=["melb_walkers", "bank_calls", "vic_elec", "nyc_weather"]
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    scores = pd.DataFrame([row for name in options.tables for row in score_draws(name, options)])
    print(scores.round(2).to_string(index=False))
    print(f"{np.average(scores.covered, weights=scores.gaps):.0%} of {scores.gaps.sum()} totals are covered")
