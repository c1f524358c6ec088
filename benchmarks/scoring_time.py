"""Time all the scores of an Energy run, with 10 repeats and both controls. Sample quality does not affect it."""

import time

import numpy as np

from tsgen.config import compose_config, instantiate_config
from tsgen.evaluation.metrics.generation_suite import GenerationSuite, WindowSets

data = instantiate_config(compose_config(["data=energy"]).data)
data.prepare_splits(hold_out=False)
real = data.train.to_array()
synthetic = np.random.default_rng(0).permuted(real, axis=1)
start = time.perf_counter()
GenerationSuite(repeats=10, whole_vector=True, seed=0).compute_scores(
    WindowSets.from_arrays(real, synthetic, data.train.starts)
)
print(f"{time.perf_counter() - start:.0f} s")
