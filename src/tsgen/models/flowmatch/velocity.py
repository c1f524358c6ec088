"""The velocity network: a wide stream for the whole window, and narrow ones for steps and channels."""

import torch
from torch import Tensor, nn

from tsgen.data.schema import Schema
from tsgen.nn.mixer import GatedMLP, MixerBlock, make_zero_init_linear, normalize_features

TIME_FREQUENCY_COUNT = 8
CHANNEL_WIDTH = 64
MAX_LEADING_VALUES = 256


class VelocityBlock(nn.Module):
    def __init__(self, width: int, window_width: int, steps: int) -> None:
        super().__init__()
        self.gather = nn.Linear(width, window_width, bias=False)
        self.window = GatedMLP(window_width, window_width)
        self.modulation = make_zero_init_linear(window_width, 2 * width)
        self.mixer = MixerBlock(width, steps)

    def forward(self, steps: Tensor, window: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        window = window + self.gather(steps.mean(0))
        window = window + self.window(normalize_features(window) * gain)
        scale, shift = self.modulation(normalize_features(window)).chunk(2, -1)
        return self.mixer(steps, 1 + scale, shift), window


class ChannelStream(nn.Module):
    """A small network applied to each channel separately. It learns a channel's marginal distribution
    much faster than a stream that mixes all the channels."""

    def __init__(self, schema: Schema, width: int, window_width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(2 * schema.steps, width)
        self.embed_given = nn.Linear(2 * schema.steps, width, bias=False)
        self.codes = nn.Parameter(0.1 * torch.randn(2, schema.width, width))
        self.modulation = make_zero_init_linear(window_width, 2 * width)
        self.blocks = nn.ModuleList(GatedMLP(width, width) for _ in range(2))
        self.head = make_zero_init_linear(width, schema.steps)

    def forward(self, per_channel: Tensor, given: Tensor | None, window: Tensor) -> Tensor:
        features = self.embed(per_channel)
        if given is not None:
            features[: len(given)] += self.embed_given(given)
        gain, code = self.codes.to(features.dtype)
        scale, shift = self.modulation(window)[:, None].chunk(2, -1)
        features = code.addcmul(features, 1 + gain)
        for block in self.blocks:
            features = features + block(shift.addcmul(normalize_features(features), 1 + scale))
        return self.head(features).mT


class VelocityNetwork(nn.Module):
    """Most of a window's variance is in a few leading temporal components. The wide stream processes only
    those, at a fraction of the cost of the same width at every step."""

    def __init__(self, schema: Schema, clusters: int, width: int, window_width: int, depth: int) -> None:
        super().__init__()
        channels = schema.width
        self.leading = min(schema.steps, max(1, MAX_LEADING_VALUES // channels), 8)
        self.embed_time = nn.Sequential(
            nn.Linear(2 * TIME_FREQUENCY_COUNT, 64), nn.SiLU(), nn.Linear(64, 2 * window_width)
        )
        self.embed_window = nn.Linear(self.leading * channels + channels + schema.static, window_width)
        self.embed_cluster = nn.Embedding(clusters, window_width)
        self.embed_steps = nn.Linear(2 * channels + 2 + schema.covariates + schema.static, width)
        self.embed_given = nn.Linear(3 * channels, width, bias=False)
        self.embed_given_window = nn.Linear(self.leading * channels + channels, window_width, bias=False)
        self.position = nn.Parameter(0.1 * torch.randn(schema.steps, 1, width))
        self.blocks = nn.ModuleList(VelocityBlock(width, window_width, schema.steps) for _ in range(depth))
        self.last_window = GatedMLP(window_width, window_width)
        self.channels = ChannelStream(schema, CHANNEL_WIDTH, window_width)
        self.window_head = make_zero_init_linear(window_width, self.leading * channels)
        self.step_head = make_zero_init_linear(width, channels)
        self.gains = make_zero_init_linear(window_width, 2 * schema.steps + 2 * channels)

    def forward(
        self,
        flow_time: Tensor,
        clusters: Tensor,
        leading: Tensor,
        per_step: Tensor,
        per_channel: Tensor,
        given: tuple[Tensor, Tensor, Tensor] | None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return outputs for the leading components, for each step and for each channel, and gains.

        `given` holds the same three views of the observations, for the first `len(given[0])` windows.
        """
        angles = (
            flow_time[:, None]
            * torch.pi
            * torch.logspace(-0.3, 1.2, TIME_FREQUENCY_COUNT, device=flow_time.device)
        )
        shift, gain = self.embed_time(torch.cat([angles.sin(), angles.cos()], 1)).chunk(2, -1)
        window = self.embed_window(leading) + shift + (0.5 * self.embed_cluster(clusters)).to(shift.dtype)
        steps = self.embed_steps(per_step.transpose(0, 1))
        steps = steps + self.position.to(steps.dtype)
        if given is not None:
            given_count = len(given[0])
            window[:given_count] += self.embed_given_window(given[0])
            steps[:, :given_count] += self.embed_given(given[1].transpose(0, 1))
        for block in self.blocks:
            steps, window = block(steps, window, 1 + gain)
        window = window + self.last_window(normalize_features(window) * (1 + gain))
        summary = normalize_features(window)
        channel_outputs = self.channels(
            per_channel, None if given is None else given[2], summary * (1 + gain)
        )
        return (
            self.window_head(window),
            self.step_head(steps).transpose(0, 1),
            channel_outputs,
            self.gains(summary),
        )
