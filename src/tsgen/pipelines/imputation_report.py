"""The HTML imputation report: a missingness map, the longest gaps, the held-out errors and the rules."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tsgen.atomic_write import write_text
from tsgen.data.series import Array
from tsgen.evaluation.reporting.gap_plots import plot_imputed_gap, plot_missingness_map
from tsgen.evaluation.reporting.html_page import Section, render_page
from tsgen.evaluation.reporting.plot_style import create_subplots, set_title
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.gap_totals import MIN_GAP_ROWS, compute_gap_totals, find_gap_spans
from tsgen.tables.codec import EncodedTable
from tsgen.tables.row_index import RowIndex
from tsgen.tables.summary import format_summary
from tsgen.tables.value_store import ValueStore
from tsgen.tables.write_back import decode_interval

MAX_MAP_COLUMNS, MAX_MAP_BINS = 60, 600
MAX_LISTED_TOTALS = 500
MAX_PLOTTED_GAPS, MIN_CONTEXT_ROWS = 8, 12


@dataclass(frozen=True)
class GapSpan:
    column: str
    start: int
    end: int


def write_imputation_report(
    path: Path,
    pipeline: FittedPipeline,
    encoded: EncodedTable,
    values: ValueStore,
    bounds: Array | None,
    filter_gaps: Callable[[Array], Array],
    seed: int = 0,
) -> None:
    """`filter_gaps` selects the imputable cells in a column's missing mask. `bounds` are the channels' intervals."""
    codec, rows, record = pipeline.codec, encoded.normalized.rows, pipeline.held_out
    missing = {name: mask for name, mask in encoded.parsed.missing.items() if name in codec.channel_slices}
    imputed = {name: filter_gaps(mask) & np.isfinite(values[name]) for name, mask in missing.items()}
    missing_count, imputed_count = (
        sum(int(mask.sum()) for mask in masks.values()) for masks in (missing, imputed)
    )
    summary = [
        format_summary(codec, encoded)[0],
        f"{pipeline.model.name} filled {imputed_count:,} of the {missing_count:,} missing cells in the columns that vary over time.",
        "This page shows real values. Share it only as you would the table.",
    ]
    sections = [
        Section(
            "Where the gaps are",
            "Rows run by series and time. Darker means more gaps.",
            _plot_missingness_map(missing),
        )
    ]
    plottable = {name: mask for name, mask in imputed.items() if codec.columns_by_name[name].has_intervals}
    if longest_gaps := _find_longest_gaps(plottable, rows):
        figure, axes = create_subplots(len(longest_gaps), 2)
        for gap, axis in zip(longest_gaps, axes, strict=True):
            context_rows = max(MIN_CONTEXT_ROWS, gap.end - gap.start)
            series_index = rows.series_index[gap.start]
            window = slice(
                max(gap.start - context_rows, rows.offsets[series_index]),
                min(gap.end + context_rows, rows.offsets[series_index + 1]),
            )
            column, window_values = codec.columns_by_name[gap.column], values[gap.column][window]
            is_observed, is_imputed = ~missing[gap.column][window], imputed[gap.column][window]
            times = (
                rows.ticks[window]
                if rows.wall_clock is None
                else rows.wall_clock[window].astype("datetime64[s]")
            )
            interval = [] if bounds is None else decode_interval(column, codec, encoded, values, bounds)
            plot_imputed_gap(
                axis, times, window_values, is_observed, is_imputed, [bound[window] for bound in interval]
            )
            set_title(
                axis,
                f"{gap.column[:24]}: {gap.end - gap.start:,} rows"
                + f", series {series_index + 1}" * (rows.series_count > 1),
            )
        caption = "Observed values are blue, and fills orange." + " The band is the 90% interval." * (
            bounds is not None
        )
        sections.append(Section("The longest gaps", caption, figure))
    if len(totals := compute_gap_totals(pipeline, encoded, values, imputed, seed)):
        sections.append(_build_totals_section(totals, encoded))
    caption = record.description if record else "It was not measured for this model."
    sections.append(Section("Error on held-out cells", caption, rows=record.format_table() if record else []))
    if record and (length_rows := record.format_length_table()):
        caption = (
            "A row without cells is extrapolated from longer gaps. Longer gaps than these were not validated."
        )
        sections.append(Section("Error by gap length", caption, rows=length_rows))
    rules = [[rule.format_description(codec.columns_by_name)] for rule, _ in encoded.rules.scopes]
    caption = "Every fill keeps these." if rules else "None was found."
    sections.append(Section("Rules that were kept", caption, rows=[["rule"], *rules] if rules else []))
    write_text(path, render_page(f"Gaps in {encoded.normalized.table.name}", sections, summary=summary))


def _build_totals_section(totals: pd.DataFrame, encoded: EncodedTable) -> Section:
    normalized, gap_count = encoded.normalized, len(totals)
    rows = normalized.rows
    totals = totals.loc[(totals.end - totals.start).nlargest(MAX_LISTED_TOTALS).index].sort_index()
    starts = totals.start.to_numpy()
    ids = normalized.cells.table.frame[normalized.cells.options.id].iloc[rows.order[starts]]
    table = {
        "column": totals.column,
        **({"series": [" ".join(map(str, row)) for row in ids.itertuples(index=False)]} if ids.size else {}),
        "from": rows.times.iloc[starts].astype(str) if normalized.time_format else rows.order[starts] + 1,
        "rows": totals.end - totals.start,
        **{
            name: totals[name].map(_format_total)
            for name in ("total", "low", "high")
            if totals[name].notna().any()
        },
    }
    caption = (
        f"The sum of the fills in each gap of {MIN_GAP_ROWS} rows or more, or a meter's increase across it. "
        + (
            "Low and high bound a 90% interval."
            if "low" in table
            else "An interval needs a model that draws."
        )
        + f" These are the longest of {gap_count:,} gaps." * (gap_count > len(totals))
    )
    cells = [list(map(str, row)) for row in zip(*table.values(), strict=True)]
    return Section("Totals of the long gaps", caption, rows=[list(table), *cells])


def _format_total(total: float) -> str:
    return f"{total:,.0f}" if abs(total) >= 1e5 else f"{round(total, 9):,.6g}"


def _plot_missingness_map(missing: dict[str, Array]) -> Figure:
    names = sorted(missing, key=lambda name: -missing[name].sum())[:MAX_MAP_COLUMNS]
    names, row_count = [name for name in missing if name in names], len(missing[names[0]])
    edges = np.linspace(0, row_count, min(row_count, MAX_MAP_BINS) + 1).astype(int)
    missing_rates = [
        np.add.reduceat(missing[name], edges[:-1], dtype=float) / np.diff(edges) for name in names
    ]
    return plot_missingness_map(
        np.array(missing_rates), [f"{name[:32]}  {missing[name].mean():.0%}" for name in names], row_count
    )


def _find_longest_gaps(imputed: dict[str, Array], rows: RowIndex) -> list[GapSpan]:
    """Return the longest gaps, ordered by their rank within their column, then by length."""
    ranked = []
    for name, mask in imputed.items():
        starts, ends = find_gap_spans(mask, rows)
        # Rank a gap that spans a whole series last: it has no observed context to plot.
        lengths = (ends - starts) * (ends - starts < rows.lengths[rows.series_index[starts]])
        order = np.argsort(-lengths, kind="stable")[:MAX_PLOTTED_GAPS]
        ranked += [
            ((rank, -lengths[index]), GapSpan(name, starts[index], ends[index]))
            for rank, index in enumerate(order)
        ]
    return [gap for _, gap in sorted(ranked, key=lambda pair: pair[0])[:MAX_PLOTTED_GAPS]]
