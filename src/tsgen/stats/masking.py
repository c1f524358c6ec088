"""Random masks in NumPy. True marks a cell or a row that is selected."""

from typing import Literal

import numpy as np

from tsgen.data.series import Array

DropMode = Literal["steps", "cells", "blocks"]
BLOCK_STEPS = (4, 12)
MAX_SHIFTED_FRACTION = 0.25  # of one channel's observations


def sample_drop_mask(observed: Array, rate: float, mode: DropMode, rng: np.random.Generator) -> Array:
    """The fraction `rate` of the (R, C) `observed` cells: whole steps, single cells, or outages of one channel."""
    rows, channels = observed.shape
    if mode == "steps":
        return observed & (rng.permutation(rows) < round(rate * rows))[:, None]
    if mode == "cells":
        draws = rng.random(observed.shape)
    else:
        # The cells of a run share one draw, so that the run is dropped as a whole.
        lengths = rng.integers(*BLOCK_STEPS, endpoint=True, size=observed.size // BLOCK_STEPS[0] + 1)
        draws = np.repeat(rng.random(len(lengths)), lengths)[: observed.size].reshape(channels, rows).T
    count = round(rate * observed.sum())
    if count == 0:
        return np.zeros_like(observed)
    return observed & (draws <= np.partition(draws[observed], count - 1)[count - 1])


def sample_block_mask(row_count: int, rate: float, block_length: int, rng: np.random.Generator) -> Array:
    """(row_count,) consecutive blocks of `block_length` rows, each selected with probability `rate`."""
    return (rng.random(row_count // block_length + 1) < rate).repeat(block_length)[:row_count]


def sample_shifted_gaps(
    observed: Array,
    rate: float,
    block_length: int,
    rng: np.random.Generator,
    rows: Array | slice = slice(None),
    period: int = 1,
) -> Array:
    """Up to about `rate` of the (R, C) `observed` cells, in the pattern of the gaps, shifted circularly in `rows`.

    With a `period`, the shift is a multiple of it, and it counts all rows.
    """
    shifted, gaps = np.zeros_like(observed), ~observed[rows]
    if period > 1:
        shifted[rows] = gaps
        shifted = np.roll(shifted, period * rng.integers(len(observed) // period + 1), axis=0)
    else:
        shifted[rows] = np.roll(gaps, rng.integers(len(gaps)), axis=0)
    shifted &= observed
    # The pattern of a mostly missing channel would select nearly all of its observations.
    channel_rates = MAX_SHIFTED_FRACTION * observed.sum(0) / shifted.sum(0).clip(1)
    block_rates = channel_rates.clip(max=rate * observed.sum() / max(1, shifted.sum()))
    is_selected = rng.random((len(observed) // block_length + 1, 1)) < block_rates
    return shifted & is_selected.repeat(block_length, 0)[: len(observed)]


def sample_run_mask(size: int, rate: float, max_length: float, rng: np.random.Generator) -> Array:
    """(size,) runs with log-uniform lengths up to `max_length`, which cover about the fraction `rate`."""
    count = rng.poisson(rate * size * np.log(max_length) / (max_length - 1))
    lengths = np.ceil(max_length ** rng.random(count)).astype(int)
    starts = rng.integers(1 - lengths, size)
    opened, closed = (
        np.bincount(index.clip(0, size), minlength=size + 1) for index in (starts, starts + lengths)
    )
    return (opened - closed).cumsum()[:size] > 0
