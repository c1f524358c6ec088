"""Fit a peer to linked tables and sample as many subjects. linked_tables.py runs this in the peer's environment.

python benchmarks/linked_peers.py mostlyai|sdv REAL_DIRECTORY SYNTHETIC_DIRECTORY SEED

Both directories contain subjects.parquet and one file for each event table. The key is `id`.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

MOSTLYAI_MAX_MINUTES = 45  # of elapsed time for each table; the default is ten days


def load_mostlyai(seed):
    """A flat model of the subjects, then a sequence model of each event table with the subjects as context."""
    from mostlyai import engine
    from synthesis_peer import generate_table, train_model

    def synthesize_tables(subjects, events):
        with tempfile.TemporaryDirectory() as directory:
            flat = train_model(Path(directory, "subjects"), subjects.drop(columns="id"), MOSTLYAI_MAX_MINUTES)
            context = generate_table(flat, sample_size=len(subjects)).assign(id=range(len(subjects)))
            tables, keys = {"subjects": context}, {"ctx_primary_key": "id", "tgt_context_key": "id"}
            for name, table in events.items():
                model = train_model(
                    Path(directory, name), table, MOSTLYAI_MAX_MINUTES, ctx_data=subjects, **keys
                )
                tables[name] = generate_table(model, ctx_data=context)
        return tables

    engine.init_logging()
    engine.set_random_state(seed)
    return synthesize_tables


def load_sdv(seed):
    """HMASynthesizer, the multi-table synthesizer of SDV's public edition, with detected column types."""
    from sdv.metadata import Metadata
    from sdv.multi_table import HMASynthesizer

    def synthesize_tables(subjects, events):
        tables = {"subjects": subjects, **events}
        metadata = Metadata.detect_from_dataframes(tables, infer_keys=None)
        for name in tables:
            metadata.update_column("id", name, sdtype="id")
        metadata.set_primary_key("id", "subjects")
        for name in events:
            metadata.add_relationship("subjects", name, "id", "id")
        synthesizer = HMASynthesizer(metadata, verbose=False)
        synthesizer.fit(tables)
        return synthesizer.sample(len(subjects), "subjects")

    np.random.seed(seed)  # noqa: NPY002
    return synthesize_tables


if __name__ == "__main__":
    peer, real_directory, synthetic_directory, seed = sys.argv[1:]
    torch.set_num_threads(1)
    synthesize_tables = {"mostlyai": load_mostlyai, "sdv": load_sdv}[peer](int(seed))
    real = {path.stem: pd.read_parquet(path) for path in sorted(Path(real_directory).glob("*.parquet"))}
    start_time = time.process_time()
    synthetic = synthesize_tables(real.pop("subjects"), real)
    synthetic["subjects"].attrs["seconds"] = time.process_time() - start_time
    Path(synthetic_directory).mkdir(parents=True)
    for name, table in synthetic.items():
        table.to_parquet(Path(synthetic_directory, f"{name}.parquet"))
