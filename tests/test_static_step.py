"""The contract of a model that declares `supports_cuda_graphs`, checked without a GPU."""

from collections import defaultdict
from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pytest
import torch
from operator_trace import OperatorTrace
from support import (
    MODELS,
    get_model_defaults,
    make_short_run_overrides,
    prepare_data,
    simulate_autoregression,
    train_model,
)
from torch import nn

from tsgen.config import resolve_class
from tsgen.data.selection import Selection
from tsgen.data.series import Series
from tsgen.data.static_shapes import use_static_shapes
from tsgen.errors import TsgenError
from tsgen.models.base import Model
from tsgen.models.gtgan.dopri import DormandPrince
from tsgen.models.gtgan.model import GTGAN
from tsgen.training.static_step import StaticStep
from tsgen.training.trainer import fit

SUPPORTED = [name for name in MODELS if resolve_class(get_model_defaults(name)).supports_cuda_graphs]
CASES = [name for name in SUPPORTED if name != "stacked"] + [
    "gtgan method=paper",
    "gtgan method=text",
    "gtgan experiment=gtgan_regularised model.p_mle=2",
    "e2gan method=paper model.k=2 model.batch_norm=true",
    "gapfill model.causal=true",
    "stacked model.gapfill=true",
    "timegan model.cell=gru_d",
]


def make_uneven_series():
    """Unequal lengths and irregular times, with one series that has no observation."""
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 1, *rng.integers(2, 12, 59)])
    values = simulate_autoregression(1, offsets[-1], 3)[0]
    values[offsets[5] : offsets[6]] = np.nan
    return Series(values, rng.uniform(0.2, 2, offsets[-1]).cumsum(), offsets)


def prepare_run(case, iterations, *overrides):
    name, *extras = case.split()
    common = [*make_short_run_overrides(name, iterations), *extras, "data.steps=6", *overrides]
    if name.startswith("wave"):
        return prepare_data(*common)
    return prepare_data(*common, "drop=0.3", series=make_uneven_series())


def trace_steps(monkeypatch, case, is_static=True):
    """Return the traces of each variant, apart from the first, in which the optimizers allocate their state."""
    traces = defaultdict(list)
    owner, method = (StaticStep, "launch_kernels") if is_static else (Model, "training_step")
    run_step = getattr(owner, method)

    def run_traced_step(self, batch):
        model = self.model if is_static else self
        variant = model.phase.name, model.get_step_variant()
        with OperatorTrace() as trace:
            outputs = run_step(self, batch)
        traces[variant].append((trace.describe_calls(), trace.find_synchronizing_operators()))
        return outputs

    monkeypatch.setattr(owner, method, run_traced_step)
    has_two_variants = case.startswith(("e2gan ", "gtgan "))
    fit(*prepare_run(case, 6 if has_two_variants else 4, f"static_shapes={is_static}"))
    return {variant: calls[1:] for variant, calls in traces.items()}


def test_every_network_declares_support():
    assert [
        name for name in MODELS if resolve_class(get_model_defaults(name)).phases != Model.phases
    ] == SUPPORTED


def test_a_subclass_does_not_inherit_support():
    assert not type("Outside", (GTGAN,), {}).supports_cuda_graphs


@pytest.mark.parametrize("case", CASES)
def test_a_static_step_repeats_its_operators_and_never_synchronizes(monkeypatch, case):
    traces = trace_steps(monkeypatch, case)
    repeated_phases = {phase for (phase, _), calls in traces.items() if len(calls) > 1}
    assert repeated_phases == {phase for phase, _ in traces} != set()
    for calls in traces.values():
        for descriptions, synchronizing in calls:
            assert synchronizing == set()
            assert descriptions == calls[0][0]


@pytest.mark.parametrize("name", ["gtgan", "e2gan", "gapfill", "flowmatch"])
def test_the_packed_step_breaks_the_contract(monkeypatch, name):
    first, second, *_ = max(trace_steps(monkeypatch, name, is_static=False).values(), key=len)
    assert "_local_scalar_dense" in first[1]
    assert first[0] != second[0]


@pytest.mark.parametrize("case", CASES)
def test_both_forms_give_the_same_losses_and_gradients(monkeypatch, case):
    tolerances = ["model.atol=1e-6", "model.rtol=1e-6"] * case.startswith("gtgan")
    config, data = prepare_run(case, 2, *tolerances)
    monkeypatch.setattr("tsgen.nn.precision.get_fast_dtype", lambda _: torch.float32)
    model, batch = fit(config, data).model.train(), data.train[:]
    model.phase_iteration = 0
    for weight in model.parameters():  # layers that start at zero would hide the gradients below them
        weight.data += 0.05 * torch.randn_like(weight)
    for solver in getattr(model, "solvers", ()):
        solver.required_steps = 3

    def compute_updates(context):
        def record_update(optimizer_name, loss, log_as=None, condition=None):
            groups = model.named_optimizers[optimizer_name].param_groups
            weights = [weight for group in groups for weight in group["params"]]
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
            updates.append((loss.item(), torch.cat([gradient.flatten() for gradient in gradients])))

        updates, model.update = [], record_update
        model.load_state_dict(state)  # a critic's step clips its weights
        torch.manual_seed(0)
        with context:
            for phase in (phase for phase in model.phases() if phase.iterations):
                model.phase = phase
                model.run_step(batch)
        return updates

    state = deepcopy(model.state_dict())
    packed = compute_updates(nullcontext())
    padded = compute_updates(use_static_shapes(data.train.count_max_observed_steps()))
    assert packed
    for (loss, gradient), (expected_loss, expected_gradient) in zip(padded, packed, strict=True):
        assert loss == pytest.approx(expected_loss, rel=1e-4, abs=1e-6)
        assert gradient.dist(expected_gradient) <= 1e-3 * expected_gradient.norm()


@pytest.mark.parametrize("is_static", [False, True])
def test_a_selection_gathers_and_scatters_like_boolean_indexing(is_static):
    mask, values, per_row = torch.rand(4, 5) < 0.5, torch.randn(4, 5, 2), torch.randn(4, 1)
    with use_static_shapes(5) if is_static else nullcontext():
        selection = Selection.from_mask(mask)
    assert selection.gather(values)[selection.is_selected].equal(values[mask])
    assert selection.gather(per_row)[selection.is_selected].equal(per_row.expand(4, 5)[mask])
    assert selection.scatter(values, -selection.gather(values)).equal(
        (-values).where(mask[..., None], values)
    )


def solve_repeatedly(solver, rate, count):
    """Return the last solution of dy/dt = rate * y from y(0) = 1."""
    for _ in range(count):
        with use_static_shapes(1) as static:
            end = solver.solve(lambda _, state: rate * state, torch.ones(1, 1).double(), 0.0, 1.0)
        ((ratio, callback),) = static.deferred_reads
        callback(ratio.item())
    return end.item()


def test_the_tolerances_govern_the_static_solver():
    loose, tight = DormandPrince(1e-2, 1e-2), DormandPrince(1e-8, 1e-8)
    errors = [abs(solve_repeatedly(solver, 2.0, 4) - np.exp(2)) for solver in (loose, tight)]
    assert errors[1] < 1e-6 < 1e-4 < errors[0] < 0.1
    assert loose.step_count == 1 < 10 < tight.step_count


def test_the_static_solvers_step_count_falls_again():
    solver = DormandPrince(1e-4, 1e-4)
    solve_repeatedly(solver, 2.0, 3)
    assert solver.step_count == 3
    solve_repeatedly(solver, 0.1, 300)
    assert solver.step_count == 1


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize(("condition", "step_count"), [(-1.0, 0), (1.0, 3)])
def test_a_conditional_update_steps_only_if_its_condition_is_positive(
    monkeypatch, is_static, condition, step_count
):
    def run_conditional_step(model, batch):
        weights = nn.utils.parameters_to_vector(model.generator.parameters())
        sums.append(weights.sum().item())
        model.update("generator", weights.sum(), condition=torch.tensor(condition))

    sums = []
    monkeypatch.setattr(resolve_class(get_model_defaults("rcgan")), "step", run_conditional_step)
    train_model(*make_short_run_overrides("rcgan", 4), f"static_shapes={is_static}")
    assert (np.diff(sums) < 0).sum() == np.count_nonzero(np.diff(sums)) == step_count


@pytest.mark.parametrize("is_static", [False, True])
def test_a_recurrent_model_trains_in_mixed_precision(is_static):
    full, mixed = (
        train_model(
            *make_short_run_overrides("grud"), f"static_shapes={is_static}", f"+trainer.precision={precision}"
        )[0].readout.weight
        for precision in ("32", "bf16-mixed")
    )
    assert 0 < (mixed - full).abs().mean() < 1e-4


def test_graphs_without_static_shapes_are_refused():
    with pytest.raises(TsgenError, match="cuda_graphs=true needs static shapes"):
        train_model("cuda_graphs=true", "static_shapes=false")


def test_graphs_on_a_cpu_fall_back_with_one_line(capsys):
    train_model(*make_short_run_overrides("grud"), "cuda_graphs=true")
    assert capsys.readouterr().err == "Training without CUDA graphs: the device is not a CUDA GPU.\n"
