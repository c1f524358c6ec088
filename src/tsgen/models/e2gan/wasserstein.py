"""The base of E²GAN and the two-stage GAN: pre-training, a weight-clipped critic, and the k:1 schedule."""

from collections.abc import Hashable

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.models.base import Phase, adam
from tsgen.models.e2gan.networks import GRUIEncoder
from tsgen.models.neural_imputer import NeuralImputer
from tsgen.settings import UnitFraction


class WassersteinImputer(NeuralImputer):
    class Settings(NeuralImputer.Settings):
        k_pretrain: NonNegativeInt | None
        k: PositiveInt
        hidden: PositiveInt
        code: PositiveInt
        dropout: UnitFraction
        clip: PositiveFloat
        masked_critic: bool
        discriminator: bool = True
        batch_norm: bool = False  # normalises the decoder's states, instead of layer normalisation

    settings: Settings
    generator: nn.Module

    def build(self) -> None:
        self.critic = GRUIEncoder(self.schema.width, self.settings.hidden, 1, self.settings.dropout)

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {name: adam([getattr(self, name)], self.settings.lr) for name in ("generator", "critic")}

    def phases(self) -> list[Phase]:
        k_pretrain = self.iterations // 3 if self.settings.k_pretrain is None else self.settings.k_pretrain
        return [
            Phase("pre-training", self.run_pretraining_step, k_pretrain, "k_pretrain", share=k_pretrain / 2),
            Phase("adversarial", self.step, self.iterations, "iterations", share=self.iterations),
        ]

    def run_pretraining_step(self, batch: Batch) -> None:
        raise NotImplementedError

    def generate_with_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return a generated series for each real one, and the generator's weighted loss without the critic term."""
        raise NotImplementedError

    @property
    def is_critic_iteration(self) -> bool:
        return self.phase_iteration % self.settings.k == 0

    def get_step_variant(self) -> Hashable:
        return self.phase.name == "adversarial" and self.is_critic_iteration

    def step(self, batch: Batch) -> None:
        """Update the generator, and in every k-th iteration the critic before it."""
        fake, loss = self.generate_with_loss(batch)
        if self.settings.discriminator:
            if self.is_critic_iteration:
                self.update_critic(fake.detach(), batch)
            loss = loss - self.compute_critic_scores(fake, batch).mean()
        self.update("generator", loss)

    def update_critic(self, fake: Tensor, batch: Batch) -> None:
        self.update(
            "critic",
            (self.compute_critic_scores(fake, batch) - self.critic(batch.values, batch.mask, batch)).mean(),
        )
        with torch.no_grad():
            for weight in self.critic.parameters():
                weight.clamp_(-self.settings.clip, self.settings.clip)

    def compute_critic_scores(self, fake: Tensor, batch: Batch) -> Tensor:
        # Unmasked, as in the papers, the critic only accepts samples that have zeros where real series have gaps.
        mask = batch.mask if self.settings.masked_critic else torch.ones_like(batch.mask)
        return self.critic(fake * mask, mask, batch)
