"""The `columns` and `sentinels` entries: their text, and their effect on a table."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.privacy.thresholds import get_min_group_size
from tsgen.tables.cell_parser import parse_numeric_codes
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.passthrough import EmptyColumn
from tsgen.tables.columns.raw_column import RawColumn, get_previous_values
from tsgen.tables.columns.registry import KINDS_BY_NAME, detect_kind, fit_column, get_kind
from tsgen.tables.columns.sentinels import looks_like_sentinel
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.schema_file.document import Entry, SchemaFile, suggest_name
from tsgen.tables.table import log

STATIC_KINDS = "number", "category", "date", "censored"
INTERCHANGEABLE_KINDS = [
    *({"category", other} for other in ("text", "identity", "stage")),
    *({"number", other} for other in ("price", "counter")),
    {"date", "text"},
]


def format_kind(column: Column) -> str:
    return "static " * (column.static and column.has_start) + column.kind


def parse_kind(entry: Entry) -> tuple[type[Column], bool]:
    """Return the kind, and whether it is static."""
    words = entry.text.lower().split()
    is_static = words[:1] == ["static"]
    name = "-".join(words[is_static:]).replace("_", "-")
    if name not in (choices := sorted([*KINDS_BY_NAME, "empty"])):
        raise entry.make_error(f"there is no kind '{name}'. {suggest_name(name, choices)}")
    if is_static and name not in STATIC_KINDS:
        raise entry.make_error(f"only these kinds can be static: {', '.join(STATIC_KINDS)}.")
    return EmptyColumn if name == "empty" else get_kind(name), is_static


def match_entries(schema: SchemaFile, section: str, normalized: NormalizedTable) -> dict[str, Entry]:
    """Return the entries of `section` by column name. A long table need not have every variable."""
    table, entries = normalized.cells.table, {}
    names = {name.strip().casefold(): name for name in table.frame}
    for key, entry in schema.sections.get(section, {}).items():
        if (name := key if key in table.frame else names.get(key.strip().casefold())) is not None:
            entries[name] = entry
        elif not normalized.options.variable and key not in normalized.table.frame:
            raise entry.make_error(
                f"{table.name} has no column '{key}'. {suggest_name(key, list(table.frame))}"
            )
    return entries


def create_column_fitter(normalized: NormalizedTable) -> Callable[[RawColumn], Column]:
    schema = normalized.options.schema_file
    return SchemaColumnFitter(schema, normalized) if schema else fit_column


def check_saved_kinds(schema: SchemaFile, columns: Mapping[str, Column]) -> None:
    """Raise if an entry differs from a saved model's kind by more than privacy or the encoding explains."""
    for name, entry in schema.sections.get("columns", {}).items():
        kinds = {
            parse_kind(entry)[0].model_fields["kind"].default,
            columns[name].kind if name in columns else "ignored",
        }
        if (
            len(kinds) > 1
            and kinds not in INTERCHANGEABLE_KINDS
            and not kinds & {"ignored", "sparse", "empty"}
        ):
            raise entry.make_error(
                f"the model was fitted with '{name}' as {columns[name].kind}. Restore the entry, or fit the model again."
            )


class SchemaColumnFitter:
    """Fits each column as the schema file declares. A column without an entry is detected."""

    def __init__(self, schema: SchemaFile, normalized: NormalizedTable) -> None:
        self.normalized, self.kinds = normalized, match_entries(schema, "columns", normalized)
        self.sentinels = (
            match_entries(schema, "sentinels", normalized) if "sentinels" in schema.sections else None
        )

    def __call__(self, raw: RawColumn) -> Column:
        entry = (
            None if raw.has_declared_kind or raw.name in raw.cells.options.keys else self.kinds.get(raw.name)
        )
        declared = raw.cells.options.declared_kinds.get(raw.name)
        kind = parse_kind(entry)[0] if entry else get_kind(declared) if declared else NumberColumn
        with entry.locate_errors() if entry else nullcontext():
            is_number = (
                issubclass(kind, NumberColumn)
                and raw.name not in raw.cells.options.keys
                and raw.is_numeric
                and np.isfinite(raw.numbers).any()
            )
        valid_codes = self._apply_sentinels(raw, is_number)
        column = self._fit_entry(entry, raw) if entry else fit_column(raw)
        return (
            column.model_copy(update={"valid_codes": valid_codes})
            if isinstance(column, NumberColumn)
            else column
        )

    def _fit_entry(self, entry: Entry, raw: RawColumn) -> Column:
        kind, is_static = parse_kind(entry)
        with entry.locate_errors():
            # The entry states the kind without the privacy thresholds, and a saved model still applies them.
            # So only an entry that differs from detection counts as `--kind`, which keeps all of a column's labels.
            is_plain = raw.min_group_size == 1 and raw.task != "compare"
            unprotected = raw if is_plain else replace(raw, task="fill", min_group_size=1, cache={})
            if "sentinels" in vars(raw):
                unprotected.sentinels = raw.sentinels
            detected = None
            with suppress(TsgenError):  # text among numbers, which a category may have
                detected = detect_kind(unprotected)
            if detected in (kind, EmptyColumn):
                column = fit_column(raw, detected if is_plain else None)
            else:
                column = self._fit_edited_kind(kind, raw)
            if column.kind not in STATIC_KINDS or column.static == is_static or raw.task == "compare":
                return column
            if not is_static:
                rare_level = {"has_rare": False} if isinstance(column, CategoryColumn) else {}
                return column.model_copy(update={"static": False, **rare_level})
            values = column.read_values(raw)[0]
            if (changed := np.abs(values - get_previous_values(values, raw.rows)) > 0).any():
                raise self._make_contradiction_error(
                    raw, "static", changed, "differs from an earlier row of its series"
                )
            return column.model_copy(update={"static": True})

    def _fit_edited_kind(self, kind: type[Column], raw: RawColumn) -> Column:
        name, options = kind.model_fields["kind"].default, raw.cells.options
        if kind is EmptyColumn:
            mask, problem = raw.encode_labels()[0] >= 0, "has a value"
        else:
            mask, problem = kind.find_contradiction(raw)
        if mask.any():
            raise self._make_contradiction_error(raw, f"of the kind {name}", mask, problem)
        raw.cells = replace(
            raw.cells, options=options.replace(kinds={raw.name: name}, decimal=raw.cells.decimal)
        )
        raw.cache.clear()
        return fit_column(raw, kind)

    def _make_contradiction_error(self, raw: RawColumn, claim: str, mask: Array, problem: str) -> TsgenError:
        row = self.normalized.describe_row(mask)
        return TsgenError(f"'{raw.name}' is not {claim}: {row} {problem}. Correct the entry, or the cell.")

    def _apply_sentinels(self, raw: RawColumn, is_number: bool) -> list[float]:
        """Replace the detected sentinels by the listed ones, and return the detected ones that are not listed."""
        if self.sentinels is None:
            return []
        entry = self.sentinels.get(raw.name)
        listed = parse_numeric_codes(entry.values) if entry else []
        if entry and len(listed) < len(entry.values):
            raise entry.make_error("a sentinel must be a number. List other codes under `missing`.")
        if not is_number:
            return []
        valid_codes = [code for code in find_public_sentinels(raw) if code not in listed]
        if valid_codes:
            log.warning(
                f"'{raw.name}' has the value {valid_codes[0]:.15g}, which counts as valid because the schema file does not list it under `sentinels`."
            )
        codes, excluded = raw.sentinels
        if valid_codes or set(listed) - set(codes):
            codes = [code for code in dict.fromkeys([*codes, *listed]) if code not in valid_codes]
            raw.sentinels = (
                codes,
                (excluded & ~np.isin(raw.numbers, valid_codes)) | np.isin(raw.numbers, listed),
            )
        return valid_codes


def find_public_sentinels(raw: RawColumn) -> list[float]:
    """Return the detected sentinels that a saved model may hold."""
    protected = replace(raw, min_group_size=get_min_group_size(raw.rows.series_count))
    return [
        code
        for code in raw.sentinels[0]
        if looks_like_sentinel(code) or not protected.is_rare(raw.numbers == code)
    ]
