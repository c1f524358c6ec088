"""Fit MOSTLY AI's engine to a table and sample as many series. synthesis.py runs this in the peer's environment.

python benchmarks/synthesis_peer.py REAL.parquet ID SEED SYNTHETIC.parquet
"""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from mostlyai import engine

MAX_MINUTES = 5


def train_model(workspace, table, max_minutes=MAX_MINUTES, **options):
    engine.split(table, workspace_dir=workspace, model_type="TABULAR", **options)
    engine.analyze(workspace_dir=workspace)
    engine.encode(workspace_dir=workspace)
    engine.train(workspace_dir=workspace, max_training_time=max_minutes, device="cpu")
    return workspace


def generate_table(workspace, **options):
    engine.generate(workspace_dir=workspace, device="cpu", **options)
    return pd.read_parquet(workspace / "SyntheticData")


def synthesize_table(real, id_column, directory):
    """A flat model of the static columns, then a sequence model given them."""
    static = [
        name
        for name in real.columns.drop(id_column)
        if real.groupby(id_column)[name].nunique(dropna=False).max() == 1
    ]
    subjects = real[[id_column, *static]].drop_duplicates(id_column)
    synthetic_subjects = subjects[[id_column]]
    if static:
        flat = train_model(directory / "flat", subjects[static])
        synthetic_subjects = generate_table(flat, sample_size=len(subjects)).assign(
            **{id_column: range(len(subjects))}
        )
    keys = {"ctx_primary_key": id_column, "tgt_context_key": id_column}
    sequences = train_model(directory / "sequences", real.drop(columns=static), ctx_data=subjects, **keys)
    rows = generate_table(sequences, ctx_data=synthetic_subjects)
    return rows.astype({id_column: synthetic_subjects[id_column].dtype}).merge(
        synthetic_subjects, on=id_column
    )[list(real)]


if __name__ == "__main__":
    source, id_column, seed, target = sys.argv[1:]
    torch.set_num_threads(1)
    engine.set_random_state(int(seed))
    real, start = pd.read_parquet(source), time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        synthetic = synthesize_table(real, id_column, Path(directory))
    synthetic.attrs["seconds"] = time.process_time() - start
    synthetic.to_parquet(target)
