"""Random numbers stratified across series, to reduce the Monte Carlo variance of a sample.

The marginal distribution of each series is the same as with independent random numbers.
"""

import numpy as np
from scipy.special import ndtri

from tsgen.data.series import Array

INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sample_stratified_normals(keys: Array, rng: np.random.Generator) -> Array:
    """Assign a randomly shifted lattice in the order of `keys`, so similar keys get evenly spread values."""
    normals = np.empty(len(keys))
    normals[_argsort_with_random_ties(keys, rng)] = ndtri(
        (rng.random() + INVERSE_GOLDEN_RATIO * np.arange(len(keys))) % 1
    )
    return normals


def sample_systematic_bernoulli(probabilities: Array, rng: np.random.Generator) -> Array:
    """Among similar `probabilities`, the number of events is within one of its expectation."""
    order, events = _argsort_with_random_ties(probabilities, rng), np.empty(len(probabilities), bool)
    totals = rng.random() + probabilities[order].cumsum()
    events[order] = totals % 1 < probabilities[order]
    return events


def _argsort_with_random_ties(keys: Array, rng: np.random.Generator) -> Array:
    return np.lexsort((rng.random(len(keys)), keys))
