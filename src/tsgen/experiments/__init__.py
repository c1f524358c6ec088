"""The training app: a run, its directory and its scores, sweeps, GPU slots and W&B."""
