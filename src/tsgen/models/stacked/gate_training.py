"""Training the gate: Muon for its hidden matrices and Adam for the rest, with a moving average of the weights."""

import time
from copy import deepcopy

import numpy as np

from tsgen.data.series import Array
from tsgen.models.early_stopping import EarlyStopping
from tsgen.models.stacked.compute_budget import GateHyperparameters
from tsgen.models.stacked.gate import Gate
from tsgen.models.stacked.gate_inputs import GateInputs

LEARNING_RATE, MUON_RATE_FACTOR, WEIGHT_DECAY = 6e-3, 3.0, 0.2  # Muon's rate is a multiple of Adam's
NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
VALIDATION_COUNT, WARMUP_VALIDATIONS, PATIENCE, MAX_LOSS_RATIO = 8, 2, 1, 1.02


def train_gate(
    gate: Gate,
    examples: GateInputs,
    training_targets: tuple[Array, Array, Array],
    folds: Array,
    hyperparameters: GateHyperparameters,
    deadline: float,
    rng: np.random.Generator,
) -> Gate:
    """Return the gate with the lowest validation loss. Member m trains on every fold except m.

    `training_targets` holds each example's target correction, loss weight, and squared-loss flag.
    """
    training_indices = [np.flatnonzero(folds != member) for member in range(hyperparameters.member_count)]
    validation_indices = np.flatnonzero(folds < hyperparameters.member_count)
    validation_indices = validation_indices[
        :: len(validation_indices) // (hyperparameters.step_count * hyperparameters.batch_size // 32 + 2000)
        + 1
    ]
    held_out = examples[validation_indices]
    targets, weights, is_squared = (part[validation_indices] for part in training_targets)

    def compute_validation_loss(candidate: Gate) -> float:
        errors = np.abs(candidate.predict(held_out, folds[validation_indices])[0] - targets)
        return float((errors ** (1 + is_squared) * weights).mean())

    optimizer = _GateOptimizer(gate)
    early_stopping = EarlyStopping(
        PATIENCE, MAX_LOSS_RATIO, best_loss=compute_validation_loss(gate), best_weights=deepcopy(gate)
    )
    start_time, validation_count = time.perf_counter(), 0
    for step in range(1, hyperparameters.step_count + 1):
        progress = max(
            step / hyperparameters.step_count,
            (time.perf_counter() - start_time) / max(deadline - start_time, 1e-9),
        )
        batch = np.stack(
            [
                indices[rng.integers(len(indices), size=hyperparameters.batch_size)]
                for indices in training_indices
            ]
        )
        learning_rate = LEARNING_RATE * min(1, step / 10, 2.05 - 2 * min(progress, 1))
        optimizer.step(gate.compute_gradients(examples, batch, *training_targets), learning_rate)
        if progress * VALIDATION_COUNT >= validation_count + 1:
            validation_count = int(progress * VALIDATION_COUNT)
            early_stopping.record_loss(compute_validation_loss(optimizer.average), optimizer.average)
            if progress >= 1 or (validation_count > WARMUP_VALIDATIONS and early_stopping.should_stop):
                break
    return early_stopping.best_weights


class _GateOptimizer:
    def __init__(self, gate: Gate) -> None:
        self.gate, self.average, self.step_count = gate, deepcopy(gate), 0
        self.moments = [np.zeros((2, *array.shape), np.float32) for array in gate.parameters]

    def step(self, gradients: list[Array], learning_rate: float) -> None:
        self.step_count += 1
        for parameter, average, gradient, (momentum, second_moment) in zip(
            self.gate.parameters, self.average.parameters, gradients, self.moments, strict=True
        ):
            gradient += 1e-12  # otherwise a dead ReLU's momentum becomes denormal, which is slow
            momentum += 0.1 * (gradient - momentum)
            if parameter is self.gate.first_weight or parameter is self.gate.second_weight:
                update = MUON_RATE_FACTOR * _orthogonalize_matrices(9 * momentum + gradient)
            else:
                second_moment += 0.02 * (gradient * gradient - second_moment)
                update = momentum / (np.sqrt(second_moment / (1 - 0.98**self.step_count)) + 1e-6)
            parameter -= learning_rate * (update + WEIGHT_DECAY * parameter)
            average += min(1, 8 / self.step_count) * (parameter - average)


def _orthogonalize_matrices(matrices: Array) -> Array:
    """Newton-Schulz iteration, which moves all singular values close to one."""
    a, b, c = NEWTON_SCHULZ
    matrices = matrices / (np.linalg.norm(matrices, axis=(1, 2), keepdims=True) + 1e-12)
    for _ in range(4):
        gram = matrices.mT @ matrices
        matrices = a * matrices + matrices @ (b * gram + c * gram @ gram)
    return matrices
