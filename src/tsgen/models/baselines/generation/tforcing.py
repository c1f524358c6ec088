"""Teacher forcing (Graves 2013): train on the true previous steps, then sample autoregressively."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tsgen.data.batch import Batch
from tsgen.models.baselines.generation.baseline import RecurrentBaseline
from tsgen.nn.mixture_density import (
    compute_mixture_loss,
    count_mixture_outputs,
    get_previous_values,
    sample_mixture,
)


class TeacherForcing(RecurrentBaseline, supports_cuda_graphs=True):
    momentum = 0.9

    def build(self) -> None:
        self.generator = self.build_gru(self.schema.width + 1, count_mixture_outputs(self.schema.width))

    def step(self, batch: Batch) -> None:
        self.update("generator", self.run_teacher_forced(batch)[0])

    def run_teacher_forced(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the negative log-likelihood and the hidden states."""
        previous = get_previous_values(batch)
        outputs, features, _ = self.generator(previous, batch.intervals)
        return compute_mixture_loss(outputs, previous, batch), features

    def run_autoregressively(self, template: Batch) -> tuple[Tensor, Tensor]:
        """Return the sampled values and the hidden states."""
        previous, state, values, features = get_previous_values(template.make_template())[:, :1], None, [], []
        for interval in template.intervals.split(1, 1):
            outputs, feature, state = self.generator(previous, interval, state)
            values.append(sample_mixture(outputs, previous))
            features.append(feature)
            previous = F.pad(values[-1], (0, 1))
        return torch.cat(values, 1), torch.cat(features, 1)

    def sample(self, template: Batch) -> Tensor:
        return self.run_autoregressively(template)[0]
