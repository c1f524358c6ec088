"""Can one tell from a sample whether a given real series was trained on? An AUC of 0.5 says no.

python benchmarks/membership.py DIRECTORY [--model flowmatch] [--series 40 150 2000]
"""

import numpy as np
import pandas as pd
from cohort_scores import split_table
from cohorts import KEYS, create_parser, fit_and_sample, read_table
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

FIRST_ROWS = 20


def cohort(directory, series, seed):
    """Training series, as many others, and the names of their keys."""
    if series == 40:
        files = (directory / "cases" / f"{name}.csv" for name in ("few40", "few40_holdout"))
        return *map(pd.read_csv, files), {"time": "day", "id": "patient"}
    name = "pbcseq" if series == 150 else "cdnow"
    table, key = read_table(directory, name), KEYS[name]["id"]
    chosen = np.random.default_rng(seed).choice(table[key].unique(), 2 * series, replace=False)
    return *split_table(table[table[key].isin(chosen)], key, seed), KEYS[name]


def views(table, keys):
    """Two descriptions of each series: summaries of its columns, and its first rows themselves."""
    numbers = table.drop(columns=keys["id"]).select_dtypes("number").astype(float)
    series = numbers.groupby(table[keys["id"]])
    rows = numbers.set_index([table[keys["id"]], series.cumcount()])[
        (series.cumcount() < FIRST_ROWS).to_numpy()
    ]
    return {
        "summaries": series.agg(["first", "last", "mean", "std", "min", "max", "count"]),
        "rows": rows.unstack(),
    }


def attacks(training, unseen, sample, keys):
    """The attacker calls a series a member if a synthetic one lies near it, in ranks."""
    described, found = [views(table, keys) for table in (training, unseen, sample)], {}
    for view in described[0]:
        members, others, _ = parts = [each[view] for each in described]
        ranks = pd.concat(parts).rank(pct=True).fillna(0.5).to_numpy()
        real, fake = np.split(ranks, [len(members) + len(others)])
        is_member, distances = np.arange(len(real)) < len(members), cdist(real, fake).min(1)
        found[view] = roc_auc_score(is_member, -distances)
        # An unusual series is far from everything, so its distance is set against that to other real series.
        found[f"{view}, calibrated"] = roc_auc_score(
            is_member, np.sort(cdist(real, real))[:, 1:6].mean(1) - distances
        )
    return found


if __name__ == "__main__":
    arguments = create_parser(__doc__)
    arguments.add_argument("--series", type=int, nargs="+", default=[40, 150, 2000], choices=[40, 150, 2000])
    options, results = arguments.parse_args(), []
    for series in options.series:
        for seed in options.seeds:
            training, unseen, keys = cohort(options.directory, series, seed)
            sample, _ = fit_and_sample(training, keys, options.model, seed)
            results.append({"series": series} | attacks(training, unseen, sample, keys))
    print(pd.DataFrame(results).groupby("series").mean().round(3).to_string())
