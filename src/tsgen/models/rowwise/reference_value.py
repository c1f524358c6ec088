"""Select whether to model a value as a change from a known value (an anchor), such as the previous one."""

from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable
from tsgen.models.normal_scores import NormalScoreTransform
from tsgen.models.rowwise.column_encoder import compute_changes
from tsgen.models.rowwise.glm import GAUSSIAN
from tsgen.models.rowwise.predictor import BoostedGLM, TrainingExamples

MAX_COMPARED_ROWS = 2000
MAX_COUNT_ORIGIN = 3  # in steps of the resolution
MIN_CODE_LENGTH_SAVING = 0.05  # nats per value


class ReferenceValue(ArraySerializable, frozen=True):
    """An anchor from which a value is modelled as a difference, a ratio, or a count per unit of the anchor."""

    column: int
    ratio: bool
    # For a count: its resolution and its smallest value. The ratio is then that of the dequantized counts above
    # the smallest, which is defined at zero, and is below 1 exactly if the count does not exceed the anchor.
    step: float = 0
    origin: float = 0

    def get_reference_values(self, anchors: Array) -> Array:
        """Return NaN where the anchor is missing, or is not positive for a ratio."""
        reference = anchors[:, self.column]
        if self.step:
            return (reference - self.origin).clip(min=0) + self.step
        return np.where(reference > 0, reference, np.nan) if self.ratio else reference

    def compute_changes(
        self, values: Array, reference: Array, resolution: float | None, rng: np.random.Generator
    ) -> Array:
        if not self.step:
            return compute_changes(values, reference, self.ratio, resolution)
        return np.log((values - self.origin + self.step * rng.uniform(1e-3, 1, len(values))) / reference)

    def apply_changes(self, reference: Array, changes: Array) -> Array:
        if self.step:
            return self.origin + self.step * np.floor(reference * np.exp(changes) / self.step)
        return reference * np.exp(changes) if self.ratio else reference + changes


def select_reference_value(
    examples: TrainingExamples, values: Array, previous_anchor: int | None, resolution: float | None
) -> ReferenceValue | None:
    """Select `previous_anchor` or the closest anchor, by the minimum description length of `values`."""
    low, subsample = values.min(), np.arange(0, len(values), 1 + len(values) // MAX_COMPARED_ROWS)
    examples, values = replace(examples.select_rows(subsample), max_boosting_rounds=0), values[subsample]
    anchors, candidates = examples.anchors[examples.rows], []
    if len(values) < 10 or not np.ptp(values) or not anchors.shape[1]:
        return None
    scales = [(ReferenceValue(column=0, ratio=False), values, anchors)]
    if resolution and resolution >= 1 and 0 <= low <= MAX_COUNT_ORIGIN * resolution:
        counts = [np.log((array - low).clip(min=0) + resolution) for array in (values, anchors)]
        scales.append(
            (ReferenceValue(column=0, ratio=True, step=resolution, origin=low), counts[0], counts[1])
        )
    elif low > 0:
        logs = np.log(values), np.log(np.where(anchors > 0, anchors, np.nan))
        scales.append((ReferenceValue(column=0, ratio=True), *logs))
    for template, y, known in scales:
        relative_deviations = _compute_mean_absolute_deviation(y[:, None] - known) / (
            _compute_mean_absolute_deviation(y[:, None]) + 1e-300
        )
        columns = {int(relative_deviations.argmin()), previous_anchor} - {None}
        candidates += [
            template.model_copy(update={"column": c})
            for c in columns
            if c is not None and relative_deviations[c] < 0.8
        ]
    if not candidates:
        return None
    min_resolution = resolution or 1e-9 * np.ptp(values)
    baseline_lengths = _estimate_code_lengths(examples, values, min_resolution)
    savings = []
    for anchor in candidates:
        reference = anchor.get_reference_values(anchors)
        usable = np.isfinite(reference)
        changes = anchor.compute_changes(values[usable], reference[usable], resolution, examples.rng)
        unit = reference[usable] * np.exp(changes) if anchor.ratio else 1.0
        lengths = _estimate_code_lengths(
            examples.select_rows(usable), changes, min_resolution / unit, bool(anchor.step)
        )
        savings.append((baseline_lengths[usable] - lengths).sum() / len(values))
    return candidates[int(np.argmax(savings))] if max(savings) > MIN_CODE_LENGTH_SAVING else None


def _compute_mean_absolute_deviation(changes: Array) -> Array:
    """Per column; infinite if at least half of the column is missing."""
    observed = np.isfinite(changes)
    counts = observed.sum(0).clip(min=1)
    deviations = np.abs(changes - np.nansum(changes, axis=0) / counts)
    return np.where(observed.mean(0) > 0.5, np.nansum(deviations, axis=0) / counts, np.inf)


def _estimate_code_lengths(
    examples: TrainingExamples, values: Array, resolution: Array | float, is_dequantized: bool = False
) -> Array:
    """Estimate each value's code length in nats at `resolution`, given a linear model on the features."""
    marginal = NormalScoreTransform.fit(values, examples.series_index, examples.min_group_size)
    scores = marginal.to_randomized_scores(values, examples.rng)
    ordered, half_width = np.sort(values), int(len(values) ** 0.5 / 2) + 1
    # Vasicek's estimate of the density, from the spacing of the order statistics.
    rank = (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) // 2
    low, high = (rank - half_width).clip(min=0), (rank + half_width).clip(max=len(values) - 1)
    width = ordered[high] - ordered[low] + (1e-12 if is_dequantized else resolution)
    window_counts = ordered.searchsorted(ordered[high], "right") - ordered.searchsorted(ordered[low], "left")
    unexplained = np.std(scores - BoostedGLM.fit(examples, scores, GAUSSIAN)[1]) / (np.std(scores) + 1e-9)
    lengths = np.log(width / resolution * len(values) / window_counts) + np.log(unexplained + 1e-3)
    return lengths if is_dequantized else lengths.clip(min=0)
