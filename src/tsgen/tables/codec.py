"""Conversion between a table and `Series`.

The codec is all that a saved model stores about a table. It contains no row, id or identifier.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from tsgen.data.series import Array, Series
from tsgen.errors import TsgenError
from tsgen.privacy.clipping import trim_extremes
from tsgen.privacy.labels import replace_rare_labels
from tsgen.privacy.thresholds import get_min_group_size, is_cohort
from tsgen.tables.codes.chain import fit_code_models, sample_codes
from tsgen.tables.codes.imputation import deduce_from_codes
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.columns.raw_column import EncodingTask, RawColumn
from tsgen.tables.columns.registry import fit_columns
from tsgen.tables.description import TableDescription
from tsgen.tables.ids import SyntheticIdGenerator
from tsgen.tables.missingness_model import MissingnessModel
from tsgen.tables.normalize import NormalizedTable, normalize_table
from tsgen.tables.options import TableOptions
from tsgen.tables.parsed_columns import ParsedColumns, parse_columns
from tsgen.tables.row_index import RowIndex
from tsgen.tables.rules.optional import OptionalRule
from tsgen.tables.rules.ruleset import Ruleset, parse_declared_rules
from tsgen.tables.sample_decoding import build_sample_table
from tsgen.tables.schema_file.column_entries import create_column_fitter
from tsgen.tables.schema_file.rule_entries import fit_rules, select_rules
from tsgen.tables.schema_file.time_entries import apply_step_and_cycles, select_holidays
from tsgen.tables.schema_matching import align_to_codec
from tsgen.tables.static_copula import StaticCopula
from tsgen.tables.table import Table, TableFormat, log
from tsgen.tables.time.calendar import TimeAxis
from tsgen.tables.time.holiday_inference import infer_holidays
from tsgen.tables.value_store import ValueStore

MIN_SERIES_FOR_POSITION_COVARIATE = 10


@dataclass(frozen=True)
class EncodedTable:
    """A table encoded as `Series`, with the state needed to write values back to its cells."""

    normalized: NormalizedTable
    parsed: ParsedColumns
    rules: Ruleset
    series: Series


class Codec(TableDescription, frozen=True):
    series_count: int
    # Whether row position is a covariate: the first hours of a hospital stay differ from the last.
    has_position_covariate: bool
    static_copula: StaticCopula  # each column's start value, then length, first tick and mean interval
    missingness: MissingnessModel | None
    optional_names: list[str] = []  # the columns whose gaps are part of every sample

    @classmethod
    def fit(
        cls,
        table: Table,
        options: TableOptions,
        task: EncodingTask,
        past_only: bool = False,
        protect: bool = True,
        keep_eventless: bool = False,
    ) -> tuple[Codec, EncodedTable]:
        """With `protect=False`, the codec retains values of individual series and must never be saved."""
        normalized = normalize_table(table, options, past_only=past_only, keep_eventless=keep_eventless)
        parser, rows = normalized.cells, normalized.rows
        min_group_size = get_min_group_size(rows.series_count) if protect else 1
        make_source = partial(
            RawColumn, cells=parser, rows=rows, task=task, past_only=past_only, min_group_size=min_group_size
        )
        columns, parsed = fit_columns(
            [make_source(name) for name in parser.table.frame], create_column_fitter(normalized)
        )
        if not any(column.channel_names for column in columns):
            condition = " that enough series share" * any(column.kind == "sparse" for column in columns)
            raise TsgenError(f"{table.name} has no column of numbers or categories{condition} to learn from.")
        pivoted_names = normalized.shape.variable_names if normalized.shape else []
        if normalized.options.variable:
            # In long format a variable name is a label, so rare ones are suppressed too.
            unmodelled = {column.name for column in columns if not column.is_modelled}
            sources = map(make_source, unmodelled.intersection(pivoted_names))
            rare = {source.name for source in sources if source.is_rare(source.encode_labels()[0] >= 0)}
            pivoted_names = [name for name in pivoted_names if name not in rare]
            columns = [column for column in columns if column.name not in rare]
        parsed.store.missing, parsed.store.is_long_format = parsed.missing, bool(normalized.options.variable)
        rules = fit_rules(
            options, parsed.store, normalized, detect=task != "compare" and table.format.kind != "array"
        )
        fit_code_models(parsed.store, rules, task)
        columns = [parsed.store.columns[column.name] for column in columns]
        starts = parsed.compute_starts(columns)
        start_columns = [column for column in columns if column.has_start]
        if task == "sample" and not is_cohort(rows.series_count):
            starts = [
                start if column.is_one_hot else trim_extremes(start, np.arange(rows.series_count))
                for column, start in zip(start_columns, starts, strict=True)
            ]
        optional_names = [rule.source for rule in rules if isinstance(rule, OptionalRule)]
        optional_names += pivoted_names * parsed.store.is_long_format  # an absent reading is an absent row
        optional_names += sorted(table.structure.pivoted_names) if table.structure else []
        Ruleset.from_rules(rules).mark_inapplicable(parsed.store)
        has_events = rows.has_time[rows.first_rows]
        first_ticks = np.where(has_events, rows.ticks[rows.first_rows], np.nan)
        mean_interval = (rows.ticks[rows.last_rows] - first_ticks) / np.where(
            rows.lengths > 1, rows.lengths - 1, np.nan
        )
        time_axis = TimeAxis.from_rows(normalized.calendar, rows, min_group_size)
        time_axis = apply_step_and_cycles(
            time_axis, options, normalized.time_format, rows, normalized.describe_row
        )
        numbers = [
            parsed.store[c.name]
            for c in columns
            if c.kind == "number" and c.channel_names and task != "compare"
        ]
        holidays = infer_holidays(options.holidays, time_axis, rows, numbers, min_group_size)
        codec = cls(
            options=normalized.options.replace(rules=options.rules is not False, schema_file=None),
            table_format=drop_private_value_labels(table.format, columns),
            decimal=parser.decimal,
            header=list(normalized.table.frame),
            pivot_labels=pivoted_names,
            variable_attributes={
                name: {variable: cell for variable, cell in cells.items() if variable in pivoted_names}
                for name, cells in getattr(normalized.shape, "attributes", {}).items()
            },
            columns=columns,
            rules=rules,  # type: ignore[arg-type]
            time_format=normalized.time_format,
            time_axis=time_axis.model_copy(update={"holidays": select_holidays(holidays, options)}),
            ids=[SyntheticIdGenerator.fit(parser, name, rows) for name in parser.options.id],
            eventless_tick=next(iter(rows.ticks[~rows.has_time]), None),
            series_count=rows.series_count,
            has_position_covariate=rows.series_count >= MIN_SERIES_FOR_POSITION_COVARIATE
            and table.format.kind != "array",
            static_copula=StaticCopula.fit(
                [*starts, rows.lengths * 1.0 * has_events, first_ticks, mean_interval],
                [c.is_one_hot for c in start_columns] + [False] * 3,
            ),
            missingness=MissingnessModel.fit(
                parsed.store,
                columns,
                dict(zip((c.name for c in start_columns), starts, strict=True)),
                optional_names,
            ),
            optional_names=optional_names,
        )
        for column in codec.varying_columns if task == "sample" else ():
            if isinstance(column, CategoryColumn):
                codes = parsed.store[column.name]
                codes[:] = replace_rare_labels(codes, np.isnan(codes) & ~parsed.missing[column.name])
        return codec, codec._build_encoded_table(normalized, parsed, Ruleset.from_rules(rules))

    def encode(
        self, table: Table, given: TableOptions | None = None, past_only: bool = False
    ) -> EncodedTable:
        """Encode another table with the fitted columns. Options in `given` are applied or rejected."""
        return self.encode_normalized(self.normalize(table, given, past_only), given, past_only)

    def normalize(
        self, table: Table, given: TableOptions | None = None, past_only: bool = False
    ) -> NormalizedTable:
        """Sort another table into series, with the fitted keys and calendar."""
        table, options = align_to_codec(table, given or TableOptions(), self)
        variables = self.pivot_labels if options.variable else []
        return normalize_table(table, options, self.time_axis.calendar, variables, past_only)

    def encode_normalized(
        self, normalized: NormalizedTable, given: TableOptions | None = None, past_only: bool = False
    ) -> EncodedTable:
        given, table, options = given or TableOptions(), normalized.table, normalized.options
        if unknown := [
            name
            for name in normalized.cells.table.frame
            if name not in {*self.columns_by_name, *options.keys}
        ]:
            log.warning(f"Unknown to the model, and left as they are: {', '.join(unknown)}.")
        parser, rows = normalized.cells, normalized.rows
        names = (name for name in parser.table.frame if name not in options.ignore)
        parsed = parse_columns(
            self.columns, {name: RawColumn(name, parser, rows, "fill", past_only) for name in names}, rows
        )
        parsed.store.past_only, parsed.store.time = past_only, self.time_name
        parsed.store.missing = parsed.missing
        saved_rules = Ruleset.from_rules(
            select_rules(given, self.rules, parsed.store, normalized)
        ).drop_violated_rules(parsed.store, table)
        return self._build_encoded_table(
            normalized, parsed, saved_rules.with_rules(parse_declared_rules(given, parsed.store, normalized))
        )

    def _build_encoded_table(
        self, normalized: NormalizedTable, parsed: ParsedColumns, rules: Ruleset
    ) -> EncodedTable:
        store = parsed.store
        deduce_from_codes(store)
        rules.deduce_values(store)
        channels = np.empty((len(store.rows), len(self.channel_names)))
        for column in self.varying_columns:
            channels[:, self.channel_slices[column.name]] = encoded = column.encode(store)
            if np.shares_memory(encoded, store[column.name]):  # alias the channel to save memory
                store.values[column.name] = channels[:, self.channel_slices[column.name].start]
        return EncodedTable(
            normalized,
            parsed,
            rules,
            self.build_conditioned_series(channels, store.rows, parsed.compute_starts(self.columns)),
        )

    def build_conditioned_series(self, channels: Array, rows: RowIndex, starts: list[Array]) -> Series:
        """Build `Series` from `channels`, with static features from `starts` and time covariates."""
        features = [
            np.nan_to_num(column.encode_one_hot(start))
            if isinstance(column, CategoryColumn)
            else marginal.compute_bounded_scores(start)[:, None]
            for column, start, marginal in zip(
                self.start_columns, starts, self.static_copula.marginals, strict=False
            )
        ]
        covariates = self.time_axis.phases(rows.wall_clock)
        covariates += (
            [np.tanh(rows.row_positions / 32).astype(np.float16)] if self.has_position_covariate else []
        )
        calendar, holidays = self.time_axis.holidays, None
        if calendar and calendar.has_holidays and rows.wall_clock is not None:
            holidays = calendar.identify_holidays(rows.wall_clock)
            covariates.append((holidays > 0).astype(np.float16))
        return Series(
            channels,
            rows.ticks,
            rows.offsets,
            static=np.hstack(features) if features else None,
            covariates=np.stack(covariates, 1) if covariates else None,
            static_values=np.stack(starts, 1) if starts else None,
            wall_clock=rows.wall_clock,
            holidays=holidays,
            simultaneous=self.table_format.kind != "array",
            eventless=rows.eventless,
        )

    def decode(
        self,
        series: Series,
        rng: np.random.Generator,
        given: Collection[str] = (),
        gaps: Literal["none", "optional", "all"] = "none",
        may_shorten: bool = True,
    ) -> Table:
        """Convert sampled `series` to a table. See `decode_values`."""
        store = self.decode_values(series, rng, given, gaps, may_shorten)
        sample_codes(store, Ruleset.from_rules(self.rules), rng)
        modelled = (column.name for column in self.columns if column.is_modelled)
        if empty_names := [name for name in modelled if np.isnan(store[name]).all()]:
            log.warning(
                f"Empty in every sampled row: {', '.join(empty_names)}. Too few series have values there for "
                "the model to keep them, or the sample is too small."
            )
        return build_sample_table(self, store)

    def decode_values(
        self,
        series: Series,
        rng: np.random.Generator,
        given: Collection[str] = (),
        gaps: Literal["none", "optional", "all"] = "none",
        may_shorten: bool = True,
    ) -> ValueStore:
        """Convert sampled `series` to each column's values.

        The static columns in `given` keep their values. `gaps` selects the columns that get missing values.
        """
        rows, channels = self.build_row_index(series.times, series.offsets, series.eventless), series.values
        if self.missingness and self.optional_names and gaps != "none":
            channels = channels.copy()
            for column, missing in zip(
                self.varying_columns, self.missingness.sample(len(rows), rng).T, strict=True
            ):
                channels[missing & (column.name in self.optional_names), self.channel_slices[column.name]] = (
                    np.nan
                )
        static_values = () if series.static_values is None else series.static_values.T
        starts = {column.name: start for column, start in zip(self.start_columns, static_values, strict=True)}
        values = {
            c.name: starts[c.name][rows.series_index] if c.name in given else np.full(len(rows), np.nan)
            for c in self.columns
            if c.has_values
        }
        known = ValueStore(
            rows,
            values,
            self.time_name,
            columns=self.columns_by_name,
            rng=rng,
            sampling=True,
            may_shorten=may_shorten,
        )
        store = self.decode_missing_values(channels, starts, known, Ruleset.from_rules(self.rules))
        if self.missingness and gaps == "all":
            for column, missing in zip(
                self.varying_columns, self.missingness.sample(len(store.rows), rng).T, strict=True
            ):
                store[column.name][missing & (column.name not in self.optional_names)] = np.nan
        for name, missing_rate in self.missingness.static_fractions.items() if self.missingness else ():
            if name not in given and (gaps == "all" or (gaps == "optional" and self.is_optional(name))):
                store[name][(rng.random(rows.series_count) < missing_rate)[store.rows.series_index]] = np.nan
        return store

    def is_optional(self, name: str) -> bool:
        """Whether samples have the column's gaps even without `gaps`."""
        return name in self.optional_names or self.columns_by_name[name].is_optional


def drop_private_value_labels(table_format: TableFormat, columns: list[Column]) -> TableFormat:
    """Keep only the Stata value labels that are category levels: the others may be personal names."""
    levels = {column.name: column.levels.values() for column in columns if isinstance(column, CategoryColumn)}
    kept = {
        name: {code: label for code, label in labels.items() if label in levels[name]}
        for name, labels in table_format.value_labels.items()
        if name in levels
    }
    return table_format.model_copy(update={"value_labels": kept})
