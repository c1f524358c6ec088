"""C-RNN-GAN (Mogren 2016): an autoregressive generator and a bidirectional discriminator."""

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from tsgen.data.batch import Batch
from tsgen.data.interpolation import NearestObservations
from tsgen.models.base import Phase
from tsgen.models.baselines.generation.baseline import RecurrentBaseline
from tsgen.nn.losses import compute_bce_real_loss, compute_discriminator_loss, compute_squared_error

# The discriminator is frozen while its loss is below this fraction of the generator's.
MIN_DISCRIMINATOR_LOSS_RATIO = 0.7


class CRNNGAN(RecurrentBaseline, supports_cuda_graphs=True):
    class Settings(RecurrentBaseline.Settings):
        k_pretrain: NonNegativeInt | None

    settings: Settings

    def build(self) -> None:
        channels = self.schema.width
        self.generator = self.build_gru(2 * channels, channels)
        self.discriminator = nn.ModuleList(self.build_gru(channels, 1) for _ in ("forwards", "backwards"))

    def phases(self) -> list[Phase]:
        k_pretrain = self.iterations // 4 if self.settings.k_pretrain is None else self.settings.k_pretrain
        return [
            Phase("pre-training", self.run_pretraining_step, k_pretrain, "k_pretrain", share=0.05),
            *super().phases(),
        ]

    def run_pretraining_step(self, batch: Batch) -> None:
        inputs = torch.cat([torch.randn_like(batch.values), NearestObservations.from_batch(batch).before], -1)
        prediction = self.generator(inputs, batch.intervals).outputs
        self.update("generator", compute_squared_error(prediction, batch), log_as="pre-training")

    def step(self, batch: Batch) -> None:
        fake = self.sample(batch)
        logits, features = self.run_discriminator(batch.with_values(fake))
        with torch.no_grad():
            real_features = self.run_discriminator(batch)[1]
        adversarial_loss = compute_bce_real_loss(logits, batch.valid)
        feature_matching = (features.mean(0) - real_features.mean(0)).square().sum(-1).mean()
        self.update("generator", adversarial_loss + feature_matching)
        loss = compute_discriminator_loss(
            lambda combined: (self.run_discriminator(combined)[0], combined.valid), batch, fake.detach()
        )
        self.update("discriminator", loss, condition=loss - MIN_DISCRIMINATOR_LOSS_RATIO * adversarial_loss)

    def run_discriminator(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the discriminator's logit and features at each step."""
        forwards = self.discriminator[0](batch.values, batch.intervals)
        backwards = self.discriminator[1](batch.values.flip(1), batch.intervals.roll(-1, 1).flip(1))
        features = torch.cat([forwards.features, backwards.features.flip(1)], -1)
        return (forwards.outputs + backwards.outputs.flip(1))[..., 0], features * batch.valid[..., None]

    def sample(self, template: Batch) -> Tensor:
        values, state = [torch.zeros_like(template.values[:, :1])], None
        for interval in template.intervals.split(1, 1):
            inputs = torch.cat([torch.randn_like(values[-1]), values[-1]], -1)
            output, _, state = self.generator(inputs, interval, state)
            values.append(output)
        return torch.cat(values[1:], 1)
