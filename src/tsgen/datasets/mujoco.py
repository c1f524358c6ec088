"""A hopper falling from random poses, simulated with dm-control (Rubanova et al. 2019)."""

import os

import numpy as np
from pydantic import PositiveInt

from tsgen.data.series import Array, Series
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.datasets.download import load_or_build_array
from tsgen.optional_dependencies import import_extra

JOINTS = ["x", "z", "pitch", "waist", "hip", "knee", "ankle"]


class MuJoCo(SeriesDataModule):
    class Settings(SeriesDataModule.Settings):
        series: PositiveInt

    settings: Settings

    def load(self) -> Series:
        self.names = [f"{joint} {quantity}" for quantity in ("position", "velocity") for joint in JOINTS]
        count, steps = self.settings.series, self.settings.steps
        return Series.from_values(
            load_or_build_array(f"mujoco/hopper-{count}x{steps}", lambda: simulate_hopper(count, steps))
        )


def simulate_hopper(count: int, steps: int) -> Array:
    os.environ.setdefault("MUJOCO_GL", "disable")
    suite = import_extra("dm_control.suite", "mujoco", "data=mujoco")
    physics = suite.load("hopper", "stand").physics
    rng = np.random.RandomState(123)
    states = np.empty((count, steps, 2 * len(JOINTS)))
    for trajectory in states:
        with physics.reset_context():
            physics.data.qpos[:2] = rng.uniform(0, 0.5, 2)
            physics.data.qpos[2:] = rng.uniform(-2, 2, 5)
            physics.data.qvel[:] = rng.uniform(-5, 5, 7)
        for state in trajectory:
            state[:] = np.concatenate([physics.data.qpos, physics.data.qvel])
            physics.step()
    return states
