"""Inference of the time columns, and the name patterns of time and id columns."""

import re

import numpy as np
import pandas as pd

from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import CellParser, subsample_column, to_text
from tsgen.tables.time.multi_column import match_component_columns
from tsgen.tables.time.text_format import contains_dates
from tsgen.tables.time.time_of_day import contains_clock_times

TIME_NAME_PATTERN = re.compile(
    r"ts?|(date|time)[ _]?(time|stamp|step|points?)?([ _]\(?\w{1,7}\)?)?|step|period|(unix|epoch)(_?\w{1,7})?"
    r"|(year|quarter|month|week|day|hour|minute|second)s?|(year|yyyy)_?(month|week|quarter|mm|ww)|yyyymmdd"
)
# These names count only if the table has no other time, and the values order the rows of each series.
SEQUENCE_NAME_PATTERN = re.compile(
    r"(visit|wave|round|cycle|session|occasion|trial)([ _.]?(n|no|nr|num|number))?|(t|time)?[ _.]?start([ _.]?(time|day))?"
)
ID_NAME_PATTERN = re.compile(
    r"(.*[_ .-]|record|patient|subject|user|stay|device|sensor|station)?id"
    r"|patient|subject|station|entity|device|sensor|series|unit|user|store|site|machine|ticker|symbol"
)
FRACTION_PATTERN = re.compile(r" *-?\d+[.,]\d*[1-9]\d*")
HEAD_ROWS = 50_000
MAX_LIKELY_IDS = 4
# The finer time parts that may follow each part, in order of preference.
FINER_TIME_PARTS = {
    "year": ["month", "day of year", "week", "quarter", "day"],
    **{part: ["clock", "hour"] for part in ("date", "day", "day of year")},
    "month": ["day"],
    "hour": ["minute"],
    "minute": ["second"],
}
MAX_TIME_PART_VALUES = {
    "quarter": 4,
    "month": 12,
    "week": 53,
    "day": 367,
    "day of year": 367,
    "hour": 24,
    "minute": 59,
    "second": 60,
}


def matches_name(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(name.strip().lower()) is not None


def has_fractions(column: pd.Series) -> bool:
    """Whether a small sample shows decimal fractions, which quickly rules out a date or an id."""
    cells = [
        cell for cell in map(str, column.iloc[:: len(column) // 30 + 1].tolist()) if cell not in ("", "nan")
    ]
    return sum(bool(FRACTION_PATTERN.fullmatch(cell)) for cell in cells) > len(cells) / 2


def get_candidate_columns(parser: CellParser) -> list[str]:
    options = parser.options
    reserved = {*options.id, options.variable, options.value, *options.declared_kinds}
    return [name for name in parser.table.frame if name not in reserved]


def make_ambiguity_error(option: str, candidates: list[list[str]], parser: CellParser) -> TsgenError:
    alternatives = " or ".join(" with ".join(map(repr, names)) for names in candidates)
    return TsgenError(
        f"{parser.table.name}: the {option} may be {alternatives}. Pass --{option} COLUMN, or set `{option}` in a "
        "schema file (--schema FILE)."
    )


def infer_time_columns(parser: CellParser) -> list[str]:
    """Return the time columns. An empty list means that the rows are ordered and equally spaced."""
    names = get_candidate_columns(parser)
    # A time that is constant within each series, such as a year of enrolment, is a static column.
    while (time := _find_time_columns(parser, names)) and all(_is_static(parser, name) for name in time):
        names = [name for name in names if name not in time]
    sequences = (
        name for name in names if matches_name(SEQUENCE_NAME_PATTERN, name) and _orders_rows(parser, name)
    )
    return time or sorted(sequences, key=lambda name: -parser.table.frame[name].nunique())[:1]


def _find_time_columns(parser: CellParser, names: list[str]) -> list[str]:
    frame, index = parser.table.frame, list(parser.table.format.index)
    candidates = [name for name in names if not has_fractions(frame[name])]
    clock_columns = [name for name in candidates if contains_clock_times(frame[name])]
    dates = [name for name in candidates if name not in clock_columns and contains_dates(frame[name])]
    durations = [name for name in names if frame[name].dtype.kind == "m"]
    if indexed := [
        name for name in index if name in dates + durations and _varies_within_series(parser, name)
    ]:
        dates, durations = ([name for name in group if name in indexed] for group in (dates, durations))
        if durations and not dates:
            return durations[:1]
    name_matches = [
        name
        for name in names
        if matches_name(TIME_NAME_PATTERN, name)
        and name not in ("T", *dates)
        and _is_mostly_numeric(parser, name)
    ]
    # A date that is constant within a series, such as a birth date, counts only with a time-of-day column.
    dates = [name for name in dates if _varies_within_series(parser, name)] or dates * bool(clock_columns)
    dates = dates or [
        n
        for n in candidates
        if _is_compact_date(frame[n], n in name_matches) and _varies_within_series(parser, n)
    ]
    if len(dates) > 1:
        raise make_ambiguity_error("time", [[name] for name in dates], parser)

    parts = match_component_columns(name for name in names if name not in dates and name not in clock_columns)
    parts = {part: name for part, name in parts.items() if _is_valid_time_part(parser, name, part)}
    parts |= dict(zip(["date"], dates, strict=False)) | (
        {"clock": clock_columns[0]} if len(clock_columns) == 1 else {}
    )
    selected = _select_time_parts(parser, parts)
    if dates or len(selected) > 1:
        return selected
    has_named_time = any(frame[name].is_unique for name in name_matches)
    fallbacks = [
        name
        for name in clock_columns + durations
        if matches_name(TIME_NAME_PATTERN, name)
        or (not has_named_time and _is_mostly_monotonic(parser, name))
    ] or name_matches
    if len(fallbacks) > 1:
        fallbacks = [name for name in fallbacks if _varies_within_series(parser, name)] or fallbacks[:1]
        fallbacks = (
            [name for name in fallbacks if name in index]
            or [n for n in fallbacks if _is_mostly_monotonic(parser, n)]
            or fallbacks
        )
    if len(fallbacks) > 1:
        raise make_ambiguity_error("time", [[name] for name in fallbacks], parser)
    if len(index) > 1 and not fallbacks:  # as in sktime, the last level
        return [name for name in index[-1:] if name in names and _is_mostly_numeric(parser, name)]
    return fallbacks


def _select_time_parts(parser: CellParser, parts: dict[str, str]) -> list[str]:
    """Select time parts from coarse to fine, while each one subdivides the previous ones."""
    part: str | None = next((part for part in ("date", "year", "day of year", "day") if part in parts), None)
    selected, head = [parts[part]] if part else [], parser.table.frame.head(HEAD_ROWS)
    while part and (
        part := next((finer for finer in FINER_TIME_PARTS.get(part, []) if finer in parts), None)
    ):
        coarse_count, fine_count = (
            len(head[names].drop_duplicates()) for names in (selected, [*selected, parts[part]])
        )
        # A "time" with gaps, beside dates that already order the rows, is a measured duration.
        is_measured = fine_count == coarse_count and (to_text(head[parts[part]]) == "").any()
        is_calendar_part = part in ("month", "day", "day of year", "week", "quarter") or (
            parts[part].lower() == "time" and not is_measured
        )
        # Reject false matches, such as a heart rate named "hr" or a sunrise time in a daily row.
        if not is_calendar_part and (
            fine_count < 1.5 * coarse_count or not _is_mostly_monotonic(parser, parts[part])
        ):
            break
        selected.append(parts[part])
    has_clock = (
        bool(selected)
        and to_text(subsample_column(head[selected[0]])).str.contains(r"[ T]0?[1-9]\d?:|:[1-9]").any()
    )
    return selected[:1] if has_clock else selected


def _is_valid_time_part(parser: CellParser, name: str, part: str) -> bool:
    values, unparsable = parser.try_parse_numbers(subsample_column(parser.table.frame[name]))
    observed = values[np.isfinite(values)]
    if part in ("month", "week", "quarter") and unparsable.all():
        return True  # month names, or labels such as Q1
    low, high = (1000, 2999) if part == "year" else (0, MAX_TIME_PART_VALUES.get(part, 240_000))
    is_whole = (observed % 1 == 0) | (part in ("day of year", "hour", "second"))  # these may have decimals
    return bool(len(observed) > len(values) / 2 and (is_whole & (observed >= low) & (observed <= high)).all())


def _is_compact_date(column: pd.Series, has_time_name: bool) -> bool:
    examples = to_text(column.head(20))
    return (has_time_name or examples.str.fullmatch(r"\d{8}(\d{4,6})?|").all()) and contains_dates(
        column, digits=True
    )


def _is_mostly_numeric(parser: CellParser, name: str) -> bool:
    return bool(parser.try_parse_numbers(subsample_column(parser.table.frame[name]))[1].mean() < 0.5)


def _group_by_likely_ids(parser: CellParser, values: pd.Series) -> list[pd.api.typing.SeriesGroupBy]:
    """Group `values` by the declared id, or else by each column that is named like an id."""
    frame = parser.table.frame
    named = [[name] for name in frame if matches_name(ID_NAME_PATTERN, name) and name != values.name]
    return [
        values.groupby([to_text(frame[name].head(len(values))) for name in ids] or np.zeros(len(values)))
        for ids in ([parser.options.id] if parser.options.id or not named else named[:MAX_LIKELY_IDS])
    ]


def _varies_within_series(parser: CellParser, name: str) -> bool:
    """Whether column `name` varies within a series, judged from HEAD_ROWS rows and the likely ids."""
    text = to_text(parser.table.frame[name].head(HEAD_ROWS))
    return any(
        series.nunique().max() > 1 or series.size().max() < 2
        for series in _group_by_likely_ids(parser, text.mask(text == ""))
    )


def _is_static(parser: CellParser, name: str) -> bool:
    """Whether column `name` differs between series, but not within one."""
    return parser.table.frame[name].head(HEAD_ROWS).nunique() > 1 and not _varies_within_series(parser, name)


def _orders_rows(parser: CellParser, name: str) -> bool:
    """Whether column `name` is complete, and either increases within a series or numbers its rows."""
    values = pd.Series(parser.try_parse_numbers(parser.table.frame[name])[0], name=name)
    if values.hasnans:
        return False
    if (
        re.match("visit|wave|occasion", name.strip().lower())
        and (values % 1 == 0).all()
        and not parser.options.id
    ):
        return 1 < values.nunique() <= len(values) / 4  # the caller drops it if no id makes it unique
    series = _group_by_likely_ids(parser, values := values.head(HEAD_ROWS))[0]
    steps = series.diff().dropna()
    is_increasing = (steps == 0).mean() < 0.1 and (steps > 0).mean() > 0.65
    is_numbering = series.nunique().sum() == len(values) and values.nunique() <= 2 * series.size().max()
    return bool(is_increasing or (is_numbering and series.ngroups > 2 and len(steps)))


def _is_mostly_monotonic(parser: CellParser, name: str) -> bool:
    """Whether column `name` is mostly monotonic within a series, as a time is and a measurement is not."""
    head = parser.table.frame[name].head(HEAD_ROWS)
    values, unparsable = parser.try_parse_numbers(head)
    if unparsable.any():
        values = (head if head.dtype.kind == "m" else to_text(head).str.zfill(8)).rank().to_numpy(float)
    steps = np.sign(_group_by_likely_ids(parser, pd.Series(values, name=name))[0].diff().dropna())
    return bool(abs(steps.sum()) >= 0.33 * steps.abs().sum())
