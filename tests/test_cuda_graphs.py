"""The capture mechanism, with graphs simulated by replaying a trace. test_gpu.py has the real ones."""

import pytest
import torch
from operator_trace import SimulatedRecorder
from support import make_short_run_overrides, train_model

from tsgen.errors import DivergedError
from tsgen.models.base import Model
from tsgen.training import static_step


@pytest.fixture
def recorder(monkeypatch):
    recorder = SimulatedRecorder("cpu")
    monkeypatch.setattr(static_step, "GraphRecorder", lambda _: recorder)
    monkeypatch.setattr(static_step, "_find_graph_obstacle", lambda *_: None)
    return recorder


def train_weights(name, *overrides):
    settings = [
        *make_short_run_overrides(name, 5),
        "data.steps=5",
        "drop=0.3",
        "static_shapes=true",
        *overrides,
    ]
    return train_model(*settings)[0].state_dict()


@pytest.mark.parametrize(
    ("case", "iteration_count"),
    [
        ("gtgan model.p_mle=2 select_checkpoint=true", 10),
        ("e2gan model.k=3", 10),
        ("gapfill", 5),
        ("flowmatch", 5),
    ],
)
def test_replays_give_the_weights_of_eager_steps(recorder, capsys, case, iteration_count):
    graphed, eager = train_weights(*case.split()), train_weights(*case.split(), "cuda_graphs=false")
    assert (recorder.replay_count, capsys.readouterr().err) == (iteration_count, "")
    torch.testing.assert_close(graphed, eager, atol=0, rtol=0)


def fail_capture(function):
    function()
    raise RuntimeError("operation not permitted when stream is capturing\nSecond line")


def capture_nothing(function):
    return lambda: None, function()


@pytest.mark.parametrize(
    ("capture", "reason"),
    [
        (fail_capture, "operation not permitted when stream is capturing"),
        (capture_nothing, "the first replay disagrees with an eager step from the same state"),
    ],
)
def test_a_bad_capture_gets_one_line_and_training_continues_eagerly(recorder, capsys, capture, reason):
    recorder.capture = capture
    weights = train_weights("gtgan")
    assert capsys.readouterr().err == f"Training without CUDA graphs: {reason}.\n"
    torch.testing.assert_close(weights, train_weights("gtgan", "cuda_graphs=false"), atol=0, rtol=0)


@pytest.mark.parametrize("iteration", [0, 3])
def test_a_loss_that_is_not_finite_stops_a_graphed_run(recorder, monkeypatch, capsys, iteration):
    def corrupt_weights(model):
        if model.iteration == iteration:
            model.readout.weight.data.fill_(torch.nan)

    monkeypatch.setattr(Model, "before_step", corrupt_weights)
    with pytest.raises(DivergedError, match=f"at iteration {iteration}: the network loss is not finite"):
        train_weights("grud")
    assert capsys.readouterr().err == ""
