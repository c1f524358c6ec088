"""Base class of the metrics that compare synthetic windows with real ones."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class WindowMetric(Metric):
    """The `torchmetrics.Metric` base class of the metrics that compare synthetic windows with real ones.

    It accumulates complete windows, and min-max scales both sets by each channel's real range.

    Parameters
    ----------
    seed : int
        The seed of the metric's subsampling and training.
    **options : dict
        Keyword arguments of `torchmetrics.Metric`.
    """

    higher_is_better = False
    full_state_update = False
    real: list[Tensor]
    synthetic: list[Tensor]
    real_rows: list[Tensor]
    synthetic_rows: list[Tensor]

    def __init__(self, seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        self.seed = seed
        for name in ("real", "synthetic", "real_rows", "synthetic_rows"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(
        self,
        real: Tensor,
        synthetic: Tensor,
        real_rows: Tensor | None = None,
        synthetic_rows: Tensor | None = None,
    ) -> None:
        """Add windows to both sets.

        Parameters
        ----------
        real, synthetic : Tensor of shape (windows, T, C)
            Windows without missing values. The two window counts may differ.
        real_rows : Tensor of shape (windows,), optional
            The index of each real window's first row in its source series, used to detect overlapping
            windows. By default the windows are treated as disjoint.
        synthetic_rows : Tensor of shape (windows,), optional
            The same indices for `synthetic`, if it consists of real windows, as in a control.
        """
        self.real.append(real)
        self.synthetic.append(synthetic)
        self.real_rows += [] if real_rows is None else [real_rows]
        self.synthetic_rows += [] if synthetic_rows is None else [synthetic_rows]

    def compute(self) -> Any:
        """Compute the metric on all the accumulated windows.

        Returns
        -------
        Tensor or dict of str to Tensor
            A scalar, unless the subclass documents another result.
        """
        real, synthetic = scale_by_real_range(
            _concatenate_state(self.real), _concatenate_state(self.synthetic)
        )
        return self.compare_windows(real, synthetic, torch.Generator().manual_seed(self.seed))

    def compare_windows(self, real: Tensor, synthetic: Tensor, rng: torch.Generator) -> Any:
        raise NotImplementedError

    def get_first_rows(self, real: Tensor) -> tuple[Tensor, Tensor | None]:
        disjoint_rows = torch.arange(len(real), device=real.device) * real.shape[1]
        return (
            _concatenate_state(self.real_rows) if len(self.real_rows) else disjoint_rows,
            _concatenate_state(self.synthetic_rows) if len(self.synthetic_rows) else None,
        )


def scale_by_real_range(real: Tensor, synthetic: Tensor) -> tuple[Tensor, Tensor]:
    # Reducing over the windows first keeps the inner loops long.
    low, high = real.amin(0).amin(0), real.amax(0).amax(0)
    if real.dtype == torch.float32 and (low == 0).all() and ((high == 1) | (high == 0)).all():
        return real, synthetic.float()  # already scaled; avoid a copy
    span = (high - low).where(high > low, 1.0)
    return (real - low).div_(span).float(), (synthetic - low).div_(span).float()


def sample_indices(count: int, total: int, rng: torch.Generator) -> Tensor:
    """Sample up to `count` indices from range(total) without replacement, in random order."""
    return torch.randperm(total, generator=rng)[:count]


def _concatenate_state(parts: list[Tensor]) -> Tensor:
    return parts[0] if isinstance(parts, list) and len(parts) == 1 else dim_zero_cat(parts)
