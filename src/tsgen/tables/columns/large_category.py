"""A category with too many levels for one channel each, such as diagnoses or products. See `tables/codes/`."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.privacy.labels import get_pooled_label
from tsgen.tables.codes.model import CodeModel
from tsgen.tables.codes.profiles import NumberProfile
from tsgen.tables.columns.category import CategoryColumn, Label, to_levels
from tsgen.tables.columns.identifier_detection import LabelStatistics
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.table import log
from tsgen.tables.values import ColumnValues

MAX_LEVELS = 50_000


class LargeCategoryColumn(CategoryColumn, frozen=True):
    """The code after those of `levels` pools the rare labels."""

    pooled_label: Label
    is_sampled: bool = False  # the table's model then sees only whether a cell has a code
    model: CodeModel | None = None  # None if another column determines every code that is not pooled
    rare_labels: list[Label] = []  # of the table that is being imputed; a codec's column has none

    in_rules: ClassVar[bool] = False

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        statistics = LabelStatistics.from_column(raw)
        indices = np.flatnonzero(statistics.is_shared)
        if len(indices) > MAX_LEVELS:
            log.warning(
                f"Column '{raw.name}' has {len(indices):,} recurring codes, and the limit is {MAX_LEVELS:,}. The least "
                "frequent are pooled with the rare ones. Shorten the codes to their prefixes to keep them."
            )
            indices = np.sort(indices[np.argsort(-statistics.counts[indices], kind="stable")[:MAX_LEVELS]])
        levels = to_levels(statistics.cells.iloc[indices])
        pooled_label = get_pooled_label(list(levels.values()))
        return super().fit(raw, levels=levels, has_rare=True, pooled_label=pooled_label)

    def read_all_codes(self, raw: RawColumn) -> tuple[Self, Array]:
        """Return a copy that can also write the rare labels of `raw`, and the codes with one for each of those."""
        codes, cells = self._encode_labels(raw)
        levels = self._match_levels(cells)
        is_rare = levels < 0
        levels[is_rare] = self.level_count + np.arange(is_rare.sum())
        column = self.model_copy(update={"rare_labels": cells[is_rare].tolist()})
        return column, np.r_[levels, np.nan][codes]

    def find_source_rows(self, raw: RawColumn, missing: Array) -> Array | None:
        return super().find_source_rows(raw, missing) if self.static else None

    @property
    def is_one_hot(self) -> bool:
        return False

    @property
    def channel_names(self) -> list[str]:
        return [] if self.static else [self.name]

    def encode_one_hot(self, codes: Array) -> Array:
        return codes[:, None]

    def encode(self, store: ColumnValues) -> Array:
        """An imputer reads the code's typical value of the number that depends most on it."""
        codes = store[self.name]
        numbers = [p for p in self.model.responses if isinstance(p, NumberProfile)] if self.model else []
        if self.is_sampled or not numbers:
            return 0 * codes[:, None]
        profile = max(numbers, key=lambda profile: profile.explained_fraction)
        values = profile.transform.compute_values(profile.means)
        return (values[np.nan_to_num(codes).astype(int)] + 0 * codes)[:, None]

    def encode_start(self, store: ColumnValues) -> Array:
        return 0 * super().encode_start(store)

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        """Return the pooled code as a placeholder, which `tables/codes/chain.py` replaces."""
        return len(self.levels) + 0 * (start[store.rows.series_index] if self.static else channels[:, 0])

    def format_values(self, values: Array, decimal: str | None, sampled: bool = False) -> pd.Series:
        labels = np.array([*self.levels.values(), self.pooled_label, *self.rare_labels], dtype=object)
        return pd.Series(labels[values.astype(int)], dtype=object)

    def generate_placeholders(self, series_index: Array) -> None:
        return None

    def format_description(self) -> str:
        examples = ", ".join(map(str, list(self.levels.values())[:3]))
        return f"{len(self.levels):,} codes, such as {examples}; rare ones are pooled as {self.pooled_label}"
