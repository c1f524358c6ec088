"""The conditional distribution of one cell: missingness, then point masses, then a continuous part."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable
from tsgen.models.rowwise.column_encoder import ColumnEncoder
from tsgen.models.rowwise.continuous_distribution import ContinuousDistribution
from tsgen.models.rowwise.point_masses import PointMass, fit_point_masses
from tsgen.models.rowwise.predictor import BernoulliModel, TrainingExamples
from tsgen.models.rowwise.reference_value import ReferenceValue, select_reference_value
from tsgen.models.rowwise.row_bounds import RowBounds

MAX_SAMPLING_ATTEMPTS = 4
MIN_UNANCHORED_ROWS = 50


class ConditionalDistribution(ArraySerializable, frozen=True):
    missing: BernoulliModel | None
    point_masses: list[PointMass]  # point masses, tried in order
    anchor: ReferenceValue | None = None
    change: ContinuousDistribution | None = None  # of the change from the anchor
    level: ContinuousDistribution | None = None  # of the value itself, for rows without an anchor
    bounds: RowBounds = RowBounds()

    @classmethod
    def fit(
        cls,
        examples: TrainingExamples,
        values: Array,
        column: ColumnEncoder,
        previous_anchor: int | None = None,
        proposals: Sequence[PointMass] = (),
    ) -> ConditionalDistribution:
        """`previous_anchor` is the anchor index of the column's previous value. See `fit_point_masses`."""
        missing = np.isnan(values)
        missing_model = BernoulliModel.fit(examples, missing) if missing.any() else None
        examples, values = examples.select_rows(~missing), values[~missing]
        if examples.series_count < examples.min_group_size:
            return cls(missing=missing_model, point_masses=[PointMass(constant=column.median_value)])
        point_masses, remaining = fit_point_masses(examples, values, column, previous_anchor, proposals)
        bounds = RowBounds() if column.categorical else RowBounds.fit(examples, values)
        create = partial(cls, missing=missing_model, point_masses=point_masses, bounds=bounds)
        if not remaining.any():
            return create()
        if examples.select_rows(remaining).series_count >= examples.min_group_size:
            examples, values = examples.select_rows(remaining), values[remaining]
        anchor = (
            None
            if column.categorical
            else select_reference_value(examples, values, previous_anchor, column.resolution)
        )
        if anchor is None:
            return create(level=ContinuousDistribution.fit(examples, values))
        reference = anchor.get_reference_values(examples.anchors)[examples.rows]
        usable = np.isfinite(reference)
        change_distribution = ContinuousDistribution.fit(
            replace(examples.select_rows(usable), upper_limits=None),
            anchor.compute_changes(values[usable], reference[usable], column.resolution, examples.rng),
        )
        # If the anchor is rarely missing, pad the unanchored rows with randomly chosen anchored ones.
        shortfall = MIN_UNANCHORED_ROWS - (~usable).sum()
        unanchored = ~usable | (examples.rng.random(len(values)) * len(values) < shortfall)
        level = ContinuousDistribution.fit(examples.select_rows(unanchored), values[unanchored])
        return create(anchor=anchor, change=change_distribution, level=level)

    def sample_missing_mask(self, features: Array, rng: np.random.Generator) -> Array:
        return self.missing.sample(features, rng) if self.missing else np.zeros(len(features), bool)

    def sample(
        self,
        features: Array,
        anchors: Array,
        column: ColumnEncoder,
        rng: np.random.Generator,
        upper_limits: Array | None = None,
    ) -> Array:
        """Sample one value per row, within the column's range and the row's bounds, and not above `upper_limits`."""
        if np.isnan(column.median_value):
            return np.full(len(features), np.nan)
        high = (
            np.full(len(features), column.high)
            if upper_limits is None
            else column.get_upper_bounds(upper_limits)
        )
        low, high = self.bounds.narrow_range(anchors, column.low, high)
        values, rejected = np.full(len(features), np.nan), np.empty((0, len(features)))
        for point_mass in self.point_masses:
            candidates = point_mass.get_candidate_values(anchors, column, rejected)
            rows = np.flatnonzero(
                np.isnan(values) & (candidates <= high) & (candidates >= low if self.bounds.lower else True)
            )
            accepted_rows = (
                rows[point_mass.event.sample(_select_rows(features, rows), rng)] if point_mass.event else rows
            )
            values[accepted_rows], rejected = candidates[accepted_rows], np.vstack([rejected, candidates])
        rows = np.flatnonzero(np.isnan(values))
        if self.level is None:
            values[rows] = self.point_masses[-1].constant
            return values.clip(max=high)
        for _ in range(MAX_SAMPLING_ATTEMPTS):
            if not len(rows):
                break
            samples = self._sample_continuous(
                _select_rows(features, rows), _select_rows(anchors, rows), high[rows], rng
            )
            values[rows] = rounded = column.round_values(samples)
            rows = rows[
                (rounded < low[rows]) | (rounded > high[rows]) | (rounded == rejected[:, rows]).any(0)
            ]
        return column.round_values(values).clip(low, high)

    def _sample_continuous(
        self, features: Array, anchors: Array, high: Array, rng: np.random.Generator
    ) -> Array:
        assert self.level
        if not (self.anchor and self.change):
            return self.level.sample(features, high, rng)
        values = self.anchor.apply_changes(
            self.anchor.get_reference_values(anchors), self.change.sample(features, high, rng)
        )
        if (unanchored := np.isnan(values)).any():
            values[unanchored] = self.level.sample(features[unanchored], high[unanchored], rng)
        return values


def _select_rows(matrix: Array, rows: Array) -> Array:
    """Skip the copy if `rows` selects every row, as it usually does: it dominates run time on wide tables."""
    return matrix if len(rows) == len(matrix) else matrix[rows]
