"""E²GAN (Luo et al. 2019). docs/e2gan.md says where the defaults depart from the paper, and why."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.models.e2gan.networks import BottleneckGenerator, SkipGenerator
from tsgen.models.e2gan.wasserstein import WassersteinImputer
from tsgen.nn.losses import compute_squared_error


class E2GAN(WassersteinImputer, supports_cuda_graphs=True):
    class Settings(WassersteinImputer.Settings):
        reconstruction_weight: PositiveFloat  # the paper's lambda
        noise: NonNegativeFloat
        skip: bool
        teacher_forcing: bool = True  # in pre-training, without `skip`

    settings: Settings

    def build(self) -> None:
        super().build()
        settings, channels = self.settings, self.schema.width
        self.generator = (
            SkipGenerator(channels, settings.hidden, settings.dropout)
            if settings.skip
            else BottleneckGenerator(
                channels, settings.hidden, settings.code, settings.dropout, settings.batch_norm
            )
        )

    def run_pretraining_step(self, batch: Batch) -> None:
        _, loss = self.generate_with_loss(batch, self.settings.teacher_forcing)
        self.update("generator", loss, log_as="pre-training")

    def generate_with_loss(self, batch: Batch, teacher_forcing: bool = False) -> tuple[Tensor, Tensor]:
        settings, (inputs, target) = self.settings, self.split_input_and_target(batch)
        fake = self.generator(
            inputs.with_values(inputs.values + settings.noise * torch.randn_like(inputs.values)),
            teacher_forcing,
        )
        error = settings.reconstruction_weight * compute_squared_error(fake, target)
        # With training masks, the critic gets generated values only in the cells that are absent from the input.
        return (inputs.values.where(inputs.mask, fake) if settings.hide else fake), error

    def estimate(self, batch: Batch) -> Tensor:
        return self.generator(batch)
