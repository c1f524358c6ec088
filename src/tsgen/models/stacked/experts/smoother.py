"""The most likely gaps under an autoregression of related channels on each other and on the regressors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsgen.data.series import Array
from tsgen.models.stacked.channel_correlation import cluster_channels
from tsgen.models.stacked.experts.base import Expert, ExpertOutputs, ExpertState
from tsgen.models.stacked.var_estimation import fit_var
from tsgen.models.stacked.var_posterior import VARInputs, VARPosterior

FIT_CELLS, MIN_FIT_ROWS, CHUNK_ROWS = 70_000, 2_000, 500
ROUNDS, REFIT_ROUNDS = 9, 3
ROWS_PER_TERM = 15
POSTERIOR_DRAWS = 16
INFLATION = 3.0  # of the posterior deviations, for the parameters of the gate and of the other experts
PROBES = 30  # draws that estimate each cell's standard deviation


class SmootherExpert(Expert):
    def fit(self, outputs: ExpertOutputs, rng: np.random.Generator) -> ExpertState:
        grid = outputs.grid
        # The solver's time grows with the square of the gaps within the model's order of each other.
        is_sparse = grid.observed.mean() < 0.5
        order = int(np.clip(np.log2(grid.median_length) - 1.5, 1, 2 if is_sparse else 8))
        labels = cluster_channels(grid, 5 if is_sparse else 10)
        size, observation_count = int(np.bincount(labels).max()), len(grid.observations) // len(labels)
        order = min(order, max(2, 32 // size), max(1, observation_count // (ROWS_PER_TERM * size)))
        # An equation regresses on the preceding channels. A rarely observed channel comes last, or the others'
        # equations would be fitted to its imputed values, and EM would barely converge.
        counts = grid.observation_counts.sum(1) + 1
        channel_order = np.argsort(np.log2(counts.max() / counts).astype(int), kind="stable")
        state = {"clusters": labels, "channel_order": channel_order}
        for label, (_, rows) in enumerate(_iter_clusters(state, outputs, sample=True)):
            var_fit = fit_var(rows, order, ROUNDS, rng, draws=POSTERIOR_DRAWS)
            state |= {f"equations{label}": var_fit.equations, f"deviations{label}": var_fit.deviations}
            if outputs.peer_regressors:  # a saved model may be given a series without its peers
                is_within_series = ~np.isin(
                    np.arange(rows.regressors.shape[1]) // rows.observed.shape[1], outputs.peer_regressors
                )
                without_peers = replace(rows, regressors=rows.regressors * is_within_series)
                state[f"isolated{label}"] = fit_var(without_peers, order, REFIT_ROUNDS, rng).equations
        return state

    def refit_state(
        self, state: ExpertState, outputs: ExpertOutputs, rng: np.random.Generator
    ) -> ExpertState:
        state = dict(state)
        for label, (_, rows) in enumerate(_iter_clusters(state, outputs, sample=True)):
            order = len(state[f"equations{label}"]) - 1
            state[f"equations{label}"] = fit_var(rows, order, REFIT_ROUNDS, rng).equations
        return state

    def add_outputs(self, state: ExpertState, outputs: ExpertOutputs) -> None:
        grid = outputs.grid
        outputs.filled, precision = grid.interpolated.copy(), np.ones(grid.observed.shape, np.float32)
        for label, (members, rows) in enumerate(_iter_clusters(state, outputs)):
            parts = [(f"equations{label}", rows, np.arange(len(grid.times)))]
            if outputs.isolated_rows is not None and outputs.isolated_rows.any():
                parts.append(
                    (
                        f"isolated{label}",
                        rows.select_rows(outputs.isolated_rows),
                        np.flatnonzero(outputs.isolated_rows),
                    )
                )
            for name, subset, flat_indices in parts:
                if not subset.observed.all():
                    posterior = VARPosterior(state[name], subset, grid.past_only)
                    cells = members[subset.missing_indices[1]], flat_indices[subset.missing_indices[0]]
                    outputs.filled[cells], precision[cells] = (
                        grid.interpolated[cells] + posterior.compute_mean(),
                        posterior.factor[0],
                    )
        # A cell's log conditional standard deviation, given the rest of its gap.
        deviation = -np.log(precision.take(outputs.cells.flat_indices))
        outputs.gate_features += [deviation, deviation - outputs.log_roughness]


@np.errstate(over="ignore", invalid="ignore")
def sample_standardized_errors(
    state: ExpertState, outputs: ExpertOutputs, count: int, rng: np.random.Generator
) -> Array:
    """(count, M) draws of the target cells' errors, over an estimate of their deviation: Student's t."""
    grid, errors = outputs.grid, np.zeros((count, len(outputs.cells.flat_indices)), np.float32)
    for label, (members, rows) in enumerate(_iter_clusters(state, outputs)):
        is_target = np.isin(outputs.cells.channels, members)
        if not is_target.any():
            continue
        missing_ranks = np.cumsum(~rows.observed).reshape(rows.observed.shape) - 1
        member_indices = (outputs.cells.channels[is_target, None] == members).argmax(1)
        gap_indices = missing_ranks[outputs.cells.rows[is_target], member_indices]
        equations, deviations = state[f"equations{label}"], state[f"deviations{label}"]
        posterior = VARPosterior(equations, rows, grid.past_only)
        mean = posterior.compute_mean()
        shifts = np.array(
            [
                VARPosterior(equations + step, rows, grid.past_only).compute_mean() - mean
                for step in deviations
            ]
        )
        shifts *= INFLATION / np.sqrt(len(shifts))
        # Held-out errors include those of the coefficients, so these correlate the draws without widening them.
        variance = sum(posterior.sample_noise(rng) ** 2 for _ in range(PROBES)) / PROBES + (shifts**2).sum(0)
        # Run forward from the past alone, equations that are barely known can explode.
        has_diverged = ~np.isfinite(variance)
        for draw in errors:
            error = (rng.normal(size=len(shifts)) @ shifts + posterior.sample_noise(rng)) / np.sqrt(variance)
            error[has_diverged] = rng.normal(size=has_diverged.sum())
            draw[is_target] = error[gap_indices]
    return errors


def _add_chunks_for_brief_channels(starts: Array, observed: Array) -> Array:
    """Add the densest chunk of each channel that has few observations in the chunks at `starts`."""
    for mask in observed:
        sums = np.r_[0, mask.cumsum()]
        counts = sums[CHUNK_ROWS:] - sums[:-CHUNK_ROWS]
        if counts[starts].sum() < counts.max():
            starts = np.r_[starts, counts.argmax()]
    return starts


def _iter_clusters(
    state: ExpertState, outputs: ExpertOutputs, sample: bool = False
) -> Iterator[tuple[Array, VARInputs]]:
    grid = outputs.grid
    row_indices: slice | Array = slice(None)
    position, remaining = grid.row_positions, grid.remaining_rows
    max_row_count = max(FIT_CELLS // len(grid.observed), MIN_FIT_ROWS)
    if sample and len(position) > max_row_count + CHUNK_ROWS:
        starts = np.linspace(0, len(position) - CHUNK_ROWS, max_row_count // CHUNK_ROWS).astype(int)
        starts = _add_chunks_for_brief_channels(starts, grid.observed)
        row_indices = (starts[:, None] + np.arange(CHUNK_ROWS)).ravel()
        within = np.tile(np.arange(CHUNK_ROWS), len(starts))
        position = np.minimum(position[row_indices], within)
        remaining = np.minimum(remaining[row_indices], within[::-1])
    channel_order = state.get("channel_order", np.arange(len(grid.observed)))  # 0.2.0 did not save it
    for label in range(state["clusters"].max() + 1):
        members = channel_order[state["clusters"][channel_order] == label]
        values, observed, *regressors = (
            part[members][:, row_indices] for part in (grid.interpolated, grid.observed, *outputs.regressors)
        )
        stacked = np.concatenate([values[:0], *regressors]).T
        yield members, VARInputs(np.ascontiguousarray(values.T), observed.T, stacked, position, remaining)
