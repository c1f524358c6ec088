"""Validation of the entries that name the id, the time and the layout."""

from tsgen.tables.options import TableOptions
from tsgen.tables.schema_file.document import suggest_name
from tsgen.tables.table import Table


def check_column_names(table: Table, options: TableOptions, file_column: str) -> None:
    """Raise if an entry that is in effect names a column that `table` lacks, or one that has another role."""
    if (schema := options.schema_file) is None:
        return
    keys = ["id", "time", "variable", "value", *["categorical"] * (not options.variable and not options.wide)]
    entries = [(key, schema.settings[key]) for key in keys if key in schema.settings]
    known, used = {name.strip().casefold() for name in (*table.frame, file_column)}, set()
    for key, entry in entries:
        in_effect = value if isinstance(value := getattr(options, key), list) else [value]
        for name in (name for name in entry.values if name in in_effect):
            if name.strip().casefold() not in known:
                raise entry.make_error(
                    f"{table.name} has no column '{name}'. {suggest_name(name, list(table.frame))}"
                )
            if name in used:
                raise entry.make_error(f"'{name}' is named twice, but a column can have only one role.")
            used.add(name)
    for name, entry in schema.sections.get("columns", {}).items():
        if name in options.ignore and not (
            options.variable or options.wide or name.strip().casefold() in known
        ):
            raise entry.make_error(
                f"{table.name} has no column '{name}'. {suggest_name(name, list(table.frame))}"
            )


def check_unique_times(options: TableOptions, repeated_row: str) -> None:
    """Raise unless the schema file allows many repeated times. `repeated_row` names the first."""
    schema = options.schema_file
    if schema and "id" in schema.settings and not schema.get_boolean("repeated_times"):
        raise schema.settings["id"].make_error(
            f"{repeated_row} repeats a time of its series, as many rows do. Correct `id` or `time`, or add "
            "`repeated_times: true`."
        )
