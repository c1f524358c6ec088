"""A categorical column, one-hot encoded. Rare labels are hidden from the model."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import to_text
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.identifier_detection import LabelStatistics, has_labels, looks_personal
from tsgen.tables.columns.identity import make_text_placeholders
from tsgen.tables.columns.numeric_codes import has_code_name
from tsgen.tables.columns.raw_column import RawColumn, normalize_labels
from tsgen.tables.table import log
from tsgen.tables.values import ColumnValues

Label = str | bool | int | float


class CategoryColumn(Column, frozen=True):
    kind: Literal["category"] = "category"
    levels: dict[str, Label]  # normalized key -> original label
    has_rare: bool = False  # static columns only: one extra code represents all identifying labels
    has_interval_labels: bool = False  # the labels are `pd.Interval` objects, as from `pd.cut`

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        if not has_labels(raw):
            return False
        statistics = LabelStatistics.from_column(raw)
        counts, is_public = statistics.counts, statistics.is_public
        if not statistics.is_large:
            return bool(counts[is_public].sum() > counts.sum() * (0.2 if statistics.is_per_series else 0.5))
        # Free text hardly recurs between series. Names and addresses may, but they are never modelled.
        recurs = counts[is_public | (statistics.holder_counts > 1)].sum() > counts.sum() / 3
        return bool(recurs and is_public.any() and (has_code_name(raw.name) or not looks_personal(raw)))

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        statistics = LabelStatistics.from_column(raw)
        cells = statistics.cells[statistics.is_public]
        levels = to_levels(cells)
        static = statistics.is_static and raw.task != "compare"
        defaults = {"levels": levels, "static": static, "has_rare": static and not statistics.is_public.all()}
        defaults["has_interval_labels"] = all(
            isinstance(cell, pd.Interval) and pd.api.types.is_number(cell.left) for cell in cells
        )
        return super().fit(raw, **defaults | fields)

    def _get_codes(self, raw: RawColumn) -> tuple[Array, Array]:
        """Return each row's code among the labels of `raw`, and among `levels`; -1 for none."""
        codes, cells = self._encode_labels(raw)
        return codes, np.r_[self._match_levels(cells), -1][codes]

    def _encode_labels(self, raw: RawColumn) -> tuple[Array, pd.Series]:
        return raw.encode_labels(("NA",) * (self.levels.get("na") == "NA"))

    def _match_levels(self, cells: pd.Series) -> Array:
        return cells.index.map(self._codes_by_key).to_numpy(float, na_value=-1).astype(int)

    @property
    def _codes_by_key(self) -> dict[str, int]:
        """The keys of older models may end in a full stop."""
        keys = normalize_labels(to_text(pd.Series(list(self.levels), dtype=object)))
        return {key: code for code, key in reversed(list(enumerate(keys)))}

    def read_values(self, raw: RawColumn) -> tuple[Array, Array]:
        codes, levels = self._get_codes(raw)
        unknown = (codes >= 0) & (levels < 0)
        if unknown.any() and not self.has_rare and "label_statistics" not in raw.cache:
            log.warning(
                f"Column '{self.name}' has a category that the model has not learned, as in row "
                f"{raw.cells.table.get_line_number(raw.rows.order[unknown].min())}. Such cells ({unknown.sum():,}) are kept, "
                "but the model ignores them."
            )
        return np.where(
            unknown & self.has_rare, len(self.levels), np.where(levels < 0, np.nan, levels)
        ), codes < 0

    def find_source_rows(self, raw: RawColumn, missing: Array) -> Array | None:
        if self.static or not missing.any():
            return super().find_source_rows(raw, missing)
        # The model cannot predict an unknown label, so copy it from an adjacent cell of the series.
        (codes, levels), rows = self._get_codes(raw), raw.rows
        earlier = rows.find_previous(~missing)
        later = np.full(len(rows), -1) if raw.past_only else rows.find_next(~missing)
        nearest = np.where(earlier < 0, later, earlier)
        neighbors_match = (earlier < 0) | (later < 0) | (codes[earlier] == codes[later])
        return np.where(neighbors_match & (levels[nearest] < 0), nearest, -1)

    def get_code(self, label: object) -> float:
        key = normalize_labels(to_text(pd.Series([label]))).iloc[0]
        return self._codes_by_key.get(key, np.nan)

    @property
    def level_count(self) -> int:
        return len(self.levels) + self.has_rare

    @property
    def is_one_hot(self) -> bool:
        return True

    @property
    def channel_names(self) -> list[str]:
        """A binary column needs only one channel."""
        if self.static or self.level_count <= 2:
            return super().channel_names
        return [f"{self.name} = {label}" for label in self.levels.values()]

    def encode_one_hot(self, codes: Array) -> Array:
        if self.level_count <= 2:
            return codes[:, None]
        return np.where(np.isnan(codes[:, None]), np.nan, codes[:, None] == np.arange(self.level_count))

    def encode(self, store: ColumnValues) -> Array:
        return self.encode_one_hot(store[self.name])

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        if channels.shape[1] <= 1:
            return self.conform_values(super().decode(channels, start, store))
        return channels.argmax(1) + 0 * channels[:, 0]

    def conform_values(self, values: Array) -> Array:
        return np.rint(values).clip(0, self.level_count - 1)

    def format_values(self, values: Array, decimal: str | None, sampled: bool = False) -> pd.Series:
        labels = np.array([*self.levels.values(), None], dtype=object)
        if self.has_interval_labels and decimal is None:
            labels[:-1] = list(map(_parse_interval, labels[:-1]))
        return pd.Series(labels[self.conform_values(values).astype(int)], dtype=object)

    def generate_placeholders(self, series_index: Array) -> pd.Series | None:
        if not self.has_rare:
            return None
        numbers = pd.to_numeric(pd.Series(list(self.levels)), errors="coerce")
        return (
            make_text_placeholders(self.name, series_index)
            if numbers.hasnans
            else pd.Series(int(numbers.max()) + 1 + series_index)
        )

    def format_description(self) -> str:
        labels = list(map(str, self.levels.values()))
        suffix = f" and {len(labels) - 6} more" * (len(labels) > 6)
        return ", ".join(labels[:6]) + suffix + "; rare ones count as identities" * self.has_rare


def to_levels(cells: pd.Series) -> dict[str, Label]:
    labels = (cell.strip() if isinstance(cell, str) else cell for cell in cells.tolist())
    return {key: x if isinstance(x, Label) else str(x) for key, x in zip(cells.index, labels, strict=True)}


def _parse_interval(text: str) -> pd.Interval:
    left, right = (int(end) if end.lstrip("-").isdigit() else float(end) for end in text[1:-1].split(", "))
    return pd.Interval(
        left, right, {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}[text[0] + text[-1]]
    )
