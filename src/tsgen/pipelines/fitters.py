"""The `fit` protocol through which the table commands train any model."""

import time
from typing import TYPE_CHECKING, Protocol

from tsgen.data.series import Series
from tsgen.errors import TsgenError
from tsgen.models.protocols import Capability, NumpyModel, Task, select_task
from tsgen.pipelines.fit_options import FitOptions, check_imputer
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.validation_error import HeldOutRecord
from tsgen.serialization.registry import NUMPY_CLASS_PATHS, find_numpy_class
from tsgen.tables.codec import Codec

if TYPE_CHECKING:
    from tsgen.pipelines.hydra_adapter import NetworkFitter

MIN_BUDGET_SECONDS = 0.01


class Fitter(Protocol):
    """A model with validated settings that is not fitted yet."""

    capabilities: Capability
    task: Task  # what the model is trained for
    past_only: bool

    def fit(self, codec: Codec, series: Series) -> FittedPipeline: ...


def create_fitter(fit_options: FitOptions, task: Task, start_time: float | None = None) -> Fitter:
    """Validate `fit_options` for its model. With a `start_time`, the elapsed time counts against the budget."""
    fitter: Fitter
    if model_class := find_numpy_class(fit_options.model):
        fitter = NumpyFitter(model_class, fit_options, task, start_time or time.perf_counter())
    else:
        fitter = _create_network_fitter(fit_options, task, start_time)
    if task == "fill":
        check_imputer(fit_options.model, fitter.capabilities)
    return fitter


def _create_network_fitter(fit_options: FitOptions, task: Task, start_time: float | None) -> NetworkFitter:
    from tsgen.pipelines.hydra_adapter import NetworkFitter  # imports torch, which takes seconds

    budget = get_remaining_seconds(fit_options.budget, start_time) if start_time else fit_options.budget
    return NetworkFitter(fit_options.replace(budget=budget), task)


class NumpyFitter:
    def __init__(
        self, model_class: type[NumpyModel], fit_options: FitOptions, task: Task, start_time: float
    ) -> None:
        check_device(fit_options)
        self.model_class, self.fit_options, self.start_time = model_class, fit_options, start_time
        self.settings = model_class.Settings(**fit_options.get_settings(fit_options.model))
        self.capabilities, self.past_only = model_class.capabilities, fit_options.past_only
        self.task = select_task(self.capabilities, task)

    def fit(self, codec: Codec, series: Series) -> FittedPipeline:
        fit_options, past_only, schema = self.fit_options, self.past_only, codec.infer_schema(series)
        budget = get_remaining_seconds(fit_options.budget, self.start_time)
        if overrides := self.model_class.get_network_overrides(series, self.settings, budget, past_only):
            fit_options = fit_options.replace(device="cpu", overrides=[*fit_options.overrides, *overrides])
            module, _ = _create_network_fitter(fit_options, self.task, self.start_time).train_module(
                codec, series
            )
            model = module.serializable_model
        else:
            model = self.model_class.fit(series, schema, self.settings, fit_options.seed, budget, past_only)
        errors = model.get_held_out_errors(past_only)
        record = None if errors is None else HeldOutRecord.from_errors(model, errors, codec, past_only)
        return FittedPipeline(model, codec, record)


def check_device(fit_options: FitOptions) -> None:
    if fit_options.device in ("auto", "cpu"):
        return
    if fit_options.model in NUMPY_CLASS_PATHS:
        raise TsgenError(
            f"--device {fit_options.device}: {fit_options.model} runs on the CPU. "
            "Leave it out, or name a network with --model."
        )
    from tsgen.models.devices import choose_device  # imports torch

    choose_device(fit_options.device.replace("gpu", "cuda"))


def get_remaining_seconds(budget: float | None, start_time: float) -> float | None:
    return budget and max(budget - (time.perf_counter() - start_time), MIN_BUDGET_SECONDS)
