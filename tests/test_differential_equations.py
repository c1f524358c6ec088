import numpy as np
import pytest
import torch
import torchcde
from scipy.stats import multivariate_normal
from torch import nn
from torchdiffeq import odeint

from tsgen.data.batch import Batch
from tsgen.models.gtgan.cnf import CNF, FlowField, sample_probe
from tsgen.models.gtgan.dopri import DormandPrince
from tsgen.models.gtgan.gru_ode import GRUODELayer
from tsgen.models.gtgan.processes import StationaryProcess, WienerProcess
from tsgen.models.gtgan.slow_feature_analysis import SlowFeatureAnalysis
from tsgen.nn.ncde import NCDE


def make_nonlinear_flow(size, tolerance=1e-6, activation="silu"):
    field = FlowField(size, [16, 12], activation)
    nn.init.normal_(field.head.weight, std=0.8)
    return CNF(field, tolerance, tolerance).requires_grad_(False)


def test_flow_inverse_recovers_noise():
    flow, noise, times = make_nonlinear_flow(3), torch.randn(50, 3), torch.rand(50, 1)
    points = flow(noise, times)
    assert (points - noise).abs().mean() > 0.1
    torch.testing.assert_close(
        flow.invert(points, times, sample_probe(points)).noise, noise, atol=1e-4, rtol=0
    )


def test_linear_flow_matches_closed_form_density_and_penalties():
    rates = torch.tensor([0.5, -1.0]).double()

    def evaluate_field(_tau, points):
        return points * rates, lambda direction, include_tau=False: direction * rates

    points = torch.randn(20, 2).double()
    inverse = CNF(lambda _times: evaluate_field, 1e-10, 1e-10).invert(
        points, points[:, :1], sample_probe(points), directional=True
    )
    log_density = torch.distributions.Normal(0, 1).log_prob(inverse.noise).sum(1) + inverse.log_volume
    torch.testing.assert_close(
        log_density, torch.distributions.Normal(0, rates.exp()).log_prob(points).sum(1)
    )
    mean_square = points.square() * (1 - (-2 * rates).exp()) / (2 * rates)
    torch.testing.assert_close(inverse.kinetic, (rates**2 * mean_square).mean(1))
    torch.testing.assert_close(inverse.directional, (rates**4 * mean_square).mean(1))
    torch.testing.assert_close(inverse.jacobian, rates.square().mean().expand(20))


def test_nonlinear_flow_density_integrates_to_one():
    grid = torch.linspace(-12, 12, 2000)[:, None]
    inverse = make_nonlinear_flow(1).invert(grid, torch.zeros_like(grid), sample_probe(grid))
    density = (torch.distributions.Normal(0, 1).log_prob(inverse.noise[:, 0]) + inverse.log_volume).exp()
    assert torch.trapezoid(density, grid[:, 0]) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("activation", ["silu", "softplus"])
def test_field_tangent_matches_finite_differences(activation):
    field, inputs, tangent = (
        make_nonlinear_flow(3, activation=activation).field.double(),
        *torch.randn(2, 5).double(),
    )

    def compute_velocity(x):
        return field(x[None, 3:4])(float(x[4]), x[None, :3])[0]

    tangent[3:] = torch.tensor([0.0, 1.0])
    actual = field(inputs[None, 3:4])(float(inputs[4]), inputs[None, :3])[1](
        tangent[None, :3], include_tau=True
    )
    torch.testing.assert_close(
        actual, (compute_velocity(inputs + 1e-5 * tangent) - compute_velocity(inputs - 1e-5 * tangent)) / 2e-5
    )


def test_tighter_tolerances_reduce_solver_error():
    flow, noise, times = (
        make_nonlinear_flow(3, 1e-8).double(),
        3 * torch.randn(50, 3).double(),
        torch.rand(50, 1).double(),
    )
    flow.field.head.weight *= 5
    exact = flow(noise, times)
    loose, tight = (
        (CNF(flow.field, tolerance, tolerance)(noise, times) - exact).abs().max()
        for tolerance in (1e-1, 1e-6)
    )
    assert tight < loose / 10


@pytest.mark.parametrize(("start", "end"), [(0.0, 1.0), (1.0, 0.0)])
def test_solver_steps_match_torchdiffeq(start, end):
    state, times = torch.randn(30, 2).double(), []

    def compute_derivative(time, points):
        times.append(float(time))
        return 6 * (points.flip(1) + time).sin()

    actual, evaluation_count = (
        DormandPrince(1e-3, 1e-3).solve(compute_derivative, state, start, end),
        len(times),
    )
    span = state.new_tensor([start, end])
    expected = odeint(
        compute_derivative, state, span, atol=1e-3, rtol=1e-3, options={"first_step": 1.0, "step_t": span[1:]}
    )
    assert evaluation_count > 20
    assert times[:evaluation_count] == pytest.approx(times[evaluation_count : 2 * evaluation_count])
    torch.testing.assert_close(actual, expected[-1])


def make_incomplete_batch():
    values = torch.randn(4, 9, 3)
    values[:, 1:-1][torch.rand(4, 7, 3) < 0.4] = torch.nan
    return Batch.from_values(values), values


def test_euler_encoder_matches_torchcde():
    encoder, (batch, values) = NCDE(3, 5, 8, 2, 9, "euler"), make_incomplete_batch()
    nn.init.normal_(encoder.field.constant)
    knots = torchcde.linear_interpolation_coeffs(torch.cat([batch.times[..., None] / 9, values], -1))
    path, start = torchcde.LinearInterpolation(knots), encoder.initial(values[:, 0])
    # The slope is read just after each knot.
    options = {"perturb": True}
    expected = torchcde.cdeint(
        path, encoder.field, start, path.grid_points, False, method="euler", options=options
    )
    torch.testing.assert_close(encoder(batch), expected, atol=1e-4, rtol=1e-4)


def test_rk4_encoder_and_gradients_match_torchcde_on_unequal_lengths():
    encoder, (batch, _) = NCDE(3, 5, 8, 2, 9, "rk4"), make_incomplete_batch()
    batch.lengths = torch.tensor([3, 8, 1, 6])
    knots = encoder.build_knots(batch)
    path = torchcde.CubicSpline(torchcde.hermite_cubic_coefficients_with_backward_differences(knots))
    start = encoder.initial(knots[:, 0, 1:])
    expected = torchcde.cdeint(path, encoder.field, start, path.grid_points, False, method="rk4")
    results = encoder(batch), expected * batch.valid[..., None]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    gradients = (
        torch.autograd.grad(result.square().mean(), list(encoder.parameters())) for result in results
    )
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("solver", ["euler", "rk4"])
def test_constant_field_is_linear_map(solver):
    encoder, values, weight = NCDE(3, 5, 8, 1, 9, solver), torch.randn(4, 9, 3), torch.randn(3, 5)
    encoder.initialize_as_linear_map(weight)
    torch.testing.assert_close(encoder(Batch.from_values(values)), values @ weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("substeps", [1, 2])
def test_gru_ode_layer_and_gradients_match_autograd_reference(substeps):
    layer, inputs = GRUODELayer(3, 4, substeps).double(), torch.randn(5, 6, 3).double().requires_grad_()
    batch = Batch.from_values(
        inputs.detach(), torch.rand(5, 6).double().cumsum(1), lengths=torch.tensor([3, 5, 1, 5, 2])
    )
    states = [layer.initial(inputs[:, 0]).tanh()]
    for step in range(1, 6):
        state = states[-1]
        for _ in range(substeps):
            reset, rate = layer.field.gates(state).sigmoid().chunk(2, 1)
            target = layer.field.target(reset * state).tanh()
            state = target + (state - target) * (-rate * batch.intervals[:, step, None] / substeps).exp()
        states.append(layer.jump(inputs[:, step], state))
    d_states = torch.randn(5, 6, 4).double()
    actual, expected = (
        (result, torch.autograd.grad(result, [inputs, *layer.parameters()], d_states))
        for result in (layer(inputs, batch), torch.stack(states, 1) * batch.valid[..., None])
    )
    torch.testing.assert_close(actual, expected)


@torch.no_grad()
def test_gru_ode_step_converges_to_torchdiffeq_at_first_order():
    layer, batch = (
        GRUODELayer(6, 6, 1),
        Batch.from_values(torch.randn(8, 2, 6), torch.tensor([0.0, 2.0]).expand(8, 2)),
    )
    layer.jump.bias_hh[6:12] = 50  # an update gate of 1 makes the jump the identity

    def compute_derivative(_time, state):
        reset, rate = layer.field.gates(state).sigmoid().chunk(2, 1)
        return rate * (layer.field.target(reset * state).tanh() - state)

    exact = odeint(
        compute_derivative, layer(batch.values, batch)[:, 0], batch.times[0], atol=1e-7, rtol=1e-7
    )[-1]
    errors = []
    for layer.substeps in (16, 32, 256):
        errors.append((layer(batch.values, batch)[:, 1] - exact).norm())
    assert errors[0] / errors[1] == pytest.approx(2, abs=0.1)
    assert errors[2] < 5e-3


@torch.no_grad()
@pytest.mark.parametrize("kind", ["wiener", "stationary"])
def test_process_samples_and_log_prob_match_covariance(kind):
    times = torch.tensor([[0.0, 0.5, 2.0, 5.0]])
    lags = (times - times.T).abs()
    if kind == "wiener":
        process, covariance = WienerProcess(1, 4), (torch.minimum(times, times.T) + 1) / 4
    else:
        process, covariance = (
            StationaryProcess(1),
            ((-lags).exp() + (-(lags**2) / 2).exp() + torch.eye(4)) / 3,
        )
    paths = process.sample(times.expand(40_000, -1))
    torch.testing.assert_close(paths[..., 0].T.cov(), covariance, atol=0.03, rtol=0)
    expected = multivariate_normal(np.zeros(4), covariance).logpdf(paths[0, :, 0])
    assert process.log_prob(paths[:1], times).sum() == pytest.approx(expected, abs=1e-4)


def test_slow_feature_analysis_separates_sinusoid_from_white_noise():
    sources = torch.stack([(torch.arange(5000) / 50).sin(), torch.randn(5000)], 1)
    mixed, features = sources @ torch.tensor([[1.0, 2.0], [3.0, -1.0]]) + 7, SlowFeatureAnalysis(2)
    torch.testing.assert_close(
        features.fit(mixed, mixed.diff(dim=0)), torch.tensor([1.0, 0]), atol=0.04, rtol=0
    )
    torch.testing.assert_close(features(mixed).T.cov(), torch.eye(2), atol=1e-3, rtol=0)
    torch.testing.assert_close(features.inverse(features(mixed)), mixed)
