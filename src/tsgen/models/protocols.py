"""The interface that networks and NumPy models share. This module must not import torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.settings import ValidatedSettings

Task = Literal["fill", "sample"]

COVERAGE = 0.9  # nominal coverage of the interval around an imputed value
INTERVAL = 0.5 - COVERAGE / 2, 0.5 + COVERAGE / 2


@dataclass(frozen=True)
class SampleRequest:
    """The argument of `SeriesModel.generate_histories`.

    Attributes
    ----------
    count : int
        The number of series.
    length : int or None
        The number of rows per series. None follows the real series' lengths.
    given : mapping of int to float
        Fixed values, by column index in `Series.static_values`.
    gaps : bool
        Whether to reproduce the training data's missingness.
    optional : collection of int
        The columns of `Series.static_values` that have missing values even without `gaps`.
    optional_channels : collection of int
        The channels of `Series.values` that have missing values even without `gaps`.
    closed_times : ndarray
        The sorted integer times at which no series may have a row.
    """

    count: int
    length: int | None = None
    given: Mapping[int, float] = field(default_factory=dict)
    gaps: bool = False
    optional: Collection[int] = ()
    optional_channels: Collection[int] = ()
    closed_times: Array = field(default_factory=lambda: np.empty(0))


class Candidates(NamedTuple):
    """Two versions of the same generated series."""

    requested: Series
    observed: Series  # with the gaps and the lengths that real series would have


class Capability(Flag):
    """Flags that declare what a model supports. Combine them with `|` in the class attribute `capabilities`.

    Attributes
    ----------
    IMPUTES
        Implements `fill`.
    DRAWS
        Implements `draw_imputations`, for multiple imputation.
    CAUSAL
        Fits one model for each value of `past_only`, or only one with `both_directions=false`.
    INTERPOLATES
        Has no parameters, so columns are encoded for direct interpolation.
    GENERATES
        Implements `generate`, or with `HISTORIES` `generate_histories`.
    HISTORIES
        Also generates each series' static values, times, length and gaps.
    CANDIDATES
        Implements `generate_candidates`, so that samples are calibrated to the real moments.
    CLIPS_TAILS
        Computes the shared range itself, so its training data keeps the tails.
    CUDA_GRAPHS
        Set by the class keyword `supports_cuda_graphs=True`.
    """

    IMPUTES = auto()
    DRAWS = auto()
    CAUSAL = auto()
    INTERPOLATES = auto()
    GENERATES = auto()
    HISTORIES = auto()
    CANDIDATES = auto()
    CLIPS_TAILS = auto()
    CUDA_GRAPHS = auto()


def get_tasks(capabilities: Capability) -> list[Task]:
    required: dict[Task, Capability] = {"fill": Capability.IMPUTES, "sample": Capability.GENERATES}
    return [task for task, capability in required.items() if capability in capabilities]


def select_task(capabilities: Capability, preferred: Task) -> Task:
    """Return the task to train for: `preferred` if the model supports both, otherwise its only task."""
    tasks = get_tasks(capabilities)
    return tasks[0] if len(tasks) == 1 else preferred


class SeriesModel:
    """A model of whole series. Callers read `capabilities` to learn which methods it implements."""

    class Settings(ValidatedSettings):
        name: str  # as in `model=NAME`

    capabilities: ClassVar[Capability] = Capability(0)
    schema: Schema
    settings: Settings

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def has_intervals(self) -> bool:
        """Whether the result of `fill` depends on the quantile level."""
        return False

    @property
    def uses_cohort_model(self) -> bool:
        """Whether the table commands combine its fills and draws with `models.cohort`."""
        return False

    def to_arrays(self) -> dict[str, Array]:
        """Return all fitted parameters as numeric arrays."""
        raise NotImplementedError

    @classmethod
    def restore(cls, schema: Schema, settings: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """Rebuild a saved model from its schema, its settings and the result of `to_arrays`."""
        raise NotImplementedError

    def move_to_device(self, device: str) -> None:
        """Move a network to auto, cpu, cuda or cuda:N. A NumPy model stays on the CPU."""

    def fill(self, series: Series, levels: Sequence[float], past_only: bool, seed: int) -> Array:
        """Return quantiles of the predictive distribution of every cell.

        Parameters
        ----------
        series : Series
            The series to impute.
        levels : sequence of float
            The quantile levels, each between 0 and 1.
        past_only : bool
            If true, no cell may depend on a later row of any series.
        seed : int
            The random seed.

        Returns
        -------
        ndarray of shape (len(levels), R, C)
            Quantiles in the data's units, with observed cells unchanged.
        """
        raise NotImplementedError

    def draw_imputations(self, series: Series, count: int, past_only: bool, seed: int) -> Array:
        """Return (count, R, C) completed tables, sampled from the predictive distribution."""
        raise NotImplementedError

    def get_held_out_errors(self, past_only: bool) -> Array | None:
        """Return the errors on held-out cells by gap length, as (4, C, 16), or None if they were not measured.

        The rows are the cell count, the longest gap, the model's error and linear interpolation's error. Bin b
        holds gaps of 2**b to 2**(b + 1) - 1 steps, and the last bin holds series without an observation.
        Errors are mean absolute errors in the data's units, or mean squared errors for a category's channels.
        With `past_only`, the baseline is the last observed value.
        """
        return None

    def generate(self, template: Series, seed: int) -> Array:
        """Return (R, C) new values at the template's times and conditions."""
        raise NotImplementedError

    def generate_histories(self, request: SampleRequest, rng: np.random.Generator) -> Series:
        """Return a `Series` of new histories, with their times and static values, as `request` specifies."""
        raise NotImplementedError

    def generate_candidates(self, request: SampleRequest, rng: np.random.Generator) -> Candidates:
        raise NotImplementedError


class NumpyModel(SeriesModel):
    """A `SeriesModel` that is fitted in one call, without torch. `NumpyAdapter` runs it in the training app.

    A subclass sets `capabilities`, and implements `fit`, `to_arrays`, `restore`, and either `fill` or
    `generate_histories`.
    """

    @classmethod
    def fit(
        cls, series: Series, schema: Schema, settings: Any, seed: int, budget: float | None, past_only: bool
    ) -> Self:
        """Fit a model. This is a class method.

        Parameters
        ----------
        series : Series
            The training data.
        schema : Schema
            Its metadata.
        settings : Settings
            An instance of the class's `Settings`.
        seed : int
            The random seed. Without a budget, it determines the result.
        budget : float or None
            The time limit in seconds.
        past_only : bool
            Whether to train primarily for causal imputation.

        Returns
        -------
        NumpyModel
            The fitted model.
        """
        raise NotImplementedError

    @classmethod
    def get_network_overrides(
        cls, series: Series, settings: Any, budget: float | None, past_only: bool
    ) -> list[str]:
        """Return the overrides with which its adapter trains an auxiliary network, or [] to call `fit` alone."""
        return []
