"""A model of a table's missingness, for sampling new masks."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.special import ndtr

from tsgen.data.series import Array
from tsgen.tables.columns.base import Column
from tsgen.tables.table import CodecComponent
from tsgen.tables.value_store import ValueStore

MAX_FIT_ROWS = 200_000


class MissingnessModel(CodecComponent, frozen=True):
    """A two-state Markov chain per column, coupled across columns by a Gaussian copula."""

    fractions: list[float]
    persistence: list[float]  # P(missing | previous row missing)
    correlation: list[list[float]]
    static_fractions: dict[str, float] = {}  # fraction of series that lack each static column

    @classmethod
    def fit(
        cls,
        store: ValueStore,
        columns: Sequence[Column],
        starts: Mapping[str, Array],
        optional_names: Collection[str],
    ) -> MissingnessModel:
        """Fit the gaps among the cells that apply. The rules empty the others, except in `optional_names`."""

        def get_gaps(name: str, missing: Array, rows: Array | slice = slice(None)) -> Array:
            applies = ~store.get_inapplicable_mask(name)[rows] | (name in optional_names)
            return np.resize(missing[applies], len(missing))

        missing = np.stack([get_gaps(c.name, store.missing[c.name]) for c in columns if c.channel_names], 1)
        static_missing_rates = {
            name: float(get_gaps(name, np.isnan(start), store.rows.first_rows).mean())
            for name, start in starts.items()
            if store.is_static(name)
        }
        missing_rates = missing.mean(0)
        persistence = (missing[1:] & missing[:-1]).sum(0) / missing.sum(0).clip(min=1)
        centred = missing[:: len(missing) // MAX_FIT_ROWS + 1] - missing_rates
        unit_vectors = centred / np.linalg.norm(centred, axis=0).clip(min=1e-9)
        correlation = np.sin(np.pi / 2 * unit_vectors.T @ unit_vectors)
        np.fill_diagonal(correlation, 1)
        return cls(
            fractions=missing_rates.tolist(),
            persistence=persistence.tolist(),
            correlation=correlation.tolist(),
            static_fractions=static_missing_rates,
        )

    def sample(self, row_count: int, rng: np.random.Generator) -> Array:
        missing_rates, persistence = np.array(self.fractions), np.array(self.persistence)
        onset_probability = missing_rates * (1 - persistence) / (1 - missing_rates).clip(min=1e-9)
        eigenvalues, eigenvectors = np.linalg.eigh(self.correlation)
        mixing = eigenvectors * np.sqrt(eigenvalues.clip(min=0))
        uniforms = ndtr(
            rng.normal(size=(row_count, len(missing_rates))) @ mixing.T / np.linalg.norm(mixing, axis=1)
        )
        missing = uniforms < missing_rates
        for row in range(1, row_count):
            missing[row] = uniforms[row] < np.where(missing[row - 1], persistence, onset_probability)
        return missing
