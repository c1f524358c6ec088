"""Arithmetic on integer times that skips the sorted `closed` times, such as a shop's holidays."""

import numpy as np

from tsgen.data.series import Array


def count_open_times(times: Array, closed: Array) -> Array:
    """Number the open times consecutively. A closed time gets the number of the next open one."""
    return times - closed.searchsorted(times)


def add_open_times(times: Array, counts: Array | int, closed: Array) -> Array:
    """Return the times that are `counts` open times after `times`."""
    numbers = count_open_times(times, closed) + counts
    return numbers + (closed - np.arange(len(closed))).searchsorted(numbers, "right")
