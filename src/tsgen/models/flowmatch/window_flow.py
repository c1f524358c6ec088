"""Flow matching over whole windows, in the coordinates of a fitted Gaussian.

Each whitened component w is mixed with unit noise n at its angle a: y = cos(a) n + sin(a) w. The network predicts
dy/da = cos(a) w - sin(a) n, whose best estimate is zero for Gaussian data. So the Gaussian part is exact
with any number of solver steps, and the network learns only the residual. High-variance components rotate first:
tan(a) = schedule_scale * tan(u * pi / 2) for the flow time u in [0, 1].
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.data.batch import Batch
from tsgen.data.interpolation import interpolate_batch
from tsgen.models.flowmatch.calendar_regression import CalendarRegression
from tsgen.models.flowmatch.gaussian import WindowGaussian, multiply_along_time
from tsgen.models.flowmatch.level_mixture import LevelMixture
from tsgen.models.flowmatch.velocity import VelocityNetwork
from tsgen.nn.precision import use_fast_dtype

MIN_SCHEDULE_SCALE = 0.05
NOISE_POOL_SIZE = 251  # a prime, so that every bit of a key affects the index
LevelPrior = tuple[Tensor, Tensor]  # (B, C) target levels of the windows, and their precisions


class ObservationFeatures(NamedTuple):
    """The observations of the first `len(mask)` windows of a batch."""

    mask: Tensor
    interpolated: Tensor
    window_features: Tensor
    channel_features: Tensor


class FlowContext(NamedTuple):
    """The inputs that are constant along the flow."""

    clusters: Tensor
    levels: Tensor  # the cluster levels plus the calendar component
    step_features: Tensor
    static: Tensor | None
    given: ObservationFeatures | None


class WindowFlow(nn.Module):
    def __init__(
        self,
        mixture: LevelMixture,
        calendar: CalendarRegression,
        gaussian: WindowGaussian,
        network: VelocityNetwork,
        stagger: float,
        focus: float,
    ) -> None:
        super().__init__()
        self.mixture, self.cycles, self.gaussian, self.network = mixture, calendar, gaussian, network
        self.stagger, self.focus = stagger, focus

    def compute_angles(self, flow_time: Tensor) -> Tensor:
        """Return (B, T, C) angles for (B,) `flow_time`."""
        schedule_scale = (self.gaussian.variances ** (self.stagger / 2)).clamp(min=MIN_SCHEDULE_SCALE)
        base_angle = flow_time[:, None, None] * (torch.pi / 2)
        return torch.atan2(schedule_scale * base_angle.sin(), base_angle.cos().clamp(min=0))

    def compute_loss(self, windows: Tensor, batch: Batch, given: Batch | None) -> Tensor:
        """`given` holds observations of the first `len(given)` windows; `batch`, the times and conditions."""
        clusters = self.mixture.sample_given_windows(windows, batch)
        levels = self.mixture.get_levels(clusters) + self.cycles(batch)
        interpolated = None if given is None else interpolate_batch(given)
        context = FlowContext(
            clusters,
            levels,
            _build_step_features(batch),
            batch.static,
            self.encode_observations(given, interpolated, levels),
        )
        white = self.gaussian.whiten(windows - context.levels)
        noise = torch.randn_like(white)
        flow_time = _sample_stratified_uniforms(len(white), white.device)
        angles = self.compute_angles(flow_time)
        sin, cos = angles.sin(), angles.cos()
        velocity = self.compute_velocity(cos * noise + sin * white, flow_time, sin, context)
        # Weight each component by its variance, and most where signal and noise are evenly mixed.
        weights = (self.gaussian.variances + 1e-4) ** self.focus * (sin * cos + 0.05)
        return (weights * (velocity - (cos * white - sin * noise)).square()).sum() / weights.sum()

    def sample(
        self,
        batch: Batch,
        solver_steps: int,
        draws: int = 1,
        keys: Tensor | None = None,
        level_prior: LevelPrior | None = None,
    ) -> Tensor:
        """Return (draws, B, T, C) windows conditioned on the batch's observations.

        With (B,) integer `keys`, a window's noise depends on its key instead of its index in the batch.
        """
        given = batch if batch.mask.any() else None
        calendar = self.cycles(batch)
        step_features = _build_step_features(batch)
        interpolated = None if given is None else interpolate_batch(given)
        evidence = self.gaussian.estimate_levels(batch.values - calendar, batch.mask)
        if level_prior is not None:
            precisions = evidence[1] + level_prior[1]
            evidence = (
                (evidence[0] * evidence[1] + level_prior[0] * level_prior[1]) / precisions.clamp(min=1e-9),
                precisions,
            )
        count, noise_index = (
            (len(batch), slice(None)) if keys is None else (NOISE_POOL_SIZE, keys % NOISE_POOL_SIZE)
        )
        samples = []
        for _ in range(draws):
            uniforms = (
                _sample_stratified_uniforms(count, step_features.device)
                if keys is None
                else torch.rand(count, device=step_features.device)[noise_index]
            )
            noise = torch.randn(count, *batch.values.shape[1:], device=step_features.device)[noise_index]
            clusters, levels = self.mixture.sample_given_observations(batch, *evidence, uniforms)
            levels = levels + calendar
            context = FlowContext(
                clusters,
                levels,
                step_features,
                batch.static,
                self.encode_observations(given, interpolated, levels),
            )
            samples.append(self.integrate_flow(noise, context, solver_steps))
        windows = torch.stack(samples)
        return (
            windows if given is None else self.gaussian.condition_windows(windows, batch.values, batch.mask)
        )

    def integrate_flow(self, state: Tensor, context: FlowContext, solver_steps: int) -> Tensor:
        flow_times = torch.linspace(0, 1, 2 * solver_steps + 1, device=state.device)
        angles = self.compute_angles(flow_times)
        slope = torch.zeros_like(state)
        # The midpoint rule, with the previous slope reused for the half step: one evaluation per step.
        for start, end in pairwise(range(0, len(flow_times), 2)):
            midpoint = state + slope * (angles[start + 1] - angles[start])
            slope = self.compute_velocity(
                midpoint, flow_times[start + 1].expand(len(state)), angles[start + 1].sin(), context
            )
            state = state + slope * (angles[end] - angles[start])
        return self.gaussian.unwhiten(state) + context.levels

    def encode_observations(
        self, given: Batch | None, interpolated: Tensor | None, levels: Tensor
    ) -> ObservationFeatures | None:
        if given is None or interpolated is None:
            return None
        observed, levels = given.mask.any(1, keepdim=True), levels[: len(given)]
        interpolated = interpolated.where(observed, levels + self.gaussian.mean)
        white = self.gaussian.whiten(interpolated - levels)
        leading = white[:, : self.network.leading].flatten(1).clamp(-6, 6)
        window_features = torch.cat([leading, given.mask.float().mean(1)], 1)
        channel_features = torch.cat(
            [self.gaussian.from_eigenbasis(white).asinh() * observed, given.mask], 1
        ).mT
        return ObservationFeatures(given.mask, interpolated, window_features, channel_features)

    def compute_velocity(self, state: Tensor, flow_time: Tensor, sin: Tensor, context: FlowContext) -> Tensor:
        gaussian, leading = self.gaussian, self.network.leading
        steps, channels = gaussian.mean.shape
        # The best linear estimate of the clean window.
        estimate = gaussian.unwhiten(sin * state) + context.levels
        window_inputs = [state[:, :leading].flatten(1), estimate.mean(1)] + (
            [] if context.static is None else [context.static]
        )
        # Only the wide stream gets the leading component, so that the step stream sees the fine detail.
        by_channel = gaussian.from_eigenbasis(state)
        detail = multiply_along_time(gaussian.time_basis[:, 1:], by_channel[:, 1:])
        given = None
        if context.given is not None:
            mask, interpolated, window_features, channel_features = context.given
            residuals = (interpolated - estimate[: len(mask)]) * mask.any(1, keepdim=True)
            given = (
                window_features,
                torch.cat([mask, (4 * residuals * mask).asinh(), residuals], -1),
                channel_features,
            )
        with use_fast_dtype(state.device):
            outputs = self.network(
                flow_time,
                context.clusters,
                torch.cat(window_inputs, 1),
                torch.cat([estimate, detail, context.step_features], -1),
                torch.cat([by_channel, estimate], 1).mT,
                given,
            )
        leading_outputs, step_outputs, channel_outputs, gains = (output.float() for output in outputs)
        time_gains = gains[:, : 2 * steps, None].chunk(2, 1)
        channel_gains = gains[:, None, 2 * steps :].chunk(2, 2)
        # The gains scale whole groups of components at once, for low- or high-variance windows.
        velocity = (
            multiply_along_time(gaussian.time_basis.T, step_outputs)
            * (1 + time_gains[0])
            * (1 + channel_gains[0])
        )
        velocity = gaussian.to_eigenbasis(
            velocity + channel_outputs + by_channel * (time_gains[1] + channel_gains[1])
        )
        return velocity + F.pad(leading_outputs.view(-1, leading, channels), (0, 0, 0, steps - leading))


def _sample_stratified_uniforms(count: int, device: torch.device) -> Tensor:
    """Sample one uniform per stratum of [0, 1), to reduce the variance of gradients and cluster counts."""
    return (torch.randperm(count, device=device) + torch.rand(count, device=device)) / count


def _build_step_features(batch: Batch) -> Tensor:
    return torch.cat(
        [batch.intervals[..., None].log1p(), batch.valid[..., None], *batch.get_conditions()], -1
    )
