"""User options for reading a table."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, InstanceOf

from tsgen.settings import ValidatedSettings
from tsgen.tables.schema_file.document import SchemaFile

LIST_OPTIONS = ("time", "id", "ignore", "categorical", "na", "keep")
BY_TABLE_OPTIONS = ("time", "id", "variable", "value")  # which may be a mapping by table


class TableOptions(ValidatedSettings):
    """Unset options are inferred."""

    time: list[str] = []
    id: list[str] = []
    variable: str | None = None
    value: str | None = None
    wide: bool | None = None  # whether the column headers are time periods
    ignore: list[str] = []
    categorical: list[str] = []
    kinds: dict[str, str] = {}
    rules: list[str] | bool = True  # declared rules, added to the inferred ones; False disables inference
    na: list[str] = []
    keep: list[str] = []
    fill_stuck: bool = False  # whether the readings of a stuck sensor are gaps
    holidays: str | None = None  # a country or subdivision, such as DE or AU-VIC
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None  # from a schema file; a saved model keeps it only if detection would fail
    # Given as a path, and merged into the options above. The alias avoids shadowing `BaseModel.schema`.
    schema_file: InstanceOf[SchemaFile] | None = Field(default=None, alias="schema", exclude=True)
    encoding: str | None = Field(default=None, exclude=True)  # specific to the input files, so not saved
    # For linked tables, the columns that each of `BY_TABLE_OPTIONS` names in a table. [] means none.
    by_table: dict[str, dict[str, list[str]]] = Field(default={}, exclude=True)

    def __init__(self, **values: Any) -> None:
        """Treat None as the default, wrap a scalar in a list, and convert numbers to strings."""
        values = {key: value for key, value in values.items() if value is not None}
        for key in [key for key in BY_TABLE_OPTIONS if isinstance(values.get(key), Mapping)]:
            for name, columns in values.pop(key).items():
                table_options = values.setdefault("by_table", {}).setdefault(name, {})
                table_options[key] = [] if columns is None else _convert_to_strings(columns)
        for key, value in values.items():
            if key in LIST_OPTIONS or (key == "rules" and not isinstance(value, bool)):
                values[key] = _convert_to_strings(value)
            elif key in ("variable", "value"):
                values[key] = str(value)
            elif key == "kinds" and isinstance(value, dict):
                values[key] = {str(name): str(kind).strip().lower() for name, kind in value.items()}
        if "schema" in values:
            schema = SchemaFile.read(values["schema"])
            values = schema.merge_options(values) | {"schema": schema}
        super().__init__(**values)

    def replace(self, **changes: Any) -> TableOptions:
        return self.model_copy(update=changes)

    def is_declared(self, key: Literal["id", "time"]) -> bool:
        """Whether `key` must not be inferred. A schema file can also declare that there is none."""
        return bool(getattr(self, key) or (self.schema_file and key in self.schema_file.settings))

    @property
    def declared_kinds(self) -> dict[str, str]:
        return (
            self.kinds | dict.fromkeys(self.categorical, "category") | dict.fromkeys(self.ignore, "ignored")
        )

    @property
    def keys(self) -> list[str]:
        return [*self.id, *self.time]


def _convert_to_strings(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]
