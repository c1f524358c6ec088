"""The means and cross-products that determine a cohort's significant regression coefficients."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from tsgen.data.series import Array, Series
from tsgen.models.calibration.design import POOLED_DESIGN_INDEX, Design, build_designs
from tsgen.models.calibration.event_summaries import EventSummary, fit_event_summaries
from tsgen.models.calibration.hazard_regression import HazardRegression, fit_hazard_regressions
from tsgen.models.calibration.importance import rank_moments
from tsgen.models.calibration.logistic_regression import LogisticRegression, fit_logistic_regressions
from tsgen.models.calibration.variables import TIME_COLUMN_COUNT, CalibrationVariable, fit_variables
from tsgen.privacy.thresholds import get_min_group_size

# Each moment that is matched moves the samples a little towards the training series.
MOMENTS_PER_SERIES = 2
MIN_IMPORTANCE = 0.22


class DesignMoments(BaseModel, frozen=True):
    """The mean products of some pairs of one design's centered regressors."""

    centers: list[float]
    left: list[int]
    right: list[int]
    targets: list[float]
    importances: list[float]  # from 0 to 1
    regressions: list[LogisticRegression]  # whose likelihood equations are moments too

    def compute_residuals(self, design: Design) -> Array:
        """Return (N, P): each series' sum of its products minus their targets, over its observed rows."""
        values = design.values - np.array(self.centers, np.float32)
        residuals = np.empty((len(design.offsets) - 1, len(self.targets)), np.float32, order="F")
        is_complete = np.isfinite(values).all(0)
        for index, (left, right, target) in enumerate(zip(self.left, self.right, self.targets, strict=True)):
            products = values[:, left] * values[:, right] - target
            if not (is_complete[left] and is_complete[right]):
                products[np.isnan(products)] = 0
            residuals[:, index] = design.sum_by_series(products)
        scores = (regression.compute_residuals(design.values) for regression in self.regressions)
        return np.hstack([residuals, *map(design.sum_by_series, scores)])


class CohortMoments(BaseModel, frozen=True):
    variables: list[CalibrationVariable]
    designs: list[DesignMoments]
    summaries: list[EventSummary] = []
    hazards: list[HazardRegression] = []

    @classmethod
    def fit(
        cls,
        series: Series,
        is_static: Sequence[bool],
        is_categorical: Sequence[bool],
        max_count: int,
        end_column: int | None = None,
    ) -> CohortMoments | None:
        """Keep the `max_count` most important mean products, or return None if none is important.

        `is_static` and `is_categorical` describe the columns of `series.values`, which need not be clipped.
        `end_column` is the static column that holds the end of follow-up, if there is one.
        """
        min_group_size = get_min_group_size(len(series))
        if not (variables := fit_variables(series, is_static, is_categorical, min_group_size)):
            return None
        summaries = fit_event_summaries(series, is_static, is_categorical, min_group_size)
        rankings, regressions = [], []
        hazards: list[HazardRegression] = []
        for index, design in enumerate(build_designs(series, variables, summaries)):
            rankings.append(rank_moments(design, min_group_size))
            if index == 0:  # the frequency of an event or a static flag matters even if it has no effect
                mean_importances = rankings[0][2][0]
                is_frequency = np.arange(len(mean_importances)) >= len(mean_importances) - len(summaries)
                is_frequency[1 : 1 + len(variables)] = [
                    v.is_static and v.is_binary and v.level is None for v in variables
                ]
                mean_importances[is_frequency & (mean_importances > 0)] = 1
            if index == 0 and end_column is not None:
                hazards += fit_hazard_regressions(
                    series, design, variables, len(summaries), TIME_COLUMN_COUNT + end_column, min_group_size
                )
            regressions.append(
                list(fit_logistic_regressions(design, variables)) if index == POOLED_DESIGN_INDEX else []
            )
        ranked = -np.sort(-np.concatenate([importances.ravel() for *_, importances in rankings]))
        threshold = max(
            MIN_IMPORTANCE, ranked[min(max_count, MOMENTS_PER_SERIES * len(series), len(ranked) - 1)]
        )
        designs = []
        for (centers, products, importances), design_regressions in zip(rankings, regressions, strict=True):
            left, right = kept = np.nonzero(importances > threshold)
            designs.append(
                DesignMoments(
                    centers=centers.tolist(),
                    left=left.tolist(),
                    right=right.tolist(),
                    targets=products[kept].tolist(),
                    importances=importances[kept].tolist(),
                    regressions=design_regressions,
                )
            )
        moments = cls(variables=variables, designs=designs, summaries=summaries, hazards=hazards)
        return moments if len(moments.importances) else None

    @property
    def importances(self) -> Array:
        """(P,), in the order of `compute_residuals`."""
        return np.concatenate(
            [hazard.importances for hazard in self.hazards]
            + [
                np.r_[d.importances, np.ones(sum(len(r.targets) for r in d.regressions))]
                for d in self.designs
            ]
        )

    def compute_residuals(self, series: Series) -> Array:
        """Return (N, P) estimating functions, whose sums over the real series are 0."""
        residuals: list[Array] = []
        designs = build_designs(series, self.variables, self.summaries)
        for moments, design in zip(self.designs, designs, strict=True):
            if not residuals:
                residuals += [hazard.compute_residuals(series, design) for hazard in self.hazards]
            residuals.append(moments.compute_residuals(design))
        return np.hstack(residuals)
