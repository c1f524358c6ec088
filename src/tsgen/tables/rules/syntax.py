"""The tokens of a rule's text: column names, labels and numbers. The text is never evaluated."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from tsgen.data.time_units import DAY
from tsgen.tables.cell_parser import NUMBER_PATTERN
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.value_store import ValueStore

SYNTAX_EXAMPLES = (
    "low <= close <= high, total = price * count, city -> country, power = 0 when state = off, "
    "or bank is empty when type = cash"
)
KEYWORDS = "when|if|is|are|or|to|from|goes|may|has|not|with|ends"
QUOTED_PATTERN = r"`(?:[^`]|``)*`|'[^']*'|\"[^\"]*\""
_KEYWORD_AHEAD = rf"\s+(?:{KEYWORDS})(?!\S)"


class RuleSyntaxError(Exception):
    pass


def quote(text: str) -> str:
    """Put a column name or a label in backticks, unless it is an identifier and no keyword."""
    is_plain = re.fullmatch(r"[^\W\d][\w.]*", text) and not re.fullmatch(
        f"(?i){KEYWORDS}|empty|present|start", text
    )
    return text if is_plain else f"`{text.replace('`', '``')}`"


def quote_all(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def format_number(value: float) -> str:
    return f"{value + 0.0:.15g}"


def format_literal(column: Column, value: float) -> str:
    """Return the text that `Scanner.read_literal` parses to `value`."""
    if isinstance(column, CategoryColumn):
        return quote(str(list(column.levels.values())[int(value)]))
    return (
        quote(str(np.datetime64(round(value * DAY), "s"))) if column.scale == "date" else format_number(value)
    )


class Scanner:
    """A cursor in a rule's text. `accept_*` methods return None without a match, and `read_*` methods raise."""

    def __init__(self, text: str, store: ValueStore) -> None:
        self.text, self.store, self.position = text, store, 0
        # Match the longest name first, so that names may contain spaces and operators. In a text that quotes
        # its names, a bare number is a number even if a column has that name.
        names = [n for n in store.columns if n and not ("`" in text and re.fullmatch(NUMBER_PATTERN, n))]
        alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        self._name_pattern = rf"(?:{alternatives})(?=\s*(?:$|[-+*/^=<>!,;)\[])|{_KEYWORD_AHEAD})"

    def accept(self, pattern: str) -> str | None:
        match = re.compile(rf"\s*({pattern})", re.IGNORECASE | re.DOTALL).match(self.text, self.position)
        self.position = match.end() if match else self.position
        return match[1] if match else None

    def read(self, pattern: str) -> str:
        if (token := self.accept(pattern)) is None:
            raise RuleSyntaxError(f"write it like {SYNTAX_EXAMPLES}")
        return token

    def read_list[T](self, read_item: Callable[[], T]) -> list[T]:
        items = [read_item()]
        while self.accept(r",(?!\s*with exceptions)|or\s"):
            items.append(read_item())
        return items

    def _accept_quoted(self) -> str | None:
        token = self.accept(QUOTED_PATTERN)
        return token and token[1:-1].replace("``", "`")

    def accept_name(self) -> str | None:
        text = self.accept(self._name_pattern)
        text = self._accept_quoted() if text is None else text
        if text is None or text in self.store.columns:
            return text
        for name in self.store.columns:
            if name.casefold() == text.casefold():
                return name
        raise RuleSyntaxError(f"there is no column '{text}'")

    def read_name(self) -> str:
        if (name := self.accept_name()) is None:
            word = re.split(rf"[-+*/^=<>,;]|{_KEYWORD_AHEAD}", self.text[self.position :])[0].strip()
            raise RuleSyntaxError(f"'{word}' is no column and no number. Write it like {SYNTAX_EXAMPLES}")
        return name

    def read_literal(self, name: str) -> float:
        """Read a value of column `name`: a label's code, a number, or a date in days."""
        column, text = self.store.columns[name], self._accept_quoted()
        if text is None:
            text = self.read(rf".+?(?=\s*(?:$|[,;\]]|:\s)|{_KEYWORD_AHEAD})")
        if isinstance(column, CategoryColumn):
            value = column.get_code(text)
        elif column.scale == "date":
            value = (pd.to_datetime(text, errors="coerce") - pd.Timestamp(0)).total_seconds() / DAY
        else:
            value = float(text) if re.fullmatch(NUMBER_PATTERN, text) else np.nan
        if np.isnan(value):
            raise RuleSyntaxError(f"'{name}' cannot hold '{text}'")
        return float(value)

    def validate_column(self, name: str, numeric: bool = False) -> str:
        column = self.store.columns[name]
        if not (column.has_values and column.in_rules and (column.scale or not numeric)):
            raise RuleSyntaxError(
                f"'{name}' is of the kind {column.kind}, which this rule cannot use. Pass --kind {name}=KIND"
            )
        return name
