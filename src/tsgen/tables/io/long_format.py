"""Conversion between long format (one measurement per row) and one column per variable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import CellParser, to_text
from tsgen.tables.io.dtypes import overwrite_cells
from tsgen.tables.io.imputed_frame import FLAG_SUFFIX, ImputedFrame
from tsgen.tables.table import Table, check_size

MAX_CELLS = 200_000_000


@dataclass(frozen=True)
class LongFormat:
    original: CellParser
    table: Table  # pivoted to one column per variable
    rows: Array  # each input row's index in `table`
    variables: pd.Series  # each input row's column in `table`; NA if it names no variable
    # By column and variable, the cells that it determines, such as a unit.
    attributes: dict[str, dict[str, str]]

    @classmethod
    def from_parser(cls, parser: CellParser, expected: Sequence[str]) -> LongFormat:
        """Pivot the table, keeping the last duplicate. The `expected` variables always get a column."""
        table, variable, value = parser.table, parser.options.variable, parser.options.value
        assert variable and value
        frame, variables = table.frame, parser.parse_names(variable)
        rows = frame.groupby(parser.options.keys, sort=False, dropna=False, observed=True).ngroup().to_numpy()
        names = sorted({*variables.dropna().unique(), *expected})
        check_size(0, len(names), f"{table.name}, with a column for each '{variable}',")
        if (rows.max() + 1) * len(names) > MAX_CELLS:
            raise TsgenError(
                f"{table.name} spreads to more than {MAX_CELLS:,} cells, which is the limit. Round its times."
            )
        if conflicts := set(names) & (set(frame) - {variable, value}):
            raise TsgenError(
                f"{table.name}: '{conflicts.pop()}' names both a variable and a column. Rename one."
            )
        # Keep the other columns that are constant within each (id, time) group.
        others = frame.drop(columns=[variable, value])
        text = others.apply(to_text)
        cells = text.mask(text == "")
        by_name = cells.drop(columns=parser.options.keys).groupby(variables.array)
        units = by_name.first().loc[:, (by_name.nunique().max() <= 1) & (by_name.first().nunique() > 1)]
        attributes = {str(name): cells.dropna().to_dict() for name, cells in units.items()}
        is_shared = (cells.groupby(rows).nunique().max() <= 1).to_numpy() & ~cells.columns.isin(attributes)
        wide = others.mask(text == "").loc[:, is_shared].groupby(rows).first().reset_index(drop=True)
        present = (parser.parse_labels(value).notna() & variables.notna()).to_numpy()
        measurements = pd.Series(frame[value].array[present], rows[present]).groupby(variables.array[present])
        by_variable = {name: part[~part.index.duplicated(keep="last")] for name, part in measurements}
        pivoted = {name: by_variable.get(name, frame[value].iloc[:0]).reindex(wide.index) for name in names}
        return cls(
            parser,
            table.with_frame(pd.concat([wide, pd.DataFrame(pivoted)], axis=1)),
            rows,
            variables,
            attributes,
        )

    @property
    def variable_names(self) -> list[str]:
        return sorted(self.variables.dropna().unique())

    def restore_layout(self, imputed: ImputedFrame, absent: Sequence[str]) -> ImputedFrame:
        """Return the imputed input rows, plus a row for each missing measurement of the `absent` variables."""
        parser, variable, value = self.original, self.original.options.variable, self.original.options.value
        assert variable and value
        events, suffixes = parser.table.frame.copy(), imputed.suffixes
        numbers, unparsable = parser.try_parse_numbers(events[value])
        estimates = self._gather_cells(imputed.frame)
        gaps = (parser.parse_labels(value).isna() | (np.isnan(numbers) & ~unparsable)).to_numpy(bool)
        if parser.options.fill_stuck:
            gaps = gaps | self._gather_cells(pd.DataFrame(imputed.flags)).eq(True).to_numpy()
        gaps = gaps & (to_text(estimates) != "").to_numpy(bool) & ~parser.find_kept_cells(value)
        events[value] = overwrite_cells(events[value], np.flatnonzero(gaps), estimates[gaps])
        for name in imputed.flags.keys() & set(events):
            rows = np.flatnonzero(imputed.flags[name][self.rows])
            events[name] = overwrite_cells(events[name], rows, imputed.frame[name].iloc[self.rows[rows]])
        extras = {
            value + suffix: gaps
            if suffix == FLAG_SUFFIX
            else self._gather_cells(imputed.extras, suffix).where(gaps)
            for suffix in suffixes
        }
        result = ImputedFrame(events, {value: gaps}, pd.DataFrame(extras, events.index), suffixes)
        if not absent:
            return result
        melted = melt_variables(
            pd.concat([imputed.frame, imputed.extras], axis=1),
            absent,
            variable,
            value,
            self.attributes,
            suffixes,
        )
        present = pd.MultiIndex.from_arrays([self.rows, self.variables])
        added = melted[~pd.MultiIndex.from_arrays([melted.index, melted[variable]]).isin(present)]
        frame, all_extras = (
            pd.concat([part, added.reindex(columns=part.columns)], ignore_index=True)
            for part in (events, result.extras)
        )
        return ImputedFrame(frame, {value: np.r_[gaps, np.ones(len(added), bool)]}, all_extras, suffixes)

    def _gather_cells(self, wide: pd.DataFrame, suffix: str = "") -> pd.Series:
        """For each input row, return its cell in column `variable + suffix` of `wide`."""
        parts = [
            pd.Series(wide[name + suffix].array[self.rows[events]], events)
            for name, events in self.variables.groupby(self.variables).indices.items()
            if name + suffix in wide
        ]
        return pd.concat(parts or [pd.Series(dtype=float)]).reindex(self.variables.index)


def melt_variables(
    wide: pd.DataFrame,
    names: Sequence[str],
    variable: str,
    value: str,
    attributes: Mapping[str, Mapping[str, str]],
    suffixes: Sequence[str] = (),
) -> pd.DataFrame:
    """Return one row per measurement, indexed by its row in `wide`."""
    shared = wide.drop(
        columns=[name + suffix for name in names for suffix in ("", *suffixes)], errors="ignore"
    )
    parts = [
        shared.assign(**{variable: name}, **{value + s: wide.get(name + s, np.nan) for s in ("", *suffixes)})[
            wide[name].notna() & (wide[name] != "")
        ]
        for name in names
    ]
    long = pd.concat(parts).sort_index(kind="stable")
    return long.assign(**{name: long[variable].map(cells) for name, cells in attributes.items()})
