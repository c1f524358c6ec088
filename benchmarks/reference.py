"""A fixed workload that normalizes timings, which vary between machines and over time."""

import statistics
import timeit
from time import process_time

import torch
from torch import nn


def measure_reference_seconds():
    """CPU seconds for a GRU cell over 96 steps of 128 x 24, an MLP on its states, and the gradients."""
    recurrence, sequence = nn.GRUCell(24, 24), torch.randn(96, 128, 24)
    head = nn.Sequential(nn.Linear(24, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))

    def run_pass():
        history = [sequence.new_zeros(128, 24)]
        for step in sequence:
            history.append(recurrence(step, history[-1]))
        (head(torch.stack(history)) ** 2).mean().backward()

    return statistics.median(timeit.repeat(run_pass, timer=process_time, repeat=40, number=1))
