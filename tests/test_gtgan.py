import numpy as np
import pytest
import torch
from support import make_short_run_overrides, simulate_autoregression, train_model

from tsgen.config import compose_config
from tsgen.data.batch import Batch
from tsgen.data.series import Series
from tsgen.models.gtgan.model import GTGAN
from tsgen.models.inference.window_sampling import sample_windows
from tsgen.nn.losses import compute_moment_error


@pytest.mark.parametrize(("period", "likelihood_steps"), [(1, range(6)), (2, [0, 2, 4]), (3, [0, 3])])
def test_paper_preset_follows_algorithm_1(updates, period, likelihood_steps):
    train_model(
        "experiment=gtgan_paper", "drop=0.5", "model.k_ae=2", "model.k_joint=6", f"model.p_mle={period}"
    )
    expected = ["autoencoder"] * 2
    for k in range(6):
        expected += ["autoencoder", *["likelihood"] * (k in likelihood_steps), "discriminator", "generator"]
    assert updates == expected


def test_paper_preset_matches_table_18():
    model = compose_config(["experiment=gtgan_paper", "data=mujoco", "drop=0.5"]).model
    assert (model.k_ae, model.atol, model.rtol, model.reg_reconstruction) == (1500, 1e-3, 1e-2, 0.1)


def test_adversarial_training_updates_decoder_but_not_encoder():
    after_one_step, _ = train_model("model.k_ae=0", "model.k_joint=1", "model.average=0")
    after_four_steps, _ = train_model("model.k_ae=0", "model.k_joint=4", "model.average=0")
    assert not torch.equal(
        after_one_step.decoder.recurrent.readout.weight, after_four_steps.decoder.recurrent.readout.weight
    )
    assert torch.equal(after_one_step.encoder.field.constant, after_four_steps.encoder.field.constant)


@pytest.mark.parametrize(
    ("method", "name", "optimisers"),
    [
        ("text", "gtgan_paper_text", ["autoencoder", "discriminator"]),
        ("paper", "gtgan_paper", ["autoencoder"]),
        ("improved", "gtgan", ["generator"]),
    ],
)
def test_method_sets_model_name_and_decoder_optimizers(method, name, optimisers):
    model, _ = train_model("experiment=gtgan_paper", f"method={method}", "model.k_ae=0", "model.k_joint=2")
    weight = model.decoder.recurrent.readout.weight
    assert model.name == name
    assert [
        key for key, optimiser in model.named_optimizers.items() if weight in optimiser.state
    ] == optimisers
    assert model.encoder.field.constant.any() == (method == "improved")


@pytest.mark.parametrize("method", ["paper", "text"])
@pytest.mark.parametrize("name", ["gtgan_no_autoencoder", "gtgan_flow_only"])
def test_ablations_without_autoencoder_skip_its_updates(updates, name, method):
    train_model(f"model={name}", f"method={method}", "drop=0.5", "model.k_joint=2")
    assert set(updates) == ({"likelihood"} if name == "gtgan_flow_only" else {"discriminator", "generator"})


def test_moment_loss_uses_only_observed_cells():
    real = Batch.from_values(torch.tensor([1.0, 3.0, torch.nan]).view(3, 1, 1))
    fake = torch.tensor([2.0, 8.0, 99.0]).view(3, 1, 1)
    assert compute_moment_error(fake, real).item() == pytest.approx((5 - 2) + (3 - 1), abs=1e-4)


def test_random_crops_are_contiguous_and_cover_every_offset():
    values = torch.arange(6.0).repeat(400, 1)[..., None]
    lengths = torch.tensor([6, 2]).repeat(200)
    torch.manual_seed(0)
    cropped = Batch.from_values(values, lengths=lengths).crop_randomly(3)
    assert {tuple(row) for row in cropped.times[::2].tolist()} == {(k, k + 1, k + 2) for k in range(4)}
    assert torch.equal(cropped.values[::2, :, 0], cropped.times[::2])
    assert cropped.mask[1::2, :, 0].tolist() == [[True, True, False]] * 200


def test_discriminator_applies_real_mask_to_fakes():
    model, data = train_model(
        *make_short_run_overrides("gtgan"), "drop=0.5", "drop_mode=cells", "model.instance_noise=0"
    )
    real = data.train[data.choose_windows(0)].drop_empty_steps()
    fake = torch.randn_like(real.values)
    assert model.compute_discriminator_loss(fake, real) == model.compute_discriminator_loss(
        fake + 9 * ~real.mask, real
    )


@pytest.mark.parametrize("name", ["reconstruction", "kinetic", "jacobian", "directional"])
def test_each_regulariser_increases_loss(name):
    model, data = train_model(
        *make_short_run_overrides("gtgan"), "experiment=gtgan_regularised", "model.atol=1", "model.rtol=1"
    )
    torch.nn.init.normal_(model.generator.flow.field.head.weight)
    real, losses = data.train[data.choose_windows(0)], []
    for weight in (1.0, 1e9):
        variant = GTGAN(model.schema, **{**model.settings.model_dump(), f"reg_{name}": weight})
        variant.load_state_dict(model.state_dict())
        torch.manual_seed(0)
        losses.append(variant.compute_likelihood_loss(variant.encoder(real), real))
    assert losses[1] > losses[0]


def test_gtgan_samples_at_arbitrary_times_and_lengths():
    model, _ = train_model(*make_short_run_overrides("gtgan"))
    times = torch.rand(2, 300).mul(3).cumsum(1)
    samples = model.sample(Batch.from_values(torch.full((2, 300, 3), torch.nan), times))
    assert samples.shape == (2, 300, 3)
    assert samples.isfinite().all()


def test_gtgan_learns_increment_std_with_half_of_steps_missing():
    values = np.concatenate(
        [simulate_autoregression(300, 12, 1, 0.95), simulate_autoregression(300, 12, 1, 0.0, seed=1)], -1
    )
    model, data = train_model(
        "drop=0.5", "model.k_ae=5", "model.k_joint=150", series=Series.from_values(values)
    )
    increment_std = np.diff(sample_windows(model, data.train), axis=1).std((0, 1))
    np.testing.assert_allclose(increment_std, [0.1**0.5, 2**0.5], rtol=0.2)
