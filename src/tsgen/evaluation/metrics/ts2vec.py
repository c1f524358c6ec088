"""TS2Vec (Yue et al. 2022), the contrastive encoder behind Context-FID, with Diffusion-TS's settings."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.evaluation.metrics.base import sample_indices

HIDDEN_SIZE, EMBEDDING_SIZE, DEPTH = 64, 320, 10
BATCH_SIZE, LEARNING_RATE = 8, 1e-3
STEP_MASK_RATE, DROPOUT_RATE = 0.5, 0.1
SMALL_DATA_CELLS, SMALL_DATA_ITERATIONS, ITERATIONS = 100_000, 200, 600
ROWS_PER_CHUNK = 2048


class DilatedConvolution(nn.Module):
    """A convolution of (B, T, C) inputs with 3 taps, or 1 without `dilation`, initialized as `nn.Conv1d` is."""

    def __init__(
        self, inputs: int, outputs: int, dilation: int, step_count: int, rng: torch.Generator
    ) -> None:
        super().__init__()
        bound = (inputs * (3 if dilation else 1)) ** -0.5
        # From a dilation of `step_count` on, the outer taps read only zero padding, so they are omitted.
        self.dilation = dilation if dilation < step_count else 0
        weight = torch.empty(outputs, inputs * (3 if self.dilation else 1))
        self.weight = nn.Parameter(weight.uniform_(-bound, bound, generator=rng))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound, generator=rng))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.dilation:
            padded = F.pad(inputs, (0, 0, self.dilation, self.dilation))
            inputs = torch.cat([padded[:, : inputs.shape[1]], inputs, padded[:, 2 * self.dilation :]], -1)
        return F.linear(inputs, self.weight, self.bias)


class TS2Vec(nn.Module):
    """All random numbers come from `rng`, because metrics run in threads that share the global generator."""

    def __init__(self, step_count: int, channel_count: int, rng: torch.Generator) -> None:
        super().__init__()
        self.rng = rng

        def make_layer(inputs: int, outputs: int, dilation: int = 0) -> DilatedConvolution:
            return DilatedConvolution(inputs, outputs, dilation, step_count, rng)

        self.embed = make_layer(channel_count, HIDDEN_SIZE)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.GELU(),
                make_layer(HIDDEN_SIZE, size, 2**index),
                nn.GELU(),
                make_layer(size, size, 2**index),
            )
            for index, size in enumerate([*[HIDDEN_SIZE] * DEPTH, EMBEDDING_SIZE])
        )
        self.shortcut = make_layer(HIDDEN_SIZE, EMBEDDING_SIZE)

    def forward(self, windows: Tensor) -> Tensor:
        hidden = self.embed(windows)
        if self.training:
            hidden = hidden * self._sample_keep_mask(hidden[..., :1], STEP_MASK_RATE)
        for block in self.blocks[:-1]:
            hidden = hidden + block(hidden)
        hidden = self.shortcut(hidden) + self.blocks[-1](hidden)
        if self.training:
            hidden = hidden * self._sample_keep_mask(hidden, DROPOUT_RATE) / (1 - DROPOUT_RATE)
        return hidden

    def _sample_keep_mask(self, like: Tensor, drop_rate: float) -> Tensor:
        return (torch.rand(like.shape, generator=self.rng) >= drop_rate).to(like.device)

    @torch.enable_grad()
    def fit(self, windows: Tensor) -> TS2Vec:
        """Train on (N, T, C) `windows` with T >= 2, and keep the mean of the weights over all iterations."""
        parameters = list(self.to(windows.device).train().parameters())
        optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, fused=True)
        averages = [parameter.detach().clone() for parameter in parameters]
        for iteration in range(SMALL_DATA_ITERATIONS if windows.numel() <= SMALL_DATA_CELLS else ITERATIONS):
            optimizer.zero_grad()
            batch = windows[sample_indices(BATCH_SIZE, len(windows), self.rng)]
            compute_hierarchical_loss(*self._encode_overlapping_crops(batch)).backward()
            optimizer.step()
            for average, parameter in zip(averages, parameters, strict=True):
                average.lerp_(parameter.detach(), 1 / (iteration + 2))
        for average, parameter in zip(averages, parameters, strict=True):
            parameter.data = average
        return self.eval()

    def _encode_overlapping_crops(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """Return two representations of a random segment: with earlier context, and with later context."""

        def sample_integer(low: int, high: int) -> int:
            return int(torch.randint(low, high + 1, (), generator=self.rng))

        step_count = batch.shape[1]
        overlap = sample_integer(2, step_count)
        start = sample_integer(0, step_count - overlap)
        before, after = sample_integer(0, start), sample_integer(0, step_count - start - overlap)
        length = before + overlap + after
        offsets = torch.randint(step_count - length + 1, (len(batch), 1), generator=self.rng)
        crops = batch.take_along_dim((offsets + torch.arange(length))[..., None].to(batch.device), 1)
        return self(crops[:, : before + overlap])[:, before:], self(crops[:, before:])[:, :overlap]

    @torch.no_grad()
    def embed_windows(self, windows: Tensor) -> Tensor:
        """Return (N, `EMBEDDING_SIZE`) embeddings, max-pooled over the steps."""
        chunks = windows.split(max(1, ROWS_PER_CHUNK // windows.shape[1]))
        return torch.cat([self(chunk).amax(1) for chunk in chunks])


def compute_hierarchical_loss(first: Tensor, second: Tensor) -> Tensor:
    """The mean of the instance-wise and temporal contrastive losses over every level of max pooling by 2."""
    views, losses = torch.stack([first, second]), []
    while True:
        losses.append(_compute_info_nce(views.permute(2, 0, 1, 3)) + _compute_info_nce(views.transpose(0, 1)))
        if views.shape[2] == 1:
            return torch.stack(losses).mean() / 2
        views = views[:, :, : views.shape[2] // 2 * 2].unflatten(2, (-1, 2)).amax(3)


def _compute_info_nce(groups: Tensor) -> Tensor:
    """Within each of the (G, 2, N, D) `groups`, each item must identify its other view among 2N - 1 candidates."""
    item_count, items = groups.shape[2], groups.flatten(1, 2)
    is_self = torch.eye(2 * item_count, dtype=torch.bool, device=groups.device)
    log_probabilities = (items @ items.mT).masked_fill(is_self, -torch.inf).log_softmax(-1)
    return -log_probabilities.roll(item_count, -1).diagonal(dim1=1, dim2=2).mean()
