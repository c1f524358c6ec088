import numpy as np
import pytest
import torch
from support import MODELS, get_model_defaults, make_short_run_overrides, simulate_autoregression, train_model

from tsgen.config import compose_config, instantiate_config, resolve_class
from tsgen.data.batch import Batch
from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.models.base import Imputer
from tsgen.models.baselines.imputation.brits import BidirectionalRITS
from tsgen.models.baselines.imputation.simple import (
    ForwardFillImputer,
    LinearImputer,
    MeanImputer,
    ZeroImputer,
)
from tsgen.models.e2gan.networks import GRUIDecoder
from tsgen.models.inference.window_imputation import impute_series
from tsgen.nn.grud import GRUI, compute_time_lags
from tsgen.training.trainer import fit

nan = np.nan
# The sampler amplifies the errors of a barely trained noise predictor.
CSDI_OVERRIDES = [
    "model.iterations=500",
    "model.width=16",
    "model.lr=0.01",
    "model.sampling_steps=null",
    "model.draws=9",
]
IMPUTERS = [name for name in MODELS if issubclass(resolve_class(get_model_defaults(name)), Imputer)]


def test_time_lags_match_worked_example():
    mask = torch.tensor([[1, 1, 0, 1], [1, 0, 1, 0], [1, 0, 0, 0], [0, 0, 1, 1]]).T.bool()[None]
    lags = compute_time_lags(mask, torch.tensor([[0.0, 5, 13, 14]]))
    assert lags[0].T.tolist() == [[0, 5, 8, 9], [0, 5, 13, 1], [0, 5, 13, 14], [0, 5, 13, 1]]


@torch.no_grad()
def test_grui_equals_gru_at_zero_lag_and_resets_state_at_long_lag():
    layer, gru, inputs = GRUI(3, 3, 5), torch.nn.GRU(3, 5, batch_first=True), torch.randn(2, 6, 3)
    gru.load_state_dict({f"{name}_l0": weight for name, weight in layer.cell.state_dict().items()})
    torch.testing.assert_close(layer(inputs, 0 * inputs), gru(inputs)[0])
    torch.testing.assert_close(layer(inputs, 0 * inputs + 1e6)[:, -1], layer.cell(inputs[:, -1]))


def test_brits_estimate_is_independent_of_target_cell():
    network, values = BidirectionalRITS(3, 8), torch.randn(1, 6, 3)
    changed = values.clone()
    changed[0, 2, 1] += 5
    before, after = (network(Batch.from_values(inputs))[0].combined for inputs in (values, changed))
    assert torch.equal(before[:, 0, 2, 1], after[:, 0, 2, 1])
    assert (before[:, 0, :, 0] != after[:, 0, :, 0]).int().tolist() == [
        [0, 0, 1, 1, 1, 1],
        [1, 1, 1, 0, 0, 0],
    ]


@pytest.mark.parametrize(
    ("imputer_class", "expected"),
    [
        (ZeroImputer, [0, 2, 0, 0, 8, 0]),
        (MeanImputer, [5, 2, 5, 5, 8, 5]),
        (ForwardFillImputer, [5, 2, 2, 2, 8, 8]),
        (LinearImputer, [2, 2, 4, 6, 8, 8]),
    ],
)
def test_simple_imputers_return_expected_values(imputer_class, expected):
    series = Series.from_values(np.array([[nan, 2, nan, nan, 8, nan]]).T)
    imputed = impute_series(imputer_class(Schema.from_series(series, 6), name="simple"), series)
    np.testing.assert_allclose(imputed[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("k", [1, 3, 7])
def test_e2gan_updates_its_generator_k_times_for_each_critic_update(updates, k):
    train_model(
        "model=e2gan",
        f"model.k={k}",
        "model.k_pretrain=2",
        f"model.iterations={2 * k}",
        "model.early_stopping=false",
    )
    assert updates == ["generator"] * 2 + (["critic"] + ["generator"] * k) * 2


@pytest.mark.parametrize(("method", "expected"), [("text", [True, False]), ("paper", [False, False])])
def test_only_e2gans_text_pretrains_with_teacher_forcing(monkeypatch, method, expected):
    def record_call(decoder, code, batch, teacher_forcing):
        calls.append(teacher_forcing)
        return forward(decoder, code, batch, teacher_forcing)

    calls, forward = [], GRUIDecoder.forward
    monkeypatch.setattr(GRUIDecoder, "forward", record_call)
    train_model(*make_short_run_overrides("e2gan", 1), f"method={method}", "select_checkpoint=false")
    assert calls == expected


@pytest.mark.parametrize(
    ("preset", "critic_updates"),
    [("paper", 1), ("paper_kdd", 1), ("no_noise", 1), ("no_discriminator", 0), ("channels", 1)],
)
def test_e2gan_presets_train_on_real_datasets(real_data, updates, preset, critic_updates):
    config = compose_config(
        [f"experiment=e2gan_{preset}", "model.k_pretrain=1", "model.iterations=2", "progress=false"]
    )
    data = instantiate_config(config.data)
    data.prepare_splits(hold_out=True)
    assert impute_series(fit(config, data).model, data.test.visible).shape[1] == (
        41 if preset == "paper" else 121
    )
    assert updates.count("critic") == critic_updates


def make_correlated_series():
    values = simulate_autoregression(150, 12, 1, memory=0.8) + 0.2 * simulate_autoregression(
        150, 12, 3, memory=0, seed=1
    )
    return Series.from_values(1e9 + values)


@pytest.mark.parametrize("name", sorted(set(IMPUTERS) - {"zero", "mean"}))
def test_imputer_outperforms_mean_and_preserves_observed_cells(name):
    model, data = train_model(
        *make_short_run_overrides(name, 100),
        "data.task=impute",
        "drop=0.2",
        "drop_mode=cells",
        *CSDI_OVERRIDES * (name == "csdi"),
        series=make_correlated_series(),
    )
    test = data.test
    imputed = impute_series(model, test.visible)
    assert np.array_equal(imputed[test.visible.observed], test.visible.values[test.visible.observed])
    error, mean_imputation_error = (
        np.abs(estimate - test.truth.values)[test.hidden_mask].mean() for estimate in (imputed, 1e9)
    )
    assert error < 0.85 * mean_imputation_error
