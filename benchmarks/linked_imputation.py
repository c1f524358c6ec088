"""Hide a fifth of some columns' cells, and compare imputing linked tables together with imputing each alone.

python benchmarks/linked_imputation.py DIRECTORY [--databases NAME ...] [--saved]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from linked_databases import DATABASES

import tsgen

MAX_SUBJECTS, HIDDEN_FRACTION = 1000, 0.2
HIDDEN_COLUMNS = {
    "pbc": {
        "subjects": ["age", "futime", "status"],
        "labs": ["bili", "albumin", "protime"],
        "signs": ["sign"],
    },
    "nafld": {"subjects": ["age", "male", "bmi"], "labs": ["value"], "diagnoses": ["event"]},
    "cdnow": {"subjects": ["first_amt"], "orders": ["amt"]},
}


def compute_error(filled, real, column):
    """Return the error rate for labels and the mean absolute error for numbers. An unfilled number is the median."""
    if real[column].nunique() <= 12:
        return (filled[column] != real[column]).mean()
    return (filled[column].fillna(real[column].median()) - real[column]).abs().mean()


def compare_imputations(name, directory, use_saved_model):
    real, rng = DATABASES[name](directory), np.random.default_rng(0)
    ids = real["subjects"]["id"].head(MAX_SUBJECTS)
    real = {key: table[table["id"].isin(ids)].reset_index(drop=True) for key, table in real.items()}
    gappy = {
        key: real[key].assign(
            **real[key][columns].mask(rng.random((len(real[key]), len(columns))) < HIDDEN_FRACTION)
        )
        for key, columns in HIDDEN_COLUMNS[name].items()
    }
    start_time = time.process_time()
    keys = {"id": "id", "time": "time"}
    linked = tsgen.fit(gappy, **keys).impute(gappy) if use_saved_model else tsgen.impute(gappy, **keys)
    print(f"{name}: {time.process_time() - start_time:.0f} s")
    for key, columns in HIDDEN_COLUMNS[name].items():
        alone = tsgen.impute(gappy[key], id="id", time=None if key == "subjects" else "time")
        for column in columns:
            rows = gappy[key][column].isna() & real[key][column].notna()
            errors = [compute_error(filled[rows], real[key][rows], column) for filled in (alone, linked[key])]
            print(
                f"  {key}.{column}: alone {errors[0]:.3g}, linked {errors[1]:.3g}, ratio {errors[1] / errors[0]:.2f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--databases", nargs="+", default=list(HIDDEN_COLUMNS), choices=HIDDEN_COLUMNS)
    parser.add_argument("--saved", action="store_true", help="use the imputer that `tsgen.fit` saves")
    arguments = parser.parse_args()
    for database in arguments.databases:
        compare_imputations(database, arguments.directory, arguments.saved)
