"""A run of the training app, from its config to the files in its directory."""

import json
import sys
import time
from contextlib import ExitStack
from copy import copy
from pathlib import Path

from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig, OmegaConf
from rich.console import Console

from tsgen.atomic_write import write_text
from tsgen.config import convert_config_to_dict, instantiate_config
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.experiments.gpu_slots import run_in_slot
from tsgen.experiments.run_directory import METRICS_FILE, MODEL_FILE, REPLAY_FILE, RESUME_FILE
from tsgen.experiments.scoring import EvalSettings, score_run
from tsgen.experiments.sweeps import get_table_versions
from tsgen.experiments.wandb_logger import WeightsAndBiases
from tsgen.serialization.archive import write_records
from tsgen.serialization.model_record import ModelRecord
from tsgen.training.trainer import TrainingResult, fit, is_generation_run

SWEEP_CACHE_DIRECTORY = ".cache"

_latest_data: dict[str, SeriesDataModule] = {}  # what this process prepared for its previous job


def train_and_score(config: DictConfig, directory: Path, jobs_per_gpu: int | None) -> dict[str, float]:
    """`jobs_per_gpu` is None outside a sweep."""
    EvalSettings(**config.eval)
    logger = instantiate_config(config.logger, save_dir=directory)
    if jobs_per_gpu is None:
        return _run_job(config, config, load_data(config), logger, directory, cache_directory=None)
    data = _load_data_once(config, directory.parent)
    cache_directory = directory.parent / SWEEP_CACHE_DIRECTORY

    def run_on_devices(devices: object) -> dict[str, float]:
        placed = config.copy()
        placed.trainer.devices = devices
        # A copy, because Lightning attaches its trainer to the data module.
        return _run_job(config, placed, copy(data), logger, directory, cache_directory)

    return run_in_slot(config.trainer, jobs_per_gpu, run_on_devices)


def load_data(config: DictConfig) -> SeriesDataModule:
    data: SeriesDataModule = instantiate_config(config.data)
    data.prepare_splits(hold_out=not is_generation_run(config))
    return data


def _load_data_once(config: DictConfig, sweep_directory: Path) -> SeriesDataModule:
    key = repr(
        (
            sweep_directory,
            convert_config_to_dict(config.data),
            is_generation_run(config),
            get_table_versions(config),
        )
    )
    if key not in _latest_data:
        _latest_data.clear()
        _latest_data[key] = load_data(config)
    return _latest_data[key]


def _run_job(
    config: DictConfig,
    placed: DictConfig,
    data: SeriesDataModule,
    logger: Logger,
    directory: Path,
    cache_directory: Path | None,
) -> dict[str, float]:
    """`placed` is the config with this job's devices."""
    with ExitStack() as held:
        if isinstance(logger, WeightsAndBiases):
            held.enter_context(logger.track_run(config, is_generation_run(config)))

        fitted = fit(placed, data, directory / RESUME_FILE, logger)
        write_records(
            directory / MODEL_FILE,
            [ModelRecord.from_model(fitted.model.serializable_model, data.dump_codec())],
        )
        if config.budget:
            write_text(directory / REPLAY_FILE, _format_replay_config(config, fitted))
        scoring = " Scoring..." * bool(config.eval.repeats)
        print(f"Trained {config.model.name} in {fitted.seconds:.0f} s.{scoring}", file=sys.stderr)

        began = time.perf_counter()
        report = score_run(fitted, data, placed, directory, cache_directory)
        metrics = {"train_seconds": fitted.seconds, "evaluation_seconds": time.perf_counter() - began}
        metrics |= fitted.step_counts | (report.scores.to_flat_dict() if report else {})
        if fitted.resumed_from is not None:
            metrics["resumed_from"] = fitted.resumed_from
        if report:
            report.write(directory / "report.html")
            Console(highlight=False).print(report.scores.build_table(report.subject))
        if isinstance(logger, WeightsAndBiases):
            logger.publish_results(metrics, report, directory / MODEL_FILE, private=data.private)

    print(f"Report: {directory / 'report.html'}" if report else f"Model: {directory / MODEL_FILE}")
    write_text(directory / METRICS_FILE, json.dumps(metrics, indent=2) + "\n")
    (directory / RESUME_FILE).unlink(missing_ok=True)
    return metrics


def _format_replay_config(config: DictConfig, fitted: TrainingResult) -> str:
    """Return the config as YAML, with the step counts that were reached in place of the budget."""
    return OmegaConf.to_yaml(OmegaConf.merge(config, {"budget": None, "model": fitted.step_counts}))
