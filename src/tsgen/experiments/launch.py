"""Starting a run in its directory, or continuing the one that is there."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omegaconf import DictConfig

from tsgen.config import RunSettings
from tsgen.errors import StoppedError
from tsgen.experiments.run_directory import RunDirectory
from tsgen.signals import override_stop_handler


def start_run(config: DictConfig, path: Path, in_sweep: bool = False) -> dict[str, float]:
    settings = RunSettings.from_config(config)  # refuse a bad value before the slow imports
    directory = RunDirectory(path)
    with (
        _convert_stop_signals(path),
        directory.hold_lock(),
        directory.claim_for_config(config, may_continue=in_sweep),
    ):
        return _complete_run(directory, settings.resolve_jobs_per_gpu() if in_sweep else None)


def resume_run(path: Path) -> dict[str, float]:
    directory = RunDirectory(path)
    directory.read_config()  # refuse a directory that is not a run's before putting a lock in it
    with _convert_stop_signals(path), directory.hold_lock():
        return _complete_run(directory, jobs_per_gpu=None)


@contextmanager
def _convert_stop_signals(path: Path) -> Iterator[None]:
    try:
        with override_stop_handler():
            yield
    except KeyboardInterrupt:
        raise StoppedError(f"Stopped. Continue with: python -m tsgen.train resume={path}") from None


def _complete_run(directory: RunDirectory, jobs_per_gpu: int | None) -> dict[str, float]:
    if (metrics := directory.read_metrics()) is not None:
        print(f"{directory.path} has finished already.", file=sys.stderr)
        return metrics
    from tsgen.experiments.job import train_and_score

    return train_and_score(directory.read_config(), directory.path, jobs_per_gpu)
