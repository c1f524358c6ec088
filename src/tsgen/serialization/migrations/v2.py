"""The upgrade of a format 2 record (tsgen 0.2.0) to format 3, which renamed the stored fields."""

import json
import re
from collections.abc import Mapping
from typing import Any

from tsgen.data.series import Array
from tsgen.models.array_tree import add_prefix, pack_tree, split_by_prefix

CODEC_FIELDS = {
    "series": "series_count",
    "staged": "has_position_covariate",
    "population": "static_copula",
    "gaps": "missingness",
    "form": "table_format",
    "spread": "pivot_labels",
    "spelling": "time_format",
    "clock": "time_axis",
    "grain": "granularity",
    "spreads": "scales",
    "stand_in": "placeholder",
    "usual": "typical_range",
    "codes": "sentinels",
    "leads_to": "reachability",
    "shares": "fractions",
    "static_shares": "static_fractions",
    "usual_gap": "typical_difference",
    "face": "time_of_day",
    "days": "date_format",
    "joiner": "separator",
    "around": "affixes",
}
# The keys of these fields are the user's labels and column names.
USER_KEYED_FIELDS = {"levels", "bounds", "static_shares", "targets", "signs", "parts", "form", "options"}
TIME_FORMAT_KINDS = {"written": "text", "typed": "native"}
HELD_OUT_FIELDS = {"sentence": "description", "cells": "cell_count", "linear": "baseline_error"}
ROWWISE_FIELDS = {
    "indicated": "indicator_levels",
    "steps": "changes",
    "empty": "missing",
    "exact": "point_masses",
    "whole": "is_integer",
    "binding": "is_upper_bound",
    "shortest": "min_length",
    "longest": "max_length",
    "landmarks": "event_times",
    "opening": "first_row",
    "ending": "termination",
    "later": "later_rows",
}
LOW_FREQUENCY_FIELDS = {
    "yardstick": "reference_cdfs",
    "dated": "is_dated",
    "crossed": "has_interactions",
    "bends": "trend_term_count",
    "heaps": "point_masses",
    "units": "inverse_transform",
    "traits": "random_effects",
    "seasons": "basis",
    "weather": "residual_process",
    "steps": "step_sizes",
    "restlessness": "variogram",
    "own": "series_effects",
    "rows": "max_row_count",
}
STACKED_FIELDS = {
    "scaling": "scaler",
    "knees": "asinh_scales",
    "spreads": "scales",
    "statics": "static_encoder",
    "panel": "experts",
    "trust": "gate_weights",
    "held_out": "held_out_errors",
    "first": "first_weight",
    "second": "second_weight",
    "last": "last_weight",
    "neighbours": "local_interpolation",
    "least_units": "min_units",
    "seasons": "seasonal",
    "peers": "cross_series",
    "shared": "used",
    "alike": "has_similar_series",
    "columns": "cross_channel",
    "relatives": "correlated_channels",
    "population": "pooled_regression",
    "analogues": "similar_periods",
}
# Regular expressions for the names of built-in networks' weights.
WEIGHT_NAMES = {
    r"^gaussianiser\.": "normal_transform.",
    r"^widening$": "dispersion_factor",
    r"\.steer\.": ".modulation.",
    r"\.network\.clock\.": ".network.embed_time.",
    r"\.gaussian\.over_channels$": ".gaussian.channel_basis",
    r"\.gaussian\.over_time$": ".gaussian.time_basis",
    r"\.(over_time|clock)$": ".time_weights",
    r"\.log_shares$": ".log_weights",
    r"\btrust$": "blend_weights",
    r"\bnetwork\.centre$": "network.mean",
    r"\bnetwork\.spread$": "network.scale",
    r"\bnetwork\.across\.": "network.cross_channel.",
    r"\.features\.into$": ".features.forward_matrix",
    r"\.features\.back$": ".features.inverse_matrix",
}


def upgrade_record(fields: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """Return the fields of a `ModelRecord`, with its `arrays` unless those are empty."""
    codec, schema = fields["codec"], fields["data_schema"]
    held_out = codec and codec.pop("held_out", None)
    fields = fields | {
        "data_schema": _rename_keys(schema, {"leader": "group_index"}),
        "codec": codec and _upgrade_codec(codec),
        "held_out": _rename_keys(held_out, HELD_OUT_FIELDS),
    }
    if "." in fields["kind"]:  # an outside model names its own settings and weights
        return fields | {"arrays": arrays}
    fields["settings"].pop("adversarial_share", None)
    if fields["kind"] == "stacked":
        fields["settings"]["cohort"] = False
    upgrade_arrays = {"rowwise": _upgrade_rowwise, "stacked": _upgrade_stacked}
    return fields | {"arrays": arrays and upgrade_arrays.get(fields["kind"], _upgrade_network)(arrays)}


def _rename_keys(tree: Any, names: Mapping[str, str]) -> Any:
    if isinstance(tree, list):
        return [_rename_keys(node, names) for node in tree]
    if not isinstance(tree, dict):
        return tree
    return {names.get(key, key): _rename_keys(node, names) for key, node in tree.items()}


def _upgrade_codec(tree: Any) -> Any:
    if isinstance(tree, list):
        return [_upgrade_codec(node) for node in tree]
    if not isinstance(tree, dict):
        return tree
    names = CODEC_FIELDS | {"usual": "modal_state"} if tree.get("kind") == "ending" else CODEC_FIELDS
    if tree.get("kind") in TIME_FORMAT_KINDS:
        tree = tree | {"kind": TIME_FORMAT_KINDS[tree["kind"]]}
    return {
        names.get(key, key): node if key in USER_KEYED_FIELDS else _upgrade_codec(node)
        for key, node in tree.items()
    }


def _upgrade_packed_tree(arrays: dict[str, Array], names: Mapping[str, str]) -> dict[str, Array]:
    buffers = dict(arrays)
    return pack_tree(_rename_keys(json.loads(buffers.pop("outline").tobytes()), names)) | buffers


def _upgrade_rowwise(arrays: dict[str, Array]) -> dict[str, Array]:
    return _upgrade_packed_tree(arrays, ROWWISE_FIELDS)


def _upgrade_network(arrays: dict[str, Array]) -> dict[str, Array]:
    low_frequency, weights = split_by_prefix(arrays, "slow.")
    for pattern, replacement in WEIGHT_NAMES.items():
        weights = {re.sub(pattern, replacement, name): array for name, array in weights.items()}
    low_frequency = low_frequency and _upgrade_packed_tree(low_frequency, LOW_FREQUENCY_FIELDS)
    return weights | add_prefix(low_frequency, "low_frequency.")


def _upgrade_stacked(arrays: dict[str, Array]) -> dict[str, Array]:
    """Format 2 has one array for each dotted attribute path."""
    network, arrays = split_by_prefix(arrays, "gapfill.")
    tree: dict[str, Any] = {}
    for key, array in arrays.items():
        *path, leaf = key.split(".")
        node = tree
        for name in path:
            node = node.setdefault(STACKED_FIELDS.get(name, name), {})
        node[leaf if leaf == "columns" else STACKED_FIELDS.get(leaf, leaf).replace("alone", "isolated")] = (
            array
        )
    tree["max_step_count"] = int(tree.pop("longest_jump"))
    directions = {"both_sides": False, "past_only": True}
    tree["ensembles"] = {past_only: tree.pop(name) for name, past_only in directions.items() if name in tree}
    return pack_tree(tree) | add_prefix(_upgrade_network(network), "gapfill.")
