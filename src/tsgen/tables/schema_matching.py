"""Alignment of a new table and its options with the table that a model was fitted to."""

from dataclasses import replace

from tsgen.errors import TsgenError
from tsgen.tables.columns.registry import get_kind
from tsgen.tables.description import TableDescription
from tsgen.tables.io.frames import ARRAY_ID, ARRAY_TIME
from tsgen.tables.normalize import FILE_COLUMN, resolve_column_names
from tsgen.tables.options import TableOptions
from tsgen.tables.schema_file.column_entries import check_saved_kinds
from tsgen.tables.table import Table

REFIT_ADVICE = "Omit the option, or fit the model again."


def align_to_codec(table: Table, given: TableOptions, codec: TableDescription) -> tuple[Table, TableOptions]:
    """Return `table` with the codec's column names, and complete options for reading it."""
    saved = codec.options
    if table.format.kind == "array":
        names = [name for name in codec.header if name not in (ARRAY_ID, ARRAY_TIME)]
        if codec.table_format.kind != "array" or len(names) != table.frame.shape[1] - 2:
            expected = "an array" if codec.table_format.kind == "array" else "a table"
            raise TsgenError(f"The model expects {expected} of: {', '.join(names)}.")
        resolve_column_names(table, given)
        return replace(table, frame=table.frame.set_axis(codec.header, axis=1)), saved.replace(
            na=saved.na + given.na, fill_stuck=saved.fill_stuck or given.fill_stuck
        )

    table = _match_column_names(table, codec.header)
    if given.schema_file:
        check_saved_kinds(given.schema_file, codec.columns_by_name)
    for key in ("variable", "value", "wide", "holidays"):
        given_value, saved_value = getattr(given, key), getattr(saved, key)
        if (
            given_value is not None
            and str(given_value or False).casefold() != str(saved_value or False).casefold()
        ):
            raise TsgenError(f"--{key} differs from the table that the model was fitted to. {REFIT_ADVICE}")
    absent = [name for name in given.ignore if name in codec.columns_by_name and name not in table.frame]
    layout = {key: getattr(saved, key) for key in ("variable", "value", "wide")}
    given = resolve_column_names(
        table, given.replace(**layout, ignore=[name for name in given.ignore if name not in absent])
    )
    for name, kind in given.declared_kinds.items():
        if kind != "ignored" and not isinstance(codec.columns_by_name.get(name), get_kind(kind)):
            raise TsgenError(f"The model was not fitted with '{name}' as {kind}. {REFIT_ADVICE}")
    day_first = codec.time_format.day_first if codec.time_format else None
    options = saved.replace(
        id=given.id or saved.id,
        time=given.time or saved.time,
        ignore=[
            *absent,
            *(name for name, kind in given.declared_kinds.items() if kind == "ignored"),
            *saved.ignore,
        ],
        na=saved.na + given.na,
        keep=saved.keep + given.keep,
        fill_stuck=saved.fill_stuck or given.fill_stuck,
        day_first=day_first if given.day_first is None else given.day_first,
        decimal=given.decimal,
        time_format=given.time_format or (None if given.time else saved.time_format),
        schema_file=given.schema_file if given.time_format else None,
    )
    if conflicts := set(options.keys) & set(options.ignore) - set(saved.ignore):
        raise TsgenError(
            f"'{conflicts.pop()}' is the model's time or id, so it cannot be ignored. Pass --time or --id for another."
        )
    if bool(options.time) != bool(saved.time):
        raise TsgenError(
            f"The model was fitted to a table without a time, so it cannot use --time. {REFIT_ADVICE}"
        )
    learned = (column.name for column in codec.columns if column.is_modelled)
    required = [
        *options.keys,
        *filter(None, (saved.variable, saved.value)),
        *(n for n in learned if n in codec.header),
    ]
    for name in (name for name in required if name not in (FILE_COLUMN, *options.ignore)):
        table.resolve_column(name)  # raises if the column is absent
    return table, options


def _match_column_names(table: Table, header: list[str]) -> Table:
    """Rename columns to match `header`, ignoring case. The output keeps the original headings."""
    expected = {name.strip().casefold(): name for name in header if name not in table.frame}
    names = {
        original: expected.pop(original.strip().casefold())
        for original in table.frame
        if original not in header and original.strip().casefold() in expected
    }
    table_format = table.format.model_copy(
        update={
            "headings": table.format.headings
            | {new: table.format.headings.get(original, original) for original, new in names.items()},
            "index": {names.get(original, original): level for original, level in table.format.index.items()},
        }
    )
    return replace(table, frame=table.frame.rename(columns=names), format=table_format)
