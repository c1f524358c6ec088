"""How often attribute inference and singling out flag a leak, and how often they flag independent real data.

python benchmarks/attack_verdicts.py DIRECTORY [--splits 100] [--tables a,b]

DIRECTORY holds the tables as NAME.csv.gz. Each split gives a third of the series to the training table, the
holdout and an independent table. Leaks are tested on the first ten splits. Each table is parsed only once.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import tsgen
from tsgen.evaluation.table_checks.checks.disclosure_risk import measure_disclosure_risks
from tsgen.evaluation.table_checks.subsampling import select_rows

TABLES = {"pbcseq": ("day", "id"), "wagepan": ("year", "nr"), "cdnow": ("date", "users_id")}
LEAK_SPLITS, MAX_SERIES = 10, 3000


def add_noise(table, variables, scale, rng):
    """Add noise of `scale` standard deviations to each number that is not binary, once per series if static."""
    values = dict(table.values)
    for variable in variables:
        if variable.kind == "number" and pd.Series(values[variable.name]).nunique() > 2:
            noise = rng.normal(0, scale * table.scales[variable.name][1], len(table))
            values[variable.name] = (
                values[variable.name] + noise[table.series_index if variable.static else ...]
            )
    return replace(table, values=values)


def iter_cases(tables, split):
    rng = np.random.default_rng(split)
    position = (rng.permutation(tables.real.series_count) / min(tables.real.series_count, MAX_SERIES))[
        tables.real.series_index
    ]

    def select_series(start, end):
        return select_rows(tables.real, (start <= position) & (position < end))

    holdout, training = select_series(0, 1 / 3), select_series(1 / 3, 2 / 3)
    cases = {"independent real series": select_series(2 / 3, 1)}
    if split < LEAK_SPLITS:
        cases["a copy"] = training
        for scale in (0.03, 0.1):
            cases[f"a copy with noise of {scale} SD"] = add_noise(training, tables.variables, scale, rng)
        cases["a fifth copied"] = select_series(0.6, 0.6 + 1 / 3)
    for case, synthetic in cases.items():
        yield (
            case,
            measure_disclosure_risks(replace(tables, real=training, synthetic=synthetic), holdout, split),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--splits", type=int, default=100)
    parser.add_argument("--tables", default=",".join(TABLES))
    arguments = parser.parse_args()
    for name in arguments.tables.split(","):
        frame = pd.read_csv(arguments.directory / f"{name}.csv.gz")
        tables = tsgen.evaluate(frame, frame[:50], time=TABLES[name][0], id=TABLES[name][1]).tables
        worst = defaultdict(list)
        for split in range(arguments.splits):
            for case, attacks in iter_cases(tables, split):
                for attack, results in attacks.items():
                    worst[case, attack].append(results[0])
        for (case, attack), results in worst.items():
            print(
                f"{name}, {case}, {attack.lower()}: {sum(x.is_significant for x in results)} of {len(results)} "
                f"flagged, {sum(x.interval[0] > 0 for x in results)} intervals above 0, "
                f"mean risk {np.mean([x.risk for x in results]):.2f}",
                flush=True,
            )
