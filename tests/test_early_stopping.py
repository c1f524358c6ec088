"""The early-stopping rule, on given sequences of losses."""

import numpy as np

from tsgen.models.early_stopping import EarlyStopping


def test_only_consecutive_losses_above_the_ratio_stop_training():
    rule, decisions = EarlyStopping(patience=2, max_loss_ratio=1.1), []
    for loss in (1.0, 1.2, 1.05, 1.2, 0.9, 1.0, 1.0):
        rule.record_loss(loss, None)
        decisions.append(rule.should_stop)
    assert decisions == [False] * 6 + [True]


def test_best_weights_are_copied_and_restored_from_checkpoint():
    rule, weights, keys = EarlyStopping(2, 1.1), np.zeros(1), ("a", "b", "c", "d")
    for loss in (3.0, 1.0, float("nan"), 2.0):
        weights += 1
        rule.record_loss(loss, weights)
    assert rule.export_state(keys) == {"a": 4, "b": 1, "c": 1.0, "d": [2]}
    resumed = EarlyStopping(2, 1.1)
    resumed.load_state(rule.export_state(keys), keys)
    assert resumed == rule
