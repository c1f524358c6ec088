"""The table's seasonal profile, which is the prior of each series' own."""

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.privacy.thresholds import count_holders

MAX_WEIGHT = 1e4


class SeasonPrior(ArraySerializable, frozen=True):
    """Without it, a sampled series would repeat whatever it drew in its first cycle, at any phase."""

    profile: SerializableArray  # (phases, columns) mean normal scores
    weights: SerializableArray  # (columns,) in cycles: the variance within series over that between them

    @classmethod
    def fit(
        cls, scores: Array, phases: Array, series_index: Array, phase_count: int, min_group_size: int
    ) -> SeasonPrior:
        """`scores` is (R, columns), with NaN for gaps. The weights are those of a one-way random effects model."""
        profile, weights = np.zeros((phase_count, scores.shape[1])), np.zeros(scores.shape[1])
        for column, observed in enumerate(np.isfinite(scores).T):
            values, phase, series = scores[observed, column], phases[observed], series_index[observed]
            is_shared = count_holders(phase, series, phase_count) >= min_group_size
            sums, counts = (np.bincount(phase, terms, phase_count) for terms in (values, None))
            profile[:, column] = is_shared * sums / counts.clip(min=1)
            residuals = values - profile[phase, column]
            _, groups, sizes = np.unique(
                series * phase_count + phase, return_inverse=True, return_counts=True
            )
            explained = (np.bincount(groups, residuals) ** 2 / sizes).sum()
            within = max(residuals @ residuals - explained, 0) / max(len(values) - len(sizes), 1)
            between = (explained - len(sizes) * within) / max(len(values), 1)
            weights[column] = within / max(between, within / MAX_WEIGHT, 1e-12)
        return cls(profile=profile, weights=weights)
