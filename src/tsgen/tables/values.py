"""The numeric representation of a table, which column types encode and decode."""

from dataclasses import dataclass, field

import numpy as np

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.privacy.clipping import clip_to_shared_range
from tsgen.tables.row_index import RowIndex


@dataclass
class ColumnValues:
    """Each column's numbers, level codes or days since 1970, in the order of `rows`. NaN is unknown."""

    rows: RowIndex
    values: dict[str, Array]
    time: str | None = None  # the time column's name in rules
    past_only: bool = False
    min_group_size: int = 1  # minimum number of series that share any value stored in a rule
    is_long_format: bool = False
    missing: dict[str, Array] = field(default_factory=dict)  # masks of the input table's empty cells
    inapplicable: dict[str, Array] = field(default_factory=dict)  # masks of the empty cells that do not apply
    # The remaining fields apply to model output.
    free: dict[str, Array] = field(default_factory=dict)  # masks of the mutable cells
    fixed: dict[str, Array] = field(default_factory=dict)  # the mutable cells that a lookup rule has fixed
    hidden: dict[str, Array] = field(default_factory=dict)  # the model's values of the inapplicable cells
    intervals: dict[str, Array] = field(default_factory=dict)  # (2, R); unless NaN, it replaces the model's
    rng: np.random.Generator | None = None  # None for point estimates instead of samples
    sampling: bool = False
    may_shorten: bool = False

    def __getitem__(self, name: str) -> Array:
        return self.times if name == self.time else self.values[name]

    @property
    def times(self) -> Array:
        """Days since 1970, as in a date column, if the rows have dates; otherwise ticks."""
        return self.rows.ticks if self.rows.wall_clock is None else self.rows.wall_clock / DAY

    def get_comparable_times(self, resolution: float) -> Array:
        """Return `times`, floored to days if `resolution` is 1, so that noon equals its own date."""
        return np.floor(self.times) if self.rows.wall_clock is not None and resolution == 1 else self.times

    def mask_empty_cells(self, name: str) -> Array:
        """Return a mask of the empty cells. A sentinel or a rare label is NaN, but not empty."""
        if self.free or name not in self.missing:
            return np.isnan(self[name]) & self.missing.get(name, True)
        return self.missing[name]

    def get_inapplicable_mask(self, name: str) -> Array:
        return self.inapplicable.get(name, np.broadcast_to(False, len(self.rows)))

    def clip_values(self, values: Array) -> Array:
        """Clip the (R,) `values` to the range that a rule may summarize in a saved model."""
        return clip_to_shared_range(values, self.rows.series_index, self.min_group_size)

    def choose_indices(self, weights: Array, rows: Array, static: bool) -> Array:
        """Sample an index from each row of the (N, K) `weights`, or take the argmax if `rng` is None."""
        if self.rng is None:
            return weights.argmax(1)
        uniforms = (
            self.rng.random(self.rows.series_count)[self.rows.series_index[rows]]
            if static
            else self.rng.random(len(weights))
        )
        cumulative = weights.cumsum(1)
        return (cumulative > uniforms[:, None] * cumulative[:, -1:]).argmax(1)

    def keep_rows(self, mask: Array) -> None:
        self.rows = self.rows.select_rows(mask)
        for arrays in (self.values, self.free, self.fixed, self.inapplicable, self.hidden):
            arrays.update({name: array[mask] for name, array in arrays.items()})
