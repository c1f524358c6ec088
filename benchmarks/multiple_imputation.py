"""Simulate tables with a known effect, impute them, and report the pooled effect and its coverage.

python benchmarks/multiple_imputation.py [--tables 200] [--designs NAME ...] [--direct | --point] [--set KEY=VALUE]
"""

import argparse
import logging
import time

import numpy as np
import pandas as pd
from cohort_designs import ARMS, DESIGNS, VISIT_COUNT

import tsgen
from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.models.cohort.draws import draw_cohort

# A short cohort's draws do not use the gate, so they equal those of a default fit, which is slower.
COHORT_OVERRIDES = ["model.effort=0.01"]


def draw_directly(table, count, seed):
    """Call the cohort model on arrays. Reading the table, fitting the gate and writing take longer than it does."""
    varying, static = (
        [name for name in names if name in table] for names in (["score", "marker"], ["arm", "bmi"])
    )
    codes = table.assign(arm=table["arm"].map({name: code for code, name in enumerate(ARMS)}))
    offsets = np.arange(0, len(table) + 1, VISIT_COUNT)
    series = Series(
        table[varying].to_numpy(float),
        table["day"].to_numpy(float),
        offsets,
        static_values=codes[static].to_numpy(float)[offsets[:-1]],
    )
    schema = Schema.from_series(series, VISIT_COUNT, static_levels=[len(ARMS), 0][: len(static)])

    def draw_base():
        """Only a time later than every observation needs a base imputer. Here the last value stands in."""
        return [table[varying].ffill().to_numpy()] * count

    draws = list(draw_cohort(series, schema, count, np.random.default_rng([seed, 1]), draw_base))
    values = np.vstack([np.hstack([each.values, each.static_values[series.series_index]]) for each in draws])
    frame = pd.DataFrame(values, columns=varying + static)
    numbers = np.arange(count).repeat(len(table))
    return frame.assign(
        arm=pd.Categorical.from_codes(frame["arm"].astype(int), ARMS),
        day=np.tile(series.times, count),
        draw=numbers,
    )


def score_draws(design, seed, options):
    complete, incomplete = design.simulate(np.random.default_rng(seed))
    is_cohort = incomplete["patient"].nunique() > 1
    if options.direct and is_cohort:
        draws = draw_directly(incomplete, options.draws, seed)
    else:
        overrides = options.set or COHORT_OVERRIDES * is_cohort
        draws = tsgen.impute(
            incomplete, id="patient", time="day", draws=options.draws, seed=seed, overrides=overrides
        )
    pooled, reference = tsgen.pool(draws, design.analyze).iloc[1], design.analyze(complete)
    low, high = reference.conf_int()[1]
    return {
        "complete": reference.params[1],
        "pooled": pooled.estimate,
        "complete coverage": low <= design.effect <= high,
        "pooled coverage": pooled.low <= design.effect <= pooled.high,
    }


def score_point_fills(design, seed, options):
    complete, incomplete = design.simulate(np.random.default_rng(seed))
    filled = tsgen.impute(incomplete, id="patient", time="day", seed=seed, overrides=options.set)
    return {
        "complete": design.analyze(complete).params[1],
        "filled": design.analyze(filled).params[1],
        "MAE": (filled["score"] - complete["score"])[incomplete["score"].isna()].abs().mean(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--designs", nargs="+", default=list(DESIGNS), choices=DESIGNS)
    parser.add_argument("--direct", action="store_true", help="call the cohort model without tsgen.impute")
    parser.add_argument("--point", action="store_true", help="analyze one table of point fills instead")
    parser.add_argument("--set", action="append", default=[], help="an override, such as model.cohort=false")
    options = parser.parse_args()
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    score_table = score_point_fills if options.point else score_draws
    for name in options.designs:
        design, start_time = DESIGNS[name], time.process_time()
        seeds = range(options.first_seed, options.first_seed + options.tables)
        scores = pd.DataFrame([score_table(design, seed, options) for seed in seeds])
        means = ", ".join(f"{key} {mean:.3f}" for key, mean in scores.mean().items())
        print(
            f"{name}: true {design.effect:.3f}, {means}; standard error of the mean effect "
            f"{scores.iloc[:, 1].sem():.3f}; {time.process_time() - start_time:.0f} s",
            flush=True,
        )
