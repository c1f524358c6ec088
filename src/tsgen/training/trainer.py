"""The one training path: build a model for some data, and train it."""

import logging
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from omegaconf import DictConfig

from tsgen.config import RunSettings, instantiate_config, resolve_class
from tsgen.data.batch import Batch
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.errors import DivergedError, TsgenError
from tsgen.models.base import Generator, Imputer, Model
from tsgen.models.devices import choose_device
from tsgen.models.neural_imputer import NeuralImputer
from tsgen.models.protocols import select_task
from tsgen.models.seeding import BUILD_STREAM, FINISH_STREAM, fork_seeded_rng, seed_generators
from tsgen.nn.precision import flush_denormals
from tsgen.signals import override_stop_handler
from tsgen.training.averaging import WeightAverage
from tsgen.training.checkpoints import Checkpoints, StopOnSignal
from tsgen.training.distributed import Rank, start_other_ranks
from tsgen.training.early_stopping import RestoreBestWeights
from tsgen.training.progress import LossHistory, PhaseProgressBar
from tsgen.training.schedule import Schedule
from tsgen.training.static_step import use_static_step
from tsgen.training.validation import compute_generation_error, compute_imputation_error


@dataclass
class TrainingResult:
    model: Model
    seconds: float
    step_counts: dict[str, int]
    curves: dict[str, list[tuple[int, float]]]
    resumed_from: int | None


def is_generation_run(config: DictConfig) -> bool:
    """Return whether the run generates series, as opposed to imputing."""
    capabilities = cast(type[Model], resolve_class(config.model)).capabilities
    return select_task(capabilities, "sample" if config.data.task == "generate" else "fill") == "sample"


def fit(
    config: DictConfig,
    data: SeriesDataModule,
    checkpoint: Path | None = None,
    logger: Logger | None = None,
    rank: Rank | None = None,
) -> TrainingResult:
    """Train on data that is already arranged. With a `checkpoint` path, save to it and resume from it."""
    run = RunSettings.from_config(config)
    with (
        _silence_lightning(),
        flush_denormals(),
        torch.enable_grad(),
        fork_seeded_rng(run.seed, BUILD_STREAM),
        ExitStack() as ranks,
    ):
        model: Model = instantiate_config(config.model, data.schema)
        for_phases = run.budget and run.budget - model.estimate_finish_seconds(run.budget)
        schedule = Schedule(model, run.seed, for_phases)
        history, stop, held_out = LossHistory(schedule), StopOnSignal(model), data.make_validation_batches()
        average = WeightAverage(model) if model.settings.average else None
        callbacks: list[Callback] = [schedule, average] if average else [schedule]
        data, compute_error = _prepare_validation(model, data, held_out, run.select_checkpoint)
        if compute_error:
            callbacks.append(RestoreBestWeights(schedule, compute_error, average, not run.select_checkpoint))
        callbacks += [history, stop]
        if run.progress and rank is None:
            callbacks.append(PhaseProgressBar(schedule))
        if checkpoint:
            callbacks.append(Checkpoints(checkpoint, run.checkpoint_every, schedule, data.visible.values))
        earlier = checkpoint if checkpoint and checkpoint.exists() else None
        resumed_from = torch.load(earlier, "cpu", weights_only=True)["iteration"] if earlier else None

        trainer = _build_trainer(config, rank, callbacks, logger)
        if rank is None and trainer.world_size > 1 and schedule.phases:
            first = ranks.enter_context(
                start_other_ranks(trainer.world_size, partial(fit, config, data, checkpoint, None))
            )
            trainer = _build_trainer(config, first, callbacks, logger)

        if run.progress and rank is None and schedule.phases:
            print(f"Training {model.name} on {trainer.strategy.root_device}.", file=sys.stderr)
        began = time.perf_counter()
        with torch.no_grad():
            model.prepare_training(data.train)
        schedule.seconds = schedule.phase_began = time.perf_counter() - began
        if schedule.phases:
            with (
                use_static_step(model, trainer, data.train, run),
                override_stop_handler(),
                _add_phase_to_error(model, checkpoint),
            ):
                trainer.fit(model, datamodule=data, ckpt_path=earlier, weights_only=True)
        if stop.stopped or stop.received:
            raise KeyboardInterrupt
        ranks.close()

        began = time.perf_counter()
        model.to(trainer.strategy.root_device).eval()
        if rank is None:
            seed_generators(run.seed, *FINISH_STREAM)
            _finalize_model(model, data, held_out, began + (run.budget or math.inf) - schedule.seconds)
    seconds = schedule.seconds + time.perf_counter() - began
    return TrainingResult(model, seconds, schedule.step_counts, history.curves, resumed_from)


def _prepare_validation(
    model: Model, data: SeriesDataModule, held_out: tuple[Batch, Batch] | None, select_checkpoint: bool
) -> tuple[SeriesDataModule, Callable[[], torch.Tensor] | None]:
    """Return the data to train on, and a function for the model's validation error if the run uses one."""
    stops_early = isinstance(model, NeuralImputer) and model.settings.early_stopping
    if held_out and isinstance(model, Imputer) and (select_checkpoint or stops_early):
        return data, partial(compute_imputation_error, model, *held_out)
    if select_checkpoint and isinstance(model, Generator):
        data, windows = data.hold_out_windows()
        return data, partial(compute_generation_error, model, windows) if windows else None
    return data, None


def _build_trainer(
    config: DictConfig, rank: Rank | None, callbacks: list[Callback], logger: Logger | None
) -> Trainer:
    # By default, Lightning would treat a Slurm job's other tasks as ranks of this run.
    placement: dict[str, object] = (
        {"strategy": rank.make_strategy()} if rank else {"plugins": LightningEnvironment()}
    )
    if config.trainer.accelerator in ("auto", "gpu", "mps"):  # on a Mac, Lightning would choose MPS
        placement["accelerator"] = choose_device(config.trainer.accelerator.replace("gpu", "cuda")).type
    try:
        trainer: Trainer = instantiate_config(
            config.trainer, callbacks=callbacks, logger=logger or False, **placement
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise TsgenError(f"trainer: {' '.join(str(error).split())}") from error
    if trainer.num_nodes > 1:
        raise TsgenError("A run stays on one machine. To use more, spread a sweep's jobs over them.")
    return trainer


@torch.no_grad()
def _finalize_model(
    model: Model, data: SeriesDataModule, held_out: tuple[Batch, Batch] | None, deadline: float
) -> None:
    model.finish_training(data.train, deadline)
    if held_out and data.validation and isinstance(model, Imputer):
        model.tune_on_windows(*(batch.to(model.device) for batch in held_out))
        model.tune_on_series(data.validation)


@contextmanager
def _add_phase_to_error(model: Model, checkpoint: Path | None) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        kept = f"The last good checkpoint is {checkpoint}. " if checkpoint and checkpoint.exists() else ""
        raise DivergedError(
            f"Training stopped in the {model.phase.name} phase, at iteration {model.iteration}: {error}. "
            f"{kept}Try a lower learning rate."
        ) from error


@contextmanager
def _silence_lightning() -> Iterator[None]:
    """Silence Lightning's banners and advice."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        yield
