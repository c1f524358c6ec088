"""Judging an imputer by what can be learned from its output."""

from collections.abc import Iterator
from copy import copy

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf

from tsgen.data.series import Array
from tsgen.data.windows import Windows
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.evaluation.downstream.classification import (
    add_classification_scores,
    add_ranking_scores,
    make_stratified_folds,
)
from tsgen.evaluation.downstream.forecasting import HORIZON, add_forecasting_scores, compute_future_means
from tsgen.evaluation.metrics.score_table import Scores
from tsgen.models.base import Imputer
from tsgen.models.inference.window_imputation import impute_batch_quantiles
from tsgen.models.neural_imputer import ClassifyingImputer
from tsgen.training.trainer import fit

DIRECT_ITERATIONS = 400


def add_downstream_scores(scores: Scores, model: Imputer, data: SeriesDataModule, config: DictConfig) -> None:
    seed, labels = data.settings.seed, data.visible.labels
    if labels is not None:
        windows = Windows(data.visible, data.schema, stride=data.schema.steps)
        last = np.flatnonzero(np.diff(windows.series_index, append=-1))
        add_classification_scores(scores, _impute_windows(model, windows)[last], labels, seed)
        if isinstance(model, ClassifyingImputer):
            truths = [labels[test] for _, test in make_stratified_folds(labels, seed)]
            add_ranking_scores(
                scores, "_direct", list(_predict_direct_risks(data, config, windows, last, labels)), truths
            )
    if data.forecast_targets:
        windows = Windows(data.visible, data.schema, stride=HORIZON)
        ends = windows.starts + windows.lengths
        targets = compute_future_means(
            data.schema.standardize_values(data.complete.values), ends, data.forecast_targets
        )
        part_of_last_target = data.parts[np.minimum(ends + HORIZON, len(data.parts)) - 1]
        train, test = part_of_last_target == 0, data.parts[windows.starts] == 2
        add_forecasting_scores(scores, _impute_windows(model, windows), targets, train, test, seed)


@torch.no_grad()
def _impute_windows(model: Imputer, windows: Windows) -> Array:
    return torch.cat(
        [impute_batch_quantiles(model, batch, [0.5])[0] for batch in windows.iter_chunks()]
    ).numpy()


def _predict_direct_risks(
    data: SeriesDataModule, config: DictConfig, windows: Windows, last: Array, labels: Array
) -> Iterator[Array]:
    """Train the same kind of network on each fold's labels, with no imputed table in between."""
    iterations = min(DIRECT_ITERATIONS, config.model.iterations or DIRECT_ITERATIONS)
    changes = {"budget": None, "progress": False, "model": {"classify": True, "iterations": iterations}}
    for train, test in make_stratified_folds(labels, data.settings.seed):
        fold = copy(data)
        fold.train = Windows(data.visible.select_rows(np.isin(data.visible.series_index, train)), data.schema)
        fold.validation = None
        classifier = fit(DictConfig(OmegaConf.merge(config, changes)), fold).model
        assert isinstance(classifier, ClassifyingImputer)
        with torch.no_grad():
            risks = classifier.predict_logits(windows[last[test]].to(classifier.device))
        yield risks.cpu().numpy()
