"""Gradient-boosted trees with early stopping on held-out series, stored as arrays."""

from typing import Any

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.models.rowwise.glm import GLMFamily, estimate_dispersion
from tsgen.optional_dependencies import import_lightgbm

TREE_DEPTH = 4
SPLIT_NODE_COUNT = 2**TREE_DEPTH - 1
MAX_CROSS_VALIDATION_ROWS = 5000
MIN_GAIN = 4.0  # in held-out log likelihood; a smaller gain is not significant
CHUNK_ROWS = 2048


class TreeEnsemble(ArraySerializable, frozen=True):
    """Complete binary trees. Node n has the children 2n + 1 and 2n + 2."""

    features: SerializableArray  # (trees, SPLIT_NODE_COUNT)
    thresholds: SerializableArray  # (trees, SPLIT_NODE_COUNT)
    leaves: SerializableArray  # (trees, SPLIT_NODE_COUNT + 1)

    def __call__(self, x: Array) -> Array:
        if len(x) > CHUNK_ROWS:
            return np.concatenate(
                [self(x[index : index + CHUNK_ROWS]) for index in range(0, len(x), CHUNK_ROWS)]
            )
        trees, cells = np.arange(len(self.leaves)), np.ascontiguousarray(x).ravel()
        rows, nodes = np.arange(len(x))[:, None] * x.shape[1], np.zeros(len(trees), int)
        for _ in range(TREE_DEPTH):
            index = trees * SPLIT_NODE_COUNT + nodes
            nodes = 2 * nodes + 1 + (cells[rows + self.features.take(index)] > self.thresholds.take(index))
        return self.leaves.take(trees * (SPLIT_NODE_COUNT + 1) + nodes - SPLIT_NODE_COUNT).sum(1)

    @classmethod
    def from_lightgbm(cls, roots: list[dict[str, Any]], weight: float) -> TreeEnsemble:
        """Convert the nested nodes of LightGBM's `dump_model`."""
        features = np.zeros((len(roots), SPLIT_NODE_COUNT), np.int16)
        # In float32, a threshold between two adjacent feature values can round to the greater one.
        thresholds = np.full((len(roots), SPLIT_NODE_COUNT), np.inf, np.float64)
        leaves = np.zeros((len(roots), SPLIT_NODE_COUNT + 1), np.float32)
        pending = [(tree, 0, root) for tree, root in enumerate(roots)]
        while pending:
            tree, index, node = pending.pop()
            if index >= SPLIT_NODE_COUNT:
                leaves[tree, index - SPLIT_NODE_COUNT] = weight * node["leaf_value"]
            elif "leaf_value" in node:
                pending.append((tree, 2 * index + 1, node))
            else:
                features[tree, index], thresholds[tree, index] = node["split_feature"], node["threshold"]
                pending += [
                    (tree, 2 * index + 1, node["left_child"]),
                    (tree, 2 * index + 2, node["right_child"]),
                ]
        return cls(features=features, thresholds=thresholds, leaves=leaves)


def fit_boosted_trees(
    x: Array, y: Array, init_score: Array, folds: Array, family: GLMFamily, rounds: int
) -> tuple[TreeEnsemble | None, Array]:
    """Return trees that improve on `init_score` for held-out series, or None, and the updated predictions.

    With few rows, the `folds` are cross-validated and the predictions are out-of-fold.
    """
    lightgbm = import_lightgbm()  # a saved model samples without it
    is_large = len(y) > MAX_CROSS_VALIDATION_ROWS
    validation_masks = [folds == 0] if is_large else [folds % 3 == fold for fold in range(3)]
    if not all(0 < mask.sum() < len(y) for mask in validation_masks):
        return None, init_score
    options = {
        "objective": family.objective,
        "learning_rate": 0.2,
        "max_depth": TREE_DEPTH,
        "num_leaves": SPLIT_NODE_COUNT + 1 if is_large else 8,
        "min_data_in_leaf": 30 if is_large else 10,
        "lambda_l2": 3.0,
        "max_bin": 127 if is_large else 63,
        "bin_construct_sample_cnt": 5000 if is_large else 600,
        "num_threads": 1,
        "force_col_wise": True,
        "verbosity": -1,
    }
    result = lightgbm.cv(
        options,
        lightgbm.Dataset(x, y, init_score=init_score, params=options),
        rounds,
        folds=[(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in validation_masks],
        callbacks=[lightgbm.early_stopping(5, verbose=False, min_delta=0.2 / len(y))],
        return_cvbooster=True,
    )
    models: Any = result["cvbooster"]
    predicted, is_validated = init_score.copy(), np.any(validation_masks, axis=0)
    for model, mask in zip(models.boosters, validation_masks, strict=True):
        rows = slice(None) if is_large else mask
        predicted[rows] += model.predict(
            x[rows], raw_score=True, num_iteration=models.best_iteration, num_threads=1
        )
    gain = (family.loss(y, init_score) - family.loss(y, predicted))[is_validated].sum()
    if gain < MIN_GAIN * estimate_dispersion(family, y, init_score):
        return None, init_score
    dumps = [model.dump_model(models.best_iteration)["tree_info"] for model in models.boosters]
    return TreeEnsemble.from_lightgbm(
        [tree["tree_structure"] for dump in dumps for tree in dump], 1 / len(validation_masks)
    ), predicted
