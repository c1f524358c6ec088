"""The verdicts of tsgen evaluate on two real halves of linked tables, and with the ids of one table shuffled.

python benchmarks/linked_verdicts.py DIRECTORY

DIRECTORY holds the tables as nafld_NAME.csv.gz.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import tsgen

SEEDS = range(2, 10)


def split_subjects(tables, seed):
    ids = np.random.default_rng(seed).permutation(tables["patients"]["id"])
    return [
        {name: table[table["id"].isin(ids[half::2])] for name, table in tables.items()} for half in (0, 1)
    ]


def print_verdict(case, real, synthetic):
    evaluation = tsgen.evaluate(real, synthetic, id="id", time="days")
    print(f"{case}: {evaluation.fidelity}, {len(evaluation.findings)} findings", flush=True)


if __name__ == "__main__":
    names = "patients", "labs", "diagnoses"
    tables = {name: pd.read_csv(Path(sys.argv[1], f"nafld_{name}.csv.gz")) for name in names}
    for seed in SEEDS:
        print_verdict(f"real halves, seed {seed}", *split_subjects(tables, seed))
    real, other = split_subjects(tables, 1)
    ids = other["patients"]["id"].to_numpy()
    new_ids = dict(zip(ids, np.random.default_rng(0).permutation(ids), strict=True))
    for name, table in other.items():
        print_verdict(f"shuffled {name}", real, other | {name: table.assign(id=table["id"].map(new_ids))})
