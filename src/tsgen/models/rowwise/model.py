"""`model=rowwise`: an autoregressive generator of whole series."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.protocols import Candidates, Capability, NumpyModel, SampleRequest
from tsgen.models.rowwise.one_hot import codes_to_channels, get_channel_groups
from tsgen.models.rowwise.sampling import sample_candidates, sample_histories
from tsgen.models.rowwise.training import ConditionalModels, fit_conditional_models
from tsgen.privacy.schemas import restrict_schema


@dataclass
class Rowwise(NumpyModel):
    class Settings(NumpyModel.Settings):
        name: str = "rowwise"
        rounds: NonNegativeInt = 200
        max_cells: PositiveInt = 600_000

    schema: Schema
    settings: Settings
    conditional_models: ConditionalModels

    capabilities = (
        Capability.GENERATES | Capability.HISTORIES | Capability.CANDIDATES | Capability.CLIPS_TAILS
    )

    @classmethod
    def fit(
        cls, series: Series, schema: Schema, settings: Any, seed: int, budget: float | None, past_only: bool
    ) -> Rowwise:
        """With a `budget` in seconds, boosting is skipped whenever the fit is behind schedule."""
        deadline = np.inf if budget is None else time.perf_counter() + budget
        models = fit_conditional_models(
            series, schema, settings.rounds, settings.max_cells, deadline, np.random.default_rng(seed)
        )
        return cls(restrict_schema(schema, series), settings, models)

    def generate_histories(self, request: SampleRequest, rng: np.random.Generator) -> Series:
        return codes_to_channels(
            sample_histories(self.conditional_models, self._reindex_columns(request), rng), self.schema
        )

    def generate_candidates(self, request: SampleRequest, rng: np.random.Generator) -> Candidates:
        versions = sample_candidates(self.conditional_models, self._reindex_columns(request), rng)
        return Candidates(*(codes_to_channels(series, self.schema) for series in versions))

    def _reindex_columns(self, request: SampleRequest) -> SampleRequest:
        """Index the columns as the conditional models do: see `encode_series`."""
        groups = enumerate(get_channel_groups(self.schema))
        shift = self.conditional_models.eventless_row is not None
        return replace(
            request,
            given={index + shift: value for index, value in request.given.items()},
            optional=[index + shift for index in request.optional],
            optional_channels=[i for i, group in groups if group[0] in request.optional_channels],
        )

    def to_arrays(self) -> dict[str, Array]:
        return self.conditional_models.to_arrays()

    @classmethod
    def restore(cls, schema: Schema, settings: Mapping[str, Any], arrays: Mapping[str, Array]) -> Rowwise:
        return cls(schema, cls.Settings(**settings), ConditionalModels.from_arrays(arrays))
