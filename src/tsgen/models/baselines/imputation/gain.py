"""GAIN (Yoon et al. 2018). It is a tabular method, so each step is an independent sample and time is ignored."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.models.base import adam
from tsgen.models.neural_imputer import NeuralImputer
from tsgen.nn.losses import compute_bce_real_loss, compute_squared_error
from tsgen.settings import UnitFraction

NOISE_SCALE = 0.01


class GAIN(NeuralImputer, supports_cuda_graphs=True):
    class Settings(NeuralImputer.Settings):
        hidden: PositiveInt
        alpha: PositiveFloat
        hint_rate: UnitFraction

    settings: Settings

    def build(self) -> None:
        channels, width = self.schema.width, self.settings.hidden
        self.generator, self.discriminator = (
            nn.Sequential(
                nn.Linear(2 * channels, width),
                nn.ReLU(),
                nn.Linear(width, width),
                nn.ReLU(),
                nn.Linear(width, channels),
            )
            for _ in range(2)
        )

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {
            name: adam([getattr(self, name)], self.settings.lr) for name in ("generator", "discriminator")
        }

    def step(self, batch: Batch) -> None:
        inputs, target = self.split_input_and_target(batch)
        estimate = self.estimate(inputs)
        completed = inputs.values.where(inputs.mask, estimate)
        is_hinted = torch.rand_like(estimate) < self.settings.hint_rate
        hint = inputs.mask.float().where(is_hinted, 0.5)
        # The discriminator's loss covers only the cells that the hint does not reveal.
        loss_mask = ~is_hinted & batch.valid[..., None]
        logits = self.discriminator(torch.cat([completed.detach(), hint], -1))
        self.update("discriminator", compute_bce_real_loss(logits.where(inputs.mask, -logits), loss_mask))
        adversarial_loss = compute_bce_real_loss(
            self.discriminator(torch.cat([completed, hint], -1)), loss_mask & ~inputs.mask
        )
        self.update(
            "generator", adversarial_loss + self.settings.alpha * compute_squared_error(estimate, target)
        )

    def estimate(self, batch: Batch) -> Tensor:
        noise = NOISE_SCALE * torch.rand_like(batch.values) * self.training
        return self.generator(torch.cat([batch.values.where(batch.mask, noise), batch.mask], -1))
