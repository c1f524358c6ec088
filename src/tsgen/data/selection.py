"""Boolean indexing with a packed and a padded form."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tsgen.data.static_shapes import get_static_shapes


@dataclass(frozen=True)
class Selection:
    """The cells that `mask` marks, as N rows in row-major order.

    With static shapes every cell gets a row, and `is_selected` tells which rows count.
    """

    mask: Tensor
    indices: Tensor | None  # (N, mask.dim()), or None with static shapes

    @classmethod
    def from_mask(cls, mask: Tensor) -> Selection:
        return cls(mask, None if get_static_shapes() else mask.nonzero())

    @property
    def is_selected(self) -> Tensor:
        """(N,) booleans."""
        return self.mask.flatten() if self.indices is None else self.mask.new_ones(len(self.indices))

    def split(self, row_count: int) -> list[Selection]:
        """Split into consecutive chunks of at most `row_count` rows. The padded form stays whole."""
        if self.indices is None:
            return [self]
        return [replace(self, indices=chunk) for chunk in self.indices.split(row_count)]

    def gather(self, tensor: Tensor) -> Tensor:
        """Return the (N, ...) rows of a tensor whose leading dimensions broadcast to the mask's."""
        rank = self.mask.dim()
        if self.indices is None:
            return tensor.expand(*self.mask.shape, *tensor.shape[rank:]).flatten(0, rank - 1)
        # Indexing the expanded tensor would allocate a gradient of the expanded size.
        flat_index = torch.zeros_like(self.indices[:, 0])
        for size, index in zip(tensor.shape, self.indices.unbind(1), strict=False):
            if size > 1:
                flat_index = index.add(flat_index, alpha=size)
        return tensor.flatten(0, rank - 1).index_select(0, flat_index)

    def scatter(self, tensor: Tensor, rows: Tensor) -> Tensor:
        """Return a copy of `tensor` with the (N, ...) `rows` in the selected cells."""
        if self.indices is None:
            mask = self.mask.view(*self.mask.shape, *[1] * (rows.dim() - 1))
            return rows.reshape(tensor.shape).where(mask, tensor)
        return tensor.index_put(self.indices.unbind(1), rows)
