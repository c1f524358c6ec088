"""python benchmarks/codes.py [fidelity | imputation | scaling]: categories of many codes, on simulated claims.

Each table has codes with Zipf frequencies, repeats, successors, codes of one sex or age, a cost and a description.
"""

import argparse
import logging
import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd

import tsgen

KEYS = {"id": "patient", "time": "day"}
SIZES = [(levels, rows) for rows in (50_000, 500_000) for levels in (70, 2_000, 20_000)]


def simulate_claims(level_count: int, row_count: int, seed: int = 0) -> pd.DataFrame:
    """The codes' properties depend only on `level_count`, so two seeds give two samples of one population."""
    rng = np.random.default_rng(level_count)
    chapters = rng.integers(20, size=level_count)
    labels = np.array([f"{chr(65 + c)}{i // 10:02}.{i % 10}" for i, c in enumerate(chapters)])
    frequencies = 1 / (np.arange(level_count) + 3)
    is_female_only, is_chronic = rng.random(level_count) < 0.15, rng.random(level_count) < 0.5
    age_effects = rng.normal(size=20)[chapters]
    log_costs = 4 + 0.6 * rng.normal(size=20)[chapters] + 0.6 * rng.normal(size=level_count)
    successors = rng.choice(level_count, level_count, p=frequencies / frequencies.sum())

    rng, count = np.random.default_rng(seed), row_count // 10
    is_female, ages = rng.random(count) < 0.5, rng.integers(18, 91, count)
    lengths = rng.poisson(9, count) + 1
    codes = np.zeros((count, lengths.max()), int)
    for position in range(lengths.max()):
        candidates = rng.choice(level_count, (count, 30), p=frequencies / frequencies.sum())
        scores = age_effects[candidates] * (ages[:, None] - 54) / 30 + rng.gumbel(size=candidates.shape)
        scores[is_female_only[candidates] & ~is_female[:, None]] = -np.inf
        drawn = candidates[np.arange(count), scores.argmax(1)]
        if position:
            own = codes[np.arange(count), rng.integers(position, size=count)]
            drawn = np.where(rng.random(count) < 0.1 + 0.5 * is_chronic[own], own, drawn)
            following = successors[codes[:, position - 1]]
            follows = (rng.random(count) < 0.2) & (is_female | ~is_female_only[following])
            drawn = np.where(follows, following, drawn)
        codes[:, position] = drawn
    patients, positions = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
    levels = codes[patients, positions]
    noise = 0.3 * rng.normal(size=count)[patients] + 0.3 * rng.normal(size=len(levels))
    return pd.DataFrame(
        {
            "patient": patients,
            "day": rng.integers(1, 60, codes.shape).cumsum(1)[patients, positions],
            "sex": np.where(is_female, "F", "M")[patients],
            "age": ages[patients],
            "icd": labels[levels],
            "description": np.char.add("condition ", levels.astype(str)),
            "cost": np.exp(log_costs[levels] + noise).round(2),
        }
    )


def measure_codes(real: pd.DataFrame, table: pd.DataFrame) -> dict[str, float]:
    """Compare `table` with `real`. Codes that fewer than 5 real patients have count as one pooled code."""
    holder_counts = real.groupby("icd").patient.nunique()
    shared, head = holder_counts.index[holder_counts >= 5], holder_counts.index[holder_counts >= 30]
    real, table = (x.assign(icd=x.icd.where(x.icd.isin(shared), "pooled")) for x in (real, table))
    real, table = (
        x.assign(previous=x.groupby("patient").icd.shift(), cost=np.log(x.cost)) for x in (real, table)
    )
    is_shared = table.icd != "pooled"
    pairs = real[real.previous.isin(head) & (real.icd != real.previous) & (real.icd != "pooled")]
    successors = pairs.groupby("previous").icd.agg(lambda codes: codes.mode()[0])
    after_head = table[table.previous.isin(head)]
    female_codes = head[real.groupby("icd").sex.agg(lambda sexes: (sexes == "F").all())[head]]
    frequencies = [x.icd.value_counts(normalize=True) for x in (real, table)]
    descriptions = real.groupby("icd").description.first()
    return {
        "distance of frequencies": frequencies[0].sub(frequencies[1], fill_value=0).abs().sum() / 2,
        "shared codes that occur": shared.isin(table.icd).mean(),
        "pooled rows": 1 - is_shared.mean(),
        "repeats": table.duplicated(["patient", "icd"])[is_shared].mean(),
        "usual successor": (after_head.icd == after_head.previous.map(successors)).mean(),
        "women's codes in men": (table.sex[table.icd.isin(female_codes)] == "M").mean(),
        "age by code, correlation": table.age.corr(table.icd.map(real.groupby("icd").age.mean())),
        "cost by code, correlation": table.cost.corr(table.icd.map(real.groupby("icd").cost.mean())),
        "right description": (table.description == table.icd.map(descriptions))[is_shared].mean(),
    }


def print_fidelity() -> None:
    for level_count in (70, 2_000, 20_000):
        real, holdout = (simulate_claims(level_count, 50_000, seed) for seed in (0, 1))
        tables = {
            "real": real,
            "holdout": holdout,
            "sample": tsgen.fit(real, model="rowwise", **KEYS).sample(),
        }
        scores = pd.DataFrame({name: measure_codes(real, table) for name, table in tables.items()})
        print(scores.rename_axis(columns=f"{level_count:,} codes").round(3).to_string())


def print_imputation() -> None:
    for level_count in (70, 2_000, 20_000):
        real = simulate_claims(level_count, 50_000).drop(columns="description")
        is_hidden = np.random.default_rng(2).random(len(real)) < 0.1
        visible = real.assign(icd=real.icd.mask(is_hidden))
        mode = visible.icd.mode()[0]
        fills = {
            "mode": visible.icd.fillna(mode),
            "last value": visible.groupby("patient").icd.ffill().fillna(mode),
            "patient's mode": visible.groupby("patient").icd.transform(
                lambda x, mode=mode: x.fillna([*x.mode(), mode][0])
            ),
            "tsgen": tsgen.impute(visible, model="linear", **KEYS).icd,  # every model fills codes alike
        }
        accuracies = (f"{name} {(fill == real.icd)[is_hidden].mean():.3f}" for name, fill in fills.items())
        print(f"{level_count:,} codes, accuracy: {', '.join(accuracies)}")


def print_cost(level_count: int, row_count: int) -> None:
    real, start = simulate_claims(level_count, row_count), time.process_time()
    model, fitted = tsgen.fit(real, **KEYS), time.process_time()
    model.sample()
    print(
        f"{level_count:,} codes, {row_count:,} rows: fit {fitted - start:.0f} s, sample {time.process_time() - fitted:.0f} s, "
        f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["fidelity", "imputation", "scaling"])
    parser.add_argument("--size", type=int, nargs=2, metavar=("LEVELS", "ROWS"), help="one size of `scaling`")
    arguments = parser.parse_args()
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    if arguments.size:
        print_cost(*arguments.size)
    elif arguments.benchmark == "scaling":
        for size in SIZES:  # in a process of its own, for its peak memory
            subprocess.run([sys.executable, __file__, "scaling", "--size", *map(str, size)], check=True)
    else:
        {"fidelity": print_fidelity, "imputation": print_imputation}[arguments.benchmark]()
