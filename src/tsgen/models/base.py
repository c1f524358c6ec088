"""Base classes of the torch models. A subclass declares its networks and phases, and computes its losses."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import torch
from lightning import LightningModule
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.data.schema import Schema
from tsgen.data.series import Array, HeldOutSeries, Series
from tsgen.data.static_shapes import get_static_shapes
from tsgen.data.windows import Windows
from tsgen.errors import DivergedError, TsgenError
from tsgen.models.devices import choose_device
from tsgen.models.inference.window_imputation import impute_series_quantiles
from tsgen.models.inference.window_sampling import sample_series
from tsgen.models.protocols import Capability, SeriesModel
from tsgen.models.seeding import BUILD_STREAM, fork_seeded_rng
from tsgen.settings import UnitFraction


@dataclass(frozen=True)
class Phase:
    """One stage of training, such as pre-training.

    Parameters
    ----------
    name : str
        The name in the progress bar and in error messages.
    step : callable
        Runs one iteration on a `Batch`, and calls `Model.update` for each optimizer step.
    iterations : int
        The number of iterations without a time budget.
    setting : str
        The name of the setting that stores `iterations`, for replaying a budgeted run.
    share : float
        The phase's relative weight in the division of a time budget.
    begin : callable, optional
        Called without arguments before the phase's first iteration.
    """

    name: str
    step: Callable[[Batch], None]
    iterations: int
    setting: str  # the name of the setting that holds `iterations`, for replaying a budgeted run
    share: float = 1.0  # relative weight in the division of a time budget
    begin: Callable[[], None] | None = None


class Model(LightningModule, SeriesModel):
    """The `LightningModule` base class of `Generator` and `Imputer`.

    A subclass defines a nested `Settings` class with its YAML keys, and overrides `build`, `make_optimizers`
    and `phases`. The class keyword `supports_cuda_graphs=True` declares that its steps can be captured as
    CUDA graphs.

    Parameters
    ----------
    schema : Schema
        The metadata of the training data.
    **settings : dict
        The fields of `Settings`. An unknown or invalid field raises `TsgenError`.

    Attributes
    ----------
    schema : Schema
        The metadata of the training data.
    settings : Settings
        The validated settings.
    iteration, phase_iteration : int
        The number of completed iterations in the run, and in the current phase.
    progress : float
        The completed fraction of the current phase.
    """

    class Settings(SeriesModel.Settings):
        batch_size: PositiveInt = 1  # this model's default; data.batch_size overrides it
        keep_structure: bool = False  # enforce each channel's range and discrete levels, and equal duplicates
        average: UnitFraction = 0.0  # horizon of the weights' moving average, as a fraction of the run
        clip_gradients: bool = True
        lr_warm_up: bool = True
        lr_decay: bool = True

    settings: Settings
    group_indices: Tensor
    max_gradient_norm = 1.0
    decay_fraction = 0.5  # the final fraction of each phase, over which the learning rates decay to zero

    # The training schedule updates these.
    phase: Phase
    iteration = 0
    phase_iteration = 0
    progress = 0.0  # completed fraction of the phase

    supports_cuda_graphs: ClassVar[bool] = False
    static_step: Callable[[Batch], None] | None = None  # set while training with static shapes

    def __init_subclass__(cls, supports_cuda_graphs: bool = False, **options: Any) -> None:
        """Inherit the capabilities of all bases except CUDA_GRAPHS: a graph would freeze a subclass's Python state."""
        super().__init_subclass__(**options)
        cls.supports_cuda_graphs = supports_cuda_graphs
        for base in cls.__bases__:
            if issubclass(base, SeriesModel):
                cls.capabilities |= base.capabilities
        cls.capabilities &= ~Capability.CUDA_GRAPHS
        if supports_cuda_graphs:
            cls.capabilities |= Capability.CUDA_GRAPHS

    def __init__(self, schema: Schema, **settings: Any) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.schema = schema
        self.settings = self.Settings(**settings)
        self.losses: dict[str, float] = {}
        self.register_buffer(
            "group_indices", torch.from_numpy(schema.per_channel("group_index")), persistent=False
        )
        self.build()

    @property
    def serializable_model(self) -> SeriesModel:
        """The model to serialize: this module, or the NumPy model that it adapts."""
        return self

    def to_arrays(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    @classmethod
    def restore(cls, schema: Schema, settings: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        with fork_seeded_rng(0, BUILD_STREAM):
            model = cls(schema, **settings)
        expected_shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
        actual_shapes = {name: array.shape for name, array in arrays.items()}
        if mismatches := sorted(expected_shapes.items() ^ actual_shapes.items()):
            raise TsgenError(f"The weight '{mismatches[0][0]}' is missing, unknown or of the wrong shape.")
        model.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return model.eval()

    def move_to_device(self, device: str) -> None:
        self.to(choose_device(device))

    def build(self) -> None:
        """Create the networks from `self.schema` and `self.settings`."""

    def phases(self) -> list[Phase]:
        """Return the list of training phases, in order."""
        return []

    def make_optimizers(self) -> Mapping[str, Optimizer]:
        """Return the optimizers, as a mapping from the names that `update` takes."""
        return {}

    def prepare_training(self, data: Windows) -> None:
        """Fit the closed-form components, before the first phase."""

    @property
    def is_overfitted(self) -> bool:
        """Whether the current phase should stop early."""
        return False

    def estimate_finish_seconds(self, budget: float) -> float:
        """Return the approximate part of `budget`, in seconds, to reserve for `finish_training`."""
        return 0.0

    def finish_training(self, data: Windows, deadline: float) -> None:
        """Fit the components that depend on the final weights, if possible by `deadline` (`time.perf_counter()`)."""

    def configure_optimizers(self) -> list[Optimizer]:
        self.named_optimizers = self.make_optimizers()
        for optimizer in self.named_optimizers.values():
            for group in optimizer.param_groups:
                group["peak_lr"] = group["lr"]
        return list(self.named_optimizers.values())

    def before_step(self) -> None:
        """Update the state that is not learned by gradients. Every rank has the same RNG state here."""

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch.to(device)  # Lightning's default implementation copies the whole dataclass first

    def training_step(self, batch: Batch) -> None:
        (self.static_step or self.run_step)(batch)

    def run_step(self, batch: Batch) -> None:
        self.phase.step(batch)

    def get_step_variant(self) -> Hashable:
        """Return every Python value that the phase's next step branches on. Each variant gets its own graph."""
        return None

    def update(
        self, optimizer_name: str, loss: Tensor, log_as: str | None = None, condition: Tensor | None = None
    ) -> None:
        """Take one step of the named optimizer. Parameters of other optimizers get no gradient.

        Parameters
        ----------
        optimizer_name : str
            A key of the mapping that `make_optimizers` returns.
        loss : Tensor of shape ()
            The loss to minimize.
        log_as : str, optional
            The loss's name in the logs. The default is `optimizer_name`.
        condition : Tensor of shape (), optional
            The step is skipped unless this is positive. Under DDP, its mean over the ranks is used.

        Raises
        ------
        TsgenError
            If the loss or its gradient is not finite.
        """
        optimizer, static = self.named_optimizers[optimizer_name], get_static_shapes()
        record_loss = partial(self._record_loss, log_as or optimizer_name)
        if condition is not None and not static and self.agreed(condition) <= 0:
            record_loss(self.agreed(loss))
            return
        gradient_norm = self._compute_gradients(optimizer, loss)
        checked_loss = loss.detach() + 0 * gradient_norm  # NaN unless the gradient is finite too
        if static:
            static.defer_read(checked_loss, record_loss)
            # A fused optimizer skips its step on the device when this flag is set, as it does for GradScaler.
            skip = (
                None if condition is None else (self.trainer.strategy.reduce(condition.detach()) <= 0).float()
            )
            vars(optimizer)["found_inf"] = skip
        else:
            record_loss(self.agreed(checked_loss))
            for group in optimizer.param_groups:
                group["lr"] = self.get_learning_rate(group)
        optimizer.step()

    def get_learning_rate(self, group: Mapping[str, Any]) -> float:
        """Return this iteration's learning rate for an optimizer's parameter group."""
        warm_up = min(1.0, (self.phase_iteration + 1) / 20) if self.settings.lr_warm_up else 1.0
        decay = min(1.0, (1 - self.progress) / self.decay_fraction) if self.settings.lr_decay else 1.0
        return group["peak_lr"] * warm_up * decay

    def _compute_gradients(self, optimizer: Optimizer, loss: Tensor) -> Tensor:
        """Set the gradients of the optimizer's parameters, and return their norm before clipping."""
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        optimizer.zero_grad()
        self.manual_backward(loss, inputs=parameters)
        if self.trainer.world_size > 1:
            self._average_gradients(parameters)
        if self.settings.clip_gradients:
            return nn.utils.clip_grad_norm_(parameters, self.max_gradient_norm, foreach=True)
        return nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None], foreach=True)

    def _record_loss(self, label: str, value: float) -> None:
        if not math.isfinite(value):
            raise DivergedError(f"the {label} loss is not finite")
        self.losses[label] = value

    def agreed(self, value: Tensor | float) -> float:
        """Return the all-reduced mean of `value`. Branch on the result, or the ranks' control flow would diverge."""
        local_value = value.item() if isinstance(value, Tensor) else value
        if self.trainer.world_size == 1:
            return local_value
        tensor = torch.tensor(local_value, dtype=torch.float64, device=self.device)
        return float(self.trainer.strategy.reduce(tensor))

    def _average_gradients(self, parameters: list[Tensor]) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        mean = self.trainer.strategy.reduce(torch.cat([gradient.flatten() for gradient in gradients]))
        for parameter, chunk in zip(parameters, mean.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = chunk.view_as(parameter)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["iteration"] = self.iteration

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.iteration = checkpoint["iteration"]


class Generator(Model):
    """A `Model` that samples new windows. A subclass overrides `sample`."""

    capabilities = Capability.GENERATES

    def sample(self, template: Batch) -> Tensor:
        """Sample one window for each window of `template`.

        Parameters
        ----------
        template : Batch
            The times, lengths, static features and covariates to sample for.

        Returns
        -------
        Tensor of shape (B, T, C)
            Standardized values.
        """
        raise NotImplementedError

    def generate(self, template: Series, seed: int) -> Array:
        with fork_seeded_rng(seed):
            return sample_series(self, template)


class Imputer(Model):
    """A `Model` that imputes missing cells. A subclass overrides `estimate`, or `impute` if it has several draws."""

    capabilities = Capability.IMPUTES

    def fill(self, series: Series, levels: Sequence[float], past_only: bool, seed: int) -> Array:
        return impute_series_quantiles(self, series, levels, True, past_only, conform=True, seed=seed)

    @property
    def has_intervals(self) -> bool:
        return self.draws > 1

    @property
    def draws(self) -> int:
        """The number of samples behind a point estimate and its interval; 1 for a deterministic model."""
        return 1

    def tune_on_windows(self, inputs: Batch, target: Batch) -> None:
        """Tune after training, on windows in which `target` holds the cells that are held out of `inputs`."""

    def tune_on_series(self, held_out: HeldOutSeries) -> None:
        """Tune after training, for a model that imputes whole series instead of windows."""

    def impute(self, batch: Batch, draws: int = 1) -> Tensor:
        """Return (draws, B, T, C) imputed values. Observed cells are bitwise unchanged."""
        return batch.values.where(batch.mask, self.estimate(batch)).expand(draws, -1, -1, -1)

    def estimate(self, batch: Batch) -> Tensor:
        """Estimate every cell of `batch`.

        Parameters
        ----------
        batch : Batch
            Windows whose values are zero where `batch.mask` is false.

        Returns
        -------
        Tensor of shape (B, T, C)
            Standardized point estimates. Only those of missing cells are used.
        """
        raise NotImplementedError


def adam(networks: Iterable[nn.Module], rate: float, momentum: float = 0.9, decay: float = 0.0) -> Optimizer:
    """Create a fused AdamW optimizer that a CUDA graph can capture. Its second-moment decay is 0.99.

    Parameters
    ----------
    networks : iterable of torch.nn.Module
        The modules whose trainable parameters are optimized.
    rate : float
        The peak learning rate.
    momentum : float
        The first-moment decay.
    decay : float
        The weight decay.

    Returns
    -------
    torch.optim.Optimizer
    """
    parameters = [
        parameter for network in networks for parameter in network.parameters() if parameter.requires_grad
    ]
    return torch.optim.AdamW(parameters, rate, (momentum, 0.99), weight_decay=decay, fused=True)
