"""Detection of the header row, and of the unit rows below it, in a file's first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd

from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import NUMERIC_MISSING_TOKENS
from tsgen.tables.numbers.syntax import NUMBER_PATTERN
from tsgen.tables.table import Table, TableFormat, deduplicate_names, log

HEAD_ROWS = 60  # not counting leading comment lines
COMMENT_PREFIXES = "#", "%", "//", "!"
MAX_UNIT_ROWS, MAX_PREAMBLE_ROWS = 3, 20
# A number, a date or a time, but not a unit such as 1/min.
NUMERIC_CELL_PATTERN = re.compile(
    rf"[<>$€£]? ?({NUMBER_PATTERN}|[-+]?\d[-\d.,:/ TWQZ+]*( ?[AP]M| UTC)?) ?[%€]?"
)

TextRow = Sequence[str]


@dataclass(frozen=True)
class HeaderLayout:
    rows: Sequence[TextRow]  # the file's first rows
    header_index: int
    body_index: int  # index of the first data row
    is_short: bool  # R writes no heading for its row names

    @classmethod
    def find(cls, rows: Sequence[TextRow], name: str) -> HeaderLayout:
        if not any(map(_count_non_blank_cells, rows)):
            raise TsgenError(f"{name} is empty.")
        rows = _uncomment_header(rows)
        annotation_count = _count_annotation_rows(rows)
        start = annotation_count + _find_table_start(rows[annotation_count:])
        header_index = start + _find_header_row(rows[start:])
        if _is_data_row(rows[header_index]):
            raise TsgenError(
                f"{name}: row {header_index + 1} has numbers instead of column names. Add a header row."
            )
        body_index = header_index + 1
        while body_index < min(header_index + 1 + MAX_UNIT_ROWS, len(rows) - 1) and _is_unit_row(
            rows[body_index], rows[body_index + 1 :]
        ):
            body_index += 1
        body_rows = [row for row in rows[body_index:] if row]
        is_short = bool(body_rows) and all(len(row) == len(rows[header_index]) + 1 for row in body_rows)
        return cls(
            rows,
            header_index,
            body_index,
            is_short and sum(bool(row[-1]) for row in body_rows) > len(body_rows) / 2,
        )

    @property
    def headings(self) -> list[str]:
        return [""] * self.is_short + list(self.rows[self.header_index])

    def _drop_repeated_headers(self, body: pd.DataFrame, name: str) -> tuple[pd.DataFrame, bool]:
        """Drop the header rows inside concatenated exports, with their annotations. Also return whether any exist."""
        indices = [index for index, heading in enumerate(self.headings[: body.shape[1]]) if heading]
        is_repeat = np.full(len(body), len(indices) > 1)
        for index in indices:
            if is_repeat.any():
                is_repeat &= body.iloc[:, index].eq(self.headings[index]).to_numpy(bool)
        if not is_repeat.any():
            return body, False
        annotation_names = [
            row[0] for row in self.rows[: self.header_index] if row and row[0].startswith("#")
        ]
        log.info(f"{name}: the header is repeated {is_repeat.sum():,} times. The repeats are omitted.")
        return body[~is_repeat & ~body.iloc[:, 0].isin(annotation_names).to_numpy(bool)], True

    def build_table(
        self, body: pd.DataFrame, table_format: TableFormat, name: str, min_rows: int = 0
    ) -> Table:
        """Name the columns of `body`, and drop trailing empty rows and unnamed empty columns."""
        headings = self.headings + [""] * (body.shape[1] - len(self.headings))
        body, has_repeated_header = self._drop_repeated_headers(body, name)
        preamble = self.rows[: self.header_index]
        # Unit rows and annotations that describe each column are needed to import the file again.
        is_annotated = (
            all(len(row) == len(self.headings) > 1 and re.match(r"#\w", row[0]) for row in preamble)
            and bool(preamble)
            and not has_repeated_header
        )
        keeps_preamble = is_annotated or self.body_index > self.header_index + 1
        non_blank = body.notna() & (body != "")
        kept = [
            index
            for index, heading in enumerate(headings)
            if heading.strip() or is_annotated or non_blank.iloc[:, index].any()
        ]
        non_blank_rows = np.flatnonzero(non_blank.any(axis=1))
        row_count = max(min_rows, non_blank_rows[-1] + 1 if len(non_blank_rows) else 0)
        if 0 < row_count < len(body):
            log.info(f"{name}: {len(body) - row_count:,} empty rows at the end are omitted.")
        if not keeps_preamble and (preamble_count := sum(map(bool, map(_count_non_blank_cells, preamble)))):
            log.info(
                f"{name}: the header is row {self.header_index + 1}. Lines above it ({preamble_count}) are omitted."
            )
        names = deduplicate_names([headings[index].strip() for index in kept])
        original_headings = {
            name: headings[index] for name, index in zip(names, kept, strict=True) if name != headings[index]
        }
        units = [
            [row[index] if index < len(row) else "" for index in kept]
            for row in self.rows[self.header_index + 1 : self.body_index]
        ]
        return Table(
            body.iloc[:row_count, kept].set_axis(names, axis=1).reset_index(drop=True),
            table_format.model_copy(update={"headings": original_headings, "short_header": self.is_short}),
            name,
            first_line=self.body_index + 1,
            above_header=preamble if keeps_preamble else (),
            below_header=units,
        )


def pad_rows(rows: Sequence[list[Any]], fill_value: object) -> list[list[Any]]:
    width = max(map(len, rows), default=0)
    return [row + [fill_value] * (width - len(row)) for row in rows]


def is_comment_line(line: str) -> bool:
    return line.lstrip('"').startswith(COMMENT_PREFIXES) or not line.strip()


def _count_comment_rows(rows: Sequence[TextRow]) -> int:
    return next((index for index, row in enumerate(rows) if not is_comment_line("".join(row))), 0)


def _uncomment_header(rows: Sequence[TextRow]) -> Sequence[TextRow]:
    """Make the last comment a header if it names the columns of the data below it, as `numpy.savetxt` writes."""
    count = _count_comment_rows(rows)
    if not count or not rows[count - 1] or _is_text_row(rows[count]) or _is_period_row(rows[count]):
        return rows
    first, *others = rows[count - 1]
    if first == "#" and len(others) == len(rows[count]):  # the separator is a space
        first = "# " + others.pop(0)
    if not first.startswith("# ") or len(others) + 1 != len(rows[count]):
        return rows
    return [*[[]] * (count - 1), [first[2:].strip(), *others], *rows[count:]]


def _count_annotation_rows(rows: Sequence[TextRow]) -> int:
    """Return the number of comment rows above the header. A header may itself start with # or %."""
    count = _count_comment_rows(rows)
    if not count or not (_is_text_row(rows[count]) or _is_period_row(rows[count])):
        return 0
    may_be_unit_row = (
        count == 1 and rows[count][0].strip() and _count_non_blank_cells(rows[0]) >= len(rows[count])
    )
    return 0 if may_be_unit_row and not rows[0][0].startswith("#datatype") else count


def _find_table_start(rows: Sequence[TextRow]) -> int:
    """Return the index of the first row after a short metadata block and an empty row, or 0."""
    for index in range(min(MAX_PREAMBLE_ROWS, len(rows) // 2 + 1), 1, -1):
        is_new = (
            index < len(rows)
            and not _count_non_blank_cells(rows[index - 1])
            and _count_non_blank_cells(rows[index]) > 1
            and rows[index] not in rows[:index]
        )
        if (
            is_new
            and _is_unit_row(rows[index], rows[index + 1 :])
            and _count_non_blank_cells(rows[index]) >= median_low(map(_count_non_blank_cells, rows[index:]))
        ):
            return index
    return 0


def _find_header_row(rows: Sequence[TextRow]) -> int:
    """Return the index of the text row above the data with the most non-blank cells.

    A title, or a line such as "Latitude,52.5", has fewer.
    """
    non_blank_rows = [index for index, row in enumerate(rows) if _count_non_blank_cells(row)]
    later_rows = [rows[index] for index in non_blank_rows[len(non_blank_rows) // 3 :]]
    median_count = median_low(map(_count_non_blank_cells, later_rows))
    median_length = median_low(map(len, later_rows))
    # An index column has a blank heading, or none.
    counts = {
        index: _count_non_blank_cells(rows[index])
        + (not rows[index][0].strip() or 1 < len(rows[index]) == median_length - 1)
        for index in non_blank_rows
    }
    dense_rows = [index for index in non_blank_rows if counts[index] > median_count / 2]
    numeric_rows = [
        index for index in dense_rows if not _is_text_row(rows[index]) and counts[index] >= median_count
    ]
    numeric_rows = _skip_metadata_rows(
        rows, numeric_rows, [index for index in dense_rows if counts[index] >= median_count]
    )
    if not numeric_rows:
        return next(index for index in dense_rows if counts[index] >= median_count)
    if _is_period_row(rows[numeric_rows[0]]) and all(
        counts[index] < median_count for index in dense_rows if index < numeric_rows[0]
    ):
        return numeric_rows[0]
    text_rows = [index for index in dense_rows if index < numeric_rows[0] and _is_text_row(rows[index])]
    if not text_rows:
        return numeric_rows[0]
    # On ties, take the first row, since unit rows may follow, but not one separated by an empty row.
    return max(
        text_rows,
        key=lambda index: (counts[index], all(after in counts for after in range(index, text_rows[-1]))),
    )


def _skip_metadata_rows(rows: Sequence[TextRow], numeric_rows: list[int], full_rows: list[int]) -> list[int]:
    """Remove rows such as "Lat:,52.5,Lon:,13.4" from `numeric_rows` if a full row of text follows them."""
    header = next((index for index in full_rows if _is_text_row(rows[index])), 0)
    later_rows = [index for index in numeric_rows if index > header]
    is_metadata = (
        _has_text_in_numeric_columns(rows[index], rows[header + 1 :])
        for index in numeric_rows
        if index < header
    )
    return later_rows if later_rows and 0 < header < MAX_PREAMBLE_ROWS and all(is_metadata) else numeric_rows


def _count_non_blank_cells(row: TextRow) -> int:
    is_comment = bool(row) and (row[0].startswith("# ") or row[0] == "TOA5")  # a Campbell logger's first line
    return 0 if is_comment else sum(bool(cell.strip()) for cell in row)


def _is_numeric_cell(cell: str) -> bool:
    return NUMERIC_CELL_PATTERN.fullmatch(cell.strip().replace("\u2212", "-")) is not None


def _is_text_row(row: TextRow) -> bool:
    return not any(map(_is_numeric_cell, row))


def _is_period_row(row: TextRow) -> bool:
    years = [cell for cell in row if re.match(r"(18|19|20)\d\d(\D|$)", cell.strip())]
    return len(years) >= 3 and len(set(years)) == len(years) > len(row) / 2


def _is_data_row(row: TextRow) -> bool:
    """Whether `row` is data. Years, and pandas' default 0, 1, 2, count as column names."""
    cells = [cell.strip() for cell in row if cell.strip()]
    if _is_period_row(row) or cells == [str(index) for index in range(len(cells))]:
        return False
    decimals = sum(re.fullmatch(NUMBER_PATTERN, cell) is not None and "." in cell for cell in cells)
    return decimals >= len(cells) / 2 or _is_numeric_cell(row[0])


def _is_unit_row(row: TextRow, later_rows: Sequence[TextRow]) -> bool:
    """Whether `row` has only text, also in columns that are numeric in `later_rows`."""
    if not _is_text_row(row) or any(re.match(r"\W?\d+[.,]\d", cell.strip()) for cell in row):  # as in 82.7 e
        return False
    return _has_text_in_numeric_columns(row, later_rows)


def _has_text_in_numeric_columns(row: TextRow, later_rows: Sequence[TextRow]) -> bool:
    numeric_columns = [
        index
        for index in range(len(row))
        if sum(_is_numeric_cell(r[index]) for r in later_rows if index < len(r)) > len(later_rows) / 3
    ]
    unit_columns = [
        index
        for index in numeric_columns
        if row[index].strip().lower() not in NUMERIC_MISSING_TOKENS and not _is_numeric_cell(row[index])
    ]
    return len(unit_columns) >= max(1, len(numeric_columns) / 3)
