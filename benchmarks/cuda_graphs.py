"""Time eager against graphed training iterations, and a sweep, on a CUDA GPU or else on the CPU.

python benchmarks/cuda_graphs.py steps [CASE ...]    milliseconds for an iteration of each model
python benchmarks/cuda_graphs.py sweep [OVERRIDE ...]    the GT-GAN paper's grid with the default method, scored
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import torch

from tsgen.config import compose_config
from tsgen.experiments.job import load_data
from tsgen.training.schedule import Schedule
from tsgen.training.trainer import fit

ENERGY, PHYSIONET = "data=energy drop=0.5", "data=physionet model.early_stopping=false"
CASES = {
    "gtgan": f"model=gtgan {ENERGY} model.calibrate=false",
    "gtgan_paper": f"experiment=gtgan_paper {ENERGY} model.k_ae=20 select_checkpoint=false",
    "e2gan": f"model=e2gan {PHYSIONET} model.k_pretrain=5",
    "flowmatch": f"model=flowmatch {ENERGY} model.calibrate=false",
    "gapfill": f"model=gapfill {PHYSIONET}",
}
SWEEP = f"experiment=gtgan_grid method=improved {ENERGY} progress=false"
WARM_UP_ITERATIONS, TIMED_ITERATIONS = 8, 42  # iterations; the timed count is a multiple of p_mle and of k
HAS_GPU = torch.cuda.is_available()


class TimingFinished(Exception):
    pass


def time_iteration(overrides):
    """Return the mean milliseconds of an iteration early in the last phase, Lightning and loading included."""
    config = compose_config([*overrides.split(), "progress=false"])
    data = load_data(config)
    timestamps, end_iteration = [], Schedule.on_train_batch_end

    def record_timestamp(schedule, *arguments):
        end_iteration(schedule, *arguments)
        if schedule.index == len(schedule.phases) - 1:
            timestamps.append(time.perf_counter())
        if len(timestamps) > WARM_UP_ITERATIONS + TIMED_ITERATIONS:
            raise TimingFinished

    Schedule.on_train_batch_end = record_timestamp
    try:
        fit(config, data)
    except TimingFinished:
        return 1000 * (timestamps[-1] - timestamps[WARM_UP_ITERATIONS]) / TIMED_ITERATIONS
    finally:
        Schedule.on_train_batch_end = end_iteration


def time_steps(names):
    modes = {"eager": "cuda_graphs=false", "static": "cuda_graphs=false static_shapes=true"}
    modes |= {"graphed": "cuda_graphs=true"} if HAS_GPU else {}
    print(f"| ms for an iteration | {' | '.join(modes)} | speed-up |\n{'| --- ' * (len(modes) + 2)}|")
    for name in names or CASES:
        times = [time_iteration(f"{CASES[name]} {mode}") for mode in modes.values()]
        cells = " | ".join(f"{value:.1f}" for value in [*times, times[0] / times[-1]])
        print(f"| `{name}` | {cells} |", flush=True)


def time_sweep(overrides):
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "tsgen.train", *SWEEP.split(), *overrides]
        start = time.perf_counter()
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        jobs = [json.loads(path.read_text()) for path in Path(directory).rglob("metrics.json")]
    print(f"{len(jobs)} jobs in {seconds:.0f} s")
    for key in ("train_seconds", "evaluation_seconds", "discriminative"):
        if values := [job[key] for job in jobs if key in job]:
            print(f"{key}: mean {mean(values):.3f}, from {min(values):.3f} to {max(values):.3f}")


if __name__ == "__main__":
    task, *arguments = sys.argv[1:] or ["steps"]
    torch.set_num_threads(1)
    print(f"{torch.cuda.get_device_name() if HAS_GPU else 'One CPU thread'}, PyTorch {torch.__version__}\n")
    {"steps": time_steps, "sweep": time_sweep}[task](arguments)
