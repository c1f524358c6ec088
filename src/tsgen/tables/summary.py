"""Text summaries of a table's inferred structure. They never contain an id or identifier value."""

import shlex
from itertools import groupby

import numpy as np

from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.io.wide import VALUE_COLUMN
from tsgen.tables.schema_file.document import SCHEMA_ADVICE

MAX_NAMES, MAX_RULES = 40, 12
KIND_NOTES = {
    "identity": "filled from its own series; placeholders in samples",
    "sparse": "too few series have it, so only interpolated; empty in samples",
    "text": "not modelled",
    "ignored": "not modelled",
    "empty": "no values, so left empty",
}


def format_summary(codec: Codec, encoded: EncodedTable) -> list[str]:
    def get_group_title(column: Column) -> str:
        return "static " * (column.static and column.has_start) + column.kind

    lines = [_format_series_count(codec, encoded), f"  time: {_format_time(codec)}"]
    if holidays := codec.time_axis.holidays:
        lines.append(f"  holidays: {holidays.format_description()}")
    for title, columns in groupby(sorted(_get_non_key_columns(codec), key=get_group_title), get_group_title):
        names = [_get_display_name(column) for column in columns]
        lines.append(
            f"  {title}: {', '.join(names[:MAX_NAMES])}"
            + f" and {len(names) - MAX_NAMES} more" * (len(names) > MAX_NAMES)
        )
    lines += [f"  rule: {rule.format_description(codec.columns_by_name)}" for rule in codec.rules[:MAX_RULES]]
    return lines + [f"  and {len(codec.rules) - MAX_RULES} more rules, which `tsgen inspect` lists"] * (
        len(codec.rules) > MAX_RULES
    )


def format_details(codec: Codec, encoded: EncodedTable | None) -> list[str]:
    """If `encoded` is None, describe the table that a saved model was fitted to."""
    layout_flags = (
        " --wide, --no-wide"
        if codec.options.wide
        else " --variable COL --value COL"
        if codec.options.variable
        else ""
    )
    day_first = codec.time_format.day_first if codec.time_format else None
    lines = [
        f"{_format_series_count(codec, encoded)}  [--id COL]",
        f"time: {_format_time(codec)}  [--time COL{',' * bool(layout_flags)}{layout_flags}]",
    ]
    lines += [f"dates: {'day' if day_first else 'month'} first  [--day-first, --month-first]"] * (
        day_first is not None
    )
    if holidays := codec.time_axis.holidays:
        lines.append(f"holidays: {holidays.format_description()}  [--holidays CODE]")
    lines += ["decimal mark: a comma  [--decimal]"] * (codec.decimal == ",")
    if encoded and codec.time_axis.regular and not codec.options.wide:
        absent_row_count = int(
            (np.rint(encoded.normalized.rows.intervals / codec.time_axis.step) - 1).clip(min=0).sum()
        )
        lines += [f"absent rows: {absent_row_count:,}  [--add-rows]"] * bool(absent_row_count)

    table_rows = [("column", "kind", "gaps", "")]
    for column in _get_non_key_columns(codec):
        notes = ["static"] * (column.static and column.has_start) + [
            KIND_NOTES.get(column.kind) or column.format_description()
        ]
        table_rows.append(
            (
                _get_display_name(column),
                column.kind,
                _format_missingness(column, codec, encoded),
                "; ".join(filter(None, notes)),
            )
        )
    widths = [max(len(row[index]) for row in table_rows) for index in range(3)]
    lines += ["", "Columns  [--kind COL=KIND, --categorical COL, --ignore COL]"]
    lines += [
        f"  {a:{widths[0]}}  {b:{widths[1]}}  {c:>{widths[2]}}  {d}".rstrip() for a, b, c, d in table_rows
    ]
    if codes := _format_special_values(codec, encoded):
        lines += ["", "Codes", *(f"  {line}" for line in codes)]
    lines += ["", "Rules  [--rule RULE, --no-rules]"]
    rules = (
        f"  {rule.format_description(codec.columns_by_name)}" + " (declared)" * rule.declared
        for rule in codec.rules
    )
    return [*lines, *rules, *["  none found"] * (not codec.rules), "", SCHEMA_ADVICE]


def _get_non_key_columns(codec: Codec) -> list[Column]:
    return [column for column in codec.columns if column.kind != "key"]


def _get_display_name(column: Column) -> str:
    return "the periods' values" if column.name == VALUE_COLUMN else column.name or "(unnamed)"


def _format_series_count(codec: Codec, encoded: EncodedTable | None) -> str:
    id_names = " and ".join(f"'{name}'" for name in codec.options.id)
    series = f"{codec.series_count:,} series" + (
        ", one in each row" if codec.options.wide else f" by {id_names}" * bool(id_names)
    )
    if encoded is None:
        return f"Fitted to {series}."
    return f"{encoded.normalized.table.name}: {len(encoded.normalized.table.frame):,} rows in {series}."


def _format_time(codec: Codec) -> str:
    if codec.time_format is None:
        return "none, so the order of the rows"
    time_source = (
        f"the headers {codec.pivot_labels[0]} to {codec.pivot_labels[-1]}"
        if codec.options.wide
        else ", ".join(codec.options.time)
    )
    epoch = ", counted since 1970" * (codec.time_format.kind == "epoch")
    clock_notes = (
        ", with daylight saving time" * codec.time_format.local
        + ", continuing past midnight" * getattr(codec.time_format, "wraps", False)
    )
    return f"{time_source} ({codec.time_axis.format_description(codec.time_format.in_seconds)}{epoch}{clock_notes})"


def _format_missingness(column: Column, codec: Codec, encoded: EncodedTable | None) -> str:
    if encoded and column.name in encoded.parsed.missing:
        missing = encoded.parsed.missing[column.name]
        if structure := encoded.normalized.table.structure:  # count only the rows of the column's own table
            rows, store = encoded.normalized.rows, encoded.parsed.store
            is_own = ~store.get_inapplicable_mask(column.name) & (
                (not column.static) | (rows.row_positions == 0)
            )
            missing = missing[is_own & (column.name not in structure.pivoted_names)]
        return f"{missing.sum():,} ({missing.mean():.0%})" if missing.any() else "0"
    if not encoded and codec.missingness and column.channel_names:
        return f"{codec.missingness.fractions[codec.varying_columns.index(column)]:.0%}"
    return ""


def _format_special_values(codec: Codec, encoded: EncodedTable | None) -> list[str]:
    lines = [f"{', '.join(codec.options.na)}: missing, as declared  [--na VALUE]"] * bool(codec.options.na)
    columns_by_token: dict[str, list[str]] = {}
    for column in _get_non_key_columns(codec):
        is_label = "NA" in (getattr(column, "levels", {}).get("na"), *getattr(column, "keep", ()))
        lines += [f"NA in {column.name}: a label  [--na NA]"] * is_label
        for code in column.sentinels if isinstance(column, NumberColumn) else ():
            lines.append(
                f"{code:.15g} in {_get_display_name(column)}: kept, but excluded from training  [--na {code:.15g}, --keep {code:.15g}]"
            )
        for token in (
            encoded.normalized.cells.find_missing_tokens(column.name) if encoded and column.has_values else ()
        ):
            if isinstance(column, NumberColumn) or (
                not (is_label and token == "NA")
                and encoded
                and encoded.normalized.cells.is_missing_token(token)
            ):
                columns_by_token.setdefault(token, []).append(_get_display_name(column))
    return lines + [
        f"{token} in {', '.join(names[:MAX_NAMES])}: missing  [--keep {shlex.quote(token)}, for a label]"
        for token, names in columns_by_token.items()
    ]
