"""Measure the overhead of Lightning, logging and data loading in each model's training step.

python benchmarks/framework_share.py [MODEL ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import torch

from tsgen.config import CONFIG_DIRECTORY, compose_config, instantiate_config, resolve_class
from tsgen.experiments.job import load_data
from tsgen.models.base import Generator, Model
from tsgen.training.trainer import fit


def measure_step_seconds(name, run_directory):
    is_generator = issubclass(resolve_class(compose_config([f"model={name}"]).model), Generator)
    config = compose_config(
        [f"model={name}", "data=stocks" if is_generator else "data=physionet", "budget=4s", "progress=false"]
    )
    data = load_data(config)
    step_intervals, step = [], Model.training_step

    def run_timed_step(model, batch):
        start = time.thread_time()
        step(model, batch)
        step_intervals.append((start, time.thread_time()))

    Model.training_step = run_timed_step
    # Disable validation, which would be counted as framework overhead.
    data.validation = None
    try:
        fit(
            config,
            data,
            run_directory / "resume.ckpt",
            instantiate_config(config.logger, save_dir=run_directory),
        )
    finally:
        Model.training_step = step
    step_seconds, overhead_seconds = (
        torch.tensor(step_intervals, dtype=torch.float64).flatten().diff()[1:].view(-1, 2).T.flip(0)
    )
    return step_seconds.mean(), overhead_seconds[1:].mean()  # the first interval includes a checkpoint


if __name__ == "__main__":
    torch.set_num_threads(1)
    names = sys.argv[1:] or sorted(
        path.stem for path in CONFIG_DIRECTORY.glob("model/*.yaml") if "_" not in path.stem
    )
    for name in names:
        has_steps = resolve_class(compose_config([f"model={name}"]).model).phases is not Model.phases
        if has_steps and name != "stacked":  # its only steps are gapfill's
            with tempfile.TemporaryDirectory() as directory:
                step_seconds, overhead_seconds = measure_step_seconds(name, Path(directory))
            print(
                f"{name}: {1000 * step_seconds:.1f} ms + {1000 * overhead_seconds:.2f} ms, {overhead_seconds / (step_seconds + overhead_seconds):.1%}"
            )
