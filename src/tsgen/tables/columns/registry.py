"""The column kinds, in detection order."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Union

from pydantic import Discriminator, Field, Tag

from tsgen.errors import TsgenError
from tsgen.tables.columns.angle import AngleColumn
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.calendar_part import CalendarPartColumn
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.columns.censored import CensoredColumn
from tsgen.tables.columns.counter import CounterColumn, RowNumberColumn
from tsgen.tables.columns.curve import CurveColumn
from tsgen.tables.columns.date import DateColumn
from tsgen.tables.columns.identifier_detection import LabelStatistics
from tsgen.tables.columns.identity import IdentityColumn
from tsgen.tables.columns.large_category import LargeCategoryColumn
from tsgen.tables.columns.meter import MeterColumn
from tsgen.tables.columns.mostly_zero import MostlyZeroColumn
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.passthrough import EmptyColumn, IgnoredColumn, KeyColumn, TextColumn
from tsgen.tables.columns.price import PriceColumn
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.columns.sparse import SparseColumn
from tsgen.tables.columns.stage import StageColumn
from tsgen.tables.parsed_columns import ParsedColumns

KINDS: list[type[Column]] = [
    *(
        IgnoredColumn,
        EmptyColumn,
        RowNumberColumn,
        TextColumn,
        CalendarPartColumn,
        IdentityColumn,
        DateColumn,
        StageColumn,
        CategoryColumn,
    ),
    *(
        CensoredColumn,
        CounterColumn,
        AngleColumn,
        MeterColumn,
        MostlyZeroColumn,
        CurveColumn,
        PriceColumn,
        NumberColumn,
    ),
]
# These kinds only change the model encoding, so the "compare" task skips them.
ENCODING_KINDS = StageColumn, AngleColumn, MeterColumn, MostlyZeroColumn, CurveColumn, PriceColumn
KINDS_BY_NAME = {kind.model_fields["kind"].default: kind for kind in KINDS if kind is not EmptyColumn}


def _get_category_tag(column: Any) -> str:
    return "large" if "pooled_label" in dict(column) else "small"


AnyCategoryColumn = Annotated[
    Annotated[CategoryColumn, Tag("small")] | Annotated[LargeCategoryColumn, Tag("large")],
    Discriminator(_get_category_tag),
]
OTHER_KINDS = [kind for kind in KINDS if kind is not CategoryColumn]
AnyColumn = Annotated[
    Union[KeyColumn, SparseColumn, AnyCategoryColumn, *OTHER_KINDS],  # type: ignore[valid-type]
    Field(discriminator="kind"),
]


def get_kind(name: str) -> type[Column]:
    if (kind := KINDS_BY_NAME.get(name.replace("_", "-").replace(" ", "-"))) is None:
        raise TsgenError(f"There is no kind '{name}'. Choose from: {', '.join(sorted(KINDS_BY_NAME))}.")
    return kind


def fit_columns(
    raw_columns: list[RawColumn], fit: Callable[[RawColumn], Column]
) -> tuple[list[Column], ParsedColumns]:
    """Fit each column with `fit`, and parse its values. Empties `raw_columns`."""
    first = replace(raw_columns[0], cache={})
    names, parsed = [raw.name for raw in raw_columns], ParsedColumns.from_rows(first.rows)
    store = parsed.store
    store.past_only, store.time = first.past_only, next(iter(first.cells.options.time), None)
    store.min_group_size = first.min_group_size
    while raw_columns:
        raw = raw_columns.pop(0)
        parsed.add_column(fit(raw), raw)
    if not any(
        column.channel_names for column in store.columns.values()
    ):  # a model needs at least one channel
        for name in (
            name
            for name in names
            if store.columns[name].has_start or isinstance(store.columns[name], CounterColumn)
        ):
            raw = replace(first, name=name, task="compare", cache={})
            parsed.add_column(fit_column(raw, detect_kind(raw, excluded=(CounterColumn,))), raw)
    for kind in KINDS if first.task != "compare" else ():
        store.columns |= {column.name: column for column in kind.fit_anchors(store.columns, store)}
    return list(store.columns.values()), parsed


def detect_kind(raw: RawColumn, excluded: tuple[type[Column], ...] = ()) -> type[Column]:
    """Return the declared kind, or else the first that accepts the column."""
    options = raw.cells.options
    if raw.name in options.keys:
        return KeyColumn
    if (is_array := raw.cells.table.format.kind == "array") or raw.has_declared_kind:
        kind = NumberColumn if is_array else get_kind(options.declared_kinds[raw.name])
        return kind if kind is IgnoredColumn or not EmptyColumn.accepts_column(raw) else EmptyColumn
    skipped = excluded + ENCODING_KINDS * (raw.task == "compare")
    return next((kind for kind in KINDS if kind not in skipped and kind.accepts_column(raw)), TextColumn)


def fit_column(raw: RawColumn, kind: type[Column] | None = None) -> Column:
    kind, is_array = kind or detect_kind(raw), raw.cells.table.format.kind == "array"
    if issubclass(kind, NumberColumn) and raw.is_sparse:
        return SparseColumn.fit(raw)
    if kind is CategoryColumn and LabelStatistics.from_column(raw).is_large:
        return LargeCategoryColumn.fit(raw)
    column = NumberColumn.fit(raw, static=False) if is_array and kind is NumberColumn else kind.fit(raw)
    return TextColumn.fit(raw) if kind is DateColumn and column.channel_names and raw.is_sparse else column
