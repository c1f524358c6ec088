import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import hydra
import pytest
import torch
from omegaconf import OmegaConf
from support import SMALL_DATA, load_weights, make_short_run_overrides, train_model

from tsgen.config import compose_config
from tsgen.data.batch import masked_mean
from tsgen.errors import DivergedError, TsgenError
from tsgen.experiments.launch import resume_run, start_run
from tsgen.models.base import Model
from tsgen.models.gtgan.model import GTGAN
from tsgen.models.seeding import fork_seeded_rng
from tsgen.training.early_stopping import RestoreBestWeights


def start_small_run(directory, *overrides):
    return start_run(compose_config([*SMALL_DATA, "eval=none", *overrides]), directory)


def test_a_budget_is_kept_and_its_step_counts_are_recorded(tmp_path):
    metrics = start_small_run(tmp_path, "budget=2s", "model.k_joint=1000000")
    replay = OmegaConf.load(tmp_path / "replay.yaml")
    assert 0 < metrics["k_joint"] < 10_000
    assert (replay.budget, replay.model.k_ae, replay.model.k_joint) == (
        None,
        metrics["k_ae"],
        metrics["k_joint"],
    )


@pytest.mark.parametrize("is_static", [False, True])
def test_a_non_finite_loss_names_the_phase_and_keeps_the_last_good_checkpoint(
    tmp_path, monkeypatch, is_static
):
    loss = GTGAN.compute_discriminator_loss
    monkeypatch.setattr(GTGAN, "compute_discriminator_loss", lambda m, *a: loss(m, *a) / (m.iteration < 5))
    with pytest.raises(
        DivergedError, match="joint phase, at iteration 5: the discriminator loss is not finite"
    ):
        start_small_run(
            tmp_path,
            *make_short_run_overrides("gtgan", 4),
            "checkpoint_every=0.000001s",
            f"static_shapes={is_static}",
        )
    checkpoint = torch.load(tmp_path / "resume.ckpt", weights_only=True)
    assert checkpoint["iteration"] == 5
    assert all(weight.isfinite().all() for weight in checkpoint["state_dict"].values())


@pytest.mark.parametrize(
    ("name", "stop_at", "sent"),
    [
        ("e2gan", 6, signal.SIGINT),
        ("flowmatch", 2, signal.SIGTERM),
        ("gapfill", 2, signal.SIGINT),
        ("gtgan", 2, signal.SIGINT),
        ("gtgan", 4, signal.SIGTERM),
        ("gtgan", 6, signal.SIGINT),
        ("gtgan select_checkpoint=true", 6, signal.SIGINT),
        ("gtgan static_shapes=true model.atol=1e-9 model.rtol=1e-9", 7, signal.SIGTERM),
        ("flowmatch static_shapes=true", 2, signal.SIGTERM),
    ],
)
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, monkeypatch, name, stop_at, sent):
    name, *extras = name.split()
    overrides = [*make_short_run_overrides(name, 4), *extras, "drop=0.5"]
    start_small_run(tmp_path / "whole", *overrides)
    step = Model.training_step

    def signalling_step(model, batch):
        if model.iteration == stop_at - 1:
            signal.raise_signal(sent)
        step(model, batch)

    monkeypatch.setattr(Model, "training_step", signalling_step)
    with pytest.raises(TsgenError, match="Continue with"):
        start_small_run(tmp_path / "broken", *overrides)
    assert resume_run(tmp_path / "broken")["resumed_from"] == stop_at
    torch.testing.assert_close(
        load_weights(tmp_path / "broken"), load_weights(tmp_path / "whole"), atol=0, rtol=0
    )


def test_an_imputer_with_weight_averaging_ends_with_its_best_averaged_weights(monkeypatch):
    def measure_rising_error(callback):
        errors.append(measure_error(callback))
        return len(errors)

    errors, measure_error = [], RestoreBestWeights._measure_error
    monkeypatch.setattr(RestoreBestWeights, "_measure_error", measure_rising_error)
    first_errors = []
    for average in (0, 0.9):
        errors.clear()
        model, data = train_model(*make_short_run_overrides("grud", 48), f"+model.average={average}")
        shown, target = data.make_validation_batches()
        final_error = masked_mean((model.impute(shown)[0] - target.values).abs(), target.mask).item()
        assert final_error == pytest.approx(errors[0], rel=1e-6) != errors[-1]
        first_errors.append(errors[0])
    assert first_errors[0] != first_errors[1]


def test_a_config_composes_in_threads_and_inside_another_hydra_app(tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda seed: compose_config([f"seed={seed}"]).seed, range(4))) == [0, 1, 2, 3]
        assert hydra.compose("mine") == {"answer": 42}
        assert str(hydra.version.getbase()) == "1.2"


def test_the_seed_decides_random_numbers_in_threads_too():
    def draw_number(seed):
        with fork_seeded_rng(seed):
            time.sleep(0.05)  # lets the other threads run
            return torch.rand(()).item()

    with ThreadPoolExecutor(3) as pool:
        actual = list(pool.map(draw_number, range(3)))
    assert actual == [draw_number(seed) for seed in range(3)]


def test_a_new_run_leaves_an_old_ones_files_alone(tmp_path):
    metrics = start_small_run(tmp_path, *make_short_run_overrides("gtgan"))
    with pytest.raises(TsgenError, match="holds another run"):
        start_small_run(tmp_path, *make_short_run_overrides("gtgan"), "seed=1")
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    assert OmegaConf.load(tmp_path / "config.yaml").seed == 0


def test_a_run_is_not_resumed_on_other_data(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TsgenError, match="Continue with"):
        patch.setattr(Model, "training_step", lambda *_: signal.raise_signal(signal.SIGINT))
        start_small_run(tmp_path, *make_short_run_overrides("gtgan"))
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("series: 60", "series: 61"))
    with pytest.raises(TsgenError, match="The data has changed"):
        resume_run(tmp_path)


def test_a_mistake_frees_the_directory_but_never_takes_a_file_that_was_there(tmp_path):
    with pytest.raises(TsgenError, match="p_mle"):
        start_small_run(tmp_path, "model.p_mle=0")
    assert not (tmp_path / "config.yaml").exists()
    (tmp_path / "config.yaml").write_text("mine: true")
    with pytest.raises(TsgenError, match="holds another run"):
        start_small_run(tmp_path, *make_short_run_overrides("gtgan"))
    assert (tmp_path / "config.yaml").read_text() == "mine: true"
