"""Scores of a synthetic cohort, computed on one row of summaries for each subject. Nothing here uses tsgen."""

from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

VALUE_STATISTICS = ["first", "last", "mean", "std", "min", "max"]
CHANGE_STATISTICS = ["mean", "std", "min", "max", "first"]
MAX_PAIRED_COLUMNS = 10
MAX_DETECTION_SUBJECTS, MAX_DISTANCE_SUBJECTS = 3000, 2000


def select_training_ids(ids, seed):
    """Return a random half of the distinct `ids`."""
    shuffled = np.random.default_rng(seed).permutation(ids.unique())
    return shuffled[: len(shuffled) // 2]


def split_table(table, id_column, seed):
    """Return the rows of the training subjects, and those of the held-out subjects."""
    is_training = table[id_column].isin(select_training_ids(table[id_column], seed))
    return [table[mask].reset_index(drop=True) for mask in (is_training, ~is_training)]


def stack_tables(tables, id_column):
    """Concatenate versions of one table. The index is (version, id), with the id as text."""
    versions = [table.astype({id_column: str}).set_index(id_column) for table in tables]
    return pd.concat(versions, keys=range(len(tables)), names=["version", "id"])[list(versions[0])]


def convert_to_numbers(column):
    """Convert dates to days, and labels to the ranks of their frequencies."""
    if column.dtype.kind == "M":
        return (column - column.min()) / pd.Timedelta(days=1)
    if column.dtype.kind not in "iuf":
        column = column.map(column.value_counts().rank(method="first"))
    return column.astype(float)


def summarize_histories(rows, time_column):
    """Summarize each subject's values, changes, gaps, length and column ratios. `rows` is from `stack_tables`."""
    values = rows.sort_values(["version", "id", time_column], kind="stable").apply(convert_to_numbers)

    def group_subjects(data):
        return data.groupby(level=["version", "id"])

    changes = group_subjects(values).diff()
    pairs = [(values[b], values[a]) for a, b in combinations(values.columns[:MAX_PAIRED_COLUMNS], 2)]
    summaries = [
        group_subjects(values).agg(VALUE_STATISTICS),
        group_subjects(changes).agg(CHANGE_STATISTICS),
        group_subjects(values.isna()).mean(),
        group_subjects(changes.eq(0)).mean(),
        group_subjects(values).size(),
        *(group_subjects(left.gt(right)).mean() for left, right in pairs),
        *(group_subjects(left / right.replace(0, np.nan)).median() for left, right in pairs),
    ]
    return pd.concat(summaries, axis=1, ignore_index=True)


def split_versions(summaries):
    """Return one matrix for each version, without the summaries that are constant."""
    summaries = summaries.round(6)
    return [part.to_numpy(float) for _, part in summaries.loc[:, summaries.nunique() > 1].groupby("version")]


def compute_detection_auc(real, synthetic, seed):
    """The cross-validated AUC of boosted trees that classify rows of summaries as real or synthetic."""
    rng, count = np.random.default_rng(seed), min(len(real), len(synthetic), MAX_DETECTION_SUBJECTS)
    features = np.nan_to_num(np.vstack([rng.permutation(x)[:count] for x in (real, synthetic)]), nan=-1e9)
    is_real = np.arange(2 * count) < count
    classifier = HistGradientBoostingClassifier(
        max_iter=60, max_leaf_nodes=15, max_features=0.3, early_stopping=False, random_state=seed
    )
    folds = StratifiedKFold(4, shuffle=True, random_state=seed)
    probabilities = cross_val_predict(classifier, features, is_real, cv=folds, method="predict_proba")
    return roc_auc_score(is_real, probabilities[:, 1])


def compute_closer_share(training, holdout, synthetic):
    """The share of synthetic subjects whose nearest real one, in percentile ranks, is in `training`."""
    ranks = pd.DataFrame(np.vstack([training, holdout, synthetic])).rank(pct=True).fillna(0.5).to_numpy()
    count, queries = min(len(training), len(holdout)), ranks[-len(synthetic) :][:MAX_DISTANCE_SUBJECTS]
    training_distances, holdout_distances = (
        pairwise_distances_argmin_min(queries, ranks[start : start + count])[1].round(6)
        for start in (0, len(training))
    )
    return np.heaviside(holdout_distances - training_distances, 0.5).mean()
