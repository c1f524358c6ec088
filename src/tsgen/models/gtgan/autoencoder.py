"""GT-GAN's decoder, and the PCA initialization of the encoder and decoder."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.data.batch import Batch
from tsgen.data.interpolation import interpolate_batch
from tsgen.data.schema import Schema
from tsgen.models.gtgan.gru_ode import GRUODE
from tsgen.nn.ncde import NCDE

OutputActivation = Literal["linear", "sigmoid", "softplus"]


class GRUODEDecoder(nn.Module):
    """A GRU-ODE with jumps. The paper's output activations are scaled so that 0 is each channel's minimum."""

    low: Tensor
    high: Tensor

    def __init__(self, recurrent: GRUODE, latent_size: int, schema: Schema, output: OutputActivation) -> None:
        super().__init__()
        self.recurrent = recurrent
        self.activation = {"linear": None, "sigmoid": torch.sigmoid, "softplus": F.softplus}[output]
        self.register_buffer("shortcut", torch.zeros(latent_size, schema.width))
        for bound in ("low", "high"):
            self.register_buffer(
                bound, torch.from_numpy(schema.standardize_values(schema.per_channel(bound)))
            )

    def forward(self, latents: Tensor, batch: Batch) -> Tensor:
        output = self.recurrent(latents, batch) + latents @ self.get_buffer("shortcut")
        return output if self.activation is None else self.low.lerp(self.high, self.activation(output))


@torch.no_grad()
def initialize_from_pca(encoder: NCDE, decoder: GRUODEDecoder, batch: Batch) -> None:
    """Initialize to the optimal linear auto-encoder (PCA), so that training only has to fit the residual."""
    rows = interpolate_batch(batch)[batch.valid].double()
    shortcut = decoder.get_buffer("shortcut")
    components = torch.linalg.eigh(rows.T @ rows).eigenvectors.flip(1)[:, : len(shortcut)]
    shortcut[: components.shape[1]] = components.T
    encoder.initialize_as_linear_map(shortcut.T)
    for parameter in decoder.recurrent.readout.parameters():
        parameter.zero_()
