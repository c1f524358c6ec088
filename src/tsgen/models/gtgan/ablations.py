"""The ablations of GT-GAN that change more than a setting (Table 6 and Appendix K of Jeon et al. 2022)."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from tsgen.data.batch import Batch, masked_mean
from tsgen.data.interpolation import interpolate_batch
from tsgen.models.base import adam
from tsgen.models.gtgan.model import GTGAN
from tsgen.nn.losses import compute_next_step_error
from tsgen.nn.recurrent import StackedGRU

# Weight of the squared error relative to the KL divergence. It implies a decoder noise std of about 0.1.
RECONSTRUCTION_WEIGHT = 50


class GTGANWithoutAutoencoder(GTGAN, supports_cuda_graphs=True):
    """The flow generates the observations directly, with no latent space."""

    @property
    def latent_size(self) -> int:
        return self.schema.width

    def encode(self, batch: Batch) -> Tensor:
        return interpolate_batch(batch)

    def decode(self, latents: Tensor, batch: Batch) -> Tensor:
        return latents


class VariationalGTGAN(GTGAN, supports_cuda_graphs=True):
    """The auto-encoder alone, with a unit Gaussian around each latent."""

    def compute_reconstruction_loss(self, latents: Tensor, real: Batch) -> Tensor:
        error = super().compute_reconstruction_loss(latents + torch.randn_like(latents), real)
        return RECONSTRUCTION_WEIGHT * error + masked_mean(latents.square() / 2, real.valid[..., None])

    def sample_latents(self, template: Batch) -> Tensor:
        return torch.randn(*template.times.shape, self.latent_size, device=self.device)


class SupervisedGTGAN(GTGAN, supports_cuda_graphs=True):
    """Replaces the likelihood loss with TimeGAN's supervisor and next-step loss."""

    def build(self) -> None:
        super().build()
        self.supervisor = StackedGRU(self.latent_size, 4 * self.latent_size, self.latent_size, 1, "gru_dt")

    def make_optimizers(self) -> dict[str, Optimizer]:
        return super().make_optimizers() | {
            "likelihood": adam([self.supervisor], self.settings.lr_likelihood)
        }

    def compute_likelihood_loss(self, latents: Tensor, real: Batch) -> Tensor:
        return compute_next_step_error(self.supervisor(latents, real.intervals).outputs, latents, real)

    def sample_latents(self, template: Batch) -> Tensor:
        return self.supervisor(super().sample_latents(template), template.intervals).outputs
