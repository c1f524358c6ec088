"""WaveGAN (Donahue et al. 2019): strided convolutions, phase shuffle, and a gradient penalty."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from tsgen.data.batch import Batch
from tsgen.models.baselines.generation.baseline import BaselineGenerator

CODE_SIZE = 64
GRADIENT_PENALTY_WEIGHT = 10


class PhaseShuffle(nn.Module):
    """Shifts features by up to a step, so that the critic cannot exploit periodic upsampling artefacts."""

    def forward(self, features: Tensor) -> Tensor:
        step_count, device = features.shape[-1], features.device
        step_indices = torch.arange(step_count, device=device) - torch.randint(-1, 2, (), device=device)
        return features.gather(-1, (step_indices % step_count).expand_as(features))


class WaveGAN(BaselineGenerator, supports_cuda_graphs=True):
    class Settings(BaselineGenerator.Settings):
        critic_updates: PositiveInt

    settings: Settings

    def build(self) -> None:
        self.require_complete_data()
        channels, width, layers = self.schema.width, self.width, self.settings.layers
        self.generator = nn.Sequential(nn.Conv1d(2 * CODE_SIZE + 1, width, 1))
        self.critic = nn.Sequential()
        for layer in range(layers):
            self.generator.extend([nn.ReLU(), nn.ConvTranspose1d(width, width, 4, 2, 1)])
            self.critic.extend(
                [nn.Conv1d(width if layer else channels, width, 5, 2, 2), nn.LeakyReLU(0.2), PhaseShuffle()]
            )
        self.generator.extend([nn.ReLU(), nn.Conv1d(width, channels, 1)])
        self.critic.append(nn.Conv1d(width, 1, 1))
        # torch's default initialization attenuates the signal at each layer, so the code would barely affect the output.
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.kaiming_normal_(weight)
        nn.init.xavier_normal_(self.generator[-1].get_parameter("weight"), gain=0.3)

    def step(self, batch: Batch) -> None:
        for _ in range(self.settings.critic_updates):
            self.update("critic", self.compute_critic_loss(batch))
        self.update("generator", -self.compute_critic_scores(self.sample(batch) * batch.mask).mean())

    def compute_critic_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            fake = self.sample(batch) * batch.mask
        interpolates = fake.lerp(batch.values, torch.rand_like(fake[:, :1, :1])).requires_grad_()
        (gradient,) = torch.autograd.grad(
            self.compute_critic_scores(interpolates).sum(), interpolates, create_graph=True
        )
        # One-sided, because a critic constrained to gradient norm 1 cannot pass through 0 to change sign.
        penalty = (gradient.flatten(1).norm(dim=1) - 1).relu().square().mean()
        return (
            self.compute_critic_scores(fake) - self.compute_critic_scores(batch.values)
        ).mean() + GRADIENT_PENALTY_WEIGHT * penalty

    def compute_critic_scores(self, values: Tensor) -> Tensor:
        return self.critic(values.mT).mean((1, 2))

    def sample(self, template: Batch) -> Tensor:
        # One code for the series and one for each coarse step, instead of a dense layer, allow any length.
        (batch_size, step_count), stride = template.times.shape, 2**self.settings.layers
        local_codes = torch.randn(batch_size, CODE_SIZE, -(-step_count // stride), device=self.device)
        position = (
            torch.arange(local_codes.shape[-1], device=self.device) * stride / self.schema.steps
        ).clamp(max=1)
        codes = [
            local_codes,
            torch.randn_like(local_codes[..., :1]).expand_as(local_codes),
            4 * position.expand(batch_size, 1, -1),
        ]
        return self.generator(torch.cat(codes, 1)).mT[:, :step_count]
