"""One column's error on held-out cells, by gap length."""

import numpy as np
from pydantic import BaseModel

from tsgen.data.series import Array
from tsgen.stats.gap_lengths import BIN_COUNT, NO_NEIGHBOR_BIN, get_length_bins


class LengthError(BaseModel, frozen=True, extra="forbid"):
    length_bin: int
    cell_count: int  # 0 if the errors are extrapolated from longer gaps
    error: float
    baseline_error: float

    def format_label(self) -> str:
        if self.length_bin == NO_NEIGHBOR_BIN:
            return "no reading"
        return f"{2**self.length_bin:,}" + f" to {2 ** (self.length_bin + 1) - 1:,}" * (self.length_bin > 0)


class ColumnError(BaseModel, frozen=True, extra="forbid"):
    name: str
    cell_count: int
    error: float
    baseline_error: float
    # 0.2.0 did not save the remaining fields.
    column: str = ""
    channel: int = 0
    longest_gap: int = 0
    by_length: list[LengthError] = []

    @classmethod
    def from_summary(cls, name: str, column: str, channels: list[int], summary: Array) -> ColumnError:
        """Sum the errors of `channels` in `summary`, a result of `summarize_errors`."""
        (counts, longest), means = summary[:2, channels[0]], summary[2:, channels].sum(1)
        error, baseline_error = means @ counts / counts.sum()
        by_length = [
            LengthError(
                length_bin=index,
                cell_count=np.ceil(counts[index]),
                error=means[0, index],
                baseline_error=means[1, index],
            )
            for index in np.flatnonzero(counts + means[1])
        ]
        return cls(
            name=name,
            cell_count=round(counts.sum()),
            error=error,
            baseline_error=baseline_error,
            column=column,
            channel=channels[0],
            longest_gap=longest.max(),
            by_length=by_length,
        )

    def reweight_lengths(self, gap_lengths: Array) -> ColumnError:
        """Average the errors over cells with `gap_lengths`. Each takes the nearest bin that has an error."""
        if not len(gap_lengths):
            return self
        bins = np.array([entry.length_bin for entry in self.by_length])
        nearest = np.abs(
            np.arange(BIN_COUNT)[:, None] - bins - NO_NEIGHBOR_BIN * (bins == NO_NEIGHBOR_BIN)
        ).argmin(1)
        nearest[NO_NEIGHBOR_BIN] = -1
        errors = np.array([(entry.error, entry.baseline_error) for entry in self.by_length])
        error, baseline_error = errors[nearest[get_length_bins(gap_lengths)]].mean(0).tolist()
        return self.model_copy(update={"error": error, "baseline_error": baseline_error})

    def find_unvalidated_cells(self, gap_lengths: Array) -> Array:
        has_empty_series = self.by_length[-1].length_bin == NO_NEIGHBOR_BIN
        return np.where(np.isinf(gap_lengths), not has_empty_series, gap_lengths > self.longest_gap)
