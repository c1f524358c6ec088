"""WaveNet (van den Oord et al. 2016), with a mixture of Gaussians instead of quantised values."""

from collections import deque

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsgen.data.batch import Batch
from tsgen.models.baselines.generation.baseline import BaselineGenerator
from tsgen.nn.mixture_density import (
    compute_mixture_loss,
    count_mixture_outputs,
    get_previous_values,
    sample_mixture,
)


class WaveNetStack(nn.Module):
    """Each convolution has two taps, so it is one linear map of the current step and one earlier step."""

    def __init__(self, input_size: int, width: int, output_size: int, layer_count: int) -> None:
        super().__init__()
        self.dilations = [2**layer for layer in range(layer_count)]
        self.embed = nn.Linear(input_size, width)
        self.filters = nn.ModuleList(nn.Linear(2 * width, 2 * width) for _ in self.dilations)
        self.exits = nn.ModuleList(nn.Linear(width, 2 * width) for _ in self.dilations)
        self.head = nn.Sequential(
            nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, output_size)
        )

    def create_cache(self) -> list[deque[Tensor]]:
        return [deque(maxlen=dilation) for dilation in self.dilations]

    def forward(self, inputs: Tensor, cache: list[deque[Tensor]] | None = None) -> Tensor:
        """Process a whole (B, T, input_size) sequence, or with `cache` one step per call."""
        features = self.embed(inputs)
        skips = torch.zeros_like(features)
        for layer, dilation in enumerate(self.dilations):
            if cache is None:
                delayed = F.pad(features, (0, 0, dilation, 0))[:, :-dilation]
            else:
                delayed = cache[layer][0] if len(cache[layer]) == dilation else torch.zeros_like(features)
                cache[layer].append(features)
            content, gate = self.filters[layer](torch.cat([delayed, features], -1)).chunk(2, -1)
            residual, skip = self.exits[layer](content.tanh() * gate.sigmoid()).chunk(2, -1)
            features, skips = features + residual, skips + skip
        return self.head(skips)


class WaveNet(BaselineGenerator, supports_cuda_graphs=True):
    momentum = 0.9

    def build(self) -> None:
        self.require_complete_data()
        channels = self.schema.width
        self.generator = WaveNetStack(
            channels + 1, self.width, count_mixture_outputs(channels), self.settings.layers
        )

    def step(self, batch: Batch) -> None:
        previous = get_previous_values(batch)
        self.update("generator", compute_mixture_loss(self.generator(previous), previous, batch))

    def sample(self, template: Batch) -> Tensor:
        previous = get_previous_values(template.make_template())[:, :1]
        cache = self.generator.create_cache()
        values = []
        for _ in range(template.times.shape[1]):
            values.append(sample_mixture(self.generator(previous, cache), previous))
            previous = F.pad(values[-1], (0, 1))
        return torch.cat(values, 1)
