"""Detection of codes that are written as numbers, such as ICD-9 diagnoses or product ids."""

import re

import numpy as np
import pandas as pd

from tsgen.data.schema import MAX_LEVELS
from tsgen.privacy.labels import mask_shared_codes
from tsgen.privacy.thresholds import MIN_GROUP_SIZE
from tsgen.tables.cell_parser import to_text
from tsgen.tables.numbers.parser import ParsedNumbers
from tsgen.tables.row_index import RowIndex

# Only these codes may have decimals. Neither pattern matches `age_at_diagnosis`, `cost_per_item` or `cd4`.
DIAGNOSIS_NAME = re.compile(
    r"((.*_)?icd_?\d*(cm)?|((primary|secondary|main|principal)_)?(dx|diag|diagnosis|procedure))(_?(code|cd|id))?_?\d*"
)
CODE_NAME = re.compile(
    r"(.*_)?(zip|postal|sku|ndc|cpt|drg|upc|ean|gtin|mcc|fips|naics|snomed|rxcui|(zip|post|bar|stock)?code(_?\d)?)"
    # Alone, a name such as `shop` or `drug` may be that of sales or of a dose.
    r"|.+_cd|(product|item|article|merchant|store|shop|vendor|drug|medication)_?(id|no|nr|number)"
)
LETTER_CODE_PATTERN, MIN_LETTER_CODES = r"[A-Z]\d{2,}(\.\d+)?", 3  # V45.81 among ICD-9's numbers
MIN_SHARED_FRACTION = 0.2
POOLED_NUMBER = -1  # in a sample; no other code is negative
MIN_DECREASE_RATIO = 0.25  # to the increases; a serial number hardly ever decreases


def has_code_name(name: str) -> bool:
    words = _to_snake_case(name)
    return bool(DIAGNOSIS_NAME.fullmatch(words) or CODE_NAME.fullmatch(words))


def are_numeric_codes(name: str, column: pd.Series, parsed: ParsedNumbers, rows: RowIndex) -> bool:
    """Whether many numbers recur in no order, and either the name or some letters mark them as codes."""
    words = _to_snake_case(name)
    if parsed.unparsable.any():
        others = to_text(column[parsed.unparsable]).drop_duplicates()
        if len(others) >= MIN_LETTER_CODES and others.str.fullmatch(LETTER_CODE_PATTERN).mean() > 0.9:
            return True
    if not (has_code_name(name) or words.endswith("_id")):
        return False
    values = parsed.values[rows.order]
    values, series_index = values[np.isfinite(values)], rows.series_index[np.isfinite(values)]
    codes, distinct = pd.factorize(values)
    if (
        len(distinct) <= MAX_LEVELS
        or distinct.min() < POOLED_NUMBER
        or ((distinct % 1).any() and not DIAGNOSIS_NAME.fullmatch(words))
    ):
        return False
    steps = np.diff(values)[np.diff(series_index) == 0]
    units = (
        series_index
        if rows.series_count >= 2 * MIN_GROUP_SIZE
        else (np.diff(codes, prepend=-1) != 0).cumsum()
    )
    return bool(
        mask_shared_codes(codes, units, MIN_GROUP_SIZE).mean() > MIN_SHARED_FRACTION
        and (steps < 0).sum() >= MIN_DECREASE_RATIO * (steps > 0).sum()
    )


def _to_snake_case(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()
