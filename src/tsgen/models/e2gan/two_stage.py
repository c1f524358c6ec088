"""The two-stage GAN (Luo et al. 2018): train a generator, then optimize its latent code for each series."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.models.e2gan.networks import GRUIDecoder
from tsgen.models.e2gan.wasserstein import WassersteinImputer
from tsgen.nn.losses import compute_squared_error


class TwoStageGAN(WassersteinImputer, supports_cuda_graphs=True):
    class Settings(WassersteinImputer.Settings):
        k_search: NonNegativeInt
        lr_search: PositiveFloat
        prior_weight: NonNegativeFloat
        critic_weight: NonNegativeFloat

    settings: Settings
    full_size_rows = 5_000  # a GAN needs many iterations even on small data

    def build(self) -> None:
        super().build()
        settings = self.settings
        self.generator = GRUIDecoder(
            settings.code,
            self.schema.width,
            settings.hidden,
            settings.dropout,
            repeat_code=True,
            batch_norm=settings.batch_norm,
        )

    def sample_codes(self, batch: Batch) -> Tensor:
        return torch.randn(len(batch), self.settings.code, device=batch.values.device)

    def run_pretraining_step(self, batch: Batch) -> None:
        prediction = self.generator(self.sample_codes(batch), batch, teacher_forcing=True)
        self.update("generator", compute_squared_error(prediction, batch), log_as="pre-training")

    def generate_with_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        fake = self.generator(self.sample_codes(batch), batch)
        return fake, fake.new_zeros(())

    def estimate(self, batch: Batch) -> Tensor:
        settings = self.settings
        codes = batch.values.new_zeros(len(batch), settings.code, requires_grad=True)
        optimizer = torch.optim.Adam([codes], settings.lr_search)
        observed_counts = batch.mask.sum((1, 2)).clamp(min=1)
        with torch.enable_grad():
            for _ in range(settings.k_search):
                fake = self.generator(codes, batch)
                losses = ((fake - batch.values) * batch.mask).square().sum((1, 2)) / observed_counts
                # Without this prior, codes leave the training distribution and overfit the observed cells.
                losses = losses + settings.prior_weight * codes.square().mean(1)
                optimizer.zero_grad()
                (
                    losses.sum() - settings.critic_weight * self.compute_critic_scores(fake, batch).sum()
                ).backward(inputs=[codes])
                optimizer.step()
        return self.generator(codes.detach(), batch)
