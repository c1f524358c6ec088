"""TimeGAN (Yoon et al. 2019): a GAN in an auto-encoder's latent space, stabilised by next-step supervision."""

from dataclasses import replace
from typing import Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.models.base import Phase, adam
from tsgen.models.baselines.generation.baseline import RecurrentBaseline
from tsgen.nn.losses import (
    compute_bce_real_loss,
    compute_discriminator_loss,
    compute_moment_error,
    compute_next_step_error,
    compute_squared_error,
)
from tsgen.nn.ncde import NCDE
from tsgen.nn.recurrent import GRUEncoder

# The loss weights in the authors' code.
SUPERVISED_WEIGHT, MOMENT_WEIGHT, RECONSTRUCTION_WEIGHT = 100, 100, 10
MIN_DISCRIMINATOR_LOSS = 0.15
TYPICAL_RANGE = 5  # in standard deviations; those weights were tuned for values in [0, 1]


class TimeGAN(RecurrentBaseline, supports_cuda_graphs=True):
    class Settings(RecurrentBaseline.Settings):
        k_ae: NonNegativeInt | None
        k_supervised: NonNegativeInt | None
        encoder: Literal["gru", "ncde"]

    settings: Settings

    def build(self) -> None:
        settings, channels, latent_size = self.settings, self.schema.width, self.width
        self.encoder = (
            GRUEncoder(channels, latent_size, latent_size, settings.layers, self.cell)
            if settings.encoder == "gru"
            else NCDE(channels, latent_size, latent_size, settings.layers, self.schema.steps, "euler")
        )
        self.recovery = self.build_gru(latent_size, channels)
        self.generator = self.build_gru(2 * channels, latent_size)
        self.supervisor = self.build_gru(latent_size, latent_size, max(1, settings.layers - 1))
        self.discriminator = self.build_gru(latent_size, 1)

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {
            "autoencoder": adam([self.encoder, self.recovery], self.settings.lr),
            "generator": adam([self.generator, self.supervisor], self.settings.lr, self.momentum),
            "discriminator": adam([self.discriminator], self.settings.lr, self.momentum),
        }

    def phases(self) -> list[Phase]:
        settings = self.settings
        k_ae, k_supervised = (
            self.iterations // 2 if k is None else k for k in (settings.k_ae, settings.k_supervised)
        )
        return [
            Phase("embedding", self.run_embedding_step, k_ae, "k_ae", share=0.12),
            Phase("supervision", self.run_supervision_step, k_supervised, "k_supervised", share=0.08),
            Phase("joint", self.step, self.iterations, "iterations", share=0.8),
        ]

    def run_embedding_step(self, batch: Batch) -> None:
        self.update("autoencoder", self.compute_reconstruction_loss(self.embed(batch), batch))

    def run_supervision_step(self, batch: Batch) -> None:
        with torch.no_grad():
            latents = self.embed(batch)
        self.update("generator", self.compute_supervised_loss(latents, batch), log_as="supervisor")

    def step(self, batch: Batch) -> None:
        latents = self.embed(batch)
        self.update(
            "autoencoder",
            self.compute_reconstruction_loss(latents, batch)
            + 0.1 * self.compute_supervised_loss(latents, batch),
        )

        real = replace(batch, mask=batch.valid[..., None]).with_values(latents.detach())
        raw, supervised = self.sample_latents(batch)
        # Half of the fakes come directly from the generator, and half through the supervisor.
        fakes = torch.cat([raw[: len(raw) // 2], supervised[len(raw) // 2 :]])
        loss = 2 * compute_bce_real_loss(*self.discriminate(real.with_values(fakes)))
        loss = loss + SUPERVISED_WEIGHT * (self.compute_supervised_loss(real.values, batch) + 1e-8).sqrt()
        moment_loss = (
            compute_moment_error(self.recovery(supervised, batch.intervals).outputs, batch).mean()
            / TYPICAL_RANGE
        )
        self.update("generator", loss + MOMENT_WEIGHT * moment_loss)

        loss = compute_discriminator_loss(self.discriminate, real, fakes.detach())
        self.update("discriminator", loss, condition=loss - MIN_DISCRIMINATOR_LOSS)

    def embed(self, batch: Batch) -> Tensor:
        return self.encoder(batch).sigmoid()

    def sample_latents(self, template: Batch) -> tuple[Tensor, Tensor]:
        """Return the generator's latents before and after the supervisor."""
        step_noise = torch.randn_like(template.values)
        noise = torch.cat([step_noise, torch.randn_like(step_noise[:, :1]).expand_as(step_noise)], -1)
        raw = self.generator(noise, template.intervals).outputs.sigmoid()
        return raw, self.supervisor(raw, template.intervals).outputs.sigmoid()

    def discriminate(self, latents: Batch) -> tuple[Tensor, Tensor]:
        return self.discriminator(latents.values, latents.intervals).outputs[..., 0], latents.valid

    def compute_reconstruction_loss(self, latents: Tensor, batch: Batch) -> Tensor:
        return (
            RECONSTRUCTION_WEIGHT
            * (compute_squared_error(self.recovery(latents, batch.intervals).outputs, batch) + 1e-8).sqrt()
        )

    def compute_supervised_loss(self, latents: Tensor, batch: Batch) -> Tensor:
        return compute_next_step_error(
            self.supervisor(latents, batch.intervals).outputs.sigmoid(), latents, batch
        )

    def sample(self, template: Batch) -> Tensor:
        return self.recovery(self.sample_latents(template)[1], template.intervals).outputs
