"""The discriminative and predictive scores of Yoon et al. (2019). Each gives one value per repeat."""

from typing import Any

import torch
from torch import Tensor

from tsgen.evaluation.metrics.base import WindowMetric, sample_indices
from tsgen.evaluation.metrics.batched_gru import BatchedGRU, append_constant, gather_windows

BATCH_SIZE = 128


class DiscriminativeScore(WindowMetric):
    """|accuracy - 0.5| of a small GRU that classifies windows as real or synthetic (Yoon et al. 2019).

    `compute` returns a tensor of shape (repeats,). 0 is best, and 0.5 is worst.

    Parameters
    ----------
    repeats : int
        The number of independently trained classifiers.
    steps : int
        The number of Adam steps for each classifier.
    channels_per_unit : int
        The GRU's width is the channel count divided by this.
    **options : dict
        The parameters of `WindowMetric`.

    Examples
    --------
    >>> import torch, tsgen.evaluation
    >>> metric = tsgen.evaluation.DiscriminativeScore(repeats=2, steps=10)
    >>> metric.update(torch.rand(50, 8, 2), torch.rand(50, 8, 2))
    >>> metric.compute().shape
    torch.Size([2])
    """

    def __init__(
        self, repeats: int = 10, steps: int = 2000, channels_per_unit: int = 2, **options: Any
    ) -> None:
        super().__init__(**options)
        self.repeats, self.steps, self.channels_per_unit = repeats, steps, channels_per_unit

    @torch.inference_mode()
    def compare_windows(self, real: Tensor, synthetic: Tensor, rng: torch.Generator) -> Tensor:
        count, channels = min(len(real), len(synthetic)), real.shape[-1]
        pool = append_constant(torch.cat([real, synthetic]))
        # (R, 2, count): a permutation of the real and of the synthetic windows for each repeat.
        order = torch.stack(
            [
                torch.stack(
                    [
                        sample_indices(count, len(real), rng),
                        len(real) + sample_indices(count, len(synthetic), rng),
                    ]
                )
                for _ in range(self.repeats)
            ]
        )
        training, test = order.tensor_split([max(1, int(0.8 * count))], dim=2)
        network = BatchedGRU(
            self.repeats, channels, max(1, channels // self.channels_per_unit), 1, rng, real.device
        )
        signs = real.new_tensor([[1.0], [-1.0]])

        def compute_margins(inputs: Tensor) -> Tensor:
            return network.forward(inputs, 1).view(self.repeats, 2, -1) * signs

        def compute_gradients(indices: Tensor) -> list[Tensor]:
            inputs = gather_windows(pool, indices)
            # The loss is softplus(-margin), averaged over each class.
            d_logits = (-compute_margins(inputs)).sigmoid_() * (signs / -BATCH_SIZE)
            return network.compute_gradients(inputs, d_logits.view(1, self.repeats, -1, 1))

        draws = torch.randint(training.shape[2], (self.steps, self.repeats, 2, BATCH_SIZE), generator=rng)
        batches = training.expand(self.steps, -1, -1, -1).gather(3, draws).flatten(2)
        network.fit(batches.to(real.device), compute_gradients)
        chunks = (
            gather_windows(pool, chunk.flatten(1)) for chunk in test.to(real.device).split(BATCH_SIZE, dim=2)
        )
        is_correct = torch.cat([compute_margins(inputs) > 0 for inputs in chunks], 2)
        return (is_correct.float().mean((1, 2)) - 0.5).abs()


class PredictiveScore(WindowMetric):
    """The MAE on real data of a small GRU trained for next-step prediction on synthetic data (Yoon et al. 2019).

    `compute` returns a tensor of shape (repeats,). Lower is better.

    Parameters
    ----------
    whole_vector : bool
        Whether to predict every channel. Otherwise the last channel is predicted from the others.
    repeats : int
        The number of independently trained predictors.
    steps : int
        The number of Adam steps for each predictor.
    **options : dict
        The parameters of `WindowMetric`.

    Examples
    --------
    >>> import torch, tsgen.evaluation
    >>> metric = tsgen.evaluation.PredictiveScore(whole_vector=True, repeats=2, steps=10)
    >>> metric.update(torch.rand(50, 8, 2), torch.rand(50, 8, 2))
    >>> metric.compute().shape
    torch.Size([2])
    """

    def __init__(self, whole_vector: bool, repeats: int = 10, steps: int = 5000, **options: Any) -> None:
        super().__init__(**options)
        self.whole_vector, self.repeats, self.steps = whole_vector, repeats, steps

    @torch.inference_mode()
    def compare_windows(self, real: Tensor, synthetic: Tensor, rng: torch.Generator) -> Tensor:
        channels = real.shape[-1]
        inputs, outputs = (channels, channels) if self.whole_vector or channels == 1 else (channels - 1, 1)
        network = BatchedGRU(self.repeats, inputs, max(1, channels // 2), outputs, rng, real.device)

        def split_windows(windows: Tensor) -> tuple[Tensor, Tensor]:
            return append_constant(windows[:, :-1, :inputs]), windows[:, 1:, -outputs:].contiguous()

        def predict_batch(pair: tuple[Tensor, Tensor], indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Return the inputs, the predictions and their errors."""
            sequences, targets = (gather_windows(windows, indices) for windows in pair)
            predictions = network.forward(sequences, len(sequences)).sigmoid_()
            return sequences, predictions, torch.sub(predictions, targets, out=targets)

        def compute_gradients(indices: Tensor) -> list[Tensor]:
            sequences, predictions, errors = predict_batch(training, indices)
            d_predictions = errors.sign_().div_(errors[:, 0].numel())  # of the mean absolute error
            d_logits = torch.ops.aten.sigmoid_backward(d_predictions, predictions, grad_input=d_predictions)
            return network.compute_gradients(sequences, d_logits)

        training, test = split_windows(synthetic), split_windows(real)
        batches = torch.randint(len(synthetic), (self.steps, self.repeats, BATCH_SIZE), generator=rng)
        network.fit(batches.to(real.device), compute_gradients)
        chunks = torch.arange(len(real), device=real.device).expand(self.repeats, -1).split(BATCH_SIZE, dim=1)
        return torch.cat([predict_batch(test, chunk)[2].abs().mean((0, 3)) for chunk in chunks], 1).mean(1)
