"""The syntax of one cell: [bound] [sign] [currency] number [unit or flag] [currency]."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsgen.data.series import Array

NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
CURRENCY_PATTERN = (
    r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|BRL|SEK|NOK|DKK|PLN|kr\.?|zł|Rs\.?"
)
DIGIT_GROUP_SEPARATORS = ".,' \u2019\u00a0\u202f"
DIGITS_PATTERN = rf"(?:\d+(?:[{DIGIT_GROUP_SEPARATORS}]\d+)*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?"
LETTERS = "A-Za-z°\u00c0-\u04ff‰†‡\u3040-\ud7a3"  # \pL is slow to compile
CELL_PATTERN = (
    rf"^(?P<bound>[<>≤≥~]?)=? *(?P<sign>[-+]?)(?P<currency>{CURRENCY_PATTERN}|%|) *(?P<number>[-+]?{DIGITS_PATTERN})"
    rf"(?P<space> *)(?P<suffix>|\+|[{LETTERS}%/*#(\[](?:m[23]|10[\^*]\d*|[{LETTERS}%/*#()\[\]. ])*?) *(?P<currency_after>{CURRENCY_PATTERN}|)$"
)


def normalize_unicode(text: pd.Series) -> pd.Series:
    """Apply NFKC, which unifies accented and full-width characters."""
    return text if text.str.isascii().all() else text.str.normalize("NFKC")


def normalize_signs(text: pd.Series) -> pd.Series:
    """Write every negative number with a leading hyphen: accountants write (5) or 5-."""
    if not text.str.isascii().all():
        # NFKC would turn a superscript into another digit of the number.
        text = normalize_unicode(text.str.replace("([0-9])[⁰¹²³⁴-⁹]", r"\1^", regex=True))
        text = text.str.replace("[\u2010-\u2013\u2212]", "-", regex=True)
    if not text.str.contains(r"\)|\d-$").any():
        return text
    text = text.str.replace(r"^([^\d(]{0,4})\(([^()]*\d[^()]*)\)( ?[%€])?$", r"-\1\2\3", regex=True)
    return text.str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)


def normalize_marks(text: pd.Series, decimal: str) -> pd.Series:
    """Remove thousands separators, and convert the `decimal` mark to a point."""
    separators = "[" + ("." if decimal == "," else ",") + " '\u2019]"
    is_grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({separators}\d{{3}})+(\{decimal}\d*)?")
    if is_grouped.any():
        text = text.mask(is_grouped, text.str.replace(separators, "", regex=True))
    return text if decimal == "." else text.str.replace(decimal, ".")


def split_cells(text: pd.Series) -> pd.DataFrame:
    """Return the groups of `CELL_PATTERN` for the cells that match it. Signs must be normalized."""
    text = text[text.str.contains(r"^\D{0,8}\d[^-:]*(?:[eE]-\d+\D*)?$")]  # much faster than capturing groups
    groups = pc.extract_regex(pa.chunked_array(pa.array(text)).combine_chunks(), CELL_PATTERN)
    parts = pa.table(groups.drop_null()).to_pandas(types_mapper=lambda _: text.dtype)
    parts.index = text.index[groups.is_valid().to_numpy(zero_copy_only=False)]
    parts["number"] = parts.pop("sign") + parts["number"]
    parts["currency"] += parts.pop("currency_after")
    return parts


def parse_floats(text: pd.Series | pa.ChunkedArray) -> Array:
    cells = pa.array(text) if isinstance(text, pd.Series) else text
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False).copy()
