"""Predictors for the downstream tasks: window features for scikit-learn, and a small GRU."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from tsgen.data.series import Array

GRU_WIDTH, GRU_STEPS, GRU_BATCH_SIZE = 64, 300, 64


def compute_summary_features(windows: Array) -> Array:
    """Return (N, 7 C): per-channel mean, std, min, max, first and last value, and mean of the last quarter."""
    recent = windows[:, -max(1, windows.shape[1] // 4) :].mean(1)
    parts = windows.mean(1), windows.std(1), windows.min(1), windows.max(1), windows[:, 0], windows[:, -1]
    return np.concatenate([*parts, recent], 1)


def fit_predict_gru(
    windows: Array, targets: Array, test: Array, loss: Callable[[Tensor, Tensor], Tensor], seed: int
) -> Array:
    """Train a GRU and a linear layer on (N, T, C) windows and (N, K) targets, and predict for `test`."""
    inputs, target_tensor = torch.from_numpy(windows).float(), torch.from_numpy(targets).float()
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        recurrent = nn.GRU(inputs.shape[-1], GRU_WIDTH, batch_first=True)
        head = nn.Sequential(nn.Dropout(0.5), nn.Linear(GRU_WIDTH, target_tensor.shape[1]))
        optimizer = torch.optim.AdamW([*recurrent.parameters(), *head.parameters()], 3e-3, weight_decay=0.1)
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, GRU_STEPS)
        for batch_indices in torch.randint(len(inputs), (GRU_STEPS, GRU_BATCH_SIZE)):
            optimizer.zero_grad()
            loss(
                head(recurrent(nn.functional.dropout(inputs[batch_indices], 0.2))[1][0]),
                target_tensor[batch_indices],
            ).backward()
            optimizer.step()
            scheduler.step()
    with torch.no_grad():
        return head.eval()(recurrent(torch.from_numpy(test).float())[1][0]).numpy()
