"""Fit on half of the subjects of a database, and score the sampled tables against the other half.

python benchmarks/linked_tables.py DIRECTORY [--databases NAME ...] [--seeds 0] [--samples 3] [--scale 10]
python benchmarks/linked_tables.py DIRECTORY --peer mostlyai|sdv PEER/bin/python
"""

import argparse
import logging
import resource
import subprocess
import time
from pathlib import Path

import pandas as pd
from cohort_scores import (
    compute_closer_share,
    compute_detection_auc,
    select_training_ids,
    split_versions,
    stack_tables,
    summarize_histories,
)
from linked_databases import DATABASES
from statsmodels.duration.hazard_regression import PHReg

import tsgen

MAX_LABELS = 20  # of a column, each with its own summaries


def split_database(tables, seed):
    ids = select_training_ids(tables["subjects"].id, seed)
    return [
        {
            name: table[table.id.isin(ids) == is_training].reset_index(drop=True)
            for name, table in tables.items()
        }
        for is_training in (True, False)
    ]


def replicate_subjects(tables, count):
    """Repeat every subject under new ids, to measure how time and memory scale."""
    return {
        name: pd.concat(
            [table.assign(id=table.id * count + copy) for copy in range(count)], ignore_index=True
        )
        for name, table in tables.items()
    }


def summarize_subjects(versions):
    """Summarize each event table as a whole and for each label, and its first and last times against the others'."""
    subjects = stack_tables([tables["subjects"] for tables in versions], "id")
    parts, spans = [summarize_histories(subjects.assign(time=0), "time")], []
    for name in sorted(versions[0].keys() - {"subjects"}):
        rows = stack_tables([tables[name] for tables in versions], "id")
        parts.append(summarize_histories(rows, "time"))
        spans.append(rows.time.groupby(["version", "id"]).agg(["min", "max"]))
        labels = rows.select_dtypes(exclude="number")
        for column in labels:
            for label in labels[column].value_counts().index[:MAX_LABELS]:
                parts.append(
                    summarize_histories(rows[rows[column] == label].drop(columns=list(labels)), "time")
                )
    parts += [span - spans[0] for span in spans[1:]]
    if "futime" in subjects:
        parts += [span.sub(subjects.futime, axis=0) for span in spans]
    return split_versions(pd.concat(parts, axis=1, ignore_index=True).reindex(subjects.index))


def fit_nafld_effects(tables):
    """Cox log hazard ratios of death, from one model for each definition of diabetes."""
    subjects, diabetes = tables["subjects"], tables["diagnoses"].query("event == 'diabetes'")
    effects = {}
    for name, rows in {"diabetes ever": diabetes, "diabetes by day 0": diabetes[diabetes.time <= 0]}.items():
        covariates = subjects[["age", "male"]].assign(**{name: subjects.id.isin(rows.id)}).astype(float)
        model = PHReg(
            subjects.futime.astype(float), covariates, subjects.status.astype(float), missing="drop"
        )
        effects |= dict(zip(covariates, model.fit().params, strict=True))
    return pd.Series(effects)


def compute_eventless_share(tables):
    event_ids = pd.concat([table.id for name, table in tables.items() if name != "subjects"])
    return 1 - tables["subjects"].id.isin(event_ids).mean()


def score_sample(name, training, holdout, sample, seed):
    summaries = summarize_subjects([training, holdout, sample])
    scores = {f"rows ratio, {table}": len(sample[table]) / len(training[table]) for table in training} | {
        "share without events, real": compute_eventless_share(training),
        "share without events": compute_eventless_share(sample),
        "detection AUC": compute_detection_auc(*summaries[1:], seed),
        "closer to training": compute_closer_share(*summaries),
    }
    if name == "nafld":
        scores |= (
            (fit_nafld_effects(sample) / fit_nafld_effects(training)).add_prefix("Cox ratio, ").to_dict()
        )
    return scores


def sample_from_tsgen(training, seed, sample_count):
    """Yield each sample, and the CPU seconds of the fit and of that sample."""
    start_time = time.process_time()
    fitted = tsgen.fit(training, id="id", time="time", seed=seed)
    fit_seconds = time.process_time() - start_time
    for index in range(sample_count):
        start_time = time.process_time()
        sample = fitted.sample(gaps=True, seed=seed + index)
        yield sample, fit_seconds + time.process_time() - start_time


def sample_from_peer(training, seed, peer, python, prefix):
    """A peer takes minutes, so its sample is cached in a directory whose name starts with `prefix`."""
    real_directory, synthetic_directory = (Path(f"{prefix}-{part}") for part in ("real", peer))
    if not synthetic_directory.exists():
        real_directory.mkdir(parents=True, exist_ok=True)
        for name, table in training.items():
            table.to_parquet(real_directory / f"{name}.parquet")
        script = Path(__file__).with_name("linked_peers.py")
        subprocess.run([python, script, peer, real_directory, synthetic_directory, str(seed)], check=True)
    sample = {name: pd.read_parquet(synthetic_directory / f"{name}.parquet") for name in training}
    yield sample, sample["subjects"].attrs["seconds"]


def score_database(name, seed, options):
    training, holdout = split_database(DATABASES[name](options.directory), seed)
    if options.scale:
        ((_, seconds),) = sample_from_tsgen(replicate_subjects(training, options.scale), seed, 1)
        return [{"seconds": seconds, "peak MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}]
    if options.peer:
        samples = sample_from_peer(training, seed, *options.peer, options.cache / f"{name}-{seed}")
    else:
        samples = sample_from_tsgen(training, seed, options.samples)
    return [score_sample(name, training, holdout, sample, seed) | {"seconds": s} for sample, s in samples]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains data/tables/*.csv.gz")
    parser.add_argument("--databases", nargs="+", default=["nafld"], choices=DATABASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="of the split and the fit")
    parser.add_argument("--samples", type=int, default=3, help="for each fit")
    parser.add_argument("--scale", type=int, help="only measure time and memory, on this many copies")
    parser.add_argument("--peer", nargs=2, metavar=("NAME", "PYTHON"), help="score this peer instead")
    parser.add_argument("--cache", type=Path, default=Path("runs/peer"), help="for the peers' samples")
    options = parser.parse_args()
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    for name in options.databases:
        scores = pd.DataFrame([row for seed in options.seeds for row in score_database(name, seed, options)])
        print(name, scores.agg(["mean", "min", "max"]).T.round(3).to_string(), sep="\n")
