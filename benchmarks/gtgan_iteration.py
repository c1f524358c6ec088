"""Time GT-GAN's joint iteration on one thread, in units of a fixed reference workload.

python benchmarks/gtgan_iteration.py [overrides]
"""

import sys
import time

import torch
from reference import measure_reference_seconds

from tsgen.config import compose_config, instantiate_config
from tsgen.models.gtgan.model import GTGAN
from tsgen.training.trainer import fit

ITERATIONS = 50
OVERRIDES = ["data=energy", "drop=0.5", "model.hidden=24", "model.p_mle=2", f"model.k_joint={ITERATIONS}"]


class TimedGTGAN(GTGAN):
    cpu_seconds = 0.0

    def run_joint_step(self, batch):
        start = time.process_time()
        super().run_joint_step(batch)
        self.cpu_seconds += time.process_time() - start


def time_iteration(overrides):
    target = f"model._target_={__name__}.TimedGTGAN"
    config = compose_config([*OVERRIDES, target, "model.calibrate=false", "progress=false", *overrides])
    data = instantiate_config(config.data)
    data.prepare_splits(hold_out=False)
    reference_before = measure_reference_seconds()
    seconds = fit(config, data).model.cpu_seconds / ITERATIONS
    return seconds, 2 * seconds / (reference_before + measure_reference_seconds())


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, overrides in {
        "our default": [],
        "the paper's method": ["experiment=gtgan_paper", "model.k_ae=100", "select_checkpoint=false"],
    }.items():
        print("{}: {:.3f} s, {:.2f} units".format(name, *time_iteration([*overrides, *sys.argv[1:]])))
