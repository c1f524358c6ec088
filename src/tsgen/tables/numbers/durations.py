"""Durations and times of day as values: 0:51:56, 7h 32m, PT1H30M, 2 days 03:00:00 or 6:45 PM.

A value is in seconds. In a column of two fields, such as 6:45, it is in units of the second field.
"""

import re
from typing import Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY, HOUR
from tsgen.tables.numbers.syntax import parse_floats
from tsgen.tables.table import CodecComponent

FIELD_PATTERN = r"\d+(?:[.,]\d+)?"
FIELD_SECONDS = {"d": DAY, "h": HOUR, "m": 60, "s": 1}
MERIDIEM_SUFFIX = r"(?i) ?([ap])\.?m\.?$"
UNIT_PATTERN = r"(?:days?|dt?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
PACE_SUFFIX = r" ?(?:min)?/(?:km|mi|mile)"
COLON_PATTERN = r"\d+:[0-5]\d(?::[0-5]\d)?(?:[.,]\d+)?"
DURATION_PATTERN = (
    rf"(?i)[-+]?(?:(?:\d+ ?(?:days?|d),? )?{COLON_PATTERN}(?: ?[ap]\.?m\.?|{PACE_SUFFIX})?"
    rf"|(?:PT?)?(?:{FIELD_PATTERN} ?{UNIT_PATTERN},? ?)+|\d+h[0-5]\d)"
)
# Without one of these, a cell such as 30 min is a number with a unit.
COMPOUND_PATTERN = r"\d[^\d.,].*\d|^PT"


class DurationTemplate(CodecComponent, frozen=True):
    pattern: str  # with {} for each field, such as {}:{}:{}
    sizes: list[int]  # the value of one unit of each field
    widths: list[int]  # zero-padded width of each field
    decimals: int = 0  # of the last field

    @classmethod
    def from_cells(cls, pattern: str, fields: pd.DataFrame) -> Self:
        """`fields` has the text of each field of the cells that match `pattern`."""
        literals = re.sub(f"{MERIDIEM_SUFFIX}|{PACE_SUFFIX}", "", pattern).lower().split("{}")[1:]
        sizes = [FIELD_SECONDS.get(literal.strip()[:1], 0) for literal in literals]
        count = sizes.count(0)  # the fields around colons have no unit
        unlabeled = [60] if count == 1 else [HOUR, 60, 1][:count] if sizes[0] else [HOUR, 60, 1][-count:]
        lengths = fields.apply(lambda field: field.str.replace(r"\..*", "", regex=True).str.len())
        is_padded = fields.apply(lambda field: field.str.match(r"0\d").any())
        return cls(
            pattern=pattern,
            sizes=[size or unlabeled.pop(0) for size in sizes],
            widths=[
                2 if before.endswith(":") else int(lengths[index].min()) if is_padded[index] else 1
                for index, before in enumerate(pattern.split("{}")[:-1])
            ],
            decimals=max(int((fields.iloc[:, -1].str.len() - lengths.iloc[:, -1]).max()) - 1, 0),
        )

    def format_durations(self, values: Array, decimal: str) -> pd.Series:
        scale = 10**self.decimals
        remainder = np.rint(values / self.sizes[-1] * scale).astype(np.int64)
        remainder, fraction = np.divmod(remainder, scale)
        text, *literals = self.pattern.split("{}")
        suffix = literals[-1]
        for index, (size, width) in enumerate(zip(self.sizes, self.widths, strict=True)):
            field, remainder = np.divmod(remainder, size // self.sizes[-1])
            if index == 0 and re.search(MERIDIEM_SUFFIX, suffix):
                am, pm = (suffix.translate(str.maketrans(a, b)) for a, b in (("Pp", "Aa"), ("Aa", "Pp")))
                suffix, field = np.where(field % 24 < 12, am, pm), (field + 11) % 12 + 1
            text += (literals[index - 1] if index else "") + _format_integers(field, width)
        return (
            text + decimal + _format_integers(fraction, self.decimals) if self.decimals else text
        ) + suffix


def parse_durations(text: pd.Series, counts: Array) -> tuple[Array, list[DurationTemplate]]:
    """Parse `text`, whose cells match `DURATION_PATTERN` and occur `counts` times.

    Return the values, and the most complete template for each leading field, smallest first.
    """
    signs, text = np.where(text.str.startswith("-"), -1, 1), text.str.lstrip("-+").reset_index(drop=True)
    values, ranked = np.empty(len(text)), []
    patterns = text.str.replace(FIELD_PATTERN, "{}", regex=True)
    for pattern, rows in patterns.groupby(patterns).indices.items():
        fields = text[rows].str.replace(r"(\d),(\d)", r"\1.\2", regex=True)
        fields = fields.str.replace(MERIDIEM_SUFFIX, "", regex=True).str.replace(r"[^\d.]+", " ", regex=True)
        fields = fields.str.strip().str.split(" ", expand=True).astype(text.dtype)
        template = DurationTemplate.from_cells(pattern, fields)
        numbers = np.stack([parse_floats(field) for _, field in fields.items()], 1)
        if meridiem := re.search(MERIDIEM_SUFFIX, pattern):
            numbers[:, 0] = numbers[:, 0] % 12 + 12 * (meridiem[1] in "Pp")
        values[rows] = numbers @ template.sizes
        ranked.append((template.sizes[0], len(template.sizes), counts[rows].sum(), template))
    # Among cells with seconds, 51:56 may be minutes and seconds, and 13:45 hours and minutes.
    is_short = patterns.str.fullmatch(r"\{\}:\{\}[^{]*").to_numpy(bool)
    if 0 < is_short.sum() < len(text) and values[is_short].max() < 24 * 60:
        has_leading_zero = text[~is_short].str.match("0+:").any()
        if has_leading_zero or np.median(values[~is_short]) > 15 * np.median(values[is_short]):
            values[is_short] *= 60
            ranked = [entry for entry in ranked if entry[-1].sizes != [60, 1]]
    ranked.sort(key=lambda entry: entry[:-1])
    return signs * values, list({size: template for size, *_, template in ranked}.values())


def find_day_start(values: Array, templates: list[DurationTemplate]) -> float:
    """Return the value at which the day starts if `values` are times of day around midnight, otherwise 0."""
    hour, ordered = templates[-1].sizes[0], np.unique(values)
    if ":" not in templates[-1].pattern or hour == DAY or len(ordered) < 2 or ordered[0] < 0:
        return 0.0
    gaps = np.diff(ordered)
    is_around_midnight = (
        22 * hour <= ordered[-1] < 24 * hour and ordered[0] < 2 * hour and gaps.max() > 6 * hour
    )
    return float((ordered[gaps.argmax()] + gaps.max() / 2) // hour * hour * is_around_midnight)


def _format_integers(values: Array, width: int) -> pd.Series:
    return pd.Series(values).astype("string[pyarrow]").str.zfill(width)
