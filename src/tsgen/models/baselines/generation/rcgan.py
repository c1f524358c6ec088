"""RCGAN (Esteban et al. 2017): a recurrent generator and discriminator, both given the series' conditions."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.models.baselines.generation.baseline import RecurrentBaseline
from tsgen.nn.losses import compute_bce_real_loss, compute_discriminator_loss


class RCGAN(RecurrentBaseline, supports_cuda_graphs=True):
    class Settings(RecurrentBaseline.Settings):
        noise: PositiveInt | None

    settings: Settings

    def build(self) -> None:
        channels, conditions = self.schema.width, self.schema.static + self.schema.covariates
        self.noise_size = self.settings.noise or channels
        self.generator = self.build_gru(2 * self.noise_size + conditions, channels)
        self.discriminator = self.build_gru(channels + conditions, 1)

    def step(self, batch: Batch) -> None:
        fake = self.sample(batch)
        self.update("discriminator", compute_discriminator_loss(self.discriminate, batch, fake.detach()))
        self.update("generator", compute_bce_real_loss(*self.discriminate(batch.with_values(fake))))

    def discriminate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([batch.values, *batch.get_conditions()], -1)
        return self.discriminator(inputs, batch.intervals).outputs[..., 0], batch.valid

    def sample(self, template: Batch) -> Tensor:
        # Half of the noise is constant over the series, so that the generator can represent a persistent level.
        step_noise = torch.randn(*template.times.shape, self.noise_size, device=self.device)
        series_noise = torch.randn_like(step_noise[:, :1]).expand_as(step_noise)
        return self.generator(
            torch.cat([step_noise, series_noise, *template.get_conditions()], -1), template.intervals
        ).outputs
