"""Which labels of a column a saved model may hold."""

import math
from collections.abc import Sequence
from itertools import count

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.privacy.thresholds import MIN_GROUP_SIZE, count_holders

MAX_RARE_LABEL_LENGTH = 40  # characters; a longer label is free text unless it is common


def select_public_labels(holder_counts: Array, lengths: Array, is_state: Array, min_group_size: int) -> Array:
    """A mask of the labels that may be saved.

    Args:
        holder_counts: The number of series that hold each label.
        lengths: Each label's number of characters.
        is_state: Whether each label recurs and alternates with others, as a machine's mode does.
        min_group_size: The number of series that must share such a state.
    """
    shared_state = is_state & (holder_counts >= min_group_size) & (lengths <= MAX_RARE_LABEL_LENGTH)
    return (holder_counts >= MIN_GROUP_SIZE) | shared_state


def replace_rare_labels(values: Array, is_rare: Array) -> Array:
    """Give each row in the (R,) mask `is_rare` the label of a random other row, or NaN if there is none.

    `values` holds (R,) codes or (R, K) indicators. A generator would learn a hidden label as a gap.
    """
    is_missing = np.isnan(values).reshape(len(values), -1).any(1)
    donors, replaced = values[~is_rare & ~is_missing], values.copy()
    replaced[is_rare] = np.random.default_rng(0).choice(donors, is_rare.sum()) if len(donors) else np.nan
    return replaced


def mask_shared_codes(codes: Array, series_index: Array, min_group_size: int) -> Array:
    """A mask of the (R,) nonnegative `codes` that at least `min_group_size` series have."""
    return count_holders(codes, series_index, codes.max(initial=0) + 1)[codes] >= min_group_size


def get_pooled_label(labels: Sequence[object]) -> str | int:
    """The label of the rare codes in a sample. It is none of the public `labels`, and numeric if they all are."""
    numbers = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce")
    if numbers.empty or numbers.hasnans:
        return next(label for n in count(1) if (label := f"{'(' * n}rare{')' * n}") not in labels)
    number = min(math.floor(numbers.min()), 0) - 1
    return str(number) if isinstance(labels[0], str) else number
