"""Train on synthetic, test on real (TSTR), compared with training on real data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.evaluation.table_checks.table_arrays import TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair
from tsgen.evaluation.table_checks.window_search import standardize_columns
from tsgen.optional_dependencies import import_lightgbm

FOLD_COUNT, MAX_LAG = 3, 3
MIN_EXAMPLES, MAX_EXAMPLES = 30, 30_000
MAX_INPUTS, MAX_OUTPUTS = 600, 40
SHRINKAGE = 0.01
GOOD_ERROR_RATIO, FAIR_ERROR_RATIO = 1.1, 1.5
GOOD_GAIN_KEPT, FAIR_GAIN_KEPT = 0.8, 0.5
MIN_GAIN = 0.02  # relative to the constant's error; a smaller gain is too noisy to divide by
MAX_BOOSTING_ROUNDS, EARLY_STOPPING_ROUNDS = 80, 8


@dataclass(frozen=True)
class SupervisedExamples:
    inputs: Array
    targets: Array  # (N, outputs), NaN where unknown
    folds: Array

    def select_rows(self, mask: Array) -> SupervisedExamples:
        return SupervisedExamples(self.inputs[mask], self.targets[mask], self.folds[mask])


@dataclass(frozen=True)
class Usefulness:
    target: str | None
    measure: str
    synthetic: float  # the test error on real data after training on synthetic data
    real: float
    constant: float  # the error of predicting the real mean
    ratio: float
    min_ratio: float  # the minimum over folds
    gain_kept: float | None  # (constant - synthetic) / (constant - real), or None if there is no gain
    max_gain_kept: float | None  # the same, by the best fold
    table: str | None = None  # among linked tables, the one with the worst grade

    @classmethod
    def from_errors(cls, target: str | None, measure: str, errors: Array) -> Usefulness:
        """Build from (folds, 3) errors. A floor stabilizes the ratio when both errors are near zero."""
        synthetic, real, constant = errors.mean(0).tolist()
        floor, gain = 1e-3 * constant + 1e-12, constant - real
        ratio = (synthetic + floor) / (real + floor)
        min_ratio = float(((errors[:, 0] + floor) / (errors[:, 1] + floor)).min())
        if gain <= MIN_GAIN * constant or (errors[:, 1] >= errors[:, 2]).sum() > 1:
            return cls(target, measure, synthetic, real, constant, ratio, min_ratio, None, None)
        # Two upper bounds. In a fold with little real gain, even a constant is close to the real model.
        max_gain = min((errors[:, 2] - errors[:, 0]).max(), gain - (errors[:, 0] - errors[:, 1]).min())
        kept = (constant - synthetic) / gain, float(max_gain / gain)
        return cls(target, measure, synthetic, real, constant, ratio, min_ratio, *kept)

    @property
    def grade(self) -> str:
        """The grade of the best fold, to allow for sampling error between two real tables."""
        grade = _assign_grade(self.min_ratio, self.max_gain_kept)
        # If real data cannot predict the target either, random labels would be as good as true ones.
        return "unknown" if self.target and self.gain_kept is None and grade == "good" else grade

    def __str__(self) -> str:
        model = f"A model of `{self.target}`" if self.target else "A forecaster"
        model += f" of `{self.table}`" * bool(self.table)
        text = f"{self.grade}. {model} trained on it has {self.ratio:.2f} times the error of one trained on real data"
        if self.gain_kept is None:
            text += ", which hardly beats a constant."
        else:
            text += f", and keeps {max(self.gain_kept, 0):.0%} of its gain over a constant."
        if self.grade not in (_assign_grade(self.ratio, self.gain_kept), "unknown"):
            text += " The grade is that of the best fold."
        errors = f" Its {self.measure} is {self.synthetic:.3g} against {self.real:.3g}; a constant's is {self.constant:.3g}."
        return text + errors * bool(self.target)


def _assign_grade(error_ratio: float, gain_kept: float | None) -> str:
    """Both must hold: where a constant is far off, most of the gain is kept even at twice the error."""
    kept = 1 if gain_kept is None else gain_kept
    if error_ratio < GOOD_ERROR_RATIO and kept >= GOOD_GAIN_KEPT:
        return "good"
    return "fair" if error_ratio < FAIR_ERROR_RATIO and kept >= FAIR_GAIN_KEPT else "poor"


def measure_forecast_utility(tables: TablePair, holdout: TableArrays | None) -> Usefulness | None:
    """Ridge regression of each row on those before it."""
    columns = [v for v in tables.compared_variables if not v.static and v.kind != "label"][:MAX_INPUTS]
    if not columns:
        return None

    def build_examples(table: TableArrays) -> SupervisedExamples:
        rows = _subsample_rows(
            np.flatnonzero(table.row_positions > 0), MAX_EXAMPLES * 20 // max(len(columns), 20)
        )
        points = standardize_columns(table, tables.real, columns).clip(-10, 10)
        lags = range(1, min(MAX_LAG, MAX_INPUTS // len(columns)) + 1)
        lagged = [points[rows - np.minimum(lag, table.row_positions[rows])] for lag in lags]
        finite = np.stack([np.isfinite(table.values[column.name][rows]) for column in columns], 1)
        targets = np.where(finite, points[rows], np.nan)[
            :, _subsample_rows(np.arange(len(columns)), MAX_OUTPUTS)
        ]
        return SupervisedExamples(np.hstack(lagged), targets, _assign_folds(tables, table)[rows])

    errors = _cross_validate(tables, holdout, build_examples, _fit_predict_ridge, np.abs)
    return None if errors is None else Usefulness.from_errors(None, "mean absolute error", errors)


def measure_target_utility(
    tables: TablePair, holdout: TableArrays | None, target: Variable, seed: int
) -> Usefulness:
    """Predict `target` with boosted trees from the current and previous row, or from series features if static."""
    feature_names = [variable.name for variable in tables.compared_variables if variable != target]
    real = tables.real.values[target.name]
    classes = pd.Series(real).value_counts().index.to_numpy()[:20]
    is_label = target.kind == "label" or len(classes) == 2

    def build_examples(table: TableArrays) -> SupervisedExamples:
        targets, columns = table.values[target.name], [table.values[name] for name in feature_names]
        if target.static:
            rows, targets = table.first_rows, table.get_first_finite(targets)
            columns = [
                y for x in columns for y in (table.compute_series_means(x), x[rows], x[table.offsets[1:] - 1])
            ]
            inputs = [*columns, table.lengths]
        else:
            rows = np.arange(len(table))
            inputs = [
                *columns,
                *map(table.shift_rows, columns),
                *(table.times % days for days in tables.cycles),
            ]
            inputs += (
                [table.shift_rows(targets)]
                if not feature_names
                else [table.row_positions] * tables.has_many_series
            )
        indices = _subsample_rows(np.flatnonzero(np.isfinite(targets)), MAX_EXAMPLES)
        targets = targets[indices, None]
        outputs = (targets == classes[: 1 if len(classes) == 2 else None]) * 1.0 if is_label else targets
        return SupervisedExamples(
            np.stack([x[indices] for x in inputs], 1), outputs, _assign_folds(tables, table)[rows[indices]]
        )

    errors = _cross_validate(
        tables,
        holdout,
        build_examples,
        partial(_fit_predict_trees, seed=seed),
        np.square if is_label else np.abs,
    )
    if errors is None:
        raise TsgenError(f"--target {target.name} needs at least {MIN_EXAMPLES} values in each table.")
    return Usefulness.from_errors(target.name, "Brier score" if is_label else "mean absolute error", errors)


def _cross_validate(
    tables: TablePair,
    holdout: TableArrays | None,
    build_examples: Callable[[TableArrays], SupervisedExamples],
    predict: Callable[[SupervisedExamples, Array], Array],
    loss: Callable[[Array], Array],
) -> Array | None:
    """Leave one fold of each table out in turn. Test on `holdout` if given, otherwise on the real fold."""
    real, synthetic = map(build_examples, tables.arrays)
    if min(len(real.folds), len(synthetic.folds)) < MIN_EXAMPLES:
        return None
    holdout_examples, errors = holdout and build_examples(holdout), []
    for fold in range(FOLD_COUNT):
        synthetic_train, real_train = (table.select_rows(table.folds != fold) for table in (synthetic, real))
        test = (
            holdout_examples
            if holdout_examples and len(holdout_examples.folds)
            else real.select_rows(real.folds == fold)
        )
        if len(synthetic_train.folds) and len(real_train.folds) and np.isfinite(test.targets).any():
            predictions = (
                predict(synthetic_train, test.inputs),
                predict(real_train, test.inputs),
                _compute_target_means(real_train.targets),
            )
            errors.append([np.nanmean(loss(prediction - test.targets)) for prediction in predictions])
    return np.array(errors) if errors else None


def _fit_predict_trees(train: SupervisedExamples, inputs: Array, seed: int) -> Array:
    """Average one model per half of `train`, stopped early on the other half. Overfitting would hide a weak signal."""
    lightgbm = import_lightgbm()  # slow to import
    settings = {"num_leaves": 15, "min_data_in_leaf": 10, "learning_rate": 0.1, "extra_trees": True}
    settings |= {"seed": seed, "deterministic": True, "force_col_wise": True, "verbose": -1}
    rows = np.arange(len(train.folds))
    is_first = train.folds == train.folds[0] if np.ptp(train.folds) else rows < len(rows) / 2
    folds = [(rows[is_first], rows[~is_first]), (rows[~is_first], rows[is_first])]

    def fit_predict(targets: Array) -> Array:
        models = lightgbm.cv(
            settings,
            lightgbm.Dataset(train.inputs, targets),
            MAX_BOOSTING_ROUNDS,
            folds,
            callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
            return_cvbooster=True,
        )["cvbooster"]
        return np.mean(models.predict(inputs, num_iteration=models.best_iteration), 0)

    return np.stack([fit_predict(targets) for targets in train.targets.T], 1)


def _fit_predict_ridge(train: SupervisedExamples, inputs: Array) -> Array:
    design = np.c_[train.inputs, np.ones(len(train.inputs))]
    gram, predictions = design.T @ design, np.empty((len(inputs), train.targets.shape[1]))
    patterns = pd.factorize(pd.Series([np.isnan(y).tobytes() for y in train.targets.T]))[0]
    for pattern in range(patterns.max() + 1):
        targets = train.targets[:, patterns == pattern]
        missing = np.isnan(targets[:, 0])
        penalty = (1 + SHRINKAGE * np.sqrt(len(design))) * np.eye(len(gram))
        regularized_gram = gram - design[missing].T @ design[missing] + penalty
        weights = np.linalg.solve(regularized_gram, design.T @ np.nan_to_num(targets))
        predictions[:, patterns == pattern] = inputs @ weights[:-1] + weights[-1]
    return predictions


def _compute_target_means(targets: Array) -> Array:
    return np.nansum(targets, 0) / np.isfinite(targets).sum(0).clip(min=1)


def _assign_folds(tables: TablePair, table: TableArrays) -> Array:
    return (
        table.series_index
        if tables.has_many_series and table.series_count >= FOLD_COUNT
        else table.assign_time_blocks(4 * FOLD_COUNT)
    ) % FOLD_COUNT


def _subsample_rows(rows: Array, max_count: int) -> Array:
    return (
        rows
        if len(rows) <= max_count
        else np.sort(np.random.default_rng(0).choice(rows, max_count, replace=False))
    )
