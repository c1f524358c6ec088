"""The text of a schema file. It holds no cell value that a saved model could not hold."""

import re
from collections.abc import Collection, Iterable, Iterator

import yaml

from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.linked.layout import ROLE_DESCRIPTIONS, LinkedLayout
from tsgen.tables.row_sorting import has_repeated_times
from tsgen.tables.schema_file.column_entries import create_column_fitter, format_kind
from tsgen.tables.schema_file.document import DETECT_KEY
from tsgen.tables.schema_file.rule_entries import get_rule_reference
from tsgen.tables.schema_file.time_entries import (
    CYCLE_NAMES,
    format_open_hours,
    format_step,
    format_time_format,
)
from tsgen.tables.summary import KIND_NOTES

COMMENT_COLUMN, MAX_COMMENT_LENGTH = 34, 90
HEADER = (
    "# How tsgen reads this table. Edit it, and pass it as --schema FILE in place of detection.",
    "# A key or a column that is removed is detected again. docs/schema-file.md describes the entries.",
)
TIME_FORMAT_NOTES = {
    "number": "plain numbers; or a strftime pattern",
    "epoch": "counted since 1970; `number` for plain numbers",
    "serial": "a spreadsheet's serial days; `number` for plain numbers",
    "native": "typed dates",
    "parts": "spread over several columns",
}


def format_schema(
    codec: Codec,
    encoded: EncodedTable | None = None,
    unprotected: Codec | None = None,
    layout: LinkedLayout | None = None,
) -> str:
    """`unprotected` is the codec without privacy thresholds. Both it and `encoded` are None for a saved model."""
    if layout:
        codec, unprotected = (
            _drop_columns(each, layout.structural_columns) for each in (codec, unprotected or codec)
        )
    sections = (
        HEADER,
        _iter_table_lines(layout) if layout else _iter_key_lines(codec, encoded),
        _iter_calendar_lines(codec),
        _iter_column_lines(codec, encoded),
        _iter_code_lines(codec),
        _iter_rule_lines(codec, unprotected or codec),
    )
    return "\n\n".join(filter(None, map("\n".join, sections))) + "\n"


def _drop_columns(codec: Codec, names: Collection[str]) -> Codec:
    """Drop columns that tsgen adds to linked tables, with their rules. They differ between sampling and imputation."""
    categorical = [name for name in codec.options.categorical if name not in names]
    return codec.model_copy(
        update={
            "columns": [column for column in codec.columns if column.name not in names],
            "rules": [rule for rule in codec.rules if set(rule.column_names).isdisjoint(names)],
            "options": codec.options.replace(categorical=categorical),
        }
    )


def quote_text(text: str) -> str:
    """Quote `text` unless every YAML parser reads it as that string."""
    if re.fullmatch(r"[A-Za-z_][\w.-]*( [\w.-]+)*", text, re.ASCII) and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=text.isprintable(), width=2**30).strip()


def _format_list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(quote_text, values))}]"


def _format_line(entry: str, comment: str) -> str:
    comment = "".join(character if character.isprintable() else " " for character in comment)
    comment = comment[:MAX_COMMENT_LENGTH] + "..." * (len(comment) > MAX_COMMENT_LENGTH)
    return f"{entry:{COMMENT_COLUMN - 2}}  # {comment}" if comment else entry


def _iter_key_lines(codec: Codec, encoded: EncodedTable | None) -> Iterator[str]:
    options, time_format = codec.options, codec.time_format
    day_first = options.day_first
    if options.wide:
        yield _format_line("wide: true", "each row is a series, and the headers are periods")
    else:
        yield _format_line(
            f"id: {_format_list(options.id)}",
            f"the columns that identify a series; {codec.series_count:,} series",
        )
        yield _format_line(f"time: {_format_list(options.time)}", "the time columns; [] for the row order")
    if options.variable and options.value:
        yield _format_line(
            f"variable: {quote_text(options.variable)}", "long format: the name of each row's reading"
        )
        yield _format_line(f"value: {quote_text(options.value)}", "and its value")
    if time_format:
        text = options.time_format or format_time_format(time_format)
        if not options.wide:
            comment = (
                "a strftime pattern" if "%" in text else TIME_FORMAT_NOTES.get(text, "or a strftime pattern")
            )
            yield _format_line(f"time_format: {quote_text(text)}", comment)
        if day_first is None and (options.wide or "%" not in text):
            day_first = time_format.day_first
    if day_first is not None:
        yield _format_line(f"day_first: {str(day_first).lower()}", "whether 01/02 is 1 February")
    if encoded and has_repeated_times(encoded.normalized.rows):
        yield _format_line("repeated_times: true", "many rows of a series share a time")
    yield _format_line(f"decimal: {quote_text(codec.decimal)}", "the decimal mark")


def _iter_table_lines(layout: LinkedLayout) -> Iterator[str]:
    yield _format_line("tables:", "linked tables; the entries after them describe their merged table")
    for name, table in layout.tables.items():
        yield _format_line(f"  {quote_text(name)}:", ROLE_DESCRIPTIONS[table.role])
        yield f"    id: {_format_list(table.id)}"
        if table.role == "events":
            time_names = table.time_format.columns if table.time_format else []
            yield _format_line(f"    time: {_format_list(time_names)}", "[] for none")
            variable, value = ([table.long.variable], [table.long.value]) if table.long else ([], [])
            yield _format_line(
                f"    variable: {_format_list(variable)}", "long format: the name of each row's reading"
            )
            yield _format_line(f"    value: {_format_list(value)}", "and its value")
        if table.time_format and table.time_format.day_first is not None:
            yield f"    day_first: {str(table.time_format.day_first).lower()}"
        yield f"    decimal: {quote_text(table.decimal)}"


def _iter_calendar_lines(codec: Codec) -> Iterator[str]:
    if codec.time_format is None:
        return
    axis = codec.time_axis
    yield "calendar:"
    step = format_step(axis, codec.time_format.in_seconds)
    yield _format_line(f"  step: {step}", "between rows; --add-rows needs a regular step")
    if axis.calendar.unit in ("day", "second"):
        hours = _format_list(format_open_hours(axis.calendar.open_hours))
        yield _format_line(f"  open: {hours}", 'when rows occur: [always], or like ["Mon Tue 09:00-17:00"]')
    if codec.time_format.is_dated:
        cycles = _format_list(CYCLE_NAMES[cycle] for cycle in axis.cycles)
        yield _format_line(f"  cycles: {cycles}", "the cycles to learn, of day, week and year")
    if axis.holidays and (axis.holidays.learned_keys or axis.holidays.closed_keys):
        yield _format_line("  detect_holidays: true", axis.holidays.format_description())
    if codec.options.holidays:
        yield _format_line(
            f"holidays: {quote_text(codec.options.holidays)}", "the calendar of public holidays"
        )


def _iter_column_lines(codec: Codec, encoded: EncodedTable | None) -> Iterator[str]:
    yield _format_line("columns:", "number, category, date, meter, price, angle, text, ignored, ...")
    columns = [column for column in codec.columns if column.kind != "key"]
    for column, unprotected in zip(
        columns, _refit_columns(columns, encoded) if encoded else columns, strict=True
    ):
        if unprotected.kind != "sparse":
            comment = KIND_NOTES.get(column.kind) or column.format_description()
            prefix = f"{column.kind} in a saved model: " * (column.kind != unprotected.kind)
            yield _format_line(f"  {quote_text(column.name)}: {format_kind(unprotected)}", prefix + comment)
    if names := [name for name, kind in codec.options.declared_kinds.items() if kind == "category"]:
        yield _format_line(
            f"categorical: {_format_list(names)}", "a saved model keeps even their rare labels"
        )


def _refit_columns(columns: list[Column], encoded: EncodedTable) -> Iterator[Column]:
    """Fit each column on its own and without privacy thresholds, which is what its entry describes."""
    normalized = encoded.normalized
    fit = create_column_fitter(normalized)
    return (fit(RawColumn(column.name, normalized.cells, normalized.rows, "fill")) for column in columns)


def _iter_code_lines(codec: Codec) -> Iterator[str]:
    yield _format_line(
        f"missing: {_format_list(codec.options.na)}",
        "codes for a gap, besides empty cells and n/a; they are filled",
    )
    yield _format_line(f"keep: {_format_list(codec.options.keep)}", "valid values that look like such codes")
    if codec.options.fill_stuck:
        yield _format_line("fill_stuck: true", "the readings of a stuck sensor are gaps")
    columns = [column for column in codec.columns if isinstance(column, NumberColumn) and column.sentinels]
    yield _format_line(
        "sentinels:" + " {}" * (not columns),
        "by column: codes that stay in the table, but are excluded from training",
    )
    for column in columns:
        codes = ", ".join(repr(code).removesuffix(".0") for code in column.sentinels)
        yield f"  {quote_text(column.name)}: [{codes}]"


def _iter_rule_lines(codec: Codec, unprotected: Codec) -> Iterator[str]:
    """A rule that differs without the privacy thresholds involves rare values, so it is only named."""
    protected_texts, unprotected_texts = (
        {rule.format_text(c.columns_by_name): rule for rule in c.rules} for c in (codec, unprotected)
    )
    rules = unprotected_texts | protected_texts
    private = [get_rule_reference(rules[text]) for text in protected_texts.keys() ^ unprotected_texts.keys()]
    lines = {}
    for text, rule in rules.items():
        description = rule.format_description(codec.columns_by_name) if text in protected_texts else ""
        if (reference := get_rule_reference(rule)) not in private:
            lines[f"  - {quote_text(text)}"] = description * (not text.startswith(description))
        elif set(reference[1:]) <= codec.columns_by_name.keys():
            lines[f"  - {DETECT_KEY}: {_format_list(reference)}"] = (
                "its values are rare, so they are detected in each run"
            )
    yield _format_line("rules:" + " []" * (not lines), "as for --rule; only these are enforced")
    yield from (_format_line(*line) for line in lines.items())
