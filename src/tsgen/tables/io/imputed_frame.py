"""An imputed DataFrame, with its flag and interval columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from tsgen.data.series import Array

FLAG_SUFFIX, LOW_SUFFIX, HIGH_SUFFIX = "_was_filled", "_low", "_high"
UNVALIDATED_SUFFIX = "_unvalidated"


@dataclass(frozen=True)
class ImputedFrame:
    frame: pd.DataFrame
    flags: dict[str, Array]  # mask of the imputed cells, for each imputable column
    extras: pd.DataFrame  # columns to append, named COLUMN + suffix
    suffixes: Sequence[str]

    def select_rows(self, mask: Array) -> ImputedFrame:
        flags = {name: flags[mask] for name, flags in self.flags.items()}
        return ImputedFrame(self.frame[mask], flags, self.extras[mask], self.suffixes)

    @property
    def imputed_count(self) -> int:
        return int(sum(flags.sum() for flags in self.flags.values()))
