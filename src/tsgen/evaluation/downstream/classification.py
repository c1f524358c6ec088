"""Classification of each series from its imputed values, with 5-fold cross-validation."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch.nn.functional import binary_cross_entropy_with_logits
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from tsgen.data.series import Array
from tsgen.evaluation.downstream.predictors import compute_summary_features, fit_predict_gru
from tsgen.evaluation.metrics.score_table import Scores

SVM_C_BY_KERNEL = {"rbf": 1.0, "linear": 0.003, "poly": 0.3, "sigmoid": 0.1}
# The main score uses the mean rank over one classifier of each family.
ENSEMBLE_CLASSIFIERS = ("logistic", "svm_rbf", "forest", "gru")


def make_stratified_folds(labels: Array, seed: int) -> list[tuple[Array, Array]]:
    return list(StratifiedKFold(5, shuffle=True, random_state=seed).split(labels, labels))


def add_classification_scores(scores: Scores, windows: Array, labels: Array, seed: int) -> None:
    """`windows` is (N, T, C), standardized, with no missing values."""
    windows = np.arcsinh(windows)  # limits the influence of data entry errors such as pH 735
    splits = make_stratified_folds(labels, seed)
    risks = [_predict_risks(windows[train], labels[train], windows[test], seed) for train, test in splits]
    fold_labels = [labels[test] for _, test in splits]
    add_ranking_scores(
        scores,
        "",
        [rankdata([fold[name] for name in ENSEMBLE_CLASSIFIERS], axis=1).sum(0) for fold in risks],
        fold_labels,
    )
    for name in risks[0]:
        add_ranking_scores(scores, f"_{name}", [fold[name] for fold in risks], fold_labels)


def add_ranking_scores(
    scores: Scores, suffix: str, risks: Sequence[Array], fold_labels: Sequence[Array]
) -> None:
    # Convert to ranks in (0, 1]: torchmetrics applies a sigmoid to larger values, which saturates into ties.
    pairs = [
        (torch.from_numpy(rankdata(risk) / len(risk)), torch.from_numpy(labels).long())
        for risk, labels in zip(risks, fold_labels, strict=True)
    ]
    for name, metric in (("auroc", binary_auroc), ("auprc", binary_average_precision)):
        scores.add_score(name + suffix, torch.stack([metric(*pair) for pair in pairs]))


def _predict_risks(windows: Array, labels: Array, test: Array, seed: int) -> dict[str, Array]:
    scaler = StandardScaler().fit(compute_summary_features(windows))
    train_features, test_features = (
        scaler.transform(compute_summary_features(part)).clip(-5, 5) for part in (windows, test)
    )
    margin_classifiers = {"logistic": LogisticRegression(alpha=100, max_iter=500)} | {
        f"svm_{kernel}": SVC(kernel=kernel, C=c, class_weight="balanced")
        for kernel, c in SVM_C_BY_KERNEL.items()
    }
    risks = {
        name: model.fit(train_features, labels).decision_function(test_features)
        for name, model in margin_classifiers.items()
    }
    forest = RandomForestClassifier(150, criterion="entropy", min_samples_leaf=5, random_state=seed)
    risks["forest"] = forest.fit(train_features, labels).predict_proba(test_features)[:, 1]
    risks["gru"] = fit_predict_gru(windows, labels[:, None], test, binary_cross_entropy_with_logits, seed)[
        :, 0
    ]
    return risks
