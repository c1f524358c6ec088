"""Measure the CPU time that each job of a sweep spends outside training, on one thread.

python benchmarks/job_overhead.py
"""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import torch
from reference import measure_reference_seconds

from tsgen.config import compose_config
from tsgen.experiments.launch import start_run

JOB = ["model=gtgan", "data=energy", "drop=0.5", "budget=3s", "eval=quick", "progress=false"]

if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        for name, period in {"first job, with the controls": 1, "later job": 2}.items():
            config, reference_before = (
                compose_config([*JOB, f"model.p_mle={period}"]),
                measure_reference_seconds(),
            )
            start = time.process_time()
            with contextlib.redirect_stdout(io.StringIO()):
                metrics = start_run(config, Path(directory, str(period)), in_sweep=True)
            seconds = time.process_time() - start - metrics["train_seconds"]
            print(
                f"{name}: {seconds:.0f} s, {2 * seconds / (reference_before + measure_reference_seconds()):.0f} units"
            )
