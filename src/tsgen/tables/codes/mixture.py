"""A code's distribution given the other codes of its series, as a mixture that is sampled in constant time.

A component selects a group of levels: all of them, those with a prefix, or a single one. A level is then drawn
from the group by its base frequency.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.tables.codes.features import FeatureKey, Features
from tsgen.tables.codes.history import CodeHistory, Scope

GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples modulo 1 are evenly spread
BASE_CANDIDATE_RATIO = 6  # to the candidate count of any other component


class RepeatComponent(ArraySerializable, frozen=True):
    """The group of a random code within `window` cells of the same series."""

    depth: int  # index in `CodeMixture.groupings`
    window: int
    weights: SerializableArray  # by bucket


class PairComponent(ArraySerializable, frozen=True):
    """A sparse table of groups by key, in compressed sparse row format."""

    depth: int
    source: int | FeatureKey  # the key is the group of the neighbor at this offset, or this feature
    keys: SerializableArray  # sorted
    offsets: SerializableArray
    groups: SerializableArray
    weights: SerializableArray

    @cached_property
    def cumulative_weights(self) -> Array:
        return np.r_[0, self.weights.cumsum()]

    def draw_groups(self, keys: Array, uniforms: Array) -> tuple[Array, Array]:
        """Return the total weight of each of the (N,) `keys`, and its groups at the (N, K) quantiles."""
        indices = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        low, high = (self.cumulative_weights[self.offsets[indices + step], None] for step in (0, 1))
        entries = self.cumulative_weights.searchsorted(low + uniforms * (high - low), "right") - 1
        return (high - low)[:, 0] * (self.keys[indices] == keys), self.groups.take(entries, mode="clip")


def get_pair_keys(
    source: int | FeatureKey, grouping: Array, history: CodeHistory, features: Features
) -> Array:
    """Return each query's key for a `PairComponent`, or NaN."""
    if isinstance(source, tuple):
        return features[source]
    neighbors = history.get_neighbors(np.array([source]))[:, 0]
    return np.where(neighbors < 0, np.nan, grouping.take(neighbors, mode="clip"))


class CodeMixture(ArraySerializable, frozen=True):
    """The last level pools the rare codes. Any higher code is a rare one of the table at hand."""

    groupings: SerializableArray  # (depths, levels), nondecreasing; from one group to one for each level
    frequencies: SerializableArray  # of the codes that neither repeat nor follow from another
    weights: SerializableArray  # of `frequencies`, by bucket
    repeat_rates: SerializableArray  # relative, by level: a chronic diagnosis recurs, and a fracture does not
    unique_scope: Scope | None  # within which no public code occurs twice
    repeats: list[RepeatComponent]
    pairs: list[PairComponent]

    @cached_property
    def cumulative_frequencies(self) -> Array:
        return np.r_[0, self.frequencies.cumsum()]

    @cached_property
    def group_bounds(self) -> list[Array]:
        """By depth, the cumulative frequency at each group's start and at the last one's end."""
        return [self.cumulative_frequencies[x.searchsorted(np.arange(x[-1] + 2))] for x in self.groupings]

    def iter_candidates(
        self, history: CodeHistory, features: Features, count: int, shifts: Array
    ) -> Iterator[tuple[Array, Array, bool]]:
        """Yield each component's (N, K) candidates, their weights, and whether they are repeats.

        K is a multiple of `count`. The candidates are stratified, and the (2, N, 1) uniform `shifts` randomize them.
        """
        buckets, level_depth = history.buckets, len(self.groupings) - 1
        uniforms = (np.arange(count) + shifts[0]) / count

        def expand_groups(depth: int, groups: Array, weights: Array) -> tuple[Array, Array, bool]:
            codes, bounds = groups, self.group_bounds[depth]
            if depth < level_depth:
                quantiles = (shifts[1] + GOLDEN_RATIO * np.arange(groups.shape[1])) % 1
                targets = bounds[groups] + quantiles * (bounds[groups + 1] - bounds[groups])
                codes = self.cumulative_frequencies[1:-1].searchsorted(targets, "right")
            return codes, weights / codes.shape[1], False

        root = np.zeros((1, BASE_CANDIDATE_RATIO * count), int)
        yield expand_groups(0, root, self.weights[buckets, None])
        for pair in self.pairs:
            keys = get_pair_keys(pair.source, self.groupings[pair.depth], history, features)
            totals, groups = pair.draw_groups(keys, uniforms)
            yield expand_groups(pair.depth, groups, totals[:, None])
        for repeat in self.repeats:
            codes = history.pick_codes(repeat.window, uniforms)
            weights = repeat.weights[buckets, None] * (codes >= 0)
            if repeat.depth == level_depth:
                yield codes.clip(min=0), weights * self.repeat_rates.take(codes, mode="clip") / count, True
            else:
                groups = self.groupings[repeat.depth].take(codes, mode="clip")
                yield expand_groups(repeat.depth, groups, weights)

    def mask_duplicates(self, history: CodeHistory, codes: Array) -> Array:
        """Return a mask of the (N, K) candidates that `unique_scope` excludes."""
        is_duplicate = np.zeros(codes.shape, bool)
        for queries, neighbors in history.iter_scope_codes(self.unique_scope) if self.unique_scope else ():
            is_duplicate[queries] |= codes[queries] == neighbors[:, None]
        return is_duplicate & (codes != len(self.frequencies) - 1)
