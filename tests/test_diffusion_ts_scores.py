import math

import numpy as np
import pytest
import scipy.linalg
import torch
from support import simulate_autoregression
from torch.nn import functional as F

from tsgen.evaluation import ContextFID, CorrelationalScore
from tsgen.evaluation.metrics.diffusion_ts_scores import compute_frechet_distance
from tsgen.evaluation.metrics.ts2vec import DilatedConvolution, TS2Vec, compute_hierarchical_loss


def test_frechet_distance_matches_the_matrix_square_root_formula():
    first, second = torch.randn(300, 5) @ torch.randn(5, 5), torch.randn(200, 5) + 1
    a, b = np.cov(first.T), np.cov(second.T)
    expected = (first.mean(0) - second.mean(0)).square().sum() + np.trace(
        a + b - 2 * scipy.linalg.sqrtm(a @ b).real
    )
    assert compute_frechet_distance(first, second).item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("dilation", [1, 4])
def test_dilated_convolution_matches_conv1d(dilation):
    layer, inputs = DilatedConvolution(3, 2, dilation, 6, torch.Generator()), torch.randn(4, 6, 3)
    weight = layer.weight.unflatten(1, (3, 3)).mT
    expected = F.conv1d(inputs.mT, weight, layer.bias, padding=dilation, dilation=dilation).mT
    torch.testing.assert_close(layer(inputs), expected)


def test_contrastive_loss_of_uninformative_embeddings_is_the_log_of_the_candidate_count():
    zeros = torch.zeros(3, 4, 5)  # 3 levels, of 4, 2 and 1 steps
    expected = (3 * math.log(5) + math.log(7) + math.log(3)) / 6
    assert compute_hierarchical_loss(zeros, zeros).item() == pytest.approx(expected)
    distinct = 9 * torch.eye(12).view(3, 4, 12)
    assert compute_hierarchical_loss(distinct, distinct).item() == pytest.approx(0, abs=1e-6)


def test_context_fid_detects_shuffled_steps_and_fits_its_encoder_once(tmp_path, monkeypatch):
    real, other = (torch.from_numpy(simulate_autoregression(1000, 6, 2, seed=seed)) for seed in (0, 1))
    shuffled = other[:, [3, 0, 5, 1, 4, 2]]
    with torch.inference_mode():  # as in Lightning's validation loop
        baseline = ContextFID(tmp_path)(real, other)
    monkeypatch.delattr(TS2Vec, "fit")
    assert ContextFID(tmp_path)(real, other) == baseline
    assert ContextFID(tmp_path)(real, shuffled) > 5 * baseline


def test_correlational_score_is_a_tenth_of_the_summed_correlation_errors():
    independent = torch.randn(5000, 20, 3)
    identical = independent[..., :1].expand(-1, -1, 3)
    assert CorrelationalScore()(independent, identical).mean().item() == pytest.approx(0.3, abs=0.005)
