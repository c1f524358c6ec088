"""Tests of whether a column's gaps follow a state of another column, as neither chance nor an outage would."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.rules.base import compute_fisher_evidence, mark_run_starts, sample_row_blocks
from tsgen.tables.rules.lookup import TEST_ROWS
from tsgen.tables.value_store import ValueStore

SCREENING_CELLS, MIN_SCREENING_ROWS, MAX_SCREENING_ROWS = 600_000, 2000, 50_000
# A quality flag or an attendance column reports that a value is missing, not that it does not apply.
FLAG_NAME_PATTERN = re.compile(
    r"(?i)(?<![a-z])(qc|qa|[qm]?flags?|quality|missing|imputed|valid|observed|attended|drop_?out)(?![a-z])"
)
FLAG_LABEL_PATTERN = re.compile(
    r"(?i)\W*(miss(ed|ing)|no[ _]?(data|signal|show)|outage|offline|disconnected|invalid|drop(ped)?[ _]?out"
    r"|withdr[ae]wn?|lost.*|not[ _]?(done|measured|recorded)|(sensor[ _]?)?(fault|error|fail(ed|ure)))\W*"
)


def get_gappy_names(store: ValueStore) -> list[str]:
    """Return the columns that have both empty and filled cells."""
    return [
        name
        for name, missing in store.missing.items()
        if store.columns[name].kind != "identity" and missing.any() and not missing.all()
    ]


def sample_screening_rows(store: ValueStore) -> Array:
    count = np.clip(SCREENING_CELLS // len(store.columns), MIN_SCREENING_ROWS, MAX_SCREENING_ROWS)
    return sample_row_blocks(store, int(count), block_size=10)


def is_recorded_once(name: str, store: ValueStore) -> bool:
    """Whether a static column is written once for each series. It then applies to all of the series' rows."""
    return store.is_static(name) and (~store.missing[name]).sum() <= store.rows.series_count


@dataclass(frozen=True)
class GapSample:
    """A column's missingness in a sample of the rows whose gaps no rule explains yet."""

    rows: Array
    missing: Array
    series_index: Array
    ticks: Array | None  # if the rows have dates, which several series can share

    @classmethod
    def from_store(cls, name: str, store: ValueStore, eligible: Array) -> Self:
        rows = sample_row_blocks(store, TEST_ROWS)
        rows = rows[eligible[rows]]
        is_shared_time = store.rows.wall_clock is not None and store.rows.series_count > 1
        ticks = store.rows.ticks[rows] if is_shared_time else None
        return cls(rows, store.missing[name][rows], store.rows.series_index[rows], ticks)

    def compute_evidence(self, in_state: Array, others: Array) -> float:
        """Return -log p of Fisher's exact test that the `in_state` rows are emptier than the `others`.

        A gap is one observation, however long it is, and however many series it affects on the same dates.
        """
        if not (in_state.any() and others.any()):
            return 0.0
        missing = self.missing | in_state  # a stray value does not split a gap in two
        gap_ids = mark_run_starts(self.series_index, missing).cumsum()
        gap_count = mark_run_starts(gap_ids[in_state]).sum()
        if self.ticks is not None:
            observed_ticks, ticks = np.unique(self.ticks[~missing]), self.ticks[in_state]
            is_outage = ~np.isin(ticks, observed_ticks)
            outage_count = len(np.unique(observed_ticks.searchsorted(ticks[is_outage])))
            gap_count = min(gap_count, outage_count + (~is_outage).sum())
        is_first = mark_run_starts(gap_ids[others])
        other_count = min(is_first.sum(), (mark_run_starts(self.series_index, in_state) & others).sum())
        missing_rate = max(missing[others].mean(), missing[others][is_first].mean())
        return float(compute_fisher_evidence(gap_count, other_count, missing_rate))
