"""GT-GAN (Jeon et al. 2022). docs/gtgan.md lists where the defaults depart from the paper."""

from collections.abc import Hashable
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.data.windows import Windows
from tsgen.models.base import Phase, adam
from tsgen.models.calibrated_generator import CalibratedGenerator
from tsgen.models.gtgan.autoencoder import GRUODEDecoder, OutputActivation, initialize_from_pca
from tsgen.models.gtgan.cnf import CNF, FlowActivation, FlowField
from tsgen.models.gtgan.ctfp import CTFP, PenaltyWeights
from tsgen.models.gtgan.dopri import DormandPrince
from tsgen.models.gtgan.gru_ode import GRUODE
from tsgen.models.gtgan.processes import BaseProcess, ConstantProcess, StationaryProcess, WienerProcess
from tsgen.nn.losses import (
    compute_bce_real_loss,
    compute_discriminator_loss,
    compute_moment_error,
    compute_squared_error,
)
from tsgen.nn.ncde import NCDE, CDESolver
from tsgen.nn.recurrent import GRUEncoder

MAX_HIDDEN = 64
FIT_WINDOWS = 4096


class GTGAN(CalibratedGenerator, supports_cuda_graphs=True):
    class Settings(CalibratedGenerator.Settings):
        k_ae: NonNegativeInt
        k_joint: NonNegativeInt | None
        p_mle: PositiveInt | None
        adversarial: bool
        atol: PositiveFloat
        rtol: PositiveFloat
        hidden: PositiveInt | None
        encoder: Literal["ncde", "gru_dt"]
        encoder_width: PositiveInt | None
        encoder_depth: PositiveInt
        encoder_solver: CDESolver
        decoder_width: PositiveInt | None
        decoder_output: OutputActivation
        linear_start: bool
        cde_constant: bool
        ode_substeps: PositiveInt
        discriminator_width: PositiveInt | None
        discriminator_layers: PositiveInt
        judge_every_step: bool
        instance_noise: NonNegativeFloat
        process: Literal["stationary", "wiener", "constant"]
        moment_weight: NonNegativeFloat
        decoder_helps: Literal["generator", "discriminator", "neither"]
        jitter: NonNegativeFloat
        flow_widths: list[PositiveInt] = Field(min_length=1)
        flow_activation: FlowActivation
        likelihood_points: PositiveInt | None
        adversarial_steps: PositiveInt | None = None
        joint_autoencoder: bool
        reg_reconstruction: NonNegativeFloat
        reg_kinetic: NonNegativeFloat
        reg_jacobian: NonNegativeFloat
        reg_directional: NonNegativeFloat
        lr_autoencoder: PositiveFloat
        lr_likelihood: PositiveFloat
        lr_process: PositiveFloat
        lr_generator: PositiveFloat
        lr_discriminator: PositiveFloat
        lr_decoder: PositiveFloat

    settings: Settings

    @property
    def latent_size(self) -> int:
        distinct_channels = {
            channel.group_index for channel in self.schema.channels if channel.kind != "categorical"
        }
        indicator_count = sum(channel.kind == "categorical" for channel in self.schema.channels)
        return self.settings.hidden or min(len(distinct_channels) + indicator_count, MAX_HIDDEN)

    def build(self) -> None:
        super().build()
        settings = self.settings
        channels = self.schema.width
        span = self.schema.steps
        latent_size = self.latent_size
        self.encoder = (
            NCDE(
                channels,
                latent_size,
                settings.encoder_width or 4 * channels,
                settings.encoder_depth,
                span,
                settings.encoder_solver,
            )
            if settings.encoder == "ncde"
            else GRUEncoder(
                channels,
                settings.encoder_width or 4 * channels,
                latent_size,
                settings.encoder_depth,
                settings.encoder,
            )
        )
        if isinstance(self.encoder, NCDE):
            self.encoder.field.constant.requires_grad_(settings.cde_constant)
        recurrent = GRUODE(
            latent_size, settings.decoder_width or latent_size, channels, 1, settings.ode_substeps
        )
        self.decoder = GRUODEDecoder(recurrent, latent_size, self.schema, settings.decoder_output)
        processes: dict[str, BaseProcess] = {
            "stationary": StationaryProcess(latent_size),
            "wiener": WienerProcess(latent_size, span),
            "constant": ConstantProcess(latent_size),
        }
        self.generator = CTFP(
            processes[settings.process],
            CNF(
                FlowField(latent_size, settings.flow_widths, settings.flow_activation),
                settings.atol,
                settings.rtol,
            ),
            latent_size,
            span,
            settings.jitter,
        )
        width = settings.discriminator_width or channels
        self.discriminator = GRUODE(channels, width, 1, settings.discriminator_layers, settings.ode_substeps)

    def make_optimizers(self) -> dict[str, Optimizer]:
        settings = self.settings
        likelihood = adam([self.generator.flow], settings.lr_likelihood)
        likelihood.add_param_group(
            {"params": list(self.generator.process.parameters()), "lr": settings.lr_process}
        )
        optimizers = {
            "autoencoder": adam([self.encoder, self.decoder], settings.lr_autoencoder),
            "likelihood": likelihood,
            "discriminator": adam([self.discriminator], settings.lr_discriminator, momentum=0.5),
            "generator": adam([self.generator.flow], settings.lr_generator, momentum=0.5),
        }
        if settings.decoder_helps != "neither":
            decoder = {"params": list(self.decoder.parameters()), "lr": settings.lr_decoder}
            optimizers[settings.decoder_helps].add_param_group(decoder)
        return optimizers

    def phases(self) -> list[Phase]:
        settings = self.settings
        k_joint = min(3000, 200 + self.schema.windows // 2) if settings.k_joint is None else settings.k_joint
        # A pre-training iteration costs about a third of a joint one.
        return [
            Phase("pre-training", self.run_pretraining_step, settings.k_ae, "k_ae", share=settings.k_ae / 3),
            Phase(
                "joint", self.run_joint_step, k_joint, "k_joint", share=k_joint, begin=self.fit_latent_space
            ),
        ]

    def prepare_training(self, data: Windows) -> None:
        super().prepare_training(data)
        self.reference = self.preprocess_batch(data.select_evenly_spaced(FIT_WINDOWS))
        if self.settings.linear_start and isinstance(self.encoder, NCDE):
            initialize_from_pca(self.encoder, self.decoder, self.reference)

    @torch.no_grad()
    def fit_latent_space(self) -> None:
        reference = self.reference.to(self.device)
        self.generator.fit_to_latents(self.encode(reference), reference)

    def preprocess_batch(self, batch: Batch) -> Batch:
        return self.gaussianise_batch(batch.drop_empty_steps())

    @property
    def solvers(self) -> tuple[DormandPrince, DormandPrince]:
        return self.generator.flow.forward_solver, self.generator.flow.inverse_solver

    @property
    def is_likelihood_iteration(self) -> bool:
        return self.settings.p_mle is not None and self.phase_iteration % self.settings.p_mle == 0

    def get_step_variant(self) -> Hashable:
        if self.phase.name != "joint":
            return None
        forward_steps, inverse_steps = (solver.step_count for solver in self.solvers)
        return forward_steps, inverse_steps if self.is_likelihood_iteration else None

    def run_pretraining_step(self, batch: Batch) -> None:
        real = self.preprocess_batch(batch)
        self.update("autoencoder", self.compute_reconstruction_loss(self.encode(real), real))

    def run_joint_step(self, batch: Batch) -> None:
        """Algorithm 1 after pre-training, with the decoder's update from section 3.4."""
        settings, real = self.settings, self.preprocess_batch(batch)
        with torch.set_grad_enabled(settings.joint_autoencoder):
            latents = self.encode(real)
        if settings.joint_autoencoder:
            self.update("autoencoder", self.compute_reconstruction_loss(latents, real))
        # More frequent likelihood steps collapse the generator onto a few modes.
        if self.is_likelihood_iteration:
            self.update("likelihood", self.compute_likelihood_loss(latents.detach(), real))
        if not settings.adversarial:
            return

        real = real.crop_randomly(settings.adversarial_steps) if settings.adversarial_steps else real
        latents = self.sample_latents(real)
        if settings.decoder_helps == "discriminator":
            self.update(
                "discriminator", self.compute_discriminator_loss(self.decode(latents.detach(), real), real)
            )
            fake = self.decode(latents, real)  # recomputed, because the decoder was just updated
        else:
            fake = self.decode(latents, real)
            self.update("discriminator", self.compute_discriminator_loss(fake.detach(), real))
        self.update("generator", self.compute_generator_loss(fake, real))

    def compute_generator_loss(self, fake: Tensor, real: Batch) -> Tensor:
        loss = compute_bce_real_loss(*self.discriminate(real.with_values(fake)))
        if not self.settings.moment_weight:
            return loss
        ranges = (self.decoder.high - self.decoder.low).clamp(min=1)  # the authors scale to [0, 1]
        return loss + self.settings.moment_weight * (compute_moment_error(fake, real) / ranges).mean()

    def compute_reconstruction_loss(self, latents: Tensor, real: Batch) -> Tensor:
        return compute_squared_error(self.decode(latents, real), real)

    def compute_likelihood_loss(self, latents: Tensor, real: Batch) -> Tensor:
        settings = self.settings
        weights = PenaltyWeights(
            settings.reg_reconstruction, settings.reg_kinetic, settings.reg_jacobian, settings.reg_directional
        )
        return self.generator.compute_loss(
            latents, real.times, real.valid, settings.likelihood_points, weights
        )

    def compute_discriminator_loss(self, fake: Tensor, real: Batch) -> Tensor:
        return compute_discriminator_loss(self.discriminate, real, fake)

    def discriminate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the discriminator's (B, T) logits, and the mask of the steps that enter the loss."""
        # Without instance noise, the discriminator separates on high-frequency detail and gives no other gradient.
        if noise_std := self.settings.instance_noise:
            batch = batch.with_values(batch.values + noise_std * torch.randn_like(batch.values))
        logits = self.discriminator(batch.values, batch)[..., 0]
        if self.settings.judge_every_step:
            return logits, batch.valid
        return logits, torch.arange(logits.shape[1], device=self.device) == batch.lengths[:, None] - 1

    def encode(self, batch: Batch) -> Tensor:
        return self.encoder(batch)

    def decode(self, latents: Tensor, batch: Batch) -> Tensor:
        return self.decoder(latents, batch)

    def sample_latents(self, template: Batch) -> Tensor:
        return self.generator.sample(template.times, template.valid)

    def sample_gaussianised(self, template: Batch) -> Tensor:
        return self.decode(self.sample_latents(template), template)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["required_steps"] = [solver.required_steps for solver in self.solvers]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        for solver, required_steps in zip(self.solvers, checkpoint.get("required_steps", ()), strict=False):
            solver.required_steps = required_steps
