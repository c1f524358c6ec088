"""Kill runs with SIGKILL at random times, resume them, and compare their weights with an uninterrupted run's.

python benchmarks/kills.py
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tsgen.serialization.archive import read_records

COMMON_OVERRIDES = "data=sines data.series=500 drop=0.3 eval=none progress=false checkpoint_every=0.05s"
KILL_COUNTS = {
    "model=gtgan model.k_ae=100 model.k_joint=150": 7,
    "model=e2gan model.k_pretrain=250 model.iterations=300": 7,
    "model=flowmatch model.iterations=400": 6,
}


def start_training(*overrides):
    command = [sys.executable, "-m", "tsgen.train", *overrides]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, **quiet)


def get_checkpoint_mtime(run_directory):
    return (
        (run_directory / "resume.ckpt").stat().st_mtime_ns
        if (run_directory / "resume.ckpt").exists()
        else None
    )


def check_resumed_weights(settings, kill_count, reference_directory, killed_directory):
    assert start_training(*settings, f"hydra.run.dir={reference_directory}").wait() == 0
    seconds = json.loads((reference_directory / "metrics.json").read_text())["train_seconds"]
    for kill_index in range(kill_count):
        previous_mtime = get_checkpoint_mtime(killed_directory)
        run = (
            start_training(f"resume={killed_directory}")
            if kill_index
            else start_training(*settings, f"hydra.run.dir={killed_directory}")
        )
        while get_checkpoint_mtime(killed_directory) == previous_mtime and run.poll() is None:
            time.sleep(0.01)
        time.sleep(random.uniform(0, 1.2 * seconds / kill_count))
        assert run.poll() is None, "the run ended before it could be killed"
        run.kill()
        run.wait()
    assert start_training(f"resume={killed_directory}").wait() == 0
    first, second = (
        read_records(run_directory / "model.ckpt")[0].build("cpu").state_dict()
        for run_directory in (reference_directory, killed_directory)
    )
    return all(first[name].equal(second[name]) for name in first)


if __name__ == "__main__":
    for run, kill_count in KILL_COUNTS.items():
        with tempfile.TemporaryDirectory() as directory:
            is_identical = check_resumed_weights(
                f"{run} {COMMON_OVERRIDES}".split(),
                kill_count,
                Path(directory, "whole"),
                Path(directory, "broken"),
            )
        print(f"{run}: killed {kill_count} times, {'the same' if is_identical else 'DIFFERENT'} weights")
