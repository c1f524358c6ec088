import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import SMALL_DATA, make_short_run_overrides, mark_slow, simulate_autoregression, train_model

from tsgen.config import CONFIG_DIRECTORY
from tsgen.data.series import Series
from tsgen.errors import TsgenError
from tsgen.models.baselines.generation.diffusion_ts import extract_strongest_frequencies
from tsgen.models.baselines.generation.wavenet import WaveNetStack
from tsgen.models.inference.window_sampling import sample_windows
from tsgen.nn.attention import Attention
from tsgen.nn.diffusion import NoiseSchedule
from tsgen.nn.recurrent import StackedGRU


def compute_covariance_distance(model, data):
    """Return the mean absolute difference between the covariances of real and sampled windows."""
    real, samples = (
        windows.reshape(len(windows), -1)
        for windows in (data.train.to_array(), sample_windows(model, data.train))
    )
    return np.abs(real.T @ real - samples.T @ samples).mean() / len(real)


@pytest.mark.parametrize(
    "name",
    [
        "rcgan",
        "tforcing",
        "wavenet",
        *map(mark_slow, ["timegan", "crnngan", "pforcing", "wavegan", "timevae", "diffusion_ts"]),
    ],
)
def test_short_training_reduces_covariance_distance(name):
    series = Series.from_values(simulate_autoregression(1000, 4, 2) @ [[1, 0.8], [0, 0.6]])
    overrides = ["data.batch_size=64", "model.width=16", "model.layers=2", "model.lr=5e-3"]
    overrides += ["model.critic_updates=2"] * (name == "wavegan")
    overrides += ["model.sampling_steps=30", "model.encoder_layers=1"] * (name == "diffusion_ts")
    before, after = (
        compute_covariance_distance(
            *train_model(*make_short_run_overrides(name, iteration_count), *overrides, series=series)
        )
        for iteration_count in (0, 300)
    )
    assert after < 0.6 * before


@pytest.mark.parametrize("step_count", [None, 100])
def test_diffusion_sampler_recovers_a_gaussian_from_its_exact_denoiser(step_count):
    schedule, mean, variance = NoiseSchedule(torch.linspace(1e-4, 0.05, 400)), 2.0, 4.0

    def denoise(noisy, levels):
        signal = schedule.signal_variances[levels, None, None]
        return mean + signal.sqrt() * variance * (noisy - signal.sqrt() * mean) / (
            signal * variance + 1 - signal
        )

    samples = schedule.sample(denoise, lambda: torch.randn(20_000, 1, 1), step_count)
    assert (samples.mean().item(), samples.std().item()) == pytest.approx((mean, variance**0.5), rel=0.05)


def test_fourier_layer_keeps_the_strongest_components_without_the_mean():
    angles = 2 * torch.pi * torch.arange(24.0) / 24
    strongest = 3 * (2 * angles).sin() + 2 * (5 * angles + 1).cos()
    extracted = extract_strongest_frequencies((9 + strongest + angles.cos())[None, :, None])
    torch.testing.assert_close(extracted.flatten() / 24, strongest, atol=1e-4, rtol=0)


def test_diagonally_masked_attention_ignores_each_step_itself():
    weights = Attention(6, 4).attend_to_other_steps(torch.randn(2, 5, 6))[1]
    assert not weights.diagonal(dim1=1, dim2=2).any()
    torch.testing.assert_close(weights.sum(-1), torch.ones(2, 5))


def test_fixed_length_generator_rejects_series_longer_than_its_window():
    model, _ = train_model(*make_short_run_overrides("timevae", 0))
    with pytest.raises(TsgenError, match="at most the 12 rows"):
        model.generate(Series.from_values(np.full((13, 3), np.nan)), 0)


@pytest.mark.parametrize("cell", ["gru", "gru_dt", "gru_d"])
@pytest.mark.parametrize("layers", [1, 3])
def test_stacked_gru_resumes_from_state_and_only_time_aware_cells_use_intervals(cell, layers):
    stack, inputs, intervals = StackedGRU(2, 5, 3, layers, cell), torch.randn(4, 6, 2), torch.rand(4, 6)
    full_outputs, prefix = stack(inputs, intervals).outputs, stack(inputs[:, :4], intervals[:, :4])
    torch.testing.assert_close(
        stack(inputs[:, 4:], intervals[:, 4:], prefix.state).outputs, full_outputs[:, 4:]
    )
    assert torch.equal(stack(inputs, 9 * intervals).outputs, full_outputs) == (cell == "gru")


def test_wavenet_cached_steps_match_full_forward_pass():
    stack, inputs = WaveNetStack(2, 8, 3, 3), torch.randn(4, 20, 2)
    cache = stack.create_cache()
    torch.testing.assert_close(
        torch.cat([stack(step, cache) for step in inputs.split(1, 1)], 1), stack(inputs)
    )


@pytest.mark.parametrize(("drop", "cell"), [(0, "gru"), (0.3, "gru_dt")])
def test_default_cell_depends_on_missingness(drop, cell):
    assert train_model(*make_short_run_overrides("rcgan", 0), f"drop={drop}")[0].cell == cell


@pytest.mark.parametrize("name", ["wavenet", "wavegan"])
def test_convolutional_models_reject_missing_values(name):
    with pytest.raises(TsgenError, match=r"needs data without gaps\. These accept them: flowmatch"):
        train_model(*make_short_run_overrides(name), "drop=0.3")


def test_rcgan_samples_match_static_condition():
    static = np.arange(200)[:, None] % 2 * 2.0 - 1
    series = Series.from_values(static[:, None] + 0.1 * simulate_autoregression(200, 4, 1), static=static)
    model, data = train_model(
        *make_short_run_overrides("rcgan", 300),
        "model.width=16",
        "model.layers=1",
        "model.lr=5e-3",
        series=series,
    )
    assert np.abs(sample_windows(model, data.train) - static[:, None]).mean() < 0.3


@pytest.mark.parametrize(
    ("ablation", "expected"),
    [
        ("no_likelihood", ["autoencoder", "discriminator", "generator"]),
        ("no_pretraining", ["autoencoder", "likelihood", "discriminator", "generator"]),
        ("no_autoencoder", ["discriminator", "generator"]),
        ("flow_only", ["likelihood"]),
        ("autoencoder_only", ["autoencoder"]),
    ],
)
def test_ablation_steps_only_expected_optimizers(updates, ablation, expected):
    train_model(*make_short_run_overrides(f"gtgan_{ablation}", 1))
    assert updates == expected


@pytest.mark.slow
def test_documented_external_model_runs_and_learns(tmp_path):
    command = re.search(
        r"^python (.*)$", (CONFIG_DIRECTORY.parent / "docs/adding-a-model.md").read_text(), re.MULTILINE
    )[1]
    arguments = [*shlex.split(command), *SMALL_DATA, "eval=none", f"hydra.run.dir={tmp_path}"]
    subprocess.run(
        [sys.executable, "-B", *arguments], cwd=CONFIG_DIRECTORY.parent / "examples/outside", check=True
    )
    # A step of (sin(f t + p) + 1) / 2 is about f / 2, for f in U[0, 0.1].
    assert np.diff(np.load(tmp_path / "samples.npy"), axis=1).std() == pytest.approx(0.026, abs=0.004)
