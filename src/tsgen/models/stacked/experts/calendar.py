"""The time of day, of the week and of the year, as inputs of the gate."""

import numpy as np

from tsgen.data.time_units import DAY, WEEK, YEAR
from tsgen.models.stacked.experts.base import Expert, ExpertOutputs, ExpertState
from tsgen.privacy.thresholds import compute_shared_range, get_min_group_size

CYCLES = np.array([DAY, WEEK, YEAR])
SPANS = np.array([4, 4, 0.95])  # how many of each the table must cover


class CalendarExpert(Expert):
    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        clock = outputs.grid.wall_clock
        if clock is None or len(clock) < 2:
            return {"cycles": CYCLES[:0]}
        step = np.median(np.abs(np.diff(clock)))
        span = np.ptp(
            compute_shared_range(
                clock, outputs.grid.series_index, get_min_group_size(outputs.grid.series_count)
            )
        )
        return {"cycles": CYCLES[(3 * step <= CYCLES) & (span >= SPANS * CYCLES)]}

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        clock, rows = outputs.grid.wall_clock, outputs.cells.rows
        seconds = np.zeros(len(rows)) if clock is None else clock[rows]
        for cycle in state["cycles"]:
            angle = (2 * np.pi * (seconds / cycle % 1)).astype(np.float32)
            outputs.gate_features += [np.sin(angle), np.cos(angle)]
            if cycle == WEEK:  # the weekend: 1970 began on a Thursday
                outputs.gate_features.append((seconds // DAY + 3) % 7 >= 5)
