"""Flow matching on incomplete series. See docs/flowmatch.md."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.data.constraints import constrain_samples
from tsgen.data.interpolation import NearestObservations
from tsgen.data.schema import Schema
from tsgen.data.series import Array
from tsgen.data.windows import Windows
from tsgen.errors import TsgenError
from tsgen.models.base import Imputer, Phase
from tsgen.models.calibrated_generator import CalibratedGenerator
from tsgen.models.flowmatch.autoregressive_windows import sample_sliding_windows
from tsgen.models.flowmatch.calendar_regression import CalendarRegression
from tsgen.models.flowmatch.gaussian import WindowGaussian
from tsgen.models.flowmatch.gaussian_init import fit_gaussian_with_gaps, impute_with_local_variance
from tsgen.models.flowmatch.held_out_series import STATE_KEYS, HeldOutSeriesMonitor
from tsgen.models.flowmatch.level_mixture import LevelMixture, compute_window_means
from tsgen.models.flowmatch.long_series import LongSeriesGenerator
from tsgen.models.flowmatch.stochastic_em import ImputedTrainingData
from tsgen.models.flowmatch.velocity import VelocityNetwork
from tsgen.models.flowmatch.white_noise_channels import find_white_noise_channels, shuffle_noise_channels
from tsgen.models.flowmatch.window_flow import LevelPrior, WindowFlow
from tsgen.models.protocols import COVERAGE, INTERVAL
from tsgen.models.seeding import hash_windows
from tsgen.nn.muon import Muon
from tsgen.settings import UnitFraction
from tsgen.stats.batch_masking import sample_training_mask
from tsgen.stats.monotone_map import ExtremesCalibration, compute_extremes

MAX_FIT_CELLS = 2_500_000
REFERENCE_STEPS, REFERENCE_CHANNELS = 24, 48
MAX_COVARIANCE_ENTRIES = 50_000_000
WINDOWS_PER_CLUSTER, SERIES_PER_CLUSTER = 5, 16
MAX_SUMMARY_WINDOWS = 20_000
RESAMPLE_INTERVAL, MIN_OBSERVED_FRACTION_TO_RESAMPLE = 50, 0.4


class FlowMatch(LongSeriesGenerator, Imputer, supports_cuda_graphs=True):
    class Settings(CalibratedGenerator.Settings):
        iterations: NonNegativeInt | None
        max_iterations: PositiveInt
        width: PositiveInt | None
        window_width: PositiveInt | None
        depth: PositiveInt
        max_regimes: PositiveInt
        lr: PositiveFloat
        weight_decay: NonNegativeFloat
        stagger: NonNegativeFloat
        focus: NonNegativeFloat
        conditional_share: UnitFraction
        solver_steps: PositiveInt
        draws: PositiveInt

    settings: Settings
    decay_fraction = 0.7
    matches_smooth_moments = False  # smooth channels are calibrated by their extremes instead
    dispersion_factor: Tensor
    pure_noise: Tensor  # (C,)
    persistence: Tensor  # (C,), the between-window fraction of each channel's variance

    def build(self) -> None:
        super().build()
        settings, schema = self.settings, self.schema
        if schema.width * schema.steps * max(schema.steps, schema.width) > MAX_COVARIANCE_ENTRIES:
            raise TsgenError(
                f"A window of {schema.steps} steps and {schema.width} channels is too large for flowmatch. "
                "Train on shorter ones (--length, or data.steps); samples can still be of any length."
            )
        width = settings.width or (
            32 if schema.width <= 16 else 48 if schema.width <= REFERENCE_CHANNELS else 128
        )
        window_width = settings.window_width or (128 if schema.width <= 8 else 192)
        mixture = LevelMixture(self.compute_cluster_count(), schema.width, schema.covariates + schema.static)
        network = VelocityNetwork(
            schema, len(mixture.centres), 4 * -(-width // 4), window_width, settings.depth
        )
        calendar = CalendarRegression(schema.covariates, schema.width)
        gaussian = WindowGaussian(schema.steps, schema.width)
        self.flow = WindowFlow(mixture, calendar, gaussian, network, settings.stagger, settings.focus)
        self.extremes = ExtremesCalibration(schema.width)
        self.register_buffer("dispersion_factor", torch.ones(()))
        self.register_buffer("persistence", torch.zeros(schema.width))
        self.register_buffer("pure_noise", torch.zeros(schema.width, dtype=torch.bool))

    @classmethod
    def restore(cls, schema: Schema, settings: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """`pure_noise` defaults to all false for files that lack it."""
        return super().restore(schema, settings, {"pure_noise": np.zeros(schema.width, bool), **arrays})

    def compute_cluster_count(self) -> int:
        settings, schema = self.settings, self.schema
        count = min(settings.max_regimes, schema.rows // (WINDOWS_PER_CLUSTER * schema.steps))
        # Series may be individuals, so a cluster must not reduce to a single series.
        return max(1, min(count, schema.series // SERIES_PER_CLUSTER or count))

    def make_optimizers(self) -> dict[str, Optimizer]:
        network = self.flow.network
        hidden_layers = torch.nn.ModuleList([network.blocks, network.last_window, network.channels.blocks])
        return {"flow": Muon(network, hidden_layers, self.settings.lr, self.settings.weight_decay)}

    def phases(self) -> list[Phase]:
        settings, schema = self.settings, self.schema
        # A longer or much wider window gives more training signal per iteration, and costs more.
        cost = max(1, schema.steps / REFERENCE_STEPS) * max(1, schema.width / REFERENCE_CHANNELS)
        # More epochs on a small data set would only cause memorization.
        default_iterations = min(int(settings.max_iterations / cost), schema.rows // 4)
        return [
            Phase(
                "training",
                self.step,
                default_iterations if settings.iterations is None else settings.iterations,
                "iterations",
            )
        ]

    def prepare_training(self, data: Windows) -> None:
        """Fit the Gaussian by stochastic EM, and impute the gaps with its samples."""
        super().prepare_training(data)
        gaussian, cells_per_window = self.flow.gaussian, data.steps * self.schema.width
        is_complete = self.schema.observed_share == 1
        subsample = self.gaussianise_batch(
            data.select_evenly_spaced(1 + MAX_FIT_CELLS // cells_per_window // (1 if is_complete else 5))
        )
        # Not reduced for gaps: the extra shrinkage would compound over the EM rounds.
        effective_count = min(len(subsample), self.schema.rows / data.steps)

        stationary = len(data) > 2 * self.schema.series
        windows = fit_gaussian_with_gaps(gaussian, subsample, effective_count, stationary)
        between_variance = windows.mean(1).var(0, correction=0)
        total_variance = windows.var((0, 1), correction=0)
        self.persistence.copy_((between_variance / (total_variance + 1e-9)).clamp(max=1 - 1e-6))

        self.pure_noise.copy_(
            torch.from_numpy(noise_mask := find_white_noise_channels(data.series, data.steps - 1))
        )
        self.imputed_data = ImputedTrainingData.from_interpolation(data, self.normal_transform, noise_mask)
        self.held_out = HeldOutSeriesMonitor(data)
        for offset in {0, data.steps // 2} if stationary else {0}:
            for index in data.split_indices(self.imputed_data.get_tiling_windows(offset)):
                self.imputed_data.resample_gaps(index, data[index], self.sample_initial_imputation)

        # Fix discrete channels: each resampling would compound the flow's spurious switches between levels.
        self.imputed_data.fixed_mask |= self.discrete_mask
        self.fit_to_imputed_data(1 + MAX_FIT_CELLS // cells_per_window, effective_count, stationary)

    def fit_to_imputed_data(self, count: int, effective_count: float, stationary: bool) -> None:
        """Fit the mixture and the calendar regression, then refit the Gaussian to their residuals."""
        mixture, calendar, gaussian = self.flow.mixture, self.flow.cycles, self.flow.gaussian
        mixture.fit(
            torch.cat(
                [
                    compute_window_means(*pair)
                    for pair in self.imputed_data.iter_window_chunks(MAX_SUMMARY_WINDOWS)
                ]
            )
        )
        calendar.fit(pairs := list(self.imputed_data.iter_window_chunks(count)))
        residuals = [
            windows - mixture.get_levels(mixture.sample_given_windows(windows, batch)) - calendar(batch)
            for windows, batch in pairs
        ]
        gaussian.fit(torch.cat(residuals), effective_count, stationary)

    def on_train_start(self) -> None:
        self.imputed_data.values = self.imputed_data.values.to(self.device)
        self.held_out.row_mask = self.held_out.row_mask.to(self.device)

    def before_step(self) -> None:
        if self.held_out.is_check_due(self.progress):
            self.held_out.record_validation_loss(self.flow, self.imputed_data)
        # With few observations, resampling accumulates the flow's errors, unless smoothness constrains it.
        should_resample = (
            self.schema.observed_share >= MIN_OBSERVED_FRACTION_TO_RESAMPLE
            or self.smooth_channels.float().mean() > 0.5
        )
        if should_resample and self.phase_iteration % RESAMPLE_INTERVAL == 0 and self.progress > 0.1:
            self.resample_gaps(self.settings.batch_size)

    @property
    def is_overfitted(self) -> bool:
        return self.held_out.early_stopping.should_stop

    def step(self, batch: Batch) -> None:
        batch = self.held_out.drop_held_out(batch)
        windows = self.imputed_data.get_windows(batch)
        given = self.sample_conditioning_batch(batch, windows)
        self.update("flow", self.flow.compute_loss(windows, batch, given))

    def sample_conditioning_batch(self, batch: Batch, windows: Tensor) -> Batch | None:
        """Build conditioning inputs for the first windows: randomly masked observations, or a prefix."""
        count = round(self.settings.conditional_share * len(batch))
        if not count:
            return None
        subset, steps = batch[:count], torch.arange(batch.times.shape[1], device=self.device)
        visible = subset.mask & ~sample_training_mask(subset, 0.3, self.group_indices)
        prefix_mask = steps < torch.randint(len(steps), (count // 4, 1), device=self.device)
        visible[: count // 4] = prefix_mask[..., None]
        return replace(subset.without_edges(), values=windows[:count] * visible, mask=visible)

    @torch.no_grad()
    def resample_gaps(self, count: int) -> None:
        window_indices = self.imputed_data.get_tiling_windows(int(torch.randint(self.schema.steps, ())))
        if len(window_indices):
            index = window_indices[torch.randperm(len(window_indices))[:count].numpy()]
            self.imputed_data.resample_gaps(
                index, self.imputed_data.data[index].to(self.device), self.sample_conditional
            )

    def sample_initial_imputation(self, batch: Batch) -> Tensor:
        """Sample from the Gaussian. Round discrete channels, or the flow would learn values between levels."""
        windows = impute_with_local_variance(self.flow.gaussian, batch)
        if not self.discrete_mask.any():
            return windows
        values = constrain_samples(
            self.schema.restore_units(self.normal_transform.inverse(windows).numpy()), self.schema
        )
        rounded = self.normal_transform(torch.from_numpy(self.schema.standardize_values(values)))
        return rounded.where(torch.from_numpy(self.discrete_mask), windows)

    @property
    def discrete_mask(self) -> Array:
        return np.array([channel.levels is not None for channel in self.schema.channels])

    def sample_unclamped(self, batch: Batch, level_prior: LevelPrior | None = None) -> Tensor:
        """Sample complete windows given the batch's observations, on the Gaussianised scale."""
        return self.flow.sample(batch.without_edges(), self.settings.solver_steps, level_prior=level_prior)[0]

    def sample_conditional(self, batch: Batch, level_prior: LevelPrior | None = None) -> Tensor:
        """Clamp `sample_unclamped` near the data's range, so that a long autoregressive chain cannot diverge."""
        bounds = self.schema.standardize_values(
            np.stack([self.schema.per_channel(bound) for bound in ("low", "high")])
        )
        low, high = self.normal_transform(torch.from_numpy(bounds).to(self.device))
        clamped = self.sample_unclamped(batch, level_prior).clamp(low.lerp(high, -0.2), low.lerp(high, 1.2))
        return batch.values.where(batch.mask, clamped)

    def sample_gaussianised(self, template: Batch) -> Tensor:
        samples = sample_sliding_windows(template.make_template(), self.schema.steps, self.sample_conditional)
        return shuffle_noise_channels(samples, template.valid, self.pure_noise)

    def finish_training(self, data: Windows, deadline: float) -> None:
        self.held_out.restore_best_weights(self.flow, self.imputed_data)
        super().finish_training(data, deadline)

    def fit_calibration(self, samples: Tensor, valid: Tensor, data: Windows) -> None:
        super().fit_calibration(samples, valid, data)
        real = [
            compute_extremes(windows, batch.valid)
            for windows, batch in self.imputed_data.iter_window_chunks(MAX_SUMMARY_WINDOWS)
        ]
        self.extremes.fit(compute_extremes(samples, valid), torch.cat(real, 1), self.smooth_channels)

    def sample(self, template: Batch) -> Tensor:
        return self.extremes(super().sample(template), template.valid)

    @property
    def draws(self) -> int:
        return self.settings.draws

    def impute(self, batch: Batch, draws: int = 1) -> Tensor:
        given = self.gaussianise_batch(batch)
        if batch.times.shape[1] == self.schema.steps:
            samples = self.flow.sample(
                given.without_edges(), self.settings.solver_steps, draws, hash_windows(batch)
            )
        else:
            samples = torch.stack(
                [
                    sample_sliding_windows(given, self.schema.steps, self.sample_unclamped)
                    for _ in range(draws)
                ]
            )
        samples = self.normal_transform.inverse(
            samples.median(0).values.lerp(samples, self.dispersion_factor)
        )
        return batch.values.where(batch.mask, self.blend_with_boundary_values(samples, batch))

    def blend_with_boundary_values(self, samples: Tensor, batch: Batch) -> Tensor:
        """The flow sees only its window, but a persistent channel stays near the values around a long gap."""
        neighbours = NearestObservations.from_batch(batch)
        window_neighbours = NearestObservations.from_batch(batch.without_edges())
        has_outside_neighbour = (neighbours.since < window_neighbours.since) | (
            neighbours.until < window_neighbours.until
        )
        # The offset of 3 windows makes the weight negligible for all but the most persistent channels.
        weight = (
            self.persistence ** (3 + neighbours.since.minimum(neighbours.until) / self.schema.steps)
            * has_outside_neighbour
        )
        median = samples.median(0).values
        return median.lerp(neighbours.interpolate_linearly(), weight) + (1 - weight.square()).sqrt() * (
            samples - median
        )

    def tune_on_windows(self, shown: Batch, target: Batch) -> None:
        """Scale the samples' spread so that intervals reach their nominal coverage on held-out cells."""
        subsample = slice(1 + 200_000 // shown.mask[0].numel())
        shown, target = shown[subsample], self.gaussianise_batch(target[subsample])
        if self.draws < 3 or target.mask.sum() < 300:
            return
        samples = self.normal_transform(self.impute(shown, self.draws))[:, target.mask].cpu().numpy()
        median, low, high = np.quantile(samples, [0.5, *INTERVAL], 0, method="weibull")
        errors = target.values[target.mask].cpu().numpy() - median
        required_scales = np.abs(errors) / np.where(errors > 0, high - median, median - low).clip(min=1e-6)
        self.dispersion_factor.fill_(float(np.quantile(required_scales, COVERAGE).clip(0.5, 3)))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["completion"] = self.imputed_data.values
        checkpoint["held_out"] = self.held_out.early_stopping.export_state(STATE_KEYS)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.imputed_data.values = checkpoint["completion"]
        if "held_out" in checkpoint:
            self.held_out.early_stopping.load_state(checkpoint["held_out"], STATE_KEYS)
