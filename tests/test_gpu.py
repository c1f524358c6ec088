"""Tests that need a CUDA GPU. Without one, they are skipped."""

import signal

import numpy as np
import pytest
import torch
from support import (
    MODELS,
    SMALL_DATA,
    load_weights,
    make_short_run_overrides,
    simulate_autoregression,
    train_model,
)
from table_support import add_gaps, make_hourly_frame

import tsgen
from tsgen.config import compose_config
from tsgen.errors import StoppedError
from tsgen.evaluation.metrics.timegan_scores import DiscriminativeScore, PredictiveScore
from tsgen.experiments import job
from tsgen.experiments.launch import resume_run, start_run
from tsgen.models.base import Generator, Model
from tsgen.models.baselines.imputation.grud import GRUDImputer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.fixture(autouse=True)
def force_cpu():
    """Overrides the one that hides the GPU."""


def make_sensor_table():
    frame = make_hourly_frame(600).assign(
        **dict(zip("abc", simulate_autoregression(1, 600, 3)[0].T, strict=True))
    )
    return add_gaps(frame, list("abc"))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_and_works_on_the_gpu(name, capsys):
    drop = 0 if name.startswith("wave") else 0.3
    model, data = train_model(*make_short_run_overrides(name), f"drop={drop}", "trainer.accelerator=cuda")
    assert model.device.type == "cuda"
    assert "without CUDA graphs" not in capsys.readouterr().err
    if isinstance(model, Generator):
        assert np.isfinite(model.generate(data.visible, 0)).all()
    else:
        fills, seen = model.fill(data.visible, [0.5], False, 0)[0], data.visible.observed
        assert np.isfinite(fills).all()
        np.testing.assert_array_equal(fills[seen], data.visible.values[seen])


@pytest.mark.parametrize("name", ["gapfill", "grud", "brits"])
def test_an_imputer_from_the_gpu_fills_alike_on_the_cpu(name, tmp_path):
    frame = make_sensor_table()
    tsgen.fit(frame, model=name, overrides=["model.iterations=30"], device="cuda").save(tmp_path / "m.ckpt")
    on_gpu, on_cpu = (tsgen.load(tmp_path / "m.ckpt", at).impute(frame) for at in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu[list("abc")], on_cpu[list("abc")], atol=0.03)


@pytest.mark.parametrize("name", ["flowmatch", "gtgan", "timegan"])
def test_the_seed_decides_samples_on_the_gpu(name):
    model = tsgen.fit(
        make_sensor_table(), model=name, overrides=make_short_run_overrides(name)[1:], device="cuda:0"
    )
    first, again, other = (model.sample(2, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_asking_for_the_cpu_leaves_the_gpu_alone():
    torch.cuda.init()
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    for name in ("gapfill", "flowmatch"):
        tsgen.fit(make_sensor_table(), model=name, overrides=["model.iterations=3"], device="cpu").impute(
            make_sensor_table()
        )
    assert torch.cuda.memory_stats().get("allocation.all.allocated", 0) == before


@pytest.mark.parametrize(("metric", "arguments"), [(DiscriminativeScore, ()), (PredictiveScore, (True,))])
def test_a_score_is_the_same_on_the_gpu(metric, arguments):
    real, fake = (
        torch.from_numpy(simulate_autoregression(600, 12, 4, memory)).float() for memory in (0.9, 0.7)
    )
    scores = []
    for device in ("cpu", "cuda"):
        score = metric(*arguments, repeats=3, steps=600, seed=0).to(device)
        score.update(real.to(device), fake.to(device))
        scores.append(score.compute().cpu())
    torch.testing.assert_close(*scores, atol=0.005, rtol=0)


def assert_same_training(actual, expected, initial):
    """Atomic additions have no fixed order, so the weights may differ by a fraction of their change."""
    actual, expected, initial = (
        torch.cat([weight.cpu().float().flatten() for weight in state.values()]).nan_to_num(0, 0, 0)
        for state in (actual, expected, initial)
    )
    assert actual.dist(expected) < 0.05 * expected.dist(initial)


def train_weights(case, iterations, *overrides):
    name, *extras = case.split()
    model, _ = train_model(
        *make_short_run_overrides(name, iterations), *extras, "drop=0.3", "static_shapes=true", *overrides
    )
    return dict(model.named_parameters())


@pytest.mark.parametrize(
    "case",
    [
        "gtgan model.p_mle=2",
        "gtgan method=paper",
        "e2gan",
        "e2gan method=paper",
        "gapfill",
        "flowmatch",
        "timegan",
    ],
)
def test_replays_give_the_weights_of_eager_steps(case, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    eager = train_weights(case, 12, "cuda_graphs=false")
    assert not replays
    assert_same_training(train_weights(case, 12), eager, train_weights(case, 1, "cuda_graphs=false"))
    assert len(replays) >= 12


@pytest.mark.parametrize(
    "synchronize", [lambda batch: batch.values.sum().item(), lambda _: torch.cuda.synchronize()]
)
def test_a_step_that_cannot_be_captured_trains_eagerly(synchronize, monkeypatch, capsys):
    eager, initial = (train_weights("grud", count, "cuda_graphs=false") for count in (12, 1))
    step = GRUDImputer.step
    with monkeypatch.context() as patch:
        patch.setattr(GRUDImputer, "step", lambda model, batch: (step(model, batch), synchronize(batch)))
        assert_same_training(train_weights("grud", 12), eager, initial)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Training without CUDA graphs: ")
    assert_same_training(train_weights("grud", 12), eager, initial)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["gtgan", "e2gan", "gapfill", "flowmatch"])
def test_a_graphed_run_resumes_to_the_same_weights(name, tmp_path, monkeypatch):
    def send_signal(model):
        if model.iteration == 12:
            signal.raise_signal(signal.SIGTERM)

    config = compose_config(
        [
            *SMALL_DATA,
            "data.series=400",
            *make_short_run_overrides(name, 20 if name in ("gapfill", "flowmatch") else 10),
            "drop=0.5",
            "eval=none",
        ]
    )
    start_run(config, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(StoppedError):
        patch.setattr(Model, "on_train_batch_start", lambda model, *_: send_signal(model))
        start_run(config, tmp_path / "stopped")
    assert resume_run(tmp_path / "stopped")["resumed_from"] == 13
    torch.testing.assert_close(
        load_weights(tmp_path / "stopped"), load_weights(tmp_path / "whole"), atol=0, rtol=0
    )


def test_a_job_that_runs_out_of_memory_is_retried_alone(tmp_path, monkeypatch, capsys):
    def allocate_too_much(*_):
        monkeypatch.setattr(job, "score_run", assess)
        torch.empty(2**42, device="cuda")

    assess = job.score_run
    monkeypatch.setattr(job, "score_run", allocate_too_much)
    metrics = start_run(
        compose_config([*SMALL_DATA, *make_short_run_overrides("grud"), "eval=quick"]),
        tmp_path / "job",
        in_sweep=True,
    )
    assert "retried alone" in capsys.readouterr().err
    assert metrics["mae"] > 0
